"""The rules for calls to other runs, and for the outbox."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from itertools import groupby
from typing import Final

from pidd_serve.protocol.codec import decode
from pidd_serve.protocol.states import FINAL_STATES
from pidd_serve.store import calls, outbox
from pidd_serve.store.audit_rules import Broken
from pidd_serve.store.reads import Reads

_OPEN: Final = ("started", "held", "resumed")
_NEXT: Final[dict[str | None, tuple[str, ...]]] = {
    None: ("started", "sent"),
    **dict.fromkeys(_OPEN, ("held", "resumed", "done", "failed", "closed")),
}
_STEP_STATES: Final = {**dict.fromkeys(_OPEN, "started"), "sent": "done", "done": "done", "failed": "failed"}
# A request that is being pruned has lost its row before its entries.
_ENTRIES: Final = """
    SELECT request, json FROM entries WHERE kind = '"door.call"' AND request IN (SELECT seq FROM requests)
    ORDER BY request, id
"""


def check_calls(db: sqlite3.Connection) -> Iterator[Broken]:
    reads = Reads(db)
    stored = {call.id for call in calls.all_open(reads)}
    for seq, rows in groupby(db.execute(_ENTRIES), lambda row: row[0]):
        newest: dict[str, tuple[str, str]] = {}  # The id and the phase, by the call's name.
        for data in (decode(text)["data"] for _, text in rows):
            id, phase = newest.get(data["name"], (data["id"], None))
            if id != data["id"] or data["phase"] not in _NEXT.get(phase, ()):
                yield "call-once", f"the call {data['name']!r} is {data['phase']}, though it is {phase or 'not made'}"
            newest[data["name"]] = data["id"], data["phase"]
        turn = reads.request_at(seq)
        steps = {step.name: step.state for step in reads.steps(turn) if step.digest}
        for name, (id, phase) in newest.items():
            if (id in stored) != (phase in _OPEN):
                yield "summary", f"the call {name!r} is {phase}, and the calls table does not agree"
            stored.discard(id)
            if turn.state in FINAL_STATES and phase in _OPEN:
                yield "call-once", f"the call {name!r} is open, though its turn is {turn.state}"
            elif turn.state not in FINAL_STATES and steps.get(name) != _STEP_STATES.get(phase):
                yield "call-once", f"the call {name!r} is {phase}, and a replay would find it {steps.get(name, 'new')}"
    for id in stored:
        yield "summary", f"the calls table has {id}, and the journal does not"


def check_outbox(db: sqlite3.Connection) -> Iterator[Broken]:
    timed, filled = outbox.deadlines(Reads(db)).keys(), set()
    for channel, body in db.execute("SELECT channel, body FROM outbox"):
        decode(body)
        filled.add(channel)
    for channel in sorted(filled - timed):
        yield "nothing-strands", f"the outbox has messages for {channel}, and no deadline to send them"
    for channel in sorted(timed - filled):
        yield "summary", f"the outbox has a deadline for {channel}, and no message"
