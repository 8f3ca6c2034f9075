"""The code that all harnesses start their children with."""

import contextlib
import sys

import httpx
import pytest

from pidd_serve import App, BadValueError, Turns
from pidd_serve.access.secrets import Secrets
from pidd_serve.harnesses.child import Child, unless_stopped
from tests.harnesses.support import answer, served
from tests.support import is_alive, until


def sh(t, script, kind="exec", **options):
    return Child(t, ["sh", "-c", script], Secrets().tool_environment(), Secrets(), kind=kind, **options)


def test_a_child_whose_instance_dies_before_adopting_it_never_runs(runs):
    runs.app("""
        from pidd_serve.harnesses.child import Child
        from pidd_serve.access.secrets import Secrets

        def die(pid, mark):
            note("pid", pid)
            os.kill(os.getpid(), signal.SIGKILL)

        async def turn(t):
            t.adopt = die
            Child(t, ["touch", "ran"], os.environ, Secrets(), kind="exec")

        app = App(Turns(turn, replay=False))
    """)
    door = runs.start()
    with contextlib.suppress(httpx.TransportError):
        door.submit("r1")
    pid = int(runs.reached("pid")[0])
    until(lambda: not is_alive(pid))
    assert not (runs.dir / "work" / "ran").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_new_privs_holds_for_an_unconfined_bash_and_no_other_child(runs):
    async def turn(t):
        async with sh(t, "grep NoNewPrivs /proc/self/status >&2", kind=t.text, merge_stderr=True) as c:
            return (await c.read_line()).decode().split()[1]

    with served(runs, App(Turns(turn, replay=False)), sandbox="off") as door:
        before = answer(door, "r1", "exec")
        assert (answer(door, "r2", "bash"), answer(door, "r3", "exec")) == ("1", before)


def test_lines_are_read_whole_up_to_the_limit(runs, monkeypatch):
    monkeypatch.setattr("pidd_serve.harnesses.child.MAX_VALUE_BYTES", 200_000)

    async def turn(t):
        sizes = []
        async with sh(t, "cat") as child:
            child.send(t.text.encode(), last=True)
            try:
                while line := await child.read_line():
                    sizes.append(len(line))
            except BadValueError:
                sizes.append("too large")
        return str(sizes)

    with served(runs, App(Turns(turn, replay=False))) as door:
        assert answer(door, "r1", "a\n\n" + "b" * 200_000 + "\nlast") == "[2, 1, 200001, 4]"
        assert answer(door, "r2", "a\n" + "b" * 200_001 + "\n") == "[2, 'too large']"
        assert answer(door, "r3", "b" * 900_000) == "['too large']"


def test_an_effects_child_is_stopped_at_once_without_the_effects_grace(runs):
    pids = []

    async def command(t):
        async with sh(t, "sleep 600") as child:
            pids.append(child.pid)
            await child.wait()

    async def turn(t):
        await t.effect("command", lambda: unless_stopped(t, command(t)))

    with served(runs, App(Turns(turn, replay=True)), abort_timeout=1200) as door:
        door.submit("r1")
        until(lambda: pids)
        assert door.post("/abort").json() == {"result": "aborted"}
        assert not is_alive(pids[0])
        until(lambda: runs.data("door.effect")[-1]["phase"] == "interrupted")
