"""Verbs side by side, in races, under time-outs, and inside one another."""

import asyncio
import contextlib
import random
import threading

import anyio
import pytest

from pidd_serve import TransientError
from tests.turns.support import DAY_S, Gate, data, eager, effects, ended, race, states, until


async def in_group(*works):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(work) for work in works]
    return [task.result() for task in tasks]


side_by_side = pytest.mark.parametrize("together", [asyncio.gather, in_group])


@side_by_side
async def test_only_the_branch_that_was_cut_runs_again(serve, together):
    calls, stored, slow = [], [], Gate()

    async def turn(t):
        async def quick(verb):
            stored.append(await getattr(t, verb)(verb, calls.append, verb))

        return (await together(t.step("slow", slow.wait, "late"), quick("step"), quick("effect")))[0]

    run = await serve(turn)
    await run.submit("hello", "r1")
    await until(lambda: len(stored) == 2)
    await run.crash()
    slow.open()
    assert (await run.outcome("r1"))["text"] == "late"
    assert (sorted(calls), slow.arrivals) == (["effect", "step"], 2)


@side_by_side
async def test_waits_side_by_side_wake_the_run_at_the_earliest_and_keep_their_ids(serve, together):
    async def turn(t):
        waits = t.ask("a", "A?"), t.sleep("late", 2 * DAY_S), t.ask("b", "B?"), t.sleep("early", DAY_S)
        return repr(await together(*waits))

    run = await serve(turn)
    first = await run.turn("hello", "r1")
    a, b = first["asks"]
    await run.restart()
    second = await run.answer(2, b["id"])
    assert (second["asks"], second["wakeAt"]) == ([a], first["wakeAt"])
    await run.stop()
    run.skip(DAY_S + 1)
    await run.start()
    assert (await run.outcome("r1"))["wakeAt"] - first["wakeAt"] == pytest.approx(DAY_S * 1000, abs=30_000)
    await run.answer(1)
    await run.stop()
    run.skip(DAY_S)
    await run.start()
    done = await run.outcome("r1")
    assert (done["text"], done.get("serverRestarts")) == ("[1, None, 2, None]", None)


@pytest.mark.parametrize("winner", ["ask", "sleep"])
async def test_a_race_of_an_ask_against_a_sleep_has_the_same_winner_on_every_pass(serve, winner):
    winners = []

    async def turn(t):
        winners.append(await race(sleep=t.sleep("limit", DAY_S), ask=t.ask("approve", "Pay?")))
        await t.sleep("first", 2 * DAY_S)
        await t.sleep("second", 2 * DAY_S)

    run = await serve(turn)
    await run.turn("hello", "r1")
    if winner == "ask":
        await run.answer("yes")
    for _ in range(3):
        await run.stop()
        run.skip(2 * DAY_S + 1)
        await run.start()
        turn = await run.outcome("r1")
        assert turn["asks"] == []
    assert (turn["state"], winners) == ("done", 3 * [winner])
    assert [ask.get("closed") for ask in data(run, "door.ask")] == [None, True if winner == "sleep" else None]


@pytest.mark.parametrize("read", ["ask", "history", "steers"])
async def test_a_race_has_the_same_winner_on_a_replay_that_meets_a_slow_commit(serve, monkeypatch, read):
    winners, first_ended = [], Gate()

    async def turn(t):
        async def first():
            await (t.ask("approve", "Pay?") if read == "ask" else getattr(t, read)())
            await t.step("first", int)
            first_ended.open()

        async def slow_commit():
            await asyncio.sleep(0.05)
            await commit()

        if winners:
            thread = t.run._store._thread
            commit = thread.commit
            with monkeypatch.context() as patch:
                patch.setattr(thread, "commit", slow_commit)
                t.run._store.post(lambda tx: tx.append("note", "1"))
                await asyncio.sleep(0)
        branches = [asyncio.create_task(work) for work in (first(), t.step("second", first_ended.wait))]
        done, _ = await asyncio.wait(branches, return_when=asyncio.FIRST_COMPLETED)
        winners.append([branch in done for branch in branches])
        await asyncio.wait(branches)
        await t.ask("go", "Go on?")

    run = await serve(turn)
    await run.submit("hello", "r1")
    if read == "ask":
        await until(lambda: data(run, "door.ask"))
        await run.answer("yes")
    await run.outcome("r1")
    await run.restart()
    await run.answer(True)
    assert winners == 2 * [[True, False]]


async def test_branches_end_in_the_same_order_on_every_pass(serve):
    orders, delays = [], random.Random(7)

    async def turn(t):
        async def branch(name):
            for part in "abc":
                await t.step(name + part, asyncio.sleep, delays.random() / 200)
                orders[-1].append(name + part)

        orders.append([])
        await asyncio.gather(*(branch(str(number)) for number in range(8)))
        await t.ask("go", "Go on?")

    run = await serve(turn)
    await run.turn("hello")
    await run.restart()
    await run.answer(True)
    assert orders[0] == orders[1] != sorted(orders[0])


