"""What belongs to one instance, and what to the process."""

import threading

import pytest

from pidd_serve import App, ModelAgent, Turns
from tests.harnesses.support import answer, start
from tests.model.conftest import Door
from tests.model.given import CHAT, PROTOCOLS, call
from tests.model.test_mcp import SMALL
from tests.support.instances import Runs

pytestmark = pytest.mark.real


def test_an_abort_does_not_wait_for_an_sdk_to_load(runs, provider):
    runs.app(f"""
        import sys, time, pathlib
        from pidd_serve import ModelAgent

        class SlowDisk:
            def find_spec(self, name, *rest):
                if name == "pidd_serve.harnesses.model.provider":
                    with open({str(runs.root / "import.notes")!r}, "a") as notes:
                        notes.write("began\\n")
                    while not pathlib.Path({str(runs.root / "import.open")!r}).exists():
                        time.sleep(0.01)

        sys.meta_path.insert(0, SlowDisk())
        app = App(Turns(ModelAgent({CHAT!r}), replay=True))
    """)
    door = start(runs, "--abort-timeout", "5")
    door.submit("first", "hello")
    runs.reached("import")
    assert door.post("/abort").json() == {"result": "aborted"}
    door.submit("second", "again")
    door.until_state("second", "running")
    runs.open_gate("import")
    assert answer(door, "second", "again") == "got: again"
    assert runs.notes("import") == ["began"] and door.stop() == 0


async def test_an_agent_can_be_warmed_while_an_event_loop_runs(provider):
    threads = set(threading.enumerate())
    ModelAgent(list(PROTOCOLS)).warm()
    assert set(threading.enumerate()) <= threads and not provider.requests


def test_closing_one_of_two_doors_that_share_an_agent_leaves_the_other_its_stream_and_its_server(runs, provider):
    app = App(Turns(ModelAgent(CHAT, mcp=[SMALL], approve="never"), replay=True))
    (runs.root / "other").mkdir()
    leaving, staying = Door(Runs(runs.root / "other"), app), Door(runs, app)
    try:
        leaving.say("hello")
        staying.say(call("grow"))
        stream = staying.events()
        staying.submit("r", "gate")
        stream.until_text("half an ")
        stream.close()
        leaving.say("again")
        assert "grown" not in provider.requests[-1].tools
        leaving.stop()
        provider.gate.set()
        assert answer(staying, "r", "gate") == "half an answer"
        staying.say("again")
        assert "grown" in provider.requests[-1].tools, "a new server would have forgotten it"
    finally:
        leaving.stop()
        staying.stop()
