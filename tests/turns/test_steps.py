"""Steps and effects, one after another."""

import asyncio
import contextvars
import threading

import pytest

from pidd_serve import EffectInterrupted, StepFailed, TransientError, TurnFailed
from pidd_serve.limits import MAX_VALUE_BYTES
from tests.turns.support import Gate, eager, effects, said, states, syncs


async def test_a_result_is_the_same_on_the_first_pass_as_on_a_replay(serve):
    calls, seen = [], []

    def fetch(first, *, name):
        calls.append(name)
        return {1: (first, name), "text": "\0\u2028\ud800"}

    async def turn(t):
        seen.append([await t.step("step", fetch, 1, name="a"), await t.effect("effect", fetch, 2, name="b")])
        return await t.ask("go", "Go on?")

    run = await serve(turn)
    await run.turn("hello")
    await run.restart()
    assert (await run.answer("yes"))["text"] == "yes"
    assert calls == ["a", "b"]
    assert seen == 2 * [[{"1": [1, "a"], "text": "\0\u2028\ud800"}, {"1": [2, "b"], "text": "\0\u2028\ud800"}]]
    assert effects(run) == [("effect", "started"), ("effect", "done")]


async def test_a_sync_function_runs_on_a_thread_with_the_turns_context(serve):
    user = contextvars.ContextVar("user")

    async def on_the_loop():
        return threading.current_thread() is threading.main_thread()

    async def turn(t):
        user.set("ada")
        threaded = await t.step("sync", lambda: [threading.current_thread() is threading.main_thread(), user.get()])
        return repr([threaded, await t.step("async", on_the_loop), await t.step("lambda", lambda: on_the_loop())])

    assert (await (await serve(turn)).turn("hello"))["text"] == "[[False, 'ada'], True, True]"


@pytest.mark.parametrize("verb", ["step", "effect"])
async def test_a_failure_is_stored_and_is_the_same_on_a_replay(serve, verb):
    calls, seen = [], []

    def fail():
        calls.append(1)
        raise KeyError("no such card")

    async def turn(t):
        try:
            await getattr(t, verb)("pay", fail)
        except StepFailed as error:
            seen.append((error.name, error.type, error.message))
        await t.ask("go", "Go on?")

    run = await serve(turn)
    await run.turn("hello")
    await run.restart()
    await run.answer(True)
    assert (calls, seen) == ([1], 2 * [("pay", "KeyError", "'no such card'")])


@pytest.mark.parametrize(("verb", "state", "calls"), [("step", "done", 2), ("effect", "failed", 1)])
async def test_resume_forgets_a_steps_failure_and_never_an_effects(serve, verb, state, calls):
    before, tries = [], []

    def flaky():
        tries.append(1)
        return 1 / (len(tries) - 1)

    async def turn(t):
        await t.step("before", before.append, 1)
        await getattr(t, verb)("flaky", flaky)

    run = await serve(turn)
    failed = await run.turn("hello", "r1")
    assert (failed["state"], failed["reason"]) == ("failed", "error")
    assert "'flaky' failed with ZeroDivisionError" in failed["message"]
    assert ((await run.resume("r1"))["state"], len(tries), before) == (state, calls, [1])


@pytest.mark.parametrize("in_group", [False, True])
async def test_a_transient_error_passes_through_a_step_which_runs_again(serve, in_group):
    tries = []

    async def flaky():
        tries.append(1)
        if len(tries) < 3:
            raise TransientError("busy")

    async def grouped():
        async with asyncio.TaskGroup() as group:
            group.create_task(flaky())

    async def turn(t):
        await t.step("flaky", grouped if in_group else flaky)

    outcome = await (await serve(eager(turn))).turn("hello")
    assert (outcome["state"], outcome["failureRetries"], len(tries)) == ("done", 2, 3)


async def test_a_transient_error_in_an_effect_does_not_start_it_again(serve):
    async def pay():
        raise TransientError("busy")

    async def turn(t):
        await t.effect("pay", pay)

    run = await serve(eager(turn))
    assert (await run.turn("hello"))["reason"] == "error"
    assert effects(run) == [("pay", "started"), ("pay", "raised")]


async def test_turn_failed_passes_through_a_step_and_gives_its_own_reason(serve):
    credit = []

    def check():
        if not credit:
            raise TurnFailed("no_credit", "Top up first.")

    async def turn(t):
        await t.step("check", check)

    run = await serve(turn)
    failed = await run.turn("hello", "r1")
    assert (failed["state"], failed["reason"], failed["message"]) == ("failed", "no_credit", "Top up first.")
    credit.append(1)
    assert (await run.resume("r1"))["state"] == "done"


