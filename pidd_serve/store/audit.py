"""Checks a whole store: SQLite's structure, the journal's rules, and the tables that summarise the journal.

It reads one committed state, so it may run beside an instance. It holds one entry, one request's steps,
effects and asks, and the ids of the open turns.
"""

from __future__ import annotations

import math
import sqlite3
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, Final, NamedTuple

from pidd_serve.protocol.codec import decode, decode_compact, describe, quote
from pidd_serve.protocol.process_loss import validated
from pidd_serve.protocol.states import END_STATES, FINAL_STATES, OPEN_STATES
from pidd_serve.store import migrations, outside
from pidd_serve.store.audit_calls import check_calls, check_outbox
from pidd_serve.store.audit_rules import Broken, Life, Line
from pidd_serve.store.audit_signals import check_signals
from pidd_serve.store.audit_steps import check_steps
from pidd_serve.store.reads import Reads
from pidd_serve.store.rows import REQUEST_COLUMNS, Request
from pidd_serve.store.schema import APP, DOOR, LATER_TIMER, MESSAGE
from pidd_serve.store.tx import park_of

# A wrecked store breaks a rule at every entry, and the first few say all that there is to say.
MAX_VIOLATIONS_KEPT: Final = 100

# What reading a value of the wrong shape can raise.
_MALFORMED: Final = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_ABOUT_THE_RUN: Final = (
    "door.restored",
    "door.wake",
    "door.outbox",
    "door.signal",
    "door.schedule",
    "door.redacted",
)
_REQUEST: Final = f"""
    SELECT {REQUEST_COLUMNS}, open, (SELECT kind FROM entries WHERE id = answer),
        (SELECT group_concat(name) FROM running_effects WHERE request = seq)
    FROM requests WHERE seq = ?
"""
_OWNED_TABLES: Final = {"requests": "seq", "steps": "request", "running_effects": "request", "asks": "request"}


class Violation(NamedTuple):
    rule: str
    entry: int | None
    request_id: str | None
    message: str

    def __str__(self) -> str:
        entry = "" if self.entry is None else f"entry {self.entry}: "
        request = "" if self.request_id is None else f"request {self.request_id!r}: "
        return f"{self.rule}: {entry}{request}{self.message}"


class Report:
    def __init__(self) -> None:
        self.entries = self.requests = self.effects = self.asks = 0
        self.violation_count = 0
        self.violations: list[Violation] = []  # The first MAX_VIOLATIONS_KEPT.


def audit(path: Path) -> Report:
    """Check the store at `path`, and change nothing. Raises a `PiddError` if it cannot be read as a store at all."""
    return outside.read_raw(path, lambda db: _Audit(db).run())


