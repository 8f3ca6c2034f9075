"""The store's format: how a store is made, and how one is recognised."""

from __future__ import annotations

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Final

from pidd_serve.errors import BadStoreError, FencedError, NewerFormatError, PiddError

FORMAT: Final = 2
APPLICATION_ID: Final = int.from_bytes(b"pidd")

# SQLite opens no database whose real path is longer.
MAX_PATH_BYTES: Final = 504

# How often, and how far apart, an open is tried while the cause of its failure may pass.
OPEN_TRIES: Final = 50
OPEN_PAUSE_S: Final = 0.04

# Not the file alone: SQLite would apply a log that was left beside it to the older copy.
RESTORE: Final = "Restore the whole of store/ from a backup"

# An entry's family decides which index holds it.
DOOR, MESSAGE, APP = 0, 1, 2

# The key of the timer that `Run.set_wake` sets. A retry of `on_wake` has its own, which spares a newer deadline.
APP_TIMER: Final = "wake"
RETRY_TIMER: Final = "wake-retry"
# The note that adds up what the model agent has spent in this run, in US dollars.
COST_NOTE: Final = "model.spent"
# The note that lists the runs which this one has called or sent to.
CALLED_NOTE: Final = "door.called"
# That of the earliest input whose `at` has not come, and what comes before a schedule's id in its own.
LATER_TIMER: Final = "later"
SCHEDULE_TIMER: Final = "schedule:"
OUTBOX_TIMERS: Final = "outbox:"  # And then a channel.

# A store this small is checked whole on every open. A larger one is probed, so that opening stays flat.
_FULL_CHECK_BYTES: Final = 512 * 1024

# Names and values that come from users are stored as ASCII JSON: SQLite cannot bind a lone surrogate.
RUN_TABLE: Final = """
CREATE TABLE run (
    name TEXT NOT NULL,              -- null, as JSON, when the directory's name is the id
    generation INTEGER NOT NULL,
    status TEXT NOT NULL,
    detail TEXT NOT NULL,
    holder TEXT NOT NULL,
    address TEXT NOT NULL,           -- outlives the holder, so that a client can wake a parked run
    changed_at INTEGER NOT NULL,
    identity TEXT NOT NULL,          -- what tells this store from a copy of it; null until that is recorded
    pruned_upto INTEGER NOT NULL     -- entries up to this id may have been dropped
);
"""

STEPS_TABLE: Final = """
CREATE TABLE steps (
    position INTEGER PRIMARY KEY,    -- the order in which a replay gets the results
    request INTEGER NOT NULL,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    state TEXT NOT NULL,
    inside TEXT NOT NULL,            -- the step from whose function this one was called
    digest BLOB,                     -- of an effect's arguments
    cancelled TEXT,                  -- if the turn cancelled it: [the result that it had last been given, seconds]
    value TEXT NOT NULL,             -- last, since it may be large
    UNIQUE (request, name)
);
"""

SINCE_FORMAT_2: Final = """
CREATE INDEX held_requests ON requests (seq) WHERE state = 'held';

-- Every deadline that is not a waiting turn's. The key says whose it is, and `data` is that owner's.
CREATE TABLE timers (key TEXT PRIMARY KEY, due INTEGER NOT NULL, data TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE signals (
    entry INTEGER PRIMARY KEY,       -- the entry that holds its data
    id TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    digest BLOB NOT NULL,
    received_by INTEGER              -- the request whose turn took it
);
CREATE INDEX unreceived_signals ON signals (name) WHERE received_by IS NULL;

-- Messages to other parties, stored by the commit that causes them and deleted once they are delivered.
CREATE TABLE outbox (
    seq INTEGER PRIMARY KEY,
    channel TEXT NOT NULL,           -- messages of one channel are sent in order
    id TEXT NOT NULL,
    at INTEGER NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX channels ON outbox (channel);

-- The calls to other runs that have no outcome yet.
CREATE TABLE calls (
    id TEXT NOT NULL UNIQUE,         -- the requestId of the turn that was called
    request INTEGER NOT NULL,
    name TEXT NOT NULL,
    run TEXT NOT NULL,
    at INTEGER NOT NULL,
    held TEXT NOT NULL               -- why that turn is held, or null
);

-- The paths in work/ that messages attach, and the files that chat tokens have uploaded.
CREATE TABLE files (
    path TEXT PRIMARY KEY,
    uploader TEXT,                   -- the token's subject, for as long as the file is that upload
    bytes INTEGER,
    attached INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX uploads ON files (uploader) WHERE uploader IS NOT NULL;

-- What is left of a request whose entries were dropped, so that its id is never taken again.
CREATE TABLE pruned_requests (
    request_id TEXT PRIMARY KEY,
    digest BLOB NOT NULL,
    status TEXT NOT NULL,
    state TEXT
) WITHOUT ROWID;
"""

