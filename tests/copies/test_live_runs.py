"""Copies of runs that real processes are serving."""

import os
import shutil
import subprocess
import sys
import threading

import pytest

from pidd_serve import read_run_status
from pidd_serve.run.layout import Layout
from pidd_serve.store.schema import log_of
from tests.copies.shop import command
from tests.support import cli, is_alive, until

pytestmark = pytest.mark.slow

PAYING = """
async def turn(t):
    if t.text == "child":
        child = subprocess.Popen(["sleep", "300"], start_new_session=True)
        t.adopt(child.pid)
        note("child", child.pid)
    await t.step("gate", gate, t.text)
    await t.effect("pay", note, "paid", t.text)

async def on_open(run):
    if run.generation == 1:
        await run.set_wake(time.time() * 1000 + 3600_000)

app = App(Turns(turn, replay=True), on_open=on_open)
"""

WAYS = {
    "cp": "cp -a run copy",
    "tar": "mkdir copy; tar -C run -c . | tar -C copy -x",
    "the recipe of 0.1.0": """
        mkdir -m 700 copy copy/store
        python -c "import sqlite3; sqlite3.connect('file:run/store/run.sqlite?mode=ro', uri=True).execute(
            'VACUUM INTO ?', ['copy/store/run.sqlite'])"
        cp -a run/work copy/
    """,
    "backup": "python -m pidd_serve backup run backup; python -m pidd_serve restore backup copy",
}


@pytest.mark.parametrize("way", WAYS)
def test_a_copy_of_a_live_run_pays_nothing_and_leaves_the_originals_children_alone(runs, way):
    original = runs.app(PAYING).start()
    original.submit("running", "child")
    original.submit("queued", "second")
    child = int(runs.reached("child", 2)[0])
    subprocess.run(["sh", "-ec", WAYS[way].replace("python", sys.executable)], cwd=runs.root, check=True)
    assert read_run_status(runs.root / "copy")["holder"]["alive"] is False
    assert cli("send", runs.root / "copy", "astray").returncode != 0, "it must not reach the original"

    copy = runs.start(dir=runs.root / "copy")
    assert is_alive(child)
    runs.open_gate("child"), runs.open_gate("second"), runs.open_gate("new")
    original.until_state("queued", "done")
    copy.turn("new", "new")
    assert [(turn["requestId"], turn["reason"]) for turn in copy.status()["held"]] == [
        ("running", "restored"),
        ("queued", "restored"),
    ]
    assert runs.notes("paid") == ["child", "second", "new"]
    assert copy.status()["wakeAt"] == original.status()["wakeAt"], "a deadline that is still ahead stays"


def test_a_plain_hooks_open_turn_is_held_and_a_deadline_that_was_due_is_dropped(runs):
    runs.app("""
        class Hook:
            working = False
            def busy(self): return self.working
            async def submit(self, input, ctx):
                self.working = True
                await ctx.run.set_wake(1)
                return True
            async def abort(self, ctx): return "idle"
            async def close(self): pass

        async def on_wake(run):
            await gate("woken")

        app = App(Hook(), on_wake=on_wake)
    """)
    door = runs.start()
    door.submit("r1")
    runs.reached("woken")
    door.kill()
    copy = runs.start(dir=shutil.copytree(runs.dir, runs.root / "copy"))
    assert (copy.request("r1")["turn"]["reason"], copy.status()["wakeAt"]) == ("restored", None)
    assert (copy.stop(), len(runs.notes("woken"))) == (0, 1)


def test_a_backup_under_load_has_all_that_was_acknowledged_before_it(runs):
    door, done, taken = runs.start(), threading.Event(), []

    def load():
        while not done.is_set() and len(taken) < 2000:
            taken.append(door.turn(f"r{len(taken)}", "x" * 20_000)["requestId"])

    (thread := threading.Thread(target=load)).start()
    try:
        until(lambda: len(taken) > 100, "the store is several batches of pages long")
        newest = taken[-1]
        assert cli("backup", runs.dir, runs.root / "backup").returncode == 0
    finally:
        done.set()
        thread.join()
    assert cli("check", runs.root / "backup").returncode == 0
    assert runs.start(dir=runs.root / "backup").request(newest)["turn"]["state"] == "done"


def test_after_a_move_the_old_place_refuses_and_only_the_new_place_pays(runs):
    old = runs.app(PAYING).start("--drain-timeout", "0")
    old.submit("r1", "order")
    runs.reached("order")
    assert cli("move", runs.dir, runs.root / "new").returncode == 76
    old.kill()
    assert cli("move", runs.dir, runs.root / "new").returncode == 0
    runs.open_gate("order")
    again = runs.spawn()
    assert (again.wait(), "was moved to" in again.log()) == (65, True)
    runs.start(dir=runs.root / "new").until_state("r1", "done")
    assert runs.notes("paid") == ["order"]


@pytest.mark.parametrize("words", [["log"], ["status"]])
def test_a_reader_syncs_what_a_crash_has_left_and_not_what_is_live(runs, monkeypatch, words):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.fstat(fd).st_ino))
    door = runs.start()
    door.turn("r", "hello")
    assert (command(*words, runs.dir), synced) == (0, [])
    door.kill()
    assert command(*words, runs.dir) == 0 and log_of(Layout(runs.dir).store).stat().st_ino in synced
