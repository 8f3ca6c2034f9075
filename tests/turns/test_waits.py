"""Asks and sleeps."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from pidd_serve import BadRequestError, ConflictError, NotFoundError, TransientError, Turns
from pidd_serve.turns.replay import resting
from tests.turns.support import DAY_S, Gate, data, ended, states


async def ask(t):
    return repr(await t.ask("approve", {"pay": 42}))


async def test_an_answer_is_taken_once_and_may_be_sent_again(serve):
    run = await serve(ask)
    (asked,) = (await run.turn("hello", "r1"))["asks"]
    assert asked == {"id": asked["id"], "requestId": "r1", "question": {"pay": 42}}
    with pytest.raises(NotFoundError, match="'nope'"):
        await run.answer(1, "nope")
    assert (await run.answer({"b": None, "a": 1}))["text"] == "{'b': None, 'a': 1}"
    await run.restart()
    await run.answer({"a": 1, "b": None}, asked["id"])
    with pytest.raises(ConflictError, match=f"{asked['id']}.*different answer"):
        await run.answer({"a": True, "b": None}, asked["id"])
    resolved = {"phase": "resolved", "id": asked["id"], "answer": {"a": 1, "b": None}}
    assert data(run, "door.ask") == [{"phase": "requested", **asked}, resolved]
    assert (await run.turn("hello", "r2"))["asks"][0]["id"] != asked["id"]
    assert (await run.answer(None))["text"] == "None"


async def test_an_answer_outside_the_choices_is_refused_and_the_ask_stays_open(serve):
    run = await serve(lambda t: t.ask("approve", "Pay?", choices=("yes", "no")))
    (asked,) = (await run.turn("hello"))["asks"]
    with pytest.raises(BadRequestError, match=f'one of .*"yes","no".*{asked["id"]}'):
        await run.answer("maybe")
    assert (await run.answer("no"))["text"] == "no"


async def test_a_waiting_turn_is_not_interrupted_by_a_drain_or_a_crash(serve):
    run = await serve(ask)
    waiting = await run.turn("hello", "r1")
    for _ in range(4):
        await run.restart()
        await run.crash()
    assert await run.outcome("r1") == waiting
    assert "serverRestarts" not in await run.answer(1)
    assert states(run, "r1") == ["queued", "running", "waiting", "running", "done"]


@pytest.mark.parametrize(("blow", "reason"), [("crash", "process_lost"), ("restart", "server_shutdown_interrupted")])
async def test_a_turn_that_ends_closes_its_asks_and_asks_anew_when_resumed(serve, blow, reason):
    run = await serve(Turns(ask, replay=False))
    (first,) = (await run.turn("hello", "r1"))["asks"]
    await getattr(run, blow)()
    held = await run.outcome("r1")
    assert (held["state"], held["reason"]) == ("held", reason)
    with pytest.raises(ConflictError, match="closed"):
        await run.answer(1, first["id"])
    (second,) = (await run.resume("r1"))["asks"]
    assert second["id"] != first["id"]
    assert (await run.answer(1))["text"] == "1"


async def test_a_deadline_is_stored_once_and_fires_once(serve):
    woke = []

    async def turn(t):
        await t.sleep("past", -1)
        await t.sleep("nap", DAY_S * t.run.generation)
        woke.append(await t.step("woke", int))
        await t.ask("go", "Go on?")

    run = await serve(turn)
    first = await run.turn("hello", "r1")
    assert first["wakeAt"] - run.entries()[0]["at"] == pytest.approx(DAY_S * 1000, abs=30_000)
    await run.crash()
    assert ((await run.status())["wakeAt"], woke) == (first["wakeAt"], [])
    run.skip(DAY_S + 1)
    assert len((await run.outcome("r1"))["asks"]) == 1
    run.skip(-2 * DAY_S)
    await run.restart()
    assert (await run.answer(True))["state"] == "done"


async def test_an_answer_during_a_retrys_delay_is_kept_for_the_retry(serve):
    failed = Gate()

    async def turn(t):
        async def flaky():
            if not failed.arrivals:
                await failed.wait()
                raise TransientError

        return (await asyncio.gather(t.ask("approve", "Pay?"), t.step("flaky", flaky)))[0]

    run = await serve(turn)
    failed.open()
    retrying = await run.turn("hello", "r1")
    assert (await run.answer("yes"))["wakeAt"] == retrying["wakeAt"]
    await run.stop()
    run.skip(61)
    await run.start()
    assert (await run.outcome("r1"))["text"] == "yes"


async def test_a_silent_turn_stalls_but_not_one_that_waits_or_shows_signs_of_life(serve, monkeypatch):
    limit, now = 0.02, [time.monotonic()]
    monkeypatch.setattr(resting, "time", SimpleNamespace(monotonic=lambda: now[0]))  # Only the test makes time pass.

    async def spend(limits):
        now[0] += limits * limit
        await asyncio.sleep(2 * limit)  # The watch looks once meanwhile.

    async def hang():
        while True:
            await spend(0.6)

    async def turn(t):
        if t.text == "silent":
            await asyncio.gather(t.ask("approve", "Pay?"), t.step("hang", hang))
        await t.ask("go", "Go on?")
        for sign in (t.alive, lambda: t.stream("."), t.alive):
            await spend(0.6)
            sign()

    run = await serve(turn, stall_timeout=limit)
    stalled = await ended(run, await run.submit("silent"))
    assert (stalled["state"], stalled["reason"]) == ("failed", "stalled")
    await run.turn("lively")
    await spend(10)
    assert (await run.answer(True))["state"] == "done"