# `requests`, `running_effects`, `asks` and `parks` summarise the journal, and are written in the same transaction.
TABLES: Final = f"""
{RUN_TABLE}
INSERT INTO run VALUES ('null', 0, 'sleeping', 'null', 'null', 'null', 0, 'null', 0);

CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    family INTEGER NOT NULL,
    kind TEXT NOT NULL,
    request INTEGER,
    json TEXT NOT NULL               -- the whole entry, as it is served
);
CREATE INDEX entries_of_request ON entries (request) WHERE request IS NOT NULL;
CREATE INDEX messages ON entries (family) WHERE family = {MESSAGE};
CREATE INDEX app_entries ON entries (kind) WHERE family = {APP};

CREATE TABLE requests (
    seq INTEGER PRIMARY KEY,         -- the id of its first door.input
    request_id TEXT NOT NULL UNIQUE,
    input INTEGER NOT NULL,          -- the id of its newest door.input
    digest BLOB NOT NULL,
    when_busy TEXT NOT NULL,
    status TEXT NOT NULL,
    message TEXT,
    state TEXT,
    position INTEGER NOT NULL,       -- its place in the queue
    parent INTEGER,                  -- for a steer, the turn that read it
    answer INTEGER,
    turn TEXT,                       -- what clients see beside the state
    notes TEXT,                      -- what only the runner needs
    open INTEGER NOT NULL
);
CREATE INDEX open_requests ON requests (position) WHERE open;

{STEPS_TABLE}

CREATE TABLE running_effects (
    request INTEGER NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (request, name)
) WITHOUT ROWID;

CREATE TABLE asks (
    id TEXT NOT NULL UNIQUE,
    request INTEGER NOT NULL,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    shown TEXT NOT NULL,
    answer TEXT
);
CREATE INDEX open_asks ON asks (request) WHERE state = 'open';

CREATE TABLE parks (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    requested INTEGER NOT NULL,
    resolved INTEGER NOT NULL,
    PRIMARY KEY (id, kind)
) WITHOUT ROWID;
CREATE INDEX open_parks ON parks (kind) WHERE requested > resolved;

-- The answer that is being streamed.
CREATE TABLE half (seq INTEGER PRIMARY KEY, at INTEGER NOT NULL, pieces TEXT NOT NULL);

CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL);
{SINCE_FORMAT_2}"""

_PROBES: Final = (
    *(f"SELECT {end}(rowid) FROM {table}" for table in ("entries", "requests", "main.steps") for end in ("min", "max")),
    *(f"SELECT 1 FROM {table} LIMIT 1" for table in ("running_effects", "asks", "parks", "half", "notes", "timers")),
    "SELECT max(request_id) FROM requests",
    "SELECT max(position) FROM requests WHERE open",
    "SELECT max(request) FROM entries WHERE request IS NOT NULL",
    f"SELECT max(id) FROM entries WHERE family = {MESSAGE}",
)


def create(path: Path) -> None:
    """Write an empty store. The caller syncs it, and only then gives it its real name."""
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(
            f"""
            PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; PRAGMA auto_vacuum = INCREMENTAL;
            BEGIN;
            PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};
            {TABLES}
            COMMIT;
            PRAGMA journal_mode = WAL;
            """
        )


def log_of(path: Path) -> Path:
    """SQLite keeps its write-ahead log beside the real file, not beside a link to it."""
    return Path(f"{os.path.realpath(path) if os.path.islink(path) else path}-wal")


def check_format(db: sqlite3.Connection, path: Path) -> int:
    """The format of a store that this release can read."""
    (mark,) = db.execute("PRAGMA application_id").fetchone()
    (found,) = db.execute("PRAGMA user_version").fetchone()
    if mark != APPLICATION_ID or found < 1:
        raise BadStoreError(
            f"{path} is not a pidd-serve store: it is empty, or another program's database. "
            f"{RESTORE}, or choose another directory."
        )
    if found > FORMAT:
        raise NewerFormatError(
            f"{path} has store format {found}, which is newer than this release's format {FORMAT}. Upgrade pidd-serve."
        )
    return int(found)


def check_health(db: sqlite3.Connection, path: Path) -> None:
    """Look for damage, at a cost that does not grow with the journal."""
    if path.stat().st_size <= _FULL_CHECK_BYTES:
        (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise damaged(path, verdict.splitlines()[-1])
    for probe in _PROBES:
        db.execute(probe).fetchall()


def damaged(path: Path, cause: object) -> BadStoreError:
    return BadStoreError(f"The store {path} is damaged or unreadable ({cause}). {RESTORE}.")


def may_pass(path: Path, error: Exception) -> bool:
    """Whether only the log or its index could not be opened.

    A reader that comes just as the store is closed makes them anew. If it is root, as under `sudo pidd-serve status`,
    they are root's for a moment, until SQLite has given them to the store's owner.
    """
    cannot_open = getattr(error, "sqlite_errorname", "").startswith("SQLITE_CANTOPEN")
    return cannot_open and os.path.isfile(path) and os.access(path, os.R_OK)


def unreadable(path: Path, error: Exception) -> PiddError:
    """Tell damage from what only stands in the way, where going back to a backup would lose work for nothing."""
    code = getattr(error, "sqlite_errorname", "")
    if code.startswith("SQLITE_BUSY"):
        return FencedError(f"Another program keeps the store {path} locked. Close that program, and try again.")
    # Even a reader writes the index of a log that a crash has left.
    if code.startswith(("SQLITE_FULL", "SQLITE_IOERR_SHM", "SQLITE_READONLY")):
        return FencedError(f"Cannot write beside the store {path}: {error}. Check the disk's space and the owner.")
    if code.startswith("SQLITE_CANTOPEN"):
        return BadStoreError(f"Cannot open the store {path}. Check that it is a file, and that this user may read it.")
    return damaged(path, error)
