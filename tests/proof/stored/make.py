"""Stores a run that is parked in mid-turn, for every later release to open and finish.

Run `python -m tests.proof.stored.make` once for each new store format. It never replaces a stored run.
"""

import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from pidd_serve.run.layout import Layout
from pidd_serve.store.schema import FORMAT
from pidd_serve.util.clock import now_ms
from tests.support import Runs
from tests.support.files import sql
from tests.support.tools import ROOT

HERE = Path(__file__).parent
APP = "--app", f"{HERE / 'app.py'}:app"


def play(runs):
    door = runs.start(*APP)
    door.turn("done", "hello")
    door.submit("cut", "die")
    door.wait()

    door = runs.start(*APP, "--park-threshold", "1")
    stream = door.events()  # It holds off the park.
    door.submit("parked", "everything")
    ask = door.until_ask()
    door.submit("steer", "steered", whenBusy="steer")
    door.post("/answer", id=ask["id"], answer="one")
    door.until_ask()
    door.submit("withdrawn", "hello")
    door.post("/abort", requestId="withdrawn")
    door.submit("queued", [{"type": "text", "text": "hello"}, {"type": "image", "data": "AA==", "mimeType": "a/b"}])
    stream.close()
    assert door.wait() == 0


def dump(store):
    with closing(sqlite3.connect(store)) as db:
        for name in ("application_id", "user_version", "journal_mode"):
            yield f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};"
        for line in db.iterdump():  # Tracebacks name the checkout and the interpreter.
            yield line.replace(f"{ROOT}/", "").replace(f"{sys.base_prefix}/", "")


def restore(name, dir):
    """Put a stored run, such as `format-1` or `0.1.0/asking`, in a directory."""
    (dir / "store").mkdir(parents=True)
    sql(dir, "PRAGMA synchronous = OFF;" + (HERE / f"{name}.sql").read_text())
    return dir


def as_served_here(dir):
    """A stored run was written long before its file was made, which tells a copy. An original is written after."""
    Layout(dir).lock.touch()
    sql(dir, f"PRAGMA synchronous = OFF; UPDATE run SET changed_at = {now_ms()}")
    return dir


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, closing(Runs(root)) as runs:
        play(runs)
        sql(runs.dir, "UPDATE run SET identity = 'null'")  # Or every later release would rightly take it for a copy.
        with open(HERE / f"format-{FORMAT}.sql", "x") as file:
            file.writelines(f"{line}\n" for line in dump(Layout(runs.dir).store))
