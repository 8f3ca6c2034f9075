"""`set_wake` and `on_wake`: a call that fails is journaled, and made again until one succeeds."""

import asyncio

import pytest

from pidd_serve import App, Turns, fork_run, open_run, read_run_status
from pidd_serve.limits import MAX_RETRY_AFTER_S
from pidd_serve.testing import TestRun
from tests.support import HANG_S, cli, until

RAISES_ONCE = """
    async def turn(t):
        return "ok"

    async def seed(run):
        await run.set_wake(0)

    async def on_wake(run):
        note("woken", run.generation)
        if not await run.recall("failed"):
            await run.remember("failed", True)
            raise RuntimeError(f"no line to {os.environ['SERVICE_API_KEY']}")

    app = App(Turns(turn, replay=True), seed=seed, on_wake=on_wake)
"""
KEY = {"SERVICE_API_KEY": "a-key-that-must-not-be-stored"}


class Sleeper:
    """An app that is due at once. Each call of its `on_wake` runs the next of `acts`, and after those does nothing."""

    def __init__(self, *acts):
        self.acts, self.calls = list(acts), 0
        self.app = App(Turns(self._turn, replay=True), seed=lambda run: run.set_wake(0), on_wake=self._on_wake)

    async def _turn(self, t):
        return "ok"

    async def _on_wake(self, run):
        self.calls += 1
        if self.acts:
            await self.acts.pop(0)(run)


def raises(error):
    async def act(run):
        raise error

    return act


async def eventually(condition):
    async with asyncio.timeout(HANG_S):
        while not condition():
            await asyncio.sleep(0.002)


def test_a_call_that_raises_is_journaled_and_made_again(runs):
    door = runs.app(RAISES_ONCE).start(env=KEY)
    runs.reached("woken", 2)
    until(lambda: door.status()["wakeAt"] is None, "the wake is over")
    [entry] = runs.entries("door.wake")
    message = "RuntimeError: no line to [masked]"
    assert entry["data"] == {"phase": "failed", "message": message, "wakeAt": entry["at"] + 1000}
    assert "on_wake failed" in door.log() and message in cli("log", runs.dir).stdout
    assert runs.notes("woken") == ["1", "1"]


def test_a_call_that_is_killed_is_made_again_by_the_next_instance(runs):
    runs.app("""
        async def on_wake(run):
            await gate("woken")

        app = App(Turns(lambda t: t.ask("go", "Go?"), replay=True),
                  seed=lambda run: run.set_wake(5), on_wake=on_wake)
    """)
    door = runs.start()
    runs.reached("woken")
    door.kill()
    assert runs.record()["wakeAt"] == 5
    runs.open_gate("woken")
    door = runs.start()
    until(lambda: door.status()["wakeAt"] is None, "the wake is over")
    assert (len(runs.notes("woken")), runs.entries("door.wake")) == (2, [])


async def test_the_pauses_double_up_to_a_limit_and_outlive_restarts():
    sleeper = Sleeper(*[raises(ValueError())] * 12)
    async with TestRun(sleeper.app) as run:
        for count in range(1, 13):
            await eventually(lambda: len(run.entries("door.wake")) >= count)  # noqa: B023
            if count in (5, 11):
                await run.restart()
                assert read_run_status(run.dir)["wakeAt"] == run.entries("door.wake")[-1]["data"]["wakeAt"]
            run.skip(min(2 ** (count - 1), MAX_RETRY_AFTER_S))
        await eventually(lambda: read_run_status(run.dir)["wakeAt"] is None)
        pauses = [(entry["data"]["wakeAt"] - entry["at"]) / 1000 for entry in run.entries("door.wake")]
    assert (pauses, sleeper.calls) == ([1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 900, 900], 13)


@pytest.mark.parametrize("error", [SystemExit(3), asyncio.CancelledError(), ValueError("\ud800\0")], ids=repr)
async def test_whatever_is_raised_the_instance_goes_on_and_tries_again(error):
    sleeper = Sleeper(raises(error))
    async with TestRun(sleeper.app) as run:
        await eventually(lambda: run.entries("door.wake"))
        run.skip(1)
        await eventually(lambda: read_run_status(run.dir)["wakeAt"] is None)
        assert (sleeper.calls, (await run.turn("hello"))["text"]) == (2, "ok")


async def test_a_retry_leaves_the_next_wake_that_the_failed_call_had_set():
    later = 4_102_444_800_000

    async def set_and_raise(run):
        await run.set_wake(later)
        raise ValueError

    sleeper = Sleeper(set_and_raise)
    async with TestRun(sleeper.app) as run:
        await eventually(lambda: run.entries("door.wake"))
        run.skip(1)
        await eventually(lambda: read_run_status(run.dir)["wakeAt"] == later)
        assert sleeper.calls == 2


async def test_a_fork_does_not_make_the_call_that_its_source_owes(tmp_path):
    async with TestRun(Sleeper(*[raises(ValueError())] * 100).app, tmp_path / "source") as run:
        await eventually(lambda: run.entries("door.wake"))
    fork_run(run.dir, tmp_path / "copy")
    assert read_run_status(run.dir)["wakeAt"] and read_run_status(tmp_path / "copy")["wakeAt"] is None


async def test_withdrawing_the_wake_withdraws_its_retry():
    async with TestRun(Sleeper(*[raises(OSError())] * 100).app) as run:
        await eventually(lambda: run.entries("door.wake"))
        await run.stop()
        assert read_run_status(run.dir)["wakeAt"] is not None
        async with open_run(run.dir) as opened:
            await opened.set_wake(None)
        assert read_run_status(run.dir)["wakeAt"] is None