async def test_a_cut_step_runs_again_and_a_cut_effect_never_does(serve):
    step, effect = Gate(), Gate()

    async def turn(t):
        await t.step("look", step.wait)
        await t.effect("pay", effect.wait)

    async def reconciling(t):
        try:
            await turn(t)
        except EffectInterrupted as cut:
            return f"checked {cut.name}"

    run = await serve(eager(turn))
    await run.submit("hello", "r1")
    await step.reached()
    await run.crash()
    await step.reached(2)
    step.open()
    await effect.reached()
    await run.crash()
    for held in (await run.outcome("r1"), await run.resume("r1")):
        assert (held["state"], held["reason"]) == ("held", "effect_interrupted")
    await run.restart(reconciling)
    assert (await run.resume("r1"))["text"] == "checked pay"
    assert (step.arrivals, effect.arrivals) == (2, 1)
    assert effects(run) == [("pay", "started"), ("pay", "interrupted")]


async def twice(t):
    await t.step("quote", int)
    await t.sleep("quote", 0)


async def raising(error):
    raise error


MISTAKES = {
    "result of the step 'tags' is not JSON": lambda t: t.step("tags", lambda: {1}),
    "result of the effect 'pay' is not JSON": lambda t: t.effect("pay", float, "nan"),
    "result of the step 'big' is over the limit of 32 MiB": lambda t: t.step("big", lambda: "x" * MAX_VALUE_BYTES),
    "'quote' is used twice": twice,
    "name of a step must be a string": lambda t: t.step(7, int),
    "step 'early' needs a function, not coroutine": lambda t: t.step("early", asyncio.sleep(0)),
    "sleep 'nap' needs a finite number of seconds": lambda t: t.sleep("nap", "5"),
    "sleep 'long' needs a finite number of seconds": lambda t: t.sleep("long", float("inf")),
    "question of the ask 'which' is not JSON": lambda t: t.ask("which", object()),
    "choices of the ask 'pick' must be a list": lambda t: t.ask("pick", "Which?", choices="ab"),
    "message must be a dict whose role": lambda t: t.append_message("note", {"role": "system", "content": "x"}),
    "limit must be a whole number": lambda t: t.history(-1),
    "t.history was awaited on another event loop": lambda t: t.step("sync", lambda: asyncio.run(t.history())),
    "turn function returned, of the type object": lambda t: asyncio.sleep(0, object()),
    "SystemExit: 3": lambda t: raising(SystemExit(3)),
    "'exit' failed with SystemExit": lambda t: t.step("exit", raising, SystemExit(3)),
    "CancelledError": lambda t: raising(asyncio.CancelledError()),
}


async def test_a_mistake_fails_its_turn_with_an_error_that_names_it_and_harms_no_other(serve):
    async def turn(t):
        return await MISTAKES[t.text](t) if t.text in MISTAKES else await t.step("fine", str, "fine")

    run = await serve(turn)
    for words in MISTAKES:
        failed = await run.turn(words)
        assert (failed["state"], failed["reason"]) == ("failed", "error")
        assert words in failed["message"]
        assert (await run.turn("next"))["text"] == "fine"


async def test_a_message_is_appended_once_over_all_passes(serve):
    ids = []

    async def turn(t):
        ids.append(await t.step("think", t.append_message, "plan", {"role": "assistant", "content": "My plan."}))
        await t.append_message("note", {"role": "toolResult", "content": "Noted."})
        await t.ask("go", "Go on?")

    run = await serve(turn)
    await run.turn("hello", "r1")
    await run.restart()
    assert (await run.answer(True))["text"] == "My plan."
    assert said(run) == [("My plan.", "stop")]
    assert ids == 2 * [run.entries("pi.assistant")[0]["id"]]
    assert len(run.entries("pi.user")) == len(run.entries("pi.tool-result")) == 1
    assert states(run, "r1") == ["queued", "running", "waiting", "running", "done"]


async def test_a_turn_costs_two_syncs_a_step_one_and_an_effect_two(serve, monkeypatch):
    monkeypatch.setattr(
        "pidd_serve.turns.replay.recorder.SAVE_SOON_S", 60
    )  # A slow step would give `steers` a sync of its own.

    async def turn(t):
        for number in range(10 if t.text else 0):
            await t.steers()
            await getattr(t, t.text)(f"call-{number}", int)
        t.stream("done")

    run = await serve(turn)
    for verb, expected in (("", 2), ("step", 12), ("effect", 22)):
        before = syncs(run)
        await run.turn(verb)
        assert syncs(run) - before == expected


async def test_a_queued_turn_costs_one_sync(serve):
    gate = Gate()
    run = await serve(lambda t: gate.wait())
    *_, last = [await run.submit("hello") for _ in range(10)]
    before = syncs(run)
    gate.open()
    await run.outcome(last)
    assert syncs(run) - before == 10


async def test_a_turn_function_that_is_not_async_is_told_so(serve):
    assert "async def" in (await (await serve(lambda t: "hello")).turn("hello"))["message"]
