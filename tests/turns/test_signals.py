"""Signals, and the time-outs of asks and receives."""

import asyncio

import pytest

from pidd_serve import BadRequestError, ConflictError, MismatchError, QueueFullError, TransientError, fork_run
from pidd_serve.testing import TestRun
from pidd_serve.turns.preview import preview
from tests.support import cli
from tests.turns.support import DAY_S, Gate, data, eager, race


async def paid(t):
    return {"got": await t.receive("wait", "paid")}


def phases(run):
    return [(each["phase"], each.get("id")) for each in data(run, "door.receive")]


@pytest.mark.parametrize("replay", [False, True])
async def test_early_signals_are_taken_oldest_first_and_once(serve, replay):
    run = await serve(paid, replay=replay)
    for id, name in (("a", "paid"), ("x", "other"), ("a", "paid"), ("b", "paid")):
        await run.signal(name, id * 200, id=id)
    assert [(await run.turn("next"))["data"]["got"][0] for _ in range(2)] == ["a", "b"]
    await run.signal("paid", "a" * 200, id="a")
    waiting = await run.turn("next")
    assert (waiting["state"], waiting["signals"], (await run.status())["wakeAt"]) == ("waiting", ["paid"], None)


@pytest.mark.parametrize("upset", ["nothing", "restart", "crash"])
async def test_a_signal_wakes_the_turn_that_waits_for_it(serve, upset):
    run = await serve(paid)
    await run.turn("hello", "r1")
    if upset != "nothing":
        await getattr(run, upset)()
    await run.signal("other")
    assert (await run.outcome("r1"))["signals"] == ["paid"]
    await run.signal("paid", [5])
    assert (await run.outcome("r1"))["data"] == {"got": [5]}


async def test_a_bad_signal_is_refused_and_not_stored(serve, monkeypatch):
    monkeypatch.setattr("pidd_serve.door.signals.MAX_UNRECEIVED_SIGNALS", 2)
    run = await serve(paid)
    await run.signal("paid", 1, id="a")
    await run.signal("pa\0id\ud800", id="b")
    for error, name, value, id in (
        (MismatchError, "paid", 2, "a"),
        (MismatchError, "other", 1, "a"),
        (BadRequestError, "", 1, "c"),
        (QueueFullError, "paid", 1, "c"),
    ):
        with pytest.raises(error):
            await run.signal(name, value, id=id)
    await run.signal("paid", 1, id="a")
    assert len(run.entries()) == 2


@pytest.mark.parametrize("replay", [False, True])
@pytest.mark.parametrize("goes_on", [False, True])
async def test_the_loser_of_a_race_gives_its_signal_back(serve, replay, goes_on):
    async def turn(t):
        winner = await race(yes=t.receive("yes", "yes"), no=t.receive("no", "no"))
        if goes_on:
            await t.step("more", int)
        return winner

    run = await serve(turn, replay=replay)
    await run.signal("yes")
    await run.signal("no")
    assert [(await run.turn("decide"))["text"] for _ in range(3)] == ["yes", "no", None]


async def test_a_step_that_is_tried_again_keeps_its_signal(serve):
    tries = []

    async def turn(t):
        async def work():
            tries.append(await t.receive("wait", "paid"))
            if len(tries) < 2:
                raise TransientError

        await t.step("work", work)

    run = await serve(eager(turn))
    await run.signal("paid", 1)
    await run.signal("paid", 2)
    assert ((await run.turn("go"))["state"], tries) == ("done", [1, 1])


@pytest.mark.parametrize(("name", "signal"), [("renamed", "paid"), ("wait", "refunded")])
async def test_a_deploy_that_would_lose_a_received_signal_is_held(serve, name, signal):
    def app(name, signal):
        async def turn(t):
            await t.receive(name, signal)
            await t.sleep("cool", DAY_S)

        return turn

    run = await serve(app("wait", "paid"))
    await run.signal("paid", id="a")
    await run.signal(signal, id="b")
    await run.turn("go", "r1")
    assert await preview(run.dir, run._app) == []
    await run.restart(app(name, signal))
    assert [each.reason for each in await preview(run.dir, run._app)] == ["replay_diverged"]
    run.skip(DAY_S)
    held = await run.outcome("r1")
    assert (held["state"], held["reason"], phases(run)) == ("held", "replay_diverged", [("taken", "a")])
    assert "'wait'" in held["message"]


async def test_a_waiting_turn_gets_the_signal_that_a_deploy_has_named(serve):
    run = await serve(paid)
    await run.turn("go", "r1")
    await run.restart(lambda t: t.receive("wait", "settled"))
    await run.signal("settled", "yes")
    assert (await run.outcome("r1"))["text"] == "yes"


async def test_a_prune_keeps_what_is_still_to_come_and_frees_no_id(serve):
    run = await serve(paid)
    for id in "ab":
        await run.signal("paid", id, id=id)
    await run.turn("go")
    await run.submit("go", "later", at=run.now_ms() + 2 * DAY_S * 1000)
    await run.put_schedule("job", "go", every=3 * DAY_S)
    run.skip(DAY_S)
    await run._instance.prune(60)
    assert [each["id"] for each in data(run, "door.signal")] == ["b"]
    await run.signal("paid", "a", id="a")
    await run.restart()
    run.skip(2 * DAY_S)
    assert (await run.outcome("later"))["data"] == {"got": "b"}
    assert [tick["state"] for tick in await run.ticks("job")] == ["waiting"]