async def test_the_step_that_lost_a_race_is_not_run_again(serve):
    slow, winners = Gate(), []

    async def turn(t):
        winners.append(await race(slow=t.step("slow", slow.wait), quick=t.step("quick", int)))
        await t.ask("go", "Go on?")

    run = await serve(turn)
    await run.turn("hello")
    slow.open()
    await run.restart()
    assert (await run.answer(True))["state"] == "done"
    assert (winners, slow.arrivals) == (["quick", "quick"], 1)


async def test_a_turn_is_waiting_only_once_the_thread_of_a_step_that_lost_has_ended(serve):
    release = threading.Event()

    async def turn(t):
        await race(slow=t.step("slow", release.wait), quick=t.step("quick", int))
        await t.ask("go", "Go on?")

    run = await serve(turn)
    await run.submit("hello", "r1")
    await until(lambda: data(run, "door.ask"))
    assert states(run, "r1")[-1] == "running"
    release.set()
    assert (await run.outcome("r1"))["state"] == "waiting"


async def by_timeout(work):
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0.2):
            return await work
    return "too late"


async def by_cancel_scope(work):
    with anyio.move_on_after(0.2):
        return await work
    return "too late"


@pytest.mark.parametrize(("verb", "bounded"), [("step", by_timeout), ("ask", by_timeout), ("sleep", by_cancel_scope)])
async def test_a_verb_that_ran_out_of_time_does_so_again_on_a_replay(serve, verb, bounded):
    slow, results = Gate(), []
    argument = {"step": slow.wait, "ask": "Quick?", "sleep": DAY_S}[verb]

    async def turn(t):
        results.append(await bounded(getattr(t, verb)("slow", argument)))
        await t.sleep("rest", 2 * DAY_S)

    run = await serve(turn)
    await run.submit("hello", "r1")
    await until(lambda: results)
    await run.stop()
    slow.open()
    run.skip(3 * DAY_S)
    await run.start()
    assert (await run.outcome("r1"))["state"] == "done"
    assert results == ["too late", "too late"]
    assert [ask["phase"] for ask in data(run, "door.ask")] == (["requested", "resolved"] if verb == "ask" else [])


async def test_an_ask_that_new_code_no_longer_gives_up_on_is_asked_anew(serve):
    async def impatient(t):
        await race(ask=t.ask("approve", "Pay?"), quick=t.step("quick", int))
        await t.ask("go", "Go on?")

    async def patient(t):
        await t.ask("go", "Go on?")
        return await t.ask("approve", "Pay?")

    run = await serve(impatient)
    await run.turn("hello")
    await run.restart(patient)
    assert [ask["question"] for ask in (await run.answer(True))["asks"]] == ["Pay?"]
    assert (await run.answer("yes"))["text"] == "yes"


async def test_an_effect_that_ran_out_of_time_was_cut(serve):
    pay = Gate()

    async def turn(t):
        async def overrun(limit):
            limit.reschedule(0)
            await pay.wait()

        await race(pay=t.effect("pay", pay.wait), impatience=t.step("wait", pay.reached))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:
                await t.effect("refund", overrun, limit)
        await t.ask("go", "Go on?")

    run = await serve(turn)
    await run.turn("hello")
    await run.restart()
    held = await run.answer(True)
    assert (held["reason"], "'refund'" in held["message"]) == ("effect_interrupted", True)
    assert sorted(effects(run)) == [(name, phase) for name in ("pay", "refund") for phase in ("interrupted", "started")]


@side_by_side
async def test_an_ask_stays_open_while_its_sibling_is_retried(serve, together):
    tries = []

    async def flaky():
        tries.append(1)
        await asyncio.sleep(0.005)
        if len(tries) == 1:
            raise TransientError

    async def turn(t):
        return (await together(t.ask("approve", "Pay?"), t.step("flaky", flaky)))[0]

    run = await serve(eager(turn))
    await run.turn("hello")
    assert (await run.answer("yes"))["text"] == "yes"
    assert (len(tries), [ask["phase"] for ask in data(run, "door.ask")]) == (2, ["requested", "resolved"])


async def test_an_effect_may_finish_when_its_sibling_fails_the_turn(serve):
    pay = Gate()

    async def turn(t):
        async def fail():
            await pay.reached()
            raise ValueError("no")

        async def finish_late():
            await pay.wait(pay.open())
            await t.stop_requested.wait()

        await asyncio.gather(t.effect("pay", finish_late), t.step("fail", fail))

    run = await serve(turn, abort_timeout=60)
    assert (await run.turn("hello"))["state"] == "failed"
    assert effects(run) == [("pay", "started"), ("pay", "done")]


