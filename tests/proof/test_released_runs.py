"""Runs that release 0.1.0 stored open whole and finish. If one does not, mend the product and leave the run alone."""

import contextlib

import pytest

from pidd_serve import fork_run, read_run_status
from pidd_serve.testing import TestRun
from pidd_serve.util import clock
from tests.proof.ledger import Journal
from tests.proof.stored import situations
from tests.proof.stored.make import HERE, restore
from tests.support.files import contents


@pytest.fixture
def opened(runs, monkeypatch):
    """Opens a stored run at the time that it was stored. Its journal must stay whole, and pass the checker."""

    @contextlib.asynccontextmanager
    async def opened(name, app=situations.app):
        stored, then = Journal(restore(f"0.1.0/{name}", runs.dir)).entries, clock.Clock()
        if stored:
            then.skip((stored[-1]["at"] - clock.now_ms()) / 1000)
        monkeypatch.setattr("pidd_serve.testing.Clock", lambda: then)
        async with TestRun(app, runs.dir, replay=False) as run:
            yield run
        assert Journal(runs.dir).entries[: len(stored)] == stored

    return opened


def calls(run):
    """The steps and effects that have run since the run was stored."""
    path = run.dir / "work/calls.txt"
    return path.read_text().split() if path.exists() else []


@pytest.mark.parametrize("restarts", [0, 1])
@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("asking", "pay go ship"),
        ("ask-won", "pay ask go ship"),
        ("sleep-won", "pay sleep go ship"),
        ("timed-out", "pay late go ship"),
        ("side-by-side", "pay bca go ship"),
        ("caught-a-cut", "pay bca go ship"),
    ],
)
async def test_a_turn_that_waits_on_an_ask_goes_on_as_it_began(opened, name, answer, restarts):
    async with opened(name) as run:
        [ask] = (await run.status())["asks"]
        for _ in range(restarts):
            await run.restart()
        assert (await run.answer("go", ask["id"]))["text"] == answer
        assert calls(run) == ["ship"]
        assert [entry["data"].get("id") for entry in run.entries("door.ask")][-2:] == [ask["id"]] * 2


async def test_an_ask_inside_a_step_is_put_again_and_the_effect_before_it_stands(opened):
    async with opened("asking-inside-a-step") as run:
        assert [ask["question"] for ask in (await run.outcome("r"))["asks"]] == ["Inside?"]
        assert (await run.answer("go"))["text"] == "pay go ship"
        assert calls(run) == ["ship"]


@pytest.mark.parametrize(
    ("name", "seconds", "answer", "called"),
    [("asleep", 3600, "pay None ship", ["ship"]), ("retrying", 90, "pay work ship", ["work", "ship"])],
)
async def test_a_deadline_is_kept(opened, name, seconds, answer, called):
    async with opened(name) as run:
        waiting = await run.outcome("r")
        stored = run.entries("door.turn")[2]["data"]
        assert (waiting["state"], waiting["wakeAt"], calls(run)) == ("waiting", stored["wakeAt"], [])
        run.skip(seconds)
        assert (await run.outcome("r"))["text"] == answer
        assert calls(run) == called


async def test_a_queue_runs_in_its_order(opened):
    async with opened("queue") as run:
        assert (await run.status())["queued"] == 3
        await run.answer("go")
        assert (await run.outcome("q2"))["text"] == "second"
        assert calls(run) == ["ship", "steer", "first", "second"]


@pytest.mark.parametrize("name", ["held", "crashed-in-an-effect"])
async def test_a_cut_effect_holds_its_turn_and_never_starts_again(opened, name):
    async with opened(name) as run:
        assert (await run.outcome("r"))["reason"] == "effect_interrupted"
        assert [turn["requestId"] for turn in (await run.status())["held"]] == ["r"]
        assert (await run.resume("r"))["reason"] == "effect_interrupted"
        assert (await run.turn("next"))["text"] == "next"
        assert calls(run) == ["next"]


async def test_a_turn_that_crashed_in_a_step_goes_on(opened):
    async with opened("crashed-in-a-step") as run:
        assert (await run.outcome("r"))["text"] == "pay work ship"
        assert calls(run) == ["work", "ship"]


async def test_a_failed_turn_is_resumed_at_the_step_that_failed(opened):
    async with opened("failed") as run:
        assert (await run.outcome("r"))["state"] == "failed"
        assert (await run.resume("r"))["text"] == "pay work ship"
        assert calls(run) == ["work", "ship"]


async def test_a_wake_that_was_set_comes(opened):
    async with opened("wake", situations.waking) as run:
        wake_at = (await run.status())["wakeAt"]
        assert (wake_at, run.entries()) == (4_102_444_800_000, [])
        run.skip((wake_at - clock.now_ms()) / 1000 + 1)
        await run.turn("hello")
    assert (len(run.entries("app.woken")), read_run_status(run.dir)["wakeAt"]) == (1, None)


def test_a_plain_hooks_run_knows_what_it_took_and_what_was_cut(runs):
    stored = Journal(restore("0.1.0/plain-hook", runs.dir)).entries
    door = runs.start("--app", f"{HERE / 'situations.py'}:plain")
    assert door.turn("done", "hello")["answer"]["text"] == "HELLO"
    assert (door.request("working")["turn"]["state"], door.request("dispatched")["status"]) == ("held", "UNKNOWN")
    assert door.submit("dispatched", "die").json()["status"] == "UNKNOWN"
    assert door.turn("next", "more")["answer"]["text"] == "MORE"
    assert runs.entries()[: len(stored)] == stored


@pytest.mark.parametrize(("amount", "state"), [(1, "done"), (2, "held")])
async def test_an_effect_that_starts_after_the_migration_is_compared(opened, amount, state):
    def paying(amount):
        async def turn(t):
            await t.effect("pay", str, amount)  # It was stored with no digest.
            await t.ask("go", "Go on?")
            await t.effect("more", str, amount)
            await t.ask("last", "Sure?")

        return turn

    async with opened("asking", paying(1)) as run:
        await run.answer("go")
        await run.restart(paying(amount))
        outcome = await run.answer("yes")
        assert outcome["state"] == state
        assert state == "done" or (outcome["reason"] == "replay_diverged" and "'more'" in outcome["message"])


async def test_an_effect_of_the_old_format_must_still_be_reached(opened):
    async def turn(t):
        return await t.ask("go", "Go on?")

    async with opened("asking", turn) as run:
        assert (await run.answer("go"))["reason"] == "replay_diverged"
        assert (await run.resume("r", accept=True))["text"] == "go"


@pytest.mark.parametrize("name", ["queue", "held", "failed", "crashed-in-an-effect", "ask-won", "wake", "plain-hook"])
async def test_a_fork_is_whole_has_nothing_left_to_do_and_leaves_its_source_alone(runs, name):
    source = restore(f"0.1.0/{name}", runs.root / "source")
    stored, files = Journal(source).entries, contents(source)
    fork_run(source, runs.dir)
    assert contents(source) == files
    assert read_run_status(runs.dir)["wakeAt"] is None
    async with TestRun(situations.app, runs.dir) as run:
        assert (await run.turn("fresh", "fresh"))["text"] == "fresh"
        assert calls(run) == ["fresh"]
    journal = Journal(runs.dir)
    assert journal.entries[: len(stored)] == stored
    assert {turn["state"] for id, turn in journal.turns().items() if id != "fresh"} <= {"aborted"}