async def test_a_redacted_signal_is_still_a_duplicate_and_is_received(serve, tmp_path):
    run = await serve(paid)
    await run.signal("paid", "card 4111-secret", id="id-4111-secret")
    await run.put_schedule("job", "about 4111-secret", every=DAY_S)
    await run.stop()
    (tmp_path / "text").write_text("4111-secret")
    assert cli("redact", run.dir, "--text-file", tmp_path / "text").returncode == 0
    assert not any(b"4111-secret" in path.read_bytes() for path in (run.dir / "store").iterdir())
    await run.start()
    await run.signal("paid", "card 4111-secret", id="id-4111-secret")
    assert (await run.turn("go"))["data"]["got"].startswith("card ")
    assert (await run.turn("go"))["state"] == "waiting"


async def test_a_fork_does_not_receive_what_its_source_will(tmp_path):
    async with TestRun(paid, tmp_path / "source") as source:
        await source.signal("paid", id="a")
    fork_run(tmp_path / "source", tmp_path / "fork")
    async with TestRun(paid, tmp_path / "fork") as fork:
        await fork.signal("paid", id="a")
        assert (await fork.turn("go"))["state"] == "waiting"


# Time-outs

WAITS = {
    "ask": lambda t, timeout: t.ask("wait", "Pay?", timeout=timeout),
    "receive": lambda t, timeout: t.receive("wait", "paid", timeout=timeout),
}
each_wait = pytest.mark.parametrize("kind", WAITS)


def patient(kind, timeout=DAY_S):
    async def turn(t):
        try:
            got = await WAITS[kind](t, timeout)
        except TimeoutError:
            got = "too late"
        await t.sleep("after", 3 * DAY_S)
        return got

    return turn


async def reply(run, kind):
    await (run.answer("yes") if kind == "ask" else run.signal("paid", "yes"))


@each_wait
@pytest.mark.parametrize("replay", [False, True])
@pytest.mark.parametrize("in_time", [False, True])
async def test_a_time_out_is_stored_once_and_stands_on_every_pass(serve, kind, replay, in_time):
    run = await serve(patient(kind), replay=replay)
    due = (await run.turn("go", "r1"))["wakeAt"]
    run.skip(DAY_S - 60)
    await run.restart(patient(kind, timeout=1))
    assert ((await run.status())["wakeAt"], await preview(run.dir, run._app)) == (due, [])
    if in_time:
        await reply(run, kind)
    run.skip(120)
    await run.outcome("r1")
    assert (await run.status())["asks"] == []
    await run.signal("paid", "later")
    await run.crash()
    run.skip(3 * DAY_S)
    assert (await run.outcome("r1"))["text"] == ("yes" if in_time else "too late")


@each_wait
async def test_word_that_comes_after_the_deadline_is_late_though_the_replay_has_not_caught_up(serve, kind):
    gate = Gate()

    async def slow(t):
        await gate.wait()
        return await patient(kind)(t)

    run = await serve(patient(kind))
    await run.turn("go", "r1")
    await run.stop()
    run.skip(DAY_S + 1)
    await run.start(slow)
    await gate.reached()
    if kind == "ask":
        with pytest.raises(ConflictError, match="timed out"):
            await reply(run, kind)
    else:
        await reply(run, kind)
    gate.open()
    await run.outcome("r1")
    run.skip(3 * DAY_S)
    assert (await run.outcome("r1"))["text"] == "too late"


@each_wait
@pytest.mark.parametrize(("sleep_s", "winner"), [(DAY_S / 2, "sleep"), (DAY_S * 2, "wait")])
async def test_overdue_deadlines_end_in_their_order(serve, kind, sleep_s, winner):
    async def turn(t):
        async def wait():
            with pytest.raises(TimeoutError):
                await WAITS[kind](t, DAY_S)

        return await race(wait=wait(), sleep=t.sleep("sleep", sleep_s))

    run = await serve(turn)
    await run.turn("go", "r1")
    await run.stop()
    run.skip(3 * DAY_S)
    await run.start()
    assert (await run.outcome("r1"))["text"] == winner


@each_wait
async def test_resuming_a_turn_that_a_time_out_ended_waits_anew(serve, kind):
    run = await serve(lambda t: WAITS[kind](t, DAY_S), replay=True)
    await run.turn("go", "r1")
    run.skip(DAY_S + 1)
    assert "TimeoutError" in (await run.outcome("r1"))["message"]
    assert (await run.resume("r1"))["state"] == "waiting"
    await reply(run, kind)
    assert (await run.outcome("r1"))["text"] == "yes"


@each_wait
async def test_a_time_out_must_be_a_number_and_may_be_zero(serve, kind):
    run = await serve(lambda t: WAITS[kind](t, t.data))
    assert "needs a finite number of seconds, not '1h'" in (await run.turn("go", data="1h"))["message"]
    assert "TimeoutError" in (await run.turn("go", data=0))["message"]


async def test_two_branches_that_wait_for_one_name_get_one_signal_each(serve):
    async def turn(t):
        return await asyncio.gather(t.receive("first", "paid"), t.receive("second", "paid"))

    run = await serve(turn, replay=True)
    await run.turn("go", "r1")
    await run.signal("paid", 1)
    await run.signal("paid", 2)
    assert (await run.outcome("r1"))["data"] == [1, 2]
