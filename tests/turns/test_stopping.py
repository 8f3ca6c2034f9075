"""A user's abort, and a drain."""

import asyncio
import contextlib
import math
import threading

import pytest

from pidd_serve import ConflictError, ParkingError, TransientError, Turns, read_run_status
from tests.turns.support import Gate, data, eager, effects, ended, said, states, syncs, until


async def test_an_abort_stops_the_turn_and_withdraws_the_queue_or_only_the_one_named(serve):
    gate = Gate()

    async def turn(t):
        t.stream(t.text)
        await gate.wait()

    run = await serve(turn)
    for id in "abcd":
        await run.submit(id, id)
    await gate.reached()
    assert [await run.abort(id) for id in ("c", "c", "unknown", "a")] == ["aborted", "idle", "idle", "aborted"]
    await gate.reached(2)
    assert [await run.abort(), await run.abort()] == ["aborted", "idle"]
    assert [states(run, id)[1:] for id in "abcd"] == [*2 * [["running", "aborted"]], *2 * [["aborted"]]]
    assert said(run) == [("a", "aborted"), ("b", "aborted")]


async def test_an_abort_beats_a_late_result_in_this_generation_and_the_next(serve):
    gate, late = Gate(), Gate()

    async def turn(t):
        with contextlib.suppress(asyncio.CancelledError):
            await gate.wait()
        await late.wait()
        t.stream("late")
        return "late"

    run = await serve(turn, abort_timeout=60)
    await run.submit("hello", "r1")
    await gate.reached()
    await run.abort()
    await run.submit("next", "r2")
    await late.reached()
    assert states(run, "r2") == ["queued"]
    await run.abort("r2")
    late.open()
    await run.restart()
    aborted = await run.outcome("r1")
    assert (aborted["state"], aborted["text"], said(run)) == ("aborted", None, [])
    with pytest.raises(ConflictError):
        await run.resume("r1")


@pytest.mark.parametrize("parked", [False, True])
async def test_an_abort_beats_a_late_answer(serve, parked):
    run = await serve(lambda t: t.ask("go", "Go on?"))
    (ask,) = (await run.turn("hello", "r1"))["asks"]
    if parked:
        await run.restart()
    await run.abort("r1")
    with pytest.raises(ConflictError, match="closed"):
        await run.answer("yes", ask["id"])
    assert states(run, "r1")[-2:] == ["waiting", "aborted"]


async def test_an_abort_cancels_a_retry(serve):
    async def turn(t):
        raise TransientError

    run = await serve(turn)
    assert (await run.turn("hello", "r1"))["lane"] == "transient_failure"
    await run.abort()
    assert (await run.status())["wakeAt"] is None
    assert (await run.turn("hello", "r2"))["failureRetries"] == 1


async def test_a_started_effect_may_finish_after_an_abort_whatever_its_siblings_do(serve):
    pay, look, after = Gate(), Gate(), []

    async def turn(t):
        async with asyncio.TaskGroup() as group:
            group.create_task(t.effect("pay", pay.wait))
            after.append(await t.step("look", look.wait))
            await t.effect("ship", int)

    run = await serve(turn, abort_timeout=60)
    await run.submit("hello", "r1")
    await pay.reached()
    aborting = asyncio.create_task(run.abort())
    await run.outcome("r1")
    look.open()
    stopping = asyncio.create_task(run.stop())
    await asyncio.sleep(0.05)
    pay.open()
    await asyncio.gather(aborting, stopping)
    assert (effects(run), after) == ([("pay", "started"), ("pay", "done")], [])


async def test_an_effect_that_outlasts_half_the_abort_timeout_is_cancelled(serve):
    pay = Gate()
    run = await serve(lambda t: t.effect("pay", pay.wait), abort_timeout=1)
    await run.submit("hello")
    await pay.reached()
    await run.abort()
    await until(lambda: len(effects(run)) == 2)
    *_, aborted, cut = run.entries()
    assert (cut["data"]["phase"], cut["at"] - aborted["at"] >= 490) == ("interrupted", True)


async def in_executor(work):
    await asyncio.get_running_loop().run_in_executor(None, work)


async def gathered_in_executor(work):
    await asyncio.gather(asyncio.get_running_loop().run_in_executor(None, work))


@pytest.mark.parametrize(
    ("on_thread", "in_step"),
    [(asyncio.to_thread, True), (asyncio.to_thread, False), (in_executor, True), (gathered_in_executor, False)],
)
async def test_the_next_turn_waits_for_a_thread_that_the_aborted_one_started_by_itself(serve, on_thread, in_step):
    began, may_end = threading.Event(), threading.Event()

    def work():
        began.set()
        may_end.wait()

    async def turn(t):
        if t.request_id == "r1":
            await (t.step("work", on_thread, work) if in_step else on_thread(work))

    run = await serve(turn, abort_timeout=60)
    await run.submit("hello", "r1")
    await run.submit("hello", "r2")
    await until(began.is_set)
    await run.abort("r1")
    meanwhile = states(run, "r2")
    may_end.set()
    assert (meanwhile, (await ended(run, "r2"))["state"]) == (["queued"], "done")


