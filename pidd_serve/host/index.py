"""The index: a cache of what the runs' stores say, so that nothing has to be done for a parked run.

A run is *marked* before an instance may touch it, and the mark is cleared together with the row that describes how
that instance left it. So after a crash only the marked rows can be out of date. Only the marks need a sync.

A run that has just been woken is likely to be woken again. So the index lists the *recent* ones, and after a crash all
of those count as marked. Their marks then need no sync.

A run that is being created has no row. The next start finds its directory, or its line in the log of names.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Final, Literal, NamedTuple, TypeAlias, cast

from pidd_serve.host import seal
from pidd_serve.host.group_sync import GroupSync
from pidd_serve.host.survey import Survey
from pidd_serve.run.root import Root
from pidd_serve.run.summary import RunState
from pidd_serve.store.schema import log_of
from pidd_serve.util import logs, system

Standing: TypeAlias = Literal["known", "deleted"]
Inbox: TypeAlias = Literal["asks", "held"]  # The tables of what waits for a person.

_FORMAT: Final = 4  # An index of another format is rebuilt.
# After a crash each of their stores is read, which takes about a millisecond.
_MOST_RECENT: Final = 512
_TABLES: Final = f"""
CREATE TABLE host (
    names_read INTEGER NOT NULL,  -- how many bytes of the log of names the rows reflect
    running INTEGER NOT NULL,     -- 0 once a host has closed the index
    seal TEXT NOT NULL            -- see seal.py
);
INSERT INTO host VALUES (0, 0, '[]');
CREATE TABLE runs (
    name TEXT PRIMARY KEY,
    standing TEXT NOT NULL,
    marked INTEGER NOT NULL,
    stamp TEXT NOT NULL DEFAULT '',
    state TEXT NOT NULL DEFAULT 'idle',
    problem TEXT,
    updated_at INTEGER NOT NULL DEFAULT 0,
    wake_at INTEGER,
    queued INTEGER NOT NULL DEFAULT 0,
    held INTEGER NOT NULL DEFAULT 0,
    asks INTEGER NOT NULL DEFAULT 0,
    calling INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER                 -- for a run with many files, null until a list has asked
) WITHOUT ROWID;
CREATE INDEX by_state ON runs (state, name) WHERE standing = 'known';
CREATE INDEX deadlines ON runs (wake_at) WHERE wake_at IS NOT NULL AND NOT marked;
CREATE INDEX callers ON runs (name) WHERE calling;
CREATE INDEX marks ON runs (name) WHERE marked;
CREATE TABLE recent (name TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE asks (run TEXT NOT NULL, id TEXT NOT NULL, json TEXT NOT NULL, UNIQUE (run, id));
CREATE TABLE held (run TEXT NOT NULL, id TEXT NOT NULL, json TEXT NOT NULL, UNIQUE (run, id));
PRAGMA user_version = {_FORMAT};
"""
_ROWS: Final = "SELECT name, stamp, state, problem, updated_at, wake_at, queued, held, asks, bytes FROM runs"


class Row(NamedTuple):
    name: str
    stamp: str
    state: RunState
    problem: str | None
    updated_at: int
    wake_at: int | None
    queued: int
    held: int
    asks: int
    bytes: int | None


class Index:
    """Used from the event loop alone. Its methods raise `sqlite3.Error` or `OSError`."""

    def __init__(self, path: Path) -> None:
        self._path, self._root = path, Root(path.parent)
        # The table `recent`, the oldest first, each with the sync that has to end before its line can be relied on.
        self._recent: dict[str, asyncio.Future[None]] = {}
        self._files = [Path(f"{path}{suffix}") for suffix in ("", "-wal", "-shm")]
        if problem := self._open_existing():
            logs.warning("rebuilding the index", cause=problem)
        if problem is not None:
            self._create()

    def close(self) -> None:
        with contextlib.suppress(sqlite3.Error, OSError):
            self._db.executescript("DELETE FROM recent; UPDATE host SET running = 0")
            self._seal(self._db)
        self._db.close()
        self._syncs.close()

    def restore_files(self) -> None:
        """If its files were deleted while it was open, write them again."""
        if self._identity() != self._opened_as:
            logs.warning("rebuilding the index", cause="its files were deleted while the host ran")
            with contextlib.closing(sqlite3.connect(":memory:")) as copy:
                self._db.backup(copy)
                old_db, old_syncs = self._db, self._syncs
                self._create(copy)
                old_db.close()
                old_syncs.close()

    # Names

    def standing(self, name: str) -> Standing | None:
        row = self._db.execute("SELECT standing FROM runs WHERE name = ?", (name,)).fetchone()
        return cast(Standing | None, row and row[0])

    def standings(self) -> dict[str, Standing]:
        return dict(self._db.execute("SELECT name, standing FROM runs"))

    def names_read(self) -> int:
        return int(self._db.execute("SELECT names_read FROM host").fetchone()[0])

    def take_names(self, deleted: Mapping[str, bool | None], names_read: int) -> None:
        """Follow the log of names. A run that has just become known is marked, since nothing is known of its work."""
        gone = [(name,) for name, is_deleted in deleted.items() if is_deleted]
        forgotten = [(name,) for name, is_deleted in deleted.items() if is_deleted is None]
        with self._transaction() as db:
            db.executemany("REPLACE INTO runs (name, standing, marked) VALUES (?, 'deleted', 0)", gone)
            db.executemany("DELETE FROM runs WHERE name = ?", forgotten)
            db.executemany("DELETE FROM asks WHERE run = ?", gone + forgotten)
            db.executemany("DELETE FROM held WHERE run = ?", gone + forgotten)
            db.executemany(
                "INSERT INTO runs (name, standing, marked) VALUES (?, 'known', 1)"
                " ON CONFLICT (name) DO UPDATE SET standing = 'known', marked = 1",
                [(name,) for name, is_deleted in deleted.items() if is_deleted is False],
            )
            db.execute("UPDATE host SET names_read = ?", (names_read,))

    # Marks and deadlines

    def mark(self, name: str) -> None:
        self._db.execute("UPDATE runs SET marked = 1 WHERE name = ? AND standing = 'known'", (name,))

    async def mark_durably(self, name: str) -> None:
        """Commits only write to SQLite's log, so syncing that makes them durable. A power cut leaves a prefix of it."""
        recent = self._recent
        synced = recent.get(name)
        listed = synced is not None and not (synced.done() and synced.exception())
        dropped = [next(iter(recent))] if synced is None and len(recent) >= _MOST_RECENT else []
        with self._transaction() as db:
            self.mark(name)
            if not listed:
                db.executemany("DELETE FROM recent WHERE name = ?", [dropped] if dropped else [])
                db.execute("REPLACE INTO recent VALUES (?)", (name,))
        for each in (name, *dropped):
            recent.pop(each, None)
        recent[name] = synced if synced and listed else self._syncs.sync()
        await asyncio.shield(recent[name])

    def marked(self) -> list[str]:
        return [name for (name,) in self._db.execute("SELECT name FROM runs WHERE marked")]

    def deadlines(self, limit: int) -> list[tuple[str, int]]:
        """The earliest ones among the runs that are not marked."""
        query = "SELECT name, wake_at FROM runs WHERE wake_at IS NOT NULL AND NOT marked ORDER BY wake_at LIMIT ?"
        return self._db.execute(query, (limit,)).fetchall()

    # What the stores say

    def save(self, surveys: Mapping[str, Survey], unmark: Iterable[str] = ()) -> None:
        """A store that could not be read keeps its last deadline and time."""
        with self._transaction() as db:
            for name, found in surveys.items():
                changed = db.execute(
                    "UPDATE runs SET stamp = ?1, state = ?2, problem = ?3, updated_at = coalesce(?4, updated_at),"
                    " wake_at = coalesce(?5, CASE WHEN ?4 IS NULL THEN wake_at END), queued = ?6, held = ?7,"
                    " bytes = ?8, calling = ?9, asks = ?10 WHERE name = ?11 AND standing = 'known'",
                    (*found[:9], len(found.asks), name),
                )
                for inbox, items in (("asks", found.asks), ("held", found.held_turns)):
                    db.execute(f"DELETE FROM {inbox} WHERE run = ?", (name,))
                    if changed.rowcount:
                        db.executemany(f"INSERT INTO {inbox} VALUES (?, ?, ?)", [(name, *item) for item in items])
            db.executemany("UPDATE runs SET marked = 0 WHERE name = ?", [(name,) for name in unmark])

    def save_sizes(self, sizes: Iterable[tuple[int, str, str]]) -> None:
        """Each is a size, a name, and the stamp that its row had before it was measured."""
        with self._transaction() as db:
            db.executemany("UPDATE runs SET bytes = ? WHERE name = ? AND stamp = ? AND NOT marked", sizes)

    def row(self, name: str) -> Row | None:
        row = self._db.execute(f"{_ROWS} WHERE name = ? AND standing = 'known'", (name,)).fetchone()
        return row and Row(*row)

    def rows(self, state: str | None, after: str, limit: int, part: str = "") -> list[Row]:
        """`part` is text that the names must hold, in either case."""
        of_state = "AND state = ?3" if state else "AND ?3 IS NULL"
        query = f"{_ROWS} WHERE standing = 'known' AND name > ?1 {of_state} AND instr(lower(name), ?4)"
        rows = self._db.execute(f"{query} ORDER BY name LIMIT ?2", (after, limit, state, part.lower()))
        return [Row(*row) for row in rows]

    def stamps(self) -> dict[str, str]:
        return dict(self._db.execute("SELECT name, stamp FROM runs WHERE standing = 'known'"))

    def waiting(self, limit: int) -> list[str]:
        """Runs that may have a waiting turn, the most recently active first."""
        query = """
            SELECT name FROM runs INDEXED BY by_state
            WHERE standing = 'known' AND state IN ('held', 'asking', 'working', 'sleeping')
            AND (asks OR wake_at IS NOT NULL OR state != 'held') ORDER BY updated_at DESC LIMIT ?
        """
        return [name for (name,) in self._db.execute(query, (limit,))]

    def callers(self) -> list[str]:
        return [name for (name,) in self._db.execute("SELECT name FROM runs WHERE calling")]

    def inbox(self, inbox: Inbox, after: tuple[str, str]) -> sqlite3.Cursor:
        """Each item's run, id and JSON, in that order."""
        return self._db.execute(f"SELECT run, id, json FROM {inbox} WHERE (run, id) > (?, ?) ORDER BY run, id", after)

    def counts(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT state, count(*) FROM runs WHERE standing = 'known' GROUP BY state"))

    def totals(self) -> tuple[int, int]:
        """Of open asks and of held turns."""
        held = "SELECT total(held) FROM runs WHERE standing = 'known' AND state = 'held'"
        asks, turns = self._db.execute(f"SELECT count(*), ({held}) FROM asks").fetchone()
        return asks, int(turns)

    def touch(self) -> None:
        """A write that changes nothing which matters, to see whether one can be made."""
        self._db.execute("UPDATE host SET running = running + 1")

    # Opening

    def _open_existing(self) -> str | None:
        """None if the index can be trusted. Otherwise why not, which is empty for a new host."""
        if not self._path.exists():
            return "it is missing" if (self._path.parent / "address").exists() else ""
        had_log = log_of(self._path).exists()
        db = self._connect()
        try:
            problem = None
            if db.execute("PRAGMA user_version").fetchone() != (_FORMAT,):
                problem = "it is empty, or of another format"
            elif db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                problem = "it is damaged"
            elif db.execute("SELECT running FROM host").fetchone() != (0,) and not had_log:
                problem = "its log is missing"
            elif not seal.is_whole(self._root, db.execute("SELECT seal FROM host").fetchone()[0]):
                problem = "it or the runs were copied, or put back"
            else:
                db.executescript("UPDATE runs SET marked = 1 WHERE name IN recent AND standing = 'known'")
                db.executescript("DELETE FROM recent")
                self._begin(db)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname not in ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"):
                raise
            problem = f"it is damaged ({error})"
        if problem:
            db.close()
        return problem

    def _create(self, original: sqlite3.Connection | None = None) -> None:
        for file in self._files:
            file.unlink(missing_ok=True)
        self._path.touch(0o600)
        db = self._connect()
        original.backup(db) if original else db.executescript(f"BEGIN; {_TABLES} COMMIT")
        self._begin(db)

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, timeout=1, isolation_level=None)

    def _begin(self, db: sqlite3.Connection) -> None:
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY;"
            "PRAGMA secure_delete = ON;"  # Or a text that has been redacted could stay in its free pages.
        )
        self._seal(db)
        db.executescript("UPDATE host SET running = 1; PRAGMA wal_checkpoint")
        system.sync_path(self._path.parent)
        self._db, self._opened_as = db, self._identity()
        self._syncs = GroupSync(os.open(log_of(self._path), os.O_RDONLY))

    def _seal(self, db: sqlite3.Connection) -> None:
        with seal.renewed(self._root) as births:
            db.execute("UPDATE host SET seal = ?", (births,))

    def _identity(self) -> list[int]:
        try:
            return [os.stat(file).st_ino for file in self._files[:2]]
        except FileNotFoundError:
            return []

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                yield self._db
        except sqlite3.OperationalError:
            # If the disk is full, this lets the next write use the log's space again.
            with contextlib.suppress(sqlite3.Error):
                self._db.execute("PRAGMA wal_checkpoint")
            raise
