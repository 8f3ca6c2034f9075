"""Less usual ways to race, time out, wait and stream, across restarts."""

import asyncio
import contextlib
import contextvars
import dataclasses
import math
import time

import anyio
import pytest

from pidd_serve import TransientError
from tests.support import HANG_S
from tests.turns.support import DAY_S, Gate, data, eager, ended, race, until

# What is stored must be reached


@pytest.mark.parametrize("verb", ["effect", "ask"])
async def test_a_time_out_that_only_a_replay_runs_into_cannot_undo_a_stored_outcome(serve, verb):
    left_s = [DAY_S]

    async def turn(t):
        try:
            async with asyncio.timeout(left_s[0]):
                await (t.effect("pay", int) if verb == "effect" else t.ask("pay", "Pay?"))
            outcome = "paid"
        except TimeoutError:
            outcome = "too late"
        await t.ask("go", "Go on?")
        return outcome

    run = await serve(turn)
    await run.turn("hello", "r1")
    if verb == "ask":
        await run.answer(True)
    left_s[0] = -1
    await run.restart()
    for held in (await run.answer(True), await run.resume("r1")):
        assert (held["state"], held["reason"]) == ("held", "replay_diverged")
        assert f"{verb} 'pay'" in held["message"]
    assert (await run.resume("r1", accept=True))["state"] == "done"


@pytest.mark.parametrize("winner", ["limit", "stop"])
async def test_a_race_waits_for_a_slow_branch_to_reach_its_open_ask(serve, winner):
    async def turn(t):
        async def approval():
            await asyncio.sleep(0.05)
            await t.ask("approve", "Pay?")

        return await race(stop=t.ask("stop", "Stop?"), approval=approval(), limit=t.sleep("limit", DAY_S))

    run = await serve(turn)
    await run.submit("hello", "r1")
    await until(lambda: len(data(run, "door.ask")) == 2)
    await run.stop()
    run.skip(2 * DAY_S * (winner == "limit"))
    await run.start()
    outcome = await (run.answer(True) if winner == "stop" else ended(run, "r1"))
    assert (outcome["state"], outcome["text"]) == ("done", winner)


async def test_a_race_waits_for_a_slow_branch_to_reach_the_effect_that_it_lost_in(serve):
    charging = Gate()

    async def turn(t):
        async def charge():
            await asyncio.sleep(0.05)
            await t.effect("charge", charging.wait)

        winner = await race(charge=charge(), limit=t.step("limit", charging.reached))
        await t.ask("go", "Go on?")
        return winner

    run = await serve(turn)
    await run.turn("hello")
    await run.restart()
    assert (await run.answer(True))["text"] == "limit"


async def test_sleeps_that_are_overdue_end_in_order_though_one_is_reached_late(serve):
    async def turn(t):
        async def short():
            await asyncio.sleep(0.05)
            await t.sleep("short", DAY_S)

        return await race(long=t.sleep("long", 2 * DAY_S), short=short())

    run = await serve(turn)
    await run.submit("hello", "r1")
    await until(lambda: data(run, "door.turn")[-1].get("wakeAt", math.inf) < 1000 * (time.time() + 1.5 * DAY_S))
    await run.stop()
    run.skip(3 * DAY_S)
    await run.start()
    assert (await ended(run, "r1"))["text"] == "short"


async def test_a_reminder_after_a_shielded_wait_that_timed_out_is_reached_again(serve):
    slow = Gate()

    async def turn(t):
        work = asyncio.create_task(t.step("work", slow.wait))
        try:
            await asyncio.wait_for(asyncio.shield(work), 0.05)
        except TimeoutError:
            await t.effect("remind", int)
            slow.open()
        await work
        await t.ask("go", "Go on?")

    run = await serve(turn)
    await run.turn("hello")
    await run.restart()
    assert (await run.answer(True))["state"] == "done"


# A step that timed out gets another try


@pytest.mark.parametrize("then", ["retry", "resume", "resume after clean-up", "resume at the top"])
async def test_a_step_that_timed_out_runs_again_when_its_failure_is_tried_again(serve, monkeypatch, then):
    monkeypatch.setattr("pidd_serve.turns.replay.scheduler._TIME_OUT_MARGIN_S", DAY_S)
    slow, limit_s = Gate(), [0.05]

    async def turn(t):
        async def fetch():
            try:
                async with asyncio.timeout(limit_s[0]):
                    return await t.step("slow", slow.wait, "fetched")
            except TimeoutError:
                if then == "retry":
                    raise TransientError("too slow") from None
                raise

        try:
            return await (fetch() if then == "resume at the top" else t.step("fetch", fetch))
        finally:
            await (t.effect if then == "resume after clean-up" else t.step)("clean up", int)

    run = await serve(turn)
    assert (await run.turn("hello", "r1"))["state"] == ("waiting" if then == "retry" else "failed")
    slow.open()
    limit_s[0] = HANG_S / 2
    await run.restart()
    run.skip(DAY_S)
    outcome = await (ended(run, "r1") if then == "retry" else run.resume("r1"))
    assert (outcome["text"], outcome.get("failureRetries", 0)) == ("fetched", then == "retry")


