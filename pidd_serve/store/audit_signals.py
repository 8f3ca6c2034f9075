"""The rule for signals: each is stored once, one turn at a time has it, and its row says which."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from itertools import groupby
from typing import Final

from pidd_serve.store.audit_rules import Broken
from pidd_serve.store.signals import NOBODY

_MENTIONS: Final = """
    SELECT json_extract(json, '$.data.id') AS signal, id, request, json_extract(json, '$.data.phase') FROM entries
    WHERE kind IN ('"door.signal"', '"door.receive"') AND signal IS NOT NULL ORDER BY signal, id
"""
_LOST: Final = """
    SELECT id FROM signals WHERE received_by IS NULL AND NOT EXISTS (SELECT 1 FROM entries WHERE entries.id = entry)
"""


def check_signals(db: sqlite3.Connection) -> Iterator[Broken]:
    (pruned_upto,) = db.execute("SELECT pruned_upto FROM run").fetchone()
    for (id,) in db.execute(_LOST):
        yield "never-erased", f"the signal {id!r} is not received, and its entry is gone"
    for id, mentions in groupby(db.execute(_MENTIONS), lambda row: row[0]):
        row = db.execute("SELECT entry, received_by FROM signals WHERE id = ?", (id,)).fetchone()
        if row is None:
            yield "never-erased", f"the signal {id!r} has no record, and could be taken again"
            continue
        holder = None
        for _, entry, request, phase in mentions:
            if phase is None and entry != row[0]:
                yield "signal-once", f"the signal {id!r} is stored again"
            elif phase == "taken" and holder is not None:
                yield "signal-once", f"the signal {id!r} is received again"
            holder = request if phase == "taken" else None if phase == "returned" else holder
        if row[1] != holder and not (holder is None and (row[1] == NOBODY or row[1] <= pruned_upto)):
            yield "summary", f"the signal {id!r} is stored as received by {row[1]}, and the journal gives {holder}"
