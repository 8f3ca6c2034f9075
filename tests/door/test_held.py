"""What an operator sees of turns: those that are held, and the counts of a plain hook's."""

import json

import pytest

from tests.door.puppet import END, START
from tests.support import cli, until

APP = """
    async def turn(t):
        try:
            await t.effect("pay", gate, "pay")
        except EffectInterrupted:
            if not (HERE / "forgiven.open").exists():
                raise
        return "ok"

    class Hook:
        working = False

        async def submit(self, input, ctx):
            self.working = True
            return True

        async def abort(self, ctx):
            return "idle"

        async def close(self):
            pass

        def busy(self):
            return self.working

    app = App(Hook() if "PLAIN" in os.environ else Turns(turn, replay=True))
"""


def metric(door, name):
    lines = door.http.get("/metrics").text.splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith(f"pidd_{name} "))


def assert_shown(runs, door, event, reason):
    door.until_state("r", "held")
    [held] = door.status()["held"]
    assert (held["requestId"], held["reason"], metric(door, "held_turns")) == ("r", reason, 1)
    line = until(lambda: [line for line in door.log().splitlines() if f" warning {event} " in line], event)[0]
    assert "requestId=r " in line and f"reason={reason}" in line
    record = json.loads(cli("status", runs.dir, "--json").stdout)
    assert (record["state"], record["held"]) == ("held", [held])


def test_a_turn_that_was_killed_in_an_effect_shows_until_it_is_resumed(runs):
    door = runs.app(APP).start()
    door.submit("r")
    runs.reached("pay")
    door.kill()
    door = runs.start()
    assert_shown(runs, door, "turn held", "effect_interrupted")
    door.stop()
    door = runs.start()
    assert_shown(runs, door, "turns held", "effect_interrupted")
    runs.open_gate("forgiven")
    door.post("/resume", requestId="r")
    door.until_state("r", "done")
    assert (door.status()["held"], metric(door, "held_turns")) == ([], 0)


def test_a_plain_hooks_turn_that_was_killed_shows_too(runs):
    door = runs.app(APP).start(env={"PLAIN": "1"})
    door.submit("r")
    door.kill()
    assert_shown(runs, runs.start(env={"PLAIN": "1"}), "turn held", "process_lost")


def ends(door):
    return {state: metric(door, f'turns_total{{state="{state}"}}') for state in ("done", "failed", "aborted", "held")}


def only(state):
    return {"done": 0, "failed": 0, "aborted": 0, "held": 0, state: 1}


@pytest.mark.parametrize("state", ["done", "failed", "aborted", "held"])
def test_the_end_that_a_plain_hook_reports_is_counted(door, state):
    door.submit("r", "work")
    door.emit(START, END | {"state": state}, via="r")
    door.until_state("r", state)
    assert ends(door) == only(state)
    assert metric(door, "held_turns") == (state == "held")


def test_a_plain_hook_that_goes_idle_without_a_word_is_counted(door):
    door.submit("r", "work")
    door.hook.working = False
    door.until_state("r", "done")
    assert ends(door) == only("done")


def test_a_plain_hook_that_is_never_busy_is_counted_and_a_duplicate_or_a_refusal_is_not(door):
    door.turn("r")
    door.turn("r")
    door.submit("refused", "refuse")
    assert ends(door) == only("done")
