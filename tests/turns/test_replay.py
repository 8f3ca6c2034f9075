"""When a pass counts as blocked, what it retries in place, and what a person's acceptance covers."""

import asyncio
import contextlib
import itertools
import socket
import time

import anyio
import pytest

from pidd_serve import App, EffectInterrupted, StepFailed, TransientError, TurnFailed, Turns
from pidd_serve.turns.preview import preview
from tests.support.files import contents
from tests.turns.support import DAY_S, Gate, data, eager, effects, ended, race, until


async def test_a_race_has_the_same_winner_when_one_branch_yields_thousands_of_times(serve):
    winners = []

    async def turn(t):
        async def dawdle():
            await t.step("first", int)
            for _ in range(3000):
                await asyncio.sleep(0)

        async def second():
            await t.step("second", until, lambda: "first" in t._pass.past.rows)

        winners.append(await race(dawdler=dawdle(), other=second()))
        await t.ask("go", "Go on?")

    run = await serve(turn)
    await run.turn("hello")
    await run.restart()
    await run.answer(True)
    assert winners == 2 * ["dawdler"]


async def test_code_that_never_blocks_still_gets_its_results(serve, monkeypatch):
    monkeypatch.setattr("pidd_serve.turns.replay.branches._SPIN_S", 0)

    async def turn(t):
        for n in range(3):
            task = asyncio.create_task(t.step(f"step-{n}", str, n))
            while not task.done():
                await asyncio.sleep(0)
        return task.result()

    assert (await (await serve(turn)).turn("hello"))["text"] == "2"


async def with_event(ask):
    ready = asyncio.Event()

    async def first():
        await ask
        ready.set()

    await asyncio.gather(first(), ready.wait())


async def with_workers(ask):
    queue, limit = asyncio.Queue(), asyncio.Semaphore(1)

    async def work():
        async with limit:
            await (await queue.get())
        queue.task_done()

    queue.put_nowait(ask)
    workers = [asyncio.create_task(work()) for _ in range(2)]
    try:
        await queue.join()
    finally:
        for worker in workers:
            worker.cancel()


async def in_anyio_group(ask):
    async with anyio.create_task_group() as group:
        group.start_soon(asyncio.wait_for, ask, DAY_S)


async def one_by_one(ask):
    async def results():
        for each in asyncio.as_completed([asyncio.ensure_future(ask)]):
            yield await each

    async for _ in results():
        pass


def beside(work):
    async def both(ask):
        task = asyncio.ensure_future(work())
        try:
            await ask
        finally:
            task.cancel()

    return both


async def reading_a_socket():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        await asyncio.get_running_loop().sock_recv(ours, 1)


@pytest.mark.parametrize(
    ("shape", "busy"),
    [
        *((shape, False) for shape in (with_event, with_workers, in_anyio_group, one_by_one, asyncio.gather)),
        *((beside(work), True) for work in (lambda: asyncio.sleep(DAY_S), reading_a_socket, lambda: Gate().wait())),
    ],
)
async def test_only_a_branch_that_waits_for_the_world_holds_off_a_park(serve, shape, busy):
    async def turn(t):
        await shape(t.ask("go", "Go on?"))

    run = await serve(turn)
    await run.submit("hello", "r1")
    await until(lambda: data(run, "door.turn")[-1]["state"] == "waiting")
    assert run._instance.activity().working == busy
    assert (await run.answer(True))["state"] == "done"


@pytest.mark.parametrize("blow", ["crash", "restart"])
async def test_a_busy_branch_that_is_cut_goes_on_in_the_next_instance(serve, blow):
    detour = Gate()

    async def turn(t):
        return await race(limit=t.sleep("limit", DAY_S), work=detour.wait())

    run = await serve(eager(turn))
    await run.submit("hello", "r1")
    await until(lambda: data(run, "door.turn")[-1]["state"] == "waiting")
    await getattr(run, blow)()
    await detour.reached(2)
    detour.open()
    done = await ended(run, "r1")
    assert (done["text"], done.get("serverRestarts")) == ("work", 1 if blow == "crash" else None)


