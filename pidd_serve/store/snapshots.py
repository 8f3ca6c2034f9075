"""Copies one committed state of a store, which an instance may be writing to, and settles a moved one in its place."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Final

from pidd_serve.protocol.codec import encode
from pidd_serve.store import migrations, outside, schema

_PAGES_AT_ONCE: Final = 1024


def snapshot(source: Path, target: Path, on_copied: Callable[[int], object]) -> None:
    """The copy keeps its format, so that an earlier release can still use its own. The caller syncs it.

    It is left with no write-ahead log, which tells it for a copy even if it is too old to have an identity.
    """
    outside.check(source)
    told = 0

    def copy(original: sqlite3.Connection) -> None:
        (page_bytes,) = original.execute("PRAGMA page_size").fetchone()

        def tell(_: int, left: int, pages: int) -> None:
            nonlocal told
            done = max((pages - left) * page_bytes, told)
            on_copied(done - told)
            told = done

        try:
            # The reader's transaction stays open throughout, so later commits do not start the copy over.
            original.backup(db, pages=_PAGES_AT_ONCE, progress=tell)
        except sqlite3.OperationalError as error:  # The target's disk. Damage in the source is another class.
            raise OSError(str(error)) from None

    with closing(sqlite3.connect(target, isolation_level=None)) as db:
        db.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF")
        outside.read_raw(source, copy)
    with closing(sqlite3.connect(target, isolation_level=None)) as db:
        try:
            db.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = DELETE")
            (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:
            verdict = str(error)
    if verdict != "ok":
        raise schema.damaged(source, verdict.splitlines()[-1])


def set_identity(path: Path, identity: object) -> None:
    """Make a snapshot the original. It is on disk when this returns."""
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", isolation_level=None, uri=True)) as db:
        db.execute("PRAGMA synchronous = EXTRA")
        db.executescript(migrations.upgrade_script(schema.check_format(db, path)))
        db.execute("UPDATE run SET identity = ?", (encode(identity),))
        db.execute("PRAGMA journal_mode = WAL").fetchall()
