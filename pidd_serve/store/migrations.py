"""Brings a store of an earlier format up to date, or lets a reader see it as if it were."""

from __future__ import annotations

import sqlite3
from typing import Final, NamedTuple

from pidd_serve.store import schema


class _Migration(NamedTuple):
    upgrade: str
    views: str  # Temporary objects that hide the old tables from one connection, and show what `upgrade` would leave.


# A row of the notes table: the newest entry that format 1 wrote. An app's keys are quoted, so none can be this one.
_FORMAT_1_END: Final = "format 1 ended at"
_END_OF_1: Final = f"SELECT '{_FORMAT_1_END}', CAST(coalesce(max(id), 0) AS TEXT) FROM entries"
_RUN_FROM_1: Final = "SELECT name, generation, status, detail, holder, address, changed_at, 'null', 0 FROM"
_TIMERS_FROM_1: Final = f"SELECT '{schema.APP_TIMER}', wake_at, 'null' FROM {{}} WHERE wake_at IS NOT NULL"
# Format 1 gave a cancelled verb the state `dropped`, and the value [seconds that it had lasted, a sleep's deadline].
_STEPS_FROM_1: Final = """
    SELECT rowid, request, name, kind, CASE state WHEN 'dropped' THEN 'started' ELSE state END, inside, NULL,
        CASE state WHEN 'dropped' THEN json_array(rowid - 1, json_extract(value, '$[0]')) END,
        CASE state WHEN 'dropped' THEN coalesce(CAST(json_extract(value, '$[1]') AS TEXT), 'null') ELSE value END
    FROM
"""

# By the format that each starts from. None scans the journal. `steps` holds only the turns that can go on, and
# the index of held turns takes one pass over `requests`.
_MIGRATIONS: Final = {
    1: _Migration(
        upgrade=f"""
            ALTER TABLE run RENAME TO old_run;
            {schema.RUN_TABLE}
            {schema.SINCE_FORMAT_2}
            INSERT INTO run {_RUN_FROM_1} old_run;
            INSERT INTO timers {_TIMERS_FROM_1.format("old_run")};
            DROP TABLE old_run;
            INSERT INTO notes {_END_OF_1};
            ALTER TABLE steps RENAME TO old_steps;
            {schema.STEPS_TABLE}
            INSERT INTO steps {_STEPS_FROM_1} old_steps;
            DROP TABLE old_steps;
        """,
        views=f"""
            CREATE TEMP VIEW run (name, generation, status, detail, holder, address, changed_at, identity, pruned_upto)
                AS {_RUN_FROM_1} main.run;
            CREATE TEMP VIEW timers (key, due, data) AS {_TIMERS_FROM_1.format("main.run")};
            CREATE TEMP VIEW steps (position, request, name, kind, state, inside, digest, cancelled, value)
                AS {_STEPS_FROM_1} main.steps;
            CREATE TEMP VIEW notes (key, value) AS SELECT key, value FROM main.notes UNION ALL {_END_OF_1};
            CREATE TEMP TABLE signals (entry, id, name, digest, received_by);
            CREATE TEMP TABLE files (path, uploader, bytes, attached);
            CREATE TEMP TABLE outbox (seq, channel, id, at, body);
            CREATE TEMP TABLE calls (id, request, name, run, at, held);
            CREATE TEMP TABLE pruned_requests (request_id, digest, status, state)
        """,
    ),
}


def upgrade_script(found: int) -> str:
    """SQL that migrates a store of the format `found` in one transaction. Empty if there is nothing to do."""
    steps = [_MIGRATIONS[number].upgrade for number in range(found, schema.FORMAT)]
    return f"BEGIN IMMEDIATE; {''.join(steps)} PRAGMA user_version = {schema.FORMAT}; COMMIT;" if steps else ""


def newest_entry_of_format_1(db: sqlite3.Connection) -> int:
    """Effects that started up to this entry have no digest. 0 for a store that never had that format."""
    row = db.execute("SELECT value FROM notes WHERE key = ?", (_FORMAT_1_END,)).fetchone()
    return int(row[0]) if row else 0


def show_as_current(db: sqlite3.Connection, found: int) -> None:
    """Let a reader's queries be those of the current format. The store is not written to."""
    if found < schema.FORMAT:
        for statement in _MIGRATIONS[found].views.split(";"):  # `executescript` would end the reader's transaction.
            db.execute(statement)