# asyncio keeps tasks in sets


async def completed_from_list(book):
    for each in asyncio.as_completed([book(n) for n in range(6)]):
        await each


async def completed_from_iterator(book):
    for each in asyncio.as_completed(map(book, range(6))):
        await each


async def waited_for(book):
    done, _ = await asyncio.wait([asyncio.create_task(asyncio.sleep(0, n)) for n in range(6)])
    for task in done:
        await book(task.result())


async def cancelled_by_a_group(book):
    async def clean_up(n):
        try:
            await asyncio.Event().wait()
        finally:
            await book(n)

    async def fail():
        raise ValueError

    try:
        async with asyncio.TaskGroup() as group:
            for work in (*map(clean_up, range(6)), fail()):
                group.create_task(work)
    except* ValueError:
        pass


@pytest.mark.parametrize("shape", [completed_from_list, completed_from_iterator, waited_for, cancelled_by_a_group])
async def test_branches_take_the_same_items_wherever_their_tasks_lie_in_memory(serve, shape):
    kept = []

    async def turn(t):
        seats = list("ABCDEF")

        async def book(n):
            await t.effect(f"book-{n}", str, seats.pop(0))

        kept.append([book(0) for _ in range(len(kept) + 1)])  # So that each pass's coroutines lie elsewhere.
        for unused in kept[-1]:
            unused.close()
        await shape(book)
        for n in range(3):
            await t.ask(f"go-{n}", "Go on?")

    run = await serve(turn)
    await run.turn("hello")
    for state in ("waiting", "waiting", "done"):
        await run.restart()
        assert (await run.answer(True))["state"] == state


# Parking

SHARED_LIMITS = {}


async def shielded(t, ask):
    await asyncio.shield(ask)


async def watching_for_a_stop(t, ask):
    await race(ask=ask, stop=t.stop_requested.wait())


async def behind_a_shared_limit(t, ask):
    SHARED_LIMITS["model"] = asyncio.Semaphore(1)

    async def limited(work):
        async with SHARED_LIMITS["model"]:
            await work()

    await asyncio.gather(limited(lambda: ask), limited(lambda: asyncio.sleep(0)))


async def behind_an_anyio_lock(t, ask):
    lock = anyio.Lock()

    async def locked(work):
        async with lock:
            await work()

    await asyncio.gather(locked(lambda: ask), locked(lambda: asyncio.sleep(0)))


def signalled_by(make, signal, wait):
    async def shape(t, ask):
        shared = make()

        async def first():
            await ask
            signal(shared)

        async def second():
            await wait(shared)

        await asyncio.gather(first(), second())

    return shape


class Team:
    def __init__(self):
        self.ready = asyncio.Event()


@pytest.mark.parametrize(
    "shape",
    [
        shielded,
        watching_for_a_stop,
        behind_a_shared_limit,
        behind_an_anyio_lock,
        signalled_by(Team, lambda team: team.ready.set(), lambda team: team.ready.wait()),
        signalled_by(lambda: {"a": asyncio.Event()}, lambda all: all["a"].set(), lambda all: all["a"].wait()),
        signalled_by(asyncio.Future, lambda future: future.set_result(1), lambda future: future),
        signalled_by(anyio.Event, lambda event: event.set(), lambda event: event.wait()),
    ],
)
async def test_a_branch_that_waits_only_for_other_branches_does_not_hold_off_a_park(serve, shape):
    async def turn(t):
        await shape(t, t.ask("go", "Go on?"))

    run = await serve(turn)
    await run.submit("hello", "r1")
    await until(lambda: data(run, "door.turn")[-1]["state"] == "waiting")
    assert not run._instance.activity().working
    assert (await run.answer(True))["state"] == "done"


# Streamed text


@pytest.mark.parametrize("blow", ["crash", "restart"])
async def test_text_that_was_streamed_beside_a_silent_step_is_in_the_answer_once(serve, blow):
    slow, last = Gate(), Gate()

    async def turn(t):
        async def speak():
            t.stream("One. ")
            await t.step("two", t.stream, "Two. ")
            t.stream("Three. ")
            await t.step("quick", int)
            t.stream("Four.")
            await t.step("last", last.wait)

        await asyncio.gather(t.step("slow", slow.wait), speak())

    run = await serve(eager(turn))
    await run.submit("hello", "r1")
    await last.reached()
    await run.status()
    await getattr(run, blow)()
    slow.open(), last.open()
    assert (await ended(run, "r1"))["text"] == "One. Two. Three. Four."