@pytest.mark.parametrize("abort, state, phase", [(False, "done", "done"), (True, "aborted", "interrupted")])
async def test_a_retry_waits_for_a_siblings_effect_and_an_abort_does_not(serve, abort, state, phase):
    pay, failed = Gate(), []

    async def flaky():
        await pay.reached()
        if not failed:
            failed.append(True)
            raise TransientError("busy")

    async def turn(t):
        await asyncio.gather(t.effect("pay", pay.wait), t.step("flaky", flaky))

    run = await serve(eager(turn), abort_timeout=0.4)
    await run.submit("hello", "r1")
    await until(lambda: failed)
    await asyncio.sleep(0.3)  # Past the grace that an abort gives.
    await run.abort() if abort else pay.open()
    await until(lambda: len(effects(run)) == 2)
    assert ((await ended(run, "r1"))["state"], effects(run)[1]) == (state, ("pay", phase))


async def test_a_turn_is_not_waiting_between_the_steps_of_another_branch(serve):
    async def turn(t):
        async def work():
            for number in range(20):
                await t.step(f"step-{number}", int)

        await asyncio.gather(t.ask("approve", "Pay?"), work())

    run = await serve(turn)
    await run.turn("hello", "r1")
    assert states(run, "r1") == ["queued", "running", "waiting"]


async def test_a_replay_does_not_rest_before_it_has_reached_a_stored_deadline(serve):
    detour = Gate()

    async def turn(t):
        async def nap():
            if t.run.generation > 1:
                await detour.wait()
            await t.sleep("nap", DAY_S)

        await asyncio.gather(t.ask("a", "A?"), t.ask("b", "B?"), nap())

    run = await serve(turn)
    first = await run.turn("hello", "r1")
    await run.restart()
    answering = asyncio.create_task(run.answer(1))
    await detour.reached()
    await asyncio.sleep(0.1)
    detour.open()
    await answering
    assert {turn.get("wakeAt") for turn in data(run, "door.turn") if turn["state"] == "waiting"} == {first["wakeAt"]}


async def test_what_a_cut_step_had_finished_inside_it_is_not_done_again(serve):
    calls, slow = [], Gate()

    async def turn(t):
        async def order():
            await t.effect("pay", calls.append, "pay")
            await t.step("pack", calls.append, "pack")
            await slow.wait()

        await t.step("order", order)
        await t.ask("go", "Go on?")
        await t.effect("ship", calls.append, "ship")

    run = await serve(turn)
    await run.submit("hello", "r1")
    await slow.reached()
    await run.crash()
    slow.open()
    await run.outcome("r1")
    await run.restart()
    assert (await run.answer(True))["state"] == "done"
    assert calls == ["pay", "pack", "ship"]


async def test_an_ask_deep_inside_steps_is_a_wait_and_is_asked_anew_if_they_are_cut(serve):
    async def turn(t):
        return await t.step("outer", t.step, "inner", t.ask, "approve", "Pay?")

    run = await serve(eager(turn))
    (first,) = (await run.turn("hello", "r1"))["asks"]
    await run.crash()
    again = await run.outcome("r1")
    assert (again["serverRestarts"], len(again["asks"])) == (1, 1)
    assert {"phase": "resolved", "id": first["id"], "closed": True} in data(run, "door.ask")
    assert (await run.answer("yes"))["text"] == "yes"


@side_by_side
async def test_a_park_lets_every_branch_finish_its_finally_block(serve, together):
    cleaned = []

    async def turn(t):
        async def branch(name, seconds):
            try:
                await t.ask(name, "Go on?")
            finally:
                await asyncio.sleep(seconds)
                cleaned.append(name)

        await together(branch("a", 0), branch("b", 0.03))

    run = await serve(turn)
    await run.turn("hello")
    await run.stop()
    assert cleaned == ["a", "b"]


async def test_a_branch_that_outlives_its_turn_is_cancelled_and_stores_nothing(serve):
    strays, slow = [], Gate()

    async def turn(t):
        strays.extend(map(asyncio.create_task, (t.ask("ask", "Anyone?"), t.step("slow", slow.wait))))
        strays.append(t)
        await slow.reached()
        return "done"

    run = await serve(turn)
    assert (await ended(run, await run.submit("hello")))["text"] == "done"
    ask, step, t = strays
    late = asyncio.create_task(t.effect("late", int))
    await asyncio.wait([late])
    assert [task.cancelled() for task in (ask, step, late)] == [True, True, True]
    assert (effects(run), (await run.status())["asks"]) == ([], [])
