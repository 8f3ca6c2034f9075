"""Looking at a run's files from outside."""

import json
import os
import shutil
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

from pidd_serve.run.copies import identity_of
from pidd_serve.run.layout import Layout
from pidd_serve.run.witness import Witness, last_seen
from pidd_serve.store import outside
from pidd_serve.store.reads import Reads
from pidd_serve.store.schema import log_of


def contents(dir):
    """Every file's bytes, but for SQLite's shared memory, where readers leave marks."""
    files = (path for path in dir.rglob("*") if path.is_file() and not path.name.endswith("-shm"))
    return {str(path.relative_to(dir)): path.read_bytes() for path in files}


def sql(dir, script):
    """Change a store as an outside tool would."""
    with closing(sqlite3.connect(dir / "store" / "run.sqlite", isolation_level=None)) as db:
        db.executescript(script)


def adopt(dir):
    """Make a copied run pass for its original, as a snapshot of the file system does. Its log is not folded in."""
    layout = Layout(dir)
    if not layout.store.exists():
        return dir
    with ExitStack() as stack:
        if log_of(layout.store).exists():  # Only the last connection to close folds it in, and only if it may write.
            reader = stack.enter_context(closing(sqlite3.connect(f"{layout.store.as_uri()}?mode=ro", uri=True)))
            reader.execute("SELECT 1 FROM run").fetchall()
        sql(layout.dir, f"PRAGMA synchronous = OFF; UPDATE run SET identity = '{json.dumps(identity_of(layout))}'")
    if layout.seen.exists():
        with closing(Witness(layout)) as witness:
            witness.renew(last_seen(layout).progress)
    return dir


def clone(source, target, **options):
    """Copy a tree, in which no run can tell that it is a copy."""
    shutil.copytree(source, target, **options)
    for store in Path(target).glob("**/store/run.sqlite"):
        if outside.read(store, Reads.identity):
            adopt(store.parent.parent)
        else:
            os.utime(store)
    return target