# Arguments


async def test_a_variable_that_an_effect_itself_assigns_is_no_argument(serve):
    calls = 0

    async def turn(t):
        def pay():
            nonlocal calls
            calls += 1

        await t.effect("pay", pay)
        return "Paid."

    assert ((await (await serve(turn, replay=True)).turn("hello"))["text"], calls) == ("Paid.", 1)


async def test_each_replay_in_a_test_gets_the_input_as_it_was_sent(serve):
    async def turn(t):
        return await t.effect("first", str, t.content.pop(0)["text"])

    run = await serve(turn, replay=True)
    assert (await run.turn([{"type": "text", "text": text} for text in "ab"]))["text"] == "a"


async def test_the_frozen_object_of_a_bound_method_is_an_argument(serve):
    @dataclasses.dataclass(frozen=True)
    class User:
        name: str

        def mail(self):
            return self.name

    names = iter(["al", "bo"])

    async def turn(t):
        await t.effect("mail", User(next(names)).mail)
        await t.ask("go", "Go on?")

    run = await serve(turn)
    await run.turn("hello")
    await run.restart()
    assert (await run.answer(True)).get("reason") == "replay_diverged"


async def test_a_step_that_a_deploy_no_longer_cancels_gets_its_own_arguments_and_variables(serve, monkeypatch):
    monkeypatch.setattr("pidd_serve.turns.replay.scheduler._TIME_OUT_MARGIN_S", 0)
    slow, user = Gate(), contextvars.ContextVar("user", default="nobody")

    async def old(t):
        await race(slow=t.step("slow", slow.wait), quick=t.step("quick", int))
        await t.ask("go", "Go on?")

    async def new(t):
        async def look(items):
            return f"{user.get()} {items}"

        user.set("al")
        items = [1]
        looking = asyncio.create_task(t.step("slow", look, items))
        await t.step("quick", int)
        items.append(2)
        await t.ask("go", "Go on?")
        return await looking

    run = await serve(old)
    await run.turn("hello")
    await run.restart(new)
    assert (await run.answer(True))["text"] == "al [1]"


async def beat(t):
    while True:
        t.alive()
        await asyncio.sleep(30)


async def beat_until_stopped(t):
    while not t.stop_requested.is_set():
        await asyncio.sleep(30)
        t.alive()


@pytest.mark.parametrize("heartbeat", [beat, beat_until_stopped])
@pytest.mark.parametrize(("dropped", "state"), [("step", "done"), ("effect", "held")])
async def test_a_replay_does_not_wait_for_a_heartbeat(serve, monkeypatch, heartbeat, dropped, state):
    monkeypatch.setattr("pidd_serve.turns.replay.scheduler.CATCH_UP_S", 10 * HANG_S)
    deployed = False

    async def turn(t):
        heart = asyncio.create_task(heartbeat(t))
        try:
            if not deployed:
                await getattr(t, dropped)("old", int)
            await t.ask("go", "Go on?")
            await t.effect("pay", int)
        finally:
            heart.cancel()

    run = await serve(turn, stall_timeout=0)
    await run.submit("hello", "r1")
    await until(lambda: run.entries("door.ask"))
    deployed = True
    await run.restart()
    async with asyncio.timeout(HANG_S):
        assert (await run.answer("yes"))["state"] == state


async def test_a_replay_waits_for_a_poll_that_looks_like_a_heartbeat(serve):
    async def turn(t):
        async def poll():
            for _ in range(3):
                await asyncio.sleep(0.01)

        async def polled():
            await asyncio.create_task(poll())
            await t.step("polled", int)
            order.append("polled")

        async def asked():
            await t.ask("go", "Go on?")
            order.append("asked")

        order = []
        await asyncio.gather(polled(), asked())
        await t.ask("more", "More?")
        return " ".join(order)

    run = await serve(turn)
    await run.turn("hello", "r1")
    await until(lambda: "polled" in run._instance._driver._pass.past.rows)
    await run.answer("yes")
    await run.restart()
    assert (await run.answer("no"))["text"] == "polled asked"


async def test_a_replay_waits_for_a_sleep_that_a_deploy_puts_between_two_verbs(serve):
    """Python 3.12 compiles an `await` and an `except` with jumps back, which are no loops."""
    deployed = False

    async def turn(t):
        async def asked():
            with contextlib.suppress(OSError):
                await t.step("quote", int)
            if deployed:
                await asyncio.sleep(0.05)
            return await t.ask("go", "Go on?")

        return (await asyncio.gather(asked(), *([t.effect("new", int)] if deployed else [])))[0]

    run = await serve(turn)
    await run.turn("hello", "r1")
    deployed = True
    await run.restart()
    assert (await run.answer("yes"))["state"] == "done"