class _Audit:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db, self._reads, self._report = db, Reads(db), Report()
        self._pruned_upto = self._reads.pruned_upto()

    def run(self) -> Report:
        findings = self._db.execute(f"PRAGMA integrity_check({MAX_VIOLATIONS_KEPT})")
        self._note(("integrity", finding) for (finding,) in findings if finding != "ok")
        if not self._report.violation_count:  # Or the indexes that the rest goes by cannot be trusted.
            self._walk_journal()
            self._walk_requests()
            self._note(self._stray_rows())
            self._note(check_signals(self._db))
            self._note(check_calls(self._db))
            self._note(check_outbox(self._db))
        return self._report

    def _note(self, broken: Iterator[Broken], entry: int | None = None, request_id: str | None = None) -> None:
        try:
            for each in broken:
                self._keep(Violation(each[0], entry, request_id, each[1]))
        except _MALFORMED as error:
            self._keep(Violation("malformed", entry, request_id, f"it cannot be read ({describe(error)[:200]})"))

    def _keep(self, violation: Violation) -> None:
        self._report.violation_count += 1
        if len(self._report.violations) < MAX_VIOLATIONS_KEPT:
            self._report.violations.append(violation)

    def _column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self._db.execute(sql, values)]

    # The journal, in order

    def _walk_journal(self) -> None:
        line, last = Line(), 0
        for id, *row in self._db.execute("SELECT id, family, kind, request, json FROM entries ORDER BY id"):
            if id > (last := max(last, self._pruned_upto)) + 1:
                self._keep(Violation("never-erased", None, None, f"the entries from {last + 1} to {id - 1} are gone"))
            last = id
            self._report.entries += 1
            self._note(self._check_entry(line, id, *row), id)

    def _check_entry(
        self, line: Line, id: int, family: int, stored_kind: str, request: int | None, text: str
    ) -> Iterator[Broken]:
        entry = decode_compact(text)
        kind = entry["kind"]
        due = DOOR if kind.startswith("door.") else MESSAGE if kind.startswith("pi.") else APP
        has_request = due == DOOR and kind not in _ABOUT_THE_RUN
        if (entry["id"], quote(kind), due, has_request) != (id, stored_kind, family, request is not None):
            yield "malformed", "it is filed under another id, kind or request"
        if type(entry["at"]) is not int or entry.keys() != {"id", "kind", "at", "model" if due == MESSAGE else "data"}:
            yield "malformed", "it does not have the fields of an entry"
        if due == DOOR and not self._is_being_pruned(request):
            yield from line.take(kind, entry["data"])
        if id > self._pruned_upto and (park := park_of(entry)):
            newest = self._column(f"SELECT {park[2]} FROM parks WHERE kind = ? AND id = ?", *park[:2])
            if max(newest, default=0) < id:
                yield "summary", f"the parks table does not show that it was {park[2]}"

    def _is_being_pruned(self, seq: int | None) -> bool:
        """A request's row goes with its first entry, and its other entries follow."""
        if seq is None or seq > self._pruned_upto:
            return False
        return not self._column("SELECT 1 FROM requests WHERE seq = ?1 UNION SELECT 1 FROM entries WHERE id = ?1", seq)

    # Each request, with the rows about it

    def _walk_requests(self) -> None:
        released = self._reads.run().holder is None
        rows = self._db.execute("SELECT request, id, json FROM entries WHERE request IS NOT NULL ORDER BY request, id")
        for seq, entries in groupby(rows, lambda row: row[0]):
            if self._is_being_pruned(seq):
                continue
            life = Life()
            row = self._db.execute(_REQUEST, (seq,)).fetchone()
            request_id = row and row[1]
            for _, id, text in entries:
                self._note(_feed(life, id, text, request_id), id, request_id)
            self._report.requests += 1
            self._report.effects += len(life.effects)
            self._report.asks += len(life.asks)
            if request_id is None:
                self._keep(Violation("never-erased", seq, None, "its request has no record, and could be taken again"))
            else:
                self._note(self._compare(row, life, released), None, request_id)

    def _compare(self, row: tuple[Any, ...], life: Life, released: bool) -> Iterator[Broken]:
        *columns, is_open, answer_kind, effects = row
        request, seq = Request(*columns), row[0]
        running = decode(f"[{effects}]") if effects else []
        compared: list[tuple[str, object, object]] = [
            ("input", request.input, life.input),
            ("status", request.status, life.status),
            ("open flag", bool(is_open), request.status == "ADMITTED" or request.state in OPEN_STATES),
            ("running effects", sorted(running), sorted(k for k, phase in life.effects.items() if phase == "started")),
        ]
        if life.turn:
            shown = {
                name: value for name, value in validated(life.turn).items() if name not in ("requestId", "traceback")
            }
            compared.append(("turn", request.shown_turn(), shown))
        elif request.state not in (None, "running", *END_STATES):  # A plain hook's turn has these with no entry.
            compared.append(("turn", request.state, None))
        for id, resolution in life.asks.items():
            ask = self._reads.ask(id)
            if ask and ask.request != seq and self._has_asked(ask.request, id):
                yield "ask-once", f"the id {id} is used by another request too"
            compared.append((id, ask and (ask.request, ask.state, ask.answer), (seq, *resolution)))
        for what, stored, journaled in compared:
            if stored != journaled:
                yield "summary", f"its {what} is stored as {stored!r:.200}, and the journal gives {journaled!r:.200}"
        if request.answer is not None and answer_kind != quote("pi.assistant"):
            yield "summary", f"its answer is entry {request.answer}, which is no assistant's message"
        if request.state not in FINAL_STATES:
            yield from check_steps(life, self._reads.steps(request), migrations.newest_entry_of_format_1(self._db))
        yield from self._stranding(request, life, released)

    def _has_asked(self, seq: int, id: str) -> bool:
        query = "SELECT 1 FROM entries WHERE request = ? AND kind = ? AND json_extract(json, '$.data.id') = ?"
        return bool(self._column(query, seq, quote("door.ask"), id))

    def _stranding(self, request: Request, life: Life, released: bool) -> Iterator[Broken]:
        if request.status == "ADMITTED" and released:
            yield "nothing-strands", "the run was released with no outcome for it"
        expects = life.open_asks() or self._column("SELECT 1 FROM calls WHERE request = ? LIMIT 1", request.seq)
        if life.state == "waiting" and not life.turn.keys() & {"wakeAt", "signals"} and not expects:
            yield "nothing-strands", "its turn waits, with no deadline and no open ask"
        if request.is_later and self._reads.timers().get(LATER_TIMER, math.inf) > request.turn["wakeAt"]:
            yield "nothing-strands", "its input is for later, and no timer would wake the run for it"
        joined = request.parent is not None and request.state in OPEN_STATES
        if joined and self._column("SELECT open FROM requests WHERE seq = ?", request.parent) != [1]:
            yield "nothing-strands", "it is a steer, and the turn that read it has ended without it"

    # Rows that the journal does not account for

    def _stray_rows(self) -> Iterator[Broken]:
        for (id,) in self._db.execute("SELECT request_id FROM requests JOIN pruned_requests USING (request_id)"):
            yield "taken-once", f"{id!r} was taken again after it was pruned"
        for table, column in _OWNED_TABLES.items():
            journaled = f"SELECT 1 FROM entries WHERE entries.request = {table}.{column}"
            query = f"SELECT DISTINCT {column} FROM {table} WHERE NOT EXISTS ({journaled})"
            for (seq,) in self._db.execute(query):
                yield "never-erased", f"the {table} table knows of a request from entry {seq}, and the journal does not"
        if (asks := self._column("SELECT count(*) FROM asks")[0]) > self._report.asks:
            yield "summary", f"the asks table has {asks} asks, and the journal {self._report.asks}"
        for kind, id, *newest in self._db.execute("SELECT kind, id, requested, resolved FROM parks"):
            for phase, at in zip(("requested", "resolved"), newest, strict=True):
                texts = self._column("SELECT json FROM entries WHERE id = ?", at)
                pruned = not texts and at <= self._pruned_upto
                if not pruned and [park_of(decode(text)) for text in texts] != [(kind, id, phase)]:
                    yield "summary", f"the parks table says that entry {at} {phase} {id:.200}, and it does not"
        for (text,) in self._db.execute("SELECT value FROM steps UNION ALL SELECT pieces FROM half"):
            decode(text)


def _feed(life: Life, id: int, text: str, request_id: str | None) -> Iterator[Broken]:
    entry = decode_compact(text)
    named = entry["data"].get("requestId", request_id)
    if request_id not in (None, named):
        yield "malformed", f"it is about {named!r}, and is filed under this request"
    yield from life.take(id, entry["kind"], entry["data"])
