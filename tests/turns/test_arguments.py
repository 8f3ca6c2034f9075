"""What counts as the same arguments, and as a change made in place."""

import asyncio
import datetime
import enum
import ipaddress
import re
import uuid
from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from pidd_serve.turns.verbs.arguments import Invocation
from tests.turns.support import Gate

Color, Pair = enum.Enum("Color", "RED BLUE"), namedtuple("Pair", "left right")


@dataclass
class Order:
    items: list
    client: object = field(default_factory=object)


@dataclass(frozen=True)
class Price:
    amount: int


def digest(fn, *args, dir="/runs/a", **kwargs):
    return Invocation.of(fn, args, kwargs).digest(Path(dir))


def looping(item):
    loop = [item]
    loop.append(loop)
    return loop


# Each makes another value for another number, and an equal one for the same.
BY_VALUE = [
    lambda n: n,
    lambda n: 10**5000 + n,
    lambda n: n / 3,
    lambda n: [True, 1][n],
    lambda n: ["1", 1][n],
    lambda n: [["a,b"], ["a", "b"]][n],
    lambda n: f"\ud800{n}",
    lambda n: b"%d" % n,
    lambda n: {"a": [{"b": n}]},
    lambda n: {n, "x", "y"},
    lambda n: list(Color)[n],
    lambda n: re.RegexFlag(1 << 20 + n),
    lambda n: ipaddress.ip_address(n),
    lambda n: uuid.UUID(int=n),
    lambda n: datetime.date(2030, 1, 1 + n),
    lambda n: datetime.datetime(2030, 1, 1, n, tzinfo=datetime.UTC),
    lambda n: datetime.timedelta(n),
    lambda n: Decimal(n),
    lambda n: Path(f"/etc/{n}"),
    lambda n: Pair(n, object()),
    lambda n: Price(n),
    lambda n: Order([n]),
    lambda n: SimpleNamespace(a=n),
    lambda n: partial(print, n),
    looping,
]


@pytest.mark.parametrize("make", BY_VALUE)
def test_data_is_compared_by_value(make):
    assert digest(print, make(0)) == digest(len, make(0)) == digest(partial(print, make(0))) != digest(print, make(1))
    assert digest(print, key=make(0)) != digest(print, key=make(1))


def test_order_within_a_dict_or_a_set_and_the_runs_place_do_not_count():
    assert digest(print, {"a": 1, "b": 2}, {1, 9}, (1,)) == digest(print, OrderedDict(b=2, a=1), {9, 1}, [1])
    assert digest(print, Path("/runs/a/work/x"), "/runs/a") == digest(print, Path("/b/work/x"), "/b", dir="/b")
    assert digest(print, Path("/runs/ab")) != digest(print, Path("/bb"), dir="/b")


def test_anything_else_is_compared_by_type():
    assert digest(print, Gate()) == digest(print, Gate()) != digest(print, object())


def test_a_local_function_brings_the_immutable_values_that_it_closes_over():
    def closing(value, other=None):
        return lambda: (value, other)

    def defaulting(value):
        return lambda given=value: given

    for make in (closing, defaulting, lambda value: closing(closing(value))):
        for one, two in ((1, 2), ((1, "a"), (1, "b")), (Price(1), Price(2)), (Color.RED, Color.BLUE)):
            assert digest(make(one)) == digest(make(one)) != digest(make(two))
        assert digest(make([1])) == digest(make({"calls": 2})) == digest(make(Gate()))
    assert digest(closing("from", "to")) != digest(closing("to", "from"))


@pytest.mark.real
async def test_a_pydantic_model_is_data(serve):
    from pydantic import BaseModel, HttpUrl

    class Cart(BaseModel, extra="allow"):
        items: list[int]

    assert digest(print, Cart(items=[1])) == digest(print, Cart(items=[1])) != digest(print, Cart(items=[1], more=1))
    assert digest(print, HttpUrl("http://a.test")) != digest(print, HttpUrl("http://b.test"))
    changes = {"field": lambda cart: cart.items.append(2), "extra": lambda cart: cart.more.clear(), "none": repr}
    cart = Cart(items=[1], more=[2])
    run = await serve(lambda t: t.step("change", changes[t.text], cart))
    assert [(await run.turn(text))["state"] for text in changes] == ["failed", "failed", "done"]
    assert cart == Cart(items=[1], more=[2])


CHANGES = {
    "list": ([1], lambda given: given.append(2)),
    "deep": ({"a": ({"b": 1},)}, lambda given: given["a"][0].update(b=True)),
    "set": ({1}, lambda given: given.add(2)),
    "defaultdict": (defaultdict(list), lambda given: given["new"] and None),
    "Order": (Order([1]), lambda given: setattr(given, "items", [])),
    "Pair": (Pair([1], 2), lambda given: given.left.clear()),
}


@pytest.mark.parametrize("verb", ["step", "effect"])
async def test_a_change_in_place_fails_the_turn_and_leaves_the_value_alone(serve, verb):
    async def turn(t):
        value, change = CHANGES[t.text]
        await getattr(t, verb)("change", partial(change, given=value))

    run = await serve(turn)
    before = repr(CHANGES)
    for name in CHANGES:
        failed = await run.turn(name)
        assert failed["state"] == "failed" and "changed its argument 'given'" in failed["message"], name
    assert repr(CHANGES) == before


async def test_a_step_sees_its_arguments_as_they_were_whatever_other_branches_do(serve):
    gate, client = Gate(), object()

    async def turn(t):
        order = Order([1, float("nan"), looping(1)], client)

        async def look(order):
            await gate.wait()
            return [len(order.items), order.client is client]

        looking = asyncio.create_task(t.step("look", look, order))
        await gate.reached()
        order.items.append(2)
        gate.open()
        return repr(await looking)

    assert (await (await serve(turn)).turn("hello"))["text"] == "[3, True]"