async def test_the_next_turn_waits_for_a_gathered_branch_that_is_in_no_verb(serve):
    work, tidy = Gate(), Gate()

    async def branch():
        try:
            await work.wait()
        finally:
            await tidy.wait()

    async def turn(t):
        if t.request_id == "r1":
            await asyncio.gather(branch(), t.step("work", work.wait))

    run = await serve(turn, abort_timeout=60)
    await run.submit("hello", "r1")
    await run.submit("hello", "r2")
    await work.reached(2)
    await run.abort("r1")
    assert states(run, "r2") == ["queued"]
    tidy.open()
    assert (await ended(run, "r2"))["state"] == "done"


async def test_a_drain_lets_the_turn_finish_and_starts_no_other(serve):
    gate = Gate()
    run = await serve(lambda t: gate.wait("done"), drain_timeout=60)
    await run.submit("hello", "r1")
    await run.submit("hello", "r2")
    stopping = asyncio.create_task(run.stop())
    await asyncio.sleep(0)
    with pytest.raises(ParkingError):
        await run.submit("hello", "r3")
    gate.open()
    await stopping
    assert (states(run, "r1")[-1], states(run, "r2")) == ("done", ["queued"])
    assert read_run_status(run.dir)["wakeAt"] is not None


@pytest.mark.parametrize("replay", [True, False])
async def test_a_draining_turn_starts_a_new_effect_only_if_it_cannot_be_replayed(serve, replay):
    gate = Gate()

    async def turn(t):
        async def pay_both():
            await gate.wait()
            await asyncio.gather(t.effect("a", int), t.effect("b", int))

        async def order():
            await gate.wait()
            await t.effect("part of the order", int)

        await asyncio.gather(t.effect("order", order), t.step("both", pay_both))

    run = await serve(Turns(turn, replay=replay), drain_timeout=60)
    await run.submit("hello", "r1")
    await gate.reached(2)
    stopping = asyncio.create_task(run.stop())
    await asyncio.sleep(0)
    gate.open()
    await asyncio.wait_for(stopping, 30)
    done = {name for name, phase in effects(run) if phase == "done"}
    assert done == {"order", "part of the order", *(() if replay else "ab")}
    await run.start()
    assert ((await run.outcome("r1"))["state"], len(effects(run))) == ("done", 8)


async def test_hold_if_cut_waits_out_a_drain_and_then_makes_a_cut_final(serve):
    before, after = Gate(), Gate()

    async def turn(t):
        await before.wait()
        await t.hold_if_cut()
        await after.wait()

    run = await serve(turn, drain_timeout=60)
    await run.submit("hello", "r1")
    stopping = asyncio.create_task(run.stop())
    await asyncio.sleep(0)
    before.open()
    await stopping
    assert after.arrivals == 0
    await run.start()
    await after.reached()
    await run.crash()
    held = await run.outcome("r1")
    assert (held["state"], held["reason"]) == ("held", "process_lost")
    after.open()
    assert (await run.resume("r1"))["state"] == "done"


async def test_an_answer_that_comes_while_the_turn_is_being_parked_wakes_the_run(serve):
    leaving = Gate()

    async def turn(t):
        try:
            return await t.ask("go", "Go on?")
        finally:
            await leaving.wait()

    run = await serve(turn, abort_timeout=60)
    (ask,) = (await run.turn("hello", "r1"))["asks"]
    stopping = asyncio.create_task(run.stop())
    await leaving.reached()
    await run._instance.answer(ask["id"], "yes")
    leaving.open()
    await stopping
    assert read_run_status(run.dir)["wakeAt"] is not None
    await run.start()
    assert (await run.outcome("r1"))["text"] == "yes"


@pytest.mark.parametrize("blow", ["abort", "drain", "restart", "crash"])
async def test_a_blow_at_any_moment_starts_no_effect_twice_and_strands_nothing(serve, blow):
    """The blow falls ever later, counted in turns of the event loop, until it falls after the turn's end."""
    started = []

    async def pay(t, name):
        started.append((t.request_id, name))

    async def turn(t):
        t.stream("One. ")
        await t.history()
        await asyncio.gather(t.step("a", asyncio.sleep, 0), t.effect("b", pay, t, "b"), t.sleep("c", 0))
        await t.effect("d", pay, t, "d")
        t.stream(await t.ask("e", "What next?"))

    async def answer_all():
        while True:
            with contextlib.suppress(Exception):
                for ask in (await run.status())["asks"]:
                    await run._instance.answer(ask["id"], "Two.")
            await asyncio.sleep(0.001)

    run = await serve(eager(turn))
    answering = asyncio.create_task(answer_all())
    seen = set()
    for commits in (*range(8), math.inf):
        for ticks in (0, 1, 2, 4):
            id, first = f"r-{commits}-{ticks}", syncs(run)
            await run.submit("hello", id)
            while syncs(run) - first <= commits and run._instance._driver.busy():
                await asyncio.sleep(0)
            for _ in range(ticks):
                await asyncio.sleep(0)
            if blow == "drain":
                await run.stop()
                await run.start()
            else:
                await getattr(run, blow)()
            turn = await ended(run, id)
            seen.add(turn.get("reason") or turn["text"] or turn["state"])
    answering.cancel()
    assert len(started) == len(set(started))
    bad_end = {"abort": {"aborted"}, "drain": set()}.get(blow, {"effect_interrupted"})
    assert {"One. Two."} <= seen <= {"One. Two.", *bad_end}
    assert not any(turn.get("failureRetries") for turn in data(run, "door.turn"))
