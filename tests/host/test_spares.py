"""When a host's spare forks rehearse."""

import pytest

from tests.host.hosts import Host
from tests.support import until

pytestmark = pytest.mark.slow

# The order of the notes is that of the events.
APP = """
from pidd_serve.process.hosted.rehearsal import Practice

def add(event):
    with open(HERE / "events", "a") as file:
        file.write(event + "\\n")

async def on_open(run):
    add("opening")
    for _ in range(50):  # Several times the pause after which a spare would rehearse.
        await asyncio.sleep(0.01)
    add("opened")

async def turn(t):
    return "done"

Practice.on_rehearse = lambda self: add("rehearsal")
app = App(Turns(turn, replay=True), on_open=on_open)
"""


def test_no_spare_rehearses_while_a_run_is_opening(runs):
    host, events = Host(runs.app(APP)), runs.root / "events"
    until(lambda: events.exists() and events.read_text().count("rehearsal") == 2, "both spares have rehearsed")
    host.run("ada").turn("r")
    until(lambda: events.read_text().count("rehearsal") == 3, "the new spare has rehearsed")
    assert events.read_text().split()[2:] == ["opening", "opened", "rehearsal"]