async def test_a_reminder_after_a_wait_that_timed_out_is_reached_again(serve):
    async def turn(t):
        ask = asyncio.create_task(t.ask("go", "Go on?"))
        if not (await asyncio.wait([ask], timeout=0.1))[0]:
            await t.effect("remind", int)
        return await ask

    run = await serve(turn)
    await run.submit("hello", "r1")
    await until(lambda: len(effects(run)) == 2)
    await run.restart()
    await run.answer("yes")
    assert (await ended(run, "r1"))["text"] == "yes"


async def test_an_effect_that_timed_out_does_so_again_and_is_not_taken_for_cut(serve):
    async def turn(t):
        try:
            async with asyncio.timeout(None) as limit:
                if t.run.generation > 1:
                    limit.reschedule(asyncio.get_running_loop().time() + 0.01)
                await t.effect("pay", lambda: loop.call_soon_threadsafe(limit.reschedule, 0) and time.sleep(0.1))
        except (TimeoutError, EffectInterrupted) as error:
            await t.ask("go", "Go on?")
            return type(error).__name__

    loop = asyncio.get_running_loop()
    run = await serve(turn)
    await run.turn("hello")
    await run.restart()
    assert (await run.answer(True))["text"] == "TimeoutError"


async def test_a_retry_parks_keeps_its_count_and_ends_with_no_finally_effect(serve):
    tries = []

    def flaky():
        tries.append(1)
        if len(tries) < 6:
            raise TransientError("busy", retry_after=600)

    async def turn(t):
        try:
            await t.step("flaky", flaky)
        finally:
            await t.effect("unlock", int)

    run = await serve(turn)
    await run.submit("hello", "r1")
    for count, state in enumerate(["waiting", "waiting", "failed", "waiting", "waiting", "done"], 1):
        outcome = await run.outcome("r1")
        assert (outcome["state"], len(tries), bool(effects(run))) == (state, count, state == "done")
        if state == "failed":
            await run.resume("r1")
        elif state == "waiting":
            assert (outcome["lane"], run._instance.activity().working) == ("transient_failure", False)
            await run.stop()
            run.skip(601)
            await run.start()


async def test_a_retried_step_finds_what_it_had_stored_inside_it(serve):
    calls = []

    async def turn(t):
        async def order():
            paid = await t.effect("pay", lambda: calls.append("pay") or "x" * 1000)
            answer = await t.ask("sure", "Sure?")
            calls.append(len(await t.history()))
            if len(calls) == 2:
                raise TransientError
            return f"{len(paid)} {answer}"

        return await t.step("order", order)

    run = await serve(eager(turn))
    await run.turn("hello")
    assert ((await run.answer("yes"))["text"], calls) == ("1000 yes", ["pay", 1, 1])


async def test_a_cut_step_that_no_longer_comes_to_its_effect_is_held(serve):
    slow = Gate()

    async def turn(t):
        async def order():
            if t.run.generation == 1:
                await t.effect("pay", int)
                await slow.wait()
            return "nothing was paid"

        return await t.step("order", order)

    run = await serve(eager(turn))
    await run.submit("hello", "r1")
    await slow.reached()
    await run.crash()
    held = await run.outcome("r1")
    assert (held["reason"], "effect 'pay'" in held["message"]) == ("replay_diverged", True)


async def test_resume_forgets_the_failure_that_ended_the_turn_through_steps_and_groups(serve):
    broken = [True]

    async def turn(t):
        async def outer():
            async with asyncio.TaskGroup() as group:
                group.create_task(t.step("inner", lambda: 1 / (not broken)))

        try:
            await t.step("outer", outer)
        except StepFailed as failure:
            raise TurnFailed("no_luck") from failure
        finally:
            await t.effect("tidy", int)

    run = await serve(turn)
    assert (await run.turn("hello", "r1"))["reason"] == "no_luck"
    broken.clear()
    assert ((await run.resume("r1"))["state"], len(effects(run))) == ("done", 2)


