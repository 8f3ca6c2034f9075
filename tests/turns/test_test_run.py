"""What `TestRun` itself promises. The rest of this directory uses it."""

import time

import pytest

from pidd_serve import App, AppError, BadRequestError, HeldError, Turns, UsageError
from pidd_serve.testing import TestRun
from pidd_serve.util import clock
from tests.turns.support import DAY_S, states


async def turn(t):
    return t.text


async def test_it_leaves_no_directory_and_no_moved_clock_behind():
    before = clock.now_ms()
    async with TestRun(turn) as run:
        run.skip(DAY_S)
        await run.turn("hello")
        assert run.entries()[0]["at"] >= before + DAY_S * 1000
    assert (run.dir.exists(), clock.now_ms() < before + DAY_S * 1000) == (False, True)


async def test_it_raises_what_a_client_or_an_operator_would_be_told():
    async def broken(run):
        raise OSError("no data")

    with pytest.raises(AppError, match="no data"):
        async with TestRun(App(Turns(turn, replay=True), seed=broken)):
            pass
    async with TestRun(turn) as run:
        with pytest.raises(HeldError):
            await TestRun(turn, run.dir).__aenter__()
        with pytest.raises(BadRequestError, match="requestId"):
            await run.turn("hello", "two words")
        with pytest.raises(UsageError, match="No ask is open"):
            await run.answer("yes")


@pytest.mark.parametrize(("replay", "turns_replay", "passes"), [(True, True, 6), (False, True, 1), (True, False, 1)])
async def test_it_restarts_a_turn_after_each_verb_and_leaves_no_trace_of_that(replay, turns_replay, passes):
    entered, calls = [], []

    async def turn(t):
        entered.append(1)
        t.stream("One. ")
        await t.step("step", lambda: calls.append("step") or t.stream("Two. "))
        await t.effect("effect", calls.append, "effect")
        t.stream(await t.ask("ask", "What next?"))
        await t.sleep("nap", 0)
        await t.append_message("note", {"role": "user", "content": "A note."})
        t.stream("Four.")

    async with TestRun(Turns(turn, replay=turns_replay), replay=replay) as run:
        await run.turn("hello", "r1")
        assert (await run.answer("Three. "))["text"] == "One. Two. Three. Four."
        assert states(run, "r1") == ["queued", "running", "waiting", "running", "done"]
    assert (len(entered), calls) == (passes, ["step", "effect"])


UNSTEADY = {
    "effect 'pay' was started with other arguments": lambda t: t.effect("pay", int, time.monotonic_ns()),
    "did not come to the stored step": lambda t: t.step(f"step-{time.monotonic_ns()}", int),
}


@pytest.mark.parametrize("words", UNSTEADY)
async def test_it_fails_the_test_at_the_first_difference(words):
    with pytest.raises(AssertionError, match=f"'r1' does not replay.*{words}"):
        async with TestRun(UNSTEADY[words]) as run:
            await run.turn("hello", "r1")


async def test_a_turn_that_a_deploy_holds_is_an_outcome_and_no_failure():
    async with TestRun(lambda t: t.ask("old", "Pay?")) as run:
        await run.turn("hello")
        await run.restart(lambda t: t.ask("new", "Pay?"))
        assert (await run.answer("yes"))["reason"] == "replay_diverged"
