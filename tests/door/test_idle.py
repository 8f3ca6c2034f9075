"""An instance with nothing to do wakes at most once a second. The kernel counts each time that a thread blocks."""

import re
import sys
import time
from pathlib import Path

import pytest

from tests.support import until
from tests.support.tools import ROOT

WINDOW_S = 3
APP = """
    async def turn(t):
        await t.step("first", lambda: None)
        if t.text == "ask":
            await t.ask("go", "Go on?")
        elif t.text == "race":
            waits = t.ask("go", "Go on?"), t.sleep("nap", 3600), asyncio.Event().wait()
            await asyncio.gather(*waits)
        elif t.text == "retry":
            await t.step("flaky", flaky)
        return "ok"

    def flaky():
        raise TransientError("later", retry_after=600)

    class Hook:
        working = False

        async def submit(self, input, ctx):
            self.working = True
            asyncio.get_running_loop().call_later(0.05, setattr, self, "working", False)
            return True

        async def abort(self, ctx):
            return "idle"

        async def close(self):
            pass

        def busy(self):
            return self.working

    async def on_open(run):
        if run.id == "deadline":
            await run.set_wake((time.time() + 3600) * 1000)

    app = App(Hook() if "PLAIN" in os.environ else Turns(turn, replay=True), on_open=on_open)
"""


def blocks(pid):
    texts = (path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status"))
    return sum(int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", text, re.M)[1]) for text in texts)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_idle_instance_wakes_at_most_once_a_second(runs):
    """Each has an open stream. They run side by side, since each takes a while to watch."""
    parking = "--park-idle", "3600", "--park-threshold", "7200"
    cases = {
        "done": ("done", (), {}),
        "deadline": ("done", parking, {}),
        "plain": ("done", parking, {"PLAIN": "1"}),
        "ask": ("waiting", (), {}),
        "race": ("waiting", parking, {}),
        "retry": ("waiting", parking, {}),
    }
    runs.app(APP)
    doors = {name: runs.spawn(*flags, dir=runs.root / name, env=env) for name, (_, flags, env) in cases.items()}
    for name, door in doors.items():
        door.ready().events()
        door.submit("r", name)
        door.until_state("r", cases[name][0])

    def all_quiet():
        before = {name: blocks(door.pid) for name, door in doors.items()}
        time.sleep(WINDOW_S)
        counts = {name: blocks(door.pid) - before[name] for name, door in doors.items()}
        print(counts)
        for name in [name for name in doors if counts[name] <= WINDOW_S]:
            assert doors.pop(name).process.poll() is None
        return not doors

    until(all_quiet, "every instance is quiet")


def test_only_what_nothing_can_announce_is_polled():
    polling = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("pidd_serve/**/*.py") if _polls(path)}
    assert polling == {
        "pidd_serve/door/plain.py",  # A plain hook's busy().
        "pidd_serve/harnesses/child.py",  # At a stop: the exit of what a child has started.
        "pidd_serve/host/registry.py",  # For a command: another process that starts or stops.
        "pidd_serve/run/redaction.py",  # For a command: another program that has the store open.
        "pidd_serve/run/children.py",  # The death of a process that is not our child.
        "pidd_serve/store/writer.py",  # Another program's lock.
    }


def _polls(path):
    return re.search(r"(?<!def )poll_until\(", path.read_text())
