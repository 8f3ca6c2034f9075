"""Results that have the type which their function names."""

from __future__ import annotations

import datetime
import decimal
import enum
import functools
import socket
import subprocess
import sys
import uuid
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field, make_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NotRequired, Protocol, Self, TypedDict

import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr, computed_field

from pidd_serve.turns.preview import preview
from tests.turns.support import effects

if TYPE_CHECKING:
    from fractions import Fraction

DAY = datetime.date(2027, 1, 4)


@dataclass
class Quote:
    price: decimal.Decimal
    day: datetime.date
    tags: set[str] = field(default_factory=set)

    @classmethod
    def today(cls) -> Self:
        return cls(decimal.Decimal("1.10"), DAY)


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    id: uuid.UUID = Field(default_factory=uuid.uuid4, serialization_alias="orderId")
    line_count: int = Field(validation_alias="lines")

    @computed_field
    def twice(self) -> int:
        return 2 * self.line_count


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: int


class Dated(TypedDict):
    day: datetime.date
    note: NotRequired[str]


class Named(TypedDict):
    name: str


@dataclass
class Cat:
    name: str


@dataclass
class Dog:
    name: str


class Login(BaseModel):
    key: SecretStr


class Sized(Protocol):
    def __len__(self) -> int: ...


def returning(hint, value):
    def fn():
        return value

    fn.__annotations__["return"] = hint
    return fn


async def test_each_type_comes_back_as_it_was_on_every_pass(serve):
    cases = [
        (list[Quote], [Quote(decimal.Decimal("0.10"), DAY, {"a"})] * 5),
        (Order, Order(lines=2)),
        ("datetime.datetime | None", datetime.datetime(2027, 1, 4, tzinfo=datetime.UTC)),
        (tuple[int, str], (1, "a")),
        (dict[int, Colour], {1: Colour.RED}),
        (Point, Point(1, 2)),
        (bytes, b"\xff\0"),
        (Path, Path("a/b")),
        (list[Dated], [{"day": DAY}]),
        (tuple[Any], ("\ud800",)),
        (Cat | Dog, Cat("Tom")),
    ]
    seen = []

    async def turn(t):
        for number, (hint, value) in enumerate(cases):
            got = await (t.step, t.effect)[number % 2](f"call-{number}", returning(hint, value))
            seen.append((number, got))

    run = await serve(turn, replay=True)
    assert (await run.turn("go")).get("message") is None
    assert len(seen) > len(cases)
    for number, got in seen:
        assert (type(got), got) == (type(cases[number][1]), cases[number][1])


async def test_the_annotation_is_found_behind_each_kind_of_callable(serve):
    @dataclass
    class Local:
        n: int

    async def local(n: Fraction) -> Local:
        return Local(n)

    def later() -> Awaitable[Local]:
        return local(1)

    @functools.wraps(local)
    async def wrapped(n):
        return await local(n)

    class Maker:
        def __call__(self) -> Local:
            return Local(1)

    later.__annotations__["return"] = Awaitable[Local]
    made = [functools.partial(local, 1), later, functools.partial(wrapped, 1), Maker(), functools.partial(Local, 1)]

    async def turn(t):
        assert await t.step("self", Quote.today) == Quote.today()
        assert [await t.step(str(n), fn) for n, fn in enumerate(made)] == [Local(1)] * len(made)

    assert (await (await serve(turn, replay=True)).turn("go")).get("message") is None


@pytest.mark.parametrize(
    "hint", [Named, Sized, "Fraction", Mapping[str, Sequence[int]], dict[Literal["a"], Any], "dict[str, int] | None"]
)
async def test_json_stays_as_it_is_under_an_annotation_that_needs_or_allows_no_more(serve, hint):
    run = await serve(lambda t: t.step("get", returning(hint, {"extra": (1,)})))
    assert (await run.turn("go"))["data"] == {"extra": [1]}


