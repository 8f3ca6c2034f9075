"""Access to a store without an instance: reads that change no file, and the copy that a fork starts from."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pidd_serve.errors import BadStoreError, UnavailableError
from pidd_serve.limits import WRITE_LOCK_WAIT_S
from pidd_serve.protocol.records import StoredHolder
from pidd_serve.store import migrations, schema
from pidd_serve.store.counters import Counters
from pidd_serve.store.reads import Reads
from pidd_serve.store.tx import Tx
from pidd_serve.util import clock, system

T = TypeVar("T")


def read(path: Path, query: Callable[[Reads], T]) -> T:
    """Run `query` on one committed state of the store, whether or not an instance holds it."""

    def look(db: sqlite3.Connection) -> T:
        reads = Reads(db)
        _sync_if_abandoned(path, reads)
        return query(reads)

    return read_raw(path, look)


def _sync_if_abandoned(path: Path, reads: Reads) -> None:
    """A live writer shows a commit only once it is synced. One that died in between has left it for us to find."""
    log = schema.log_of(path)
    if log.exists() and not ((holder := reads.run().holder) and is_alive(holder)):
        # It may have been folded in since, or be on a disk that takes no writes. SQLite has no lock on it to lose.
        with suppress(OSError):
            if log.stat().st_size:
                system.sync_path(log)
                system.sync_path(log.parent)


def is_alive(holder: StoredHolder) -> bool:
    found = system.process(holder["pid"]) if holder["boot"] == system.boot_id() else None
    return found is not None and found.started == holder["started"] and not found.zombie


def check(path: Path) -> None:
    """Refuse a store that must not be opened for writing. Its bytes stay as they are."""
    checked_read(path, Reads.run)


def checked_read(path: Path, query: Callable[[Reads], T]) -> T:
    """A `check` and a `read`, for the cost of one connection."""

    def look(db: sqlite3.Connection) -> T:
        schema.check_health(db, path)
        return query(Reads(db))

    return read_raw(path, look)


def copy(source: Path, target: Path, amend: Callable[[Tx], object]) -> None:
    """Copy a store to a name that nothing can see yet, and amend the copy. The caller syncs it."""
    check(source)
    with closing(sqlite3.connect(target, isolation_level=None)) as db:

        def back_up(original: sqlite3.Connection) -> None:
            try:
                original.backup(db)
            except sqlite3.OperationalError as error:  # The target's disk. Damage in the source is another class.
                raise OSError(str(error)) from None

        read_raw(source, back_up)
        db.executescript(migrations.upgrade_script(schema.check_format(db, source)))
        db.execute("BEGIN")
        tx = Tx(db, Reads(db).newest_id(), Counters(), clock.now_ms())
        amend(tx)
        tx.flush()
        db.commit()
        db.execute("PRAGMA journal_mode = WAL")


def read_raw(path: Path, query: Callable[[sqlite3.Connection], T]) -> T:
    for tries_left in reversed(range(schema.OPEN_TRIES)):
        # A read-only connection would create a log beside a store that has none, or fail where it may not.
        # `immutable` does neither, but takes no lock, so its result stands only if the store stayed closed.
        closed = _closed_stamp(path)
        try:
            with _connected(path, immutable=bool(closed)) as db:
                result = query(db)
            if not closed or _closed_stamp(path) == closed:
                return result
        except (sqlite3.Error, ValueError, BadStoreError) as error:
            if tries_left and schema.may_pass(path, error):
                time.sleep(schema.OPEN_PAUSE_S)
            elif _closed_stamp(path) == closed:
                raise error if isinstance(error, BadStoreError) else schema.unreadable(path, error) from None
    raise schema.damaged(path, "it changed during every read")


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """For a read that cannot be tried again by itself. It fails if a closed store is opened and changed meanwhile."""
    check(path)
    closed = _closed_stamp(path)
    try:
        with _connected(path, immutable=bool(closed)) as db:
            yield db
    except sqlite3.Error as error:
        if not closed or _closed_stamp(path) == closed:
            raise schema.unreadable(path, error) from None
    if closed and _closed_stamp(path) != closed:
        raise ChangedError(f"The store {path} was opened while it was being read. Try again.")


class ChangedError(UnavailableError):
    pass


@contextmanager
def _connected(path: Path, *, immutable: bool) -> Iterator[sqlite3.Connection]:
    uri = f"{path.as_uri()}?{'immutable=1' if immutable else 'mode=ro'}"
    with closing(sqlite3.connect(uri, timeout=WRITE_LOCK_WAIT_S, isolation_level=None, uri=True)) as db:
        db.executescript("PRAGMA temp_store = MEMORY; BEGIN")
        migrations.show_as_current(db, schema.check_format(db, path))
        yield db


def _closed_stamp(path: Path) -> tuple[int, int] | None:
    """Changes whenever a closed store does. None while the store has a log."""
    try:
        found = path.stat()
        # SQLite deletes the log of an empty file, and that log may be all that is left of the run.
        if found.st_size and schema.log_of(path).exists():
            return None
    except OSError as error:
        raise schema.damaged(path, error.strerror) from None
    return found.st_mtime_ns, found.st_size