async def test_a_turn_failed_that_the_code_caught_is_raised_again_on_a_replay(serve):
    def check(generation):
        if generation == 1:
            raise TurnFailed("no_credit")

    async def turn(t):
        reason = None
        try:
            await t.step("check", check, t.run.generation)
        except TurnFailed as failure:
            reason = failure.reason
        await t.ask("go", "Go on?")
        return reason

    run = await serve(turn)
    await run.turn("hello")
    await run.restart()
    assert (await run.answer(True))["text"] == "no_credit"


def paying(amount):
    async def turn(t):
        paid = await t.effect("pay", str, amount())
        for n in range(3):
            await t.ask(f"go-{n}", "Go on?")
        return paid

    return turn


@pytest.mark.parametrize("changes_by_itself", [False, True])
async def test_an_acceptance_is_stored_and_covers_no_later_edit(serve, changes_by_itself):
    run = await serve(paying(lambda: 5))
    await run.turn("hello", "r1")
    await run.restart(paying(itertools.count(6).__next__ if changes_by_itself else lambda: 7))
    assert (await run.answer(True))["reason"] == "replay_diverged"
    assert (await run.resume("r1", accept=True))["state"] == "waiting"
    await run.crash()
    assert (await run.answer(True))["state"] == "waiting"
    await run.restart(paying(lambda: 9))
    outcome = await run.answer(True)
    assert (outcome["state"], outcome["text"]) == (("done", "5") if changes_by_itself else ("held", None))
    assert len(effects(run)) == 2


@pytest.mark.parametrize("now", [{"choices": ["approve", "deny"], "of": "user"}, {}])
async def test_an_answer_does_not_count_for_an_ask_that_takes_other_answers_or_people(serve, now):
    run = await serve(lambda t: t.ask("pay", "Pay?", choices=["yes", "no"], of="user"))
    await run.turn("hello")
    await run.restart(lambda t: t.ask("pay", "Pay?", **now))
    assert (await run.answer("no"))["reason"] == "replay_diverged"


async def test_code_that_fails_short_of_a_stored_effect_is_held(serve):
    async def declining(t):
        raise TurnFailed("declined", "Nothing was paid.")

    run = await serve(paying(int))
    await run.turn("hello")
    await run.restart(declining)
    held = await run.answer(True)
    assert (held["reason"], "Nothing was paid." in held["message"]) == ("replay_diverged", True)


async def test_a_preview_runs_nothing_writes_nothing_and_says_what_it_cannot_see(serve):
    calls = []

    def code(*, extra_step=False, effect=True):
        async def turn(t):
            await t.run.remember("seen", True)
            await t.history()
            with contextlib.suppress(StepFailed):
                await t.step("bad", int, "x")
            if extra_step:
                await t.step("new", calls.append, "new")
            await race(quick=t.step("quick", lambda: "x" * 1000), slow=t.sleep("slow", DAY_S))
            if effect:
                await t.effect("pay", calls.append, "pay")
            await t.sleep("nap", DAY_S)

        return App(Turns(turn, replay=True))

    run = await serve(code())
    await run.turn("hello", "r1")
    await run.stop()
    before = contents(run.dir)
    found = [await preview(run.dir, app) for app in (code(), code(effect=False), code(extra_step=True))]
    assert [[each[:2] for each in findings] for findings in found] == [[], [("r1", "replay_diverged")], [("r1", None)]]
    assert (calls, contents(run.dir)) == (["pay"], before)


async def test_the_event_loop_is_left_as_it_was(serve):
    loop, made = asyncio.get_running_loop(), []

    def factory(loop, coro, **options):
        made.append(getattr(coro, "__name__", None))
        return asyncio.Task(coro, loop=loop, **options)

    async def branch():
        return await asyncio.to_thread(str, "threaded")

    async def turn(t):
        return await asyncio.create_task(branch())

    loop.set_task_factory(factory)
    run = await serve(turn)
    assert (await run.turn("hello"))["text"] == "threaded" and "branch" in made
    assert loop.get_task_factory() is factory and not vars(loop).keys() & {"call_soon", "run_in_executor"}
