"""A step or an effect that changes what it holds through a closure, or as a method."""

import asyncio
import contextlib
import sqlite3
from dataclasses import dataclass, field

import pytest

from pidd_serve import StepFailed
from pidd_serve.limits import MAX_WATCHED_VALUES
from tests.turns.support import Gate


@dataclass
class Order:
    total: int = 100
    items: list = field(default_factory=list)
    token: str | None = None

    def discount(self):
        self.total -= 30

    def add(self):
        self.items.append("pen")

    def log_in(self):
        self.token = "secret"


SHARED = {"order": Order(), "calls": []}


async def closure(t, verb):
    order = {"total": 100}
    await verb("change", lambda: order.update(total=70))
    return order["total"]


async def nested(t, verb):
    order = await t.step("load", lambda: {"lines": [{"price": 100}]})

    def reduce(line):
        order["lines"][line]["price"] -= 30

    async def change():
        reduce(0)

    await verb("change", change)
    return [line["price"] for line in order["lines"]]


async def in_a_helper(t, verb):
    async def helper(given):
        await verb("change", lambda given=given: given.clear())

    order = {"total": 100}
    await helper(order)
    return order


async def side_by_side(t, verb):
    order = []
    await asyncio.gather(*(verb(f"change-{n}", order.append, n) for n in range(3)))
    return order


async def assigned(t, verb):
    order = 100

    def change():
        nonlocal order
        order -= 30

    await verb("change", change)
    return order


async def method(t, verb):
    order = Order()
    await verb("change", order.discount)
    return order.total


async def method_on_a_field(t, verb):
    order = Order()
    await verb("change", order.add)
    return order.items


async def the_inputs_data(t, verb):
    order = t.data
    await verb("change", lambda: order["items"].clear())
    return order


async def under_another_name(t, verb):
    order = {"items": [1]}
    items = order["items"]
    await verb("change", lambda: order["items"].clear())
    return items


async def for_a_later_step(t, verb):
    messages = []
    messages.append("question")
    await verb("change", lambda: messages.append("answer"))
    return await t.step("count", lambda: len(messages))


async def in_the_next_round(t, verb):
    order, sizes = [], []
    for n in range(2):
        sizes.append(len(order))
        await verb(f"change-{n}", lambda: order.append(1))
    return sizes


async def in_a_handler(t, verb):
    order = []
    try:
        await verb("change", lambda: order.append(1))
        raise KeyError
    except KeyError:
        return order


LOST = [closure, nested, in_a_helper, side_by_side, assigned, method, method_on_a_field, the_inputs_data]
LOST += [under_another_name, for_a_later_step, in_the_next_round, in_a_handler]


@pytest.mark.parametrize("verb", ["step", "effect"])
async def test_a_change_that_a_replay_would_lose_fails_the_first_pass(serve, verb):
    run = await serve(lambda t: globals()[t.text](t, getattr(t, verb)))
    for program in LOST:
        failed = await run.turn(program.__name__, data={"items": [1]})
        assert failed["state"] == "failed", program
        assert "changed the turn's variable" in failed["message"] and "return the new value" in failed["message"]


async def test_a_change_before_a_failure_is_not_left_to_the_code_that_catches_it(serve):
    async def turn(t):
        pages = []

        def fetch():
            pages.append(1)
            raise OSError("gone")

        with contextlib.suppress(StepFailed):
            await t.step("fetch", fetch)
        return pages

    failed = await (await serve(turn)).turn("hello")
    assert "variable 'pages'" in failed["message"] and "OSError: gone" in failed["message"]


async def outlives_the_pass(t):
    order, calls = SHARED["order"], SHARED["calls"]
    await t.effect("method", order.discount)
    await t.step("closure", lambda: calls.append(1))
    await t.step("builtin", calls.append, 2)
    return [order.total, len(calls)]


async def inside_its_own(t):
    own = {"calls": SHARED["calls"]}
    await t.step("change", lambda: own["calls"].append(1))
    return len(own)


async def scratch(t):
    seen = set()
    await t.step("one", lambda: seen.add(1))
    return await t.step("two", lambda: seen.add(2))


async def a_client(t):
    api = Order()
    await t.step("call", api.log_in)
    return api.total


async def returned(t):
    order = {"total": 100}

    def change():
        order["total"] -= 30
        return order

    order = await t.step("change", change)
    return order["total"]


async def changed_by_a_branch(t):
    seats, gate = [1, 2], Gate()

    async def count():
        await gate.wait()
        return len(seats)

    counting = asyncio.create_task(t.step("count", count))
    await gate.reached()
    seats.pop()
    gate.open()
    return [await counting, seats]


async def large(t):
    rows = [*range(MAX_WATCHED_VALUES + 1)]
    await t.step("change", rows.clear)
    return len(rows)


async def test_other_changes_are_ordinary(serve):
    calls = []

    async def turn(t):
        await t.step("called", lambda: calls.append(len(calls)))
        assert calls
        return await globals()[t.text](t)

    run = await serve(turn)
    for program in (outlives_the_pass, inside_its_own, scratch, a_client, returned, changed_by_a_branch, large):
        outcome = await run.turn(program.__name__)
        assert outcome["state"] == "done", (program, outcome)


async def last_used_before(t):
    headers = {}
    headers["accept"] = await t.step("type", lambda: "json")

    def send():
        headers["authorization"] = "fresh"
        return len(headers)

    return await t.effect("send", send)


async def new_in_each_round(t):
    tops = []
    for n in range(2):
        rows = await t.step(f"load-{n}", lambda: [3, 1, 2])

        def top(rows=rows):
            rows.sort()
            return rows[0]

        if rows:
            tops.append(await t.step(f"top-{n}", top))
    return tops


async def returned_as_a_number(t):
    total = 0

    def add():
        nonlocal total
        total += 1
        return total

    for n in range(2):
        total = await t.step(f"add-{n}", add)
    return total


async def returned_as_a_copy(t):
    order = {"total": 100}

    def change():
        order["total"] -= 30
        return dict(order), "note"

    order, _ = await t.step("change", change)
    return order


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (last_used_before, 2),
        (new_in_each_round, [1, 1]),
        (returned_as_a_number, 2),
        (returned_as_a_copy, {"total": 70}),
    ],
)
async def test_a_change_that_the_turn_will_never_see_is_ordinary(serve, program, expected):
    outcome = await (await serve(program, replay=True)).turn("hello")
    assert outcome["state"] == "done", outcome
    assert outcome["data"] == expected


async def test_a_client_that_a_step_opens_and_the_turn_closes_is_ordinary(serve):
    async def turn(t):
        database = None

        async def query():
            nonlocal database
            database = database or sqlite3.connect(":memory:")
            return database.execute("select 'one'").fetchone()[0]

        try:
            return await t.step("first", query) + await t.step("second", query)
        finally:
            if database:
                database.close()

    outcome = await (await serve(turn, replay=True)).turn("hello")
    assert (outcome["state"], outcome["text"]) == ("done", "oneone"), outcome