@pytest.mark.parametrize("hint", [socket.socket, list[socket.socket], make_dataclass("Link", [("s", socket.socket)])])
async def test_a_type_that_cannot_be_stored_is_named_before_the_effect_starts(serve, hint):
    run = await serve(lambda t: t.effect("open", returning(hint, None)))
    outcome = await run.turn("go")
    assert outcome["state"] == "failed" and "socket" in outcome["message"] and "'open'" in outcome["message"]
    assert effects(run) == []


@pytest.mark.parametrize(
    ("hint", "value", "named"),
    [
        (Quote, "cheap", "Quote"),
        (Cat, Cat(None), "name: Input should be a valid string"),
        (Cat | Dog, Dog("Rex"), "look alike"),
        (Login, Login(key="hunter2"), "key would differ"),
        ("Fraction", DAY, "name 'Fraction' is not defined"),
        (dict, {"day": DAY}, "return annotation"),
    ],
)
async def test_a_result_that_would_not_come_back_is_refused_and_its_effect_is_done(serve, hint, value, named):
    run = await serve(lambda t: t.effect("get", returning(hint, value)))
    message = (await run.turn("go"))["message"]
    assert message.startswith("BadValueError") and named in message and "hunter2" not in message
    assert effects(run) == [("get", "started"), ("get", "done")]


async def test_a_stored_result_that_no_longer_fits_holds_the_turn_until_it_is_accepted(serve):
    def app(hint):
        async def turn(t):
            try:
                pet = await t.step("get", returning(hint, Cat("Tom" * 100)))
            except Exception:
                return "fell back"
            await t.ask("go", "Go on?")
            return type(pet).__name__

        return turn

    run = await serve(app(Cat))
    await run.turn("go", "r1")
    await run.restart(app(Quote))
    assert [each.reason for each in await preview(run.dir, run._app)] == ["replay_diverged"]
    held = await run.answer("yes")
    assert (held["state"], held["reason"]) == ("held", "replay_diverged") and "price" in held["message"]
    assert (await run.resume("r1", accept=True))["text"] == "dict"


@pytest.mark.slow
def test_pydantic_is_loaded_only_by_a_type_that_needs_it():
    program = """
import asyncio, datetime, sys
from pidd_serve.testing import TestRun

def plain() -> dict[str, list[int | None]]: return {}
def dated() -> datetime.date: return datetime.date.today()

async def main():
    async with TestRun(lambda t: t.step("get", globals()[t.text])) as run:
        for name in ("plain", "dated"):
            await run.turn(name, data={"a": 1})
            print([each in sys.modules for each in ("pydantic_core", "cronsim")])

asyncio.run(main())
"""
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert said.splitlines() == ["[False, False]", "[True, False]"]


@pytest.mark.real
@pytest.mark.timeout(600)
def test_mypy_infers_a_result_and_checks_the_arguments(tmp_path):
    from mypy import api

    (tmp_path / "user.py").write_text("""
import datetime
from pidd_serve import Turn, retrying

async def fetch(url: str) -> list[datetime.date]: return []
def charge(cents: int) -> tuple[int, str]: return cents, "ok"

async def turn(t: Turn) -> None:
    reveal_type(await t.step("a", fetch, "url"))
    reveal_type(await t.effect("b", charge, cents=5))
    reveal_type(await t.step("c", retrying(fetch, attempts=5, on=OSError), "url"))
    await t.step("d", fetch, 5)
""")
    report = api.run(["--strict", "--follow-imports=silent", "--config-file=", str(tmp_path / "user.py")])[0]
    lines = report.replace("builtins.", "").splitlines()
    revealed = [line.partition("Revealed type is ")[2] for line in lines if "Revealed" in line]
    assert revealed == ['"list[datetime.date]"', '"tuple[int, str]"', '"list[datetime.date]"']
    assert [line.split(":")[1] for line in lines if ": error:" in line] == ["12"]
