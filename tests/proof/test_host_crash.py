"""A host is killed, or loses power, with parked runs woken and at work. The next one finds all that work by itself."""

import contextlib
import os
import signal
import sqlite3
import sys

import pytest

from tests.host.hosts import DESK, NO_PARKS, Host
from tests.support.waiting import is_alive, until

pytestmark = pytest.mark.proof

# Goes before the command. It keeps the index's log as the last sync found it, which is all that a power cut must leave.
KEEPING_SYNCS = """
import os, sys
from pidd_serve.cli.main import main
from pidd_serve.host import group_sync

def sync(fd):
    written = os.pread(fd, os.fstat(fd).st_size, 0)
    os.fdatasync(fd)
    with open(os.environ["SYNCED"] + ".new", "wb") as copy:
        copy.write(written)
    os.replace(copy.name, os.environ["SYNCED"])

group_sync._sync_data = sync
sys.exit(main(sys.argv[4:]))
"""


def give_a_turn(host):
    assert host.run("ada").submit("r2", "gate work").is_success


def give_a_deadline(host):
    host.run("ada").submit("r2", "sleep 3600")
    host.run("ada").until_state("r2", "waiting")


def wake_again(host):
    """The second wake of a run syncs nothing. Another run's first wake has made the end of its first one durable."""
    for name in ("ada", "idle"):
        host.run(name).status()
        assert host.http.post("/deploy").is_success
        host.until_parked()
    give_a_turn(host)


def make_a_run(host):
    assert host.run("new").submit("r2", "gate work").is_success


def kill_everything(host):
    host.process.process.send_signal(signal.SIGSTOP)  # It must not see the others die.
    processes = host.processes()
    for pid in reversed(processes):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    host.process.kill()
    until(lambda: not any(map(is_alive, processes)))


def to_be_woken(root):
    """Asked of the index's file, so that a run which is forgotten fails the test at once, and not by a time-out."""
    with contextlib.closing(sqlite3.connect(root / "index.sqlite")) as index:
        return [name for (name,) in index.execute("SELECT name FROM runs WHERE marked OR wake_at IS NOT NULL")]


@pytest.mark.parametrize("crash", ["kill", "power-cut"])
@pytest.mark.parametrize(
    ("act", "name", "state"),
    [
        (give_a_turn, "ada", "idle"),
        (give_a_deadline, "ada", "sleeping"),
        (wake_again, "ada", "idle"),
        (make_a_run, "new", "idle"),
    ],
    ids=["turn", "deadline", "second-wake", "new-run"],
)
def test_the_next_host_picks_up_what_was_acknowledged(runs, count, crash, act, name, state):
    host = Host(runs.app(DESK), *NO_PARKS)
    for each in ("ada", "idle"):
        host.run(each).turn("r1")
    assert host.process.stop() == 0

    (synced := runs.root / "synced").touch()
    host = Host(runs, *NO_PARKS, wrapper=(sys.executable, "-c", KEEPING_SYNCS), env={"SYNCED": str(synced)})
    act(host)
    if state == "idle":
        runs.reached("work")
    kill_everything(host)
    if crash == "power-cut":
        (host.root / "index.sqlite-wal").write_bytes(synced.read_bytes())
        (host.root / "index.sqlite-shm").unlink()

    before = len(host.opened())
    host = Host(runs, *NO_PARKS)
    host.get("/runs")  # It waits for the recovery.
    assert to_be_woken(host.root) == [name], f"stranded: the next host knows of no work of {name}"
    runs.open_gate("work")
    until(lambda: host.states()[name] == state)
    assert host.opened()[before:] == ([name] if state == "idle" else [])
    count("crashes of a host")
