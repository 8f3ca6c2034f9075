"""The calls that this run's turns have made to other runs, for as long as their outcome is awaited."""

from __future__ import annotations

from typing import Final, NamedTuple

from pidd_serve.limits import MAX_CALLS_SHOWN
from pidd_serve.protocol.codec import decode, encode, quote
from pidd_serve.protocol.records import ShownCall
from pidd_serve.protocol.wire import Json
from pidd_serve.store.reads import Reads
from pidd_serve.store.rows import Request, Step, StepState
from pidd_serve.store.schema import CALLED_NOTE
from pidd_serve.store.tx import Tx

_CALLS: Final = "SELECT id, calls.request, calls.name, run, at, held FROM calls"


class Call(NamedTuple):
    id: str  # The `requestId` of the turn that was called.
    request: int
    name: str
    run: str
    at: int
    held: Json | None = None  # The `reason` and the `message`, while that turn is held.


def note_sent(tx: Tx, turn: Request, call: Call) -> None:
    """Nobody waits for it, so it has no row."""
    _journal(tx, turn, call, "sent")
    _note_callee(tx, call.run)


def begin(tx: Tx, turn: Request, call: Call) -> None:
    tx.change("INSERT INTO calls VALUES (?, ?, ?, ?, ?, 'null')", call.id, turn.seq, quote(call.name), call.run, tx.at)
    _journal(tx, turn, call, "started")
    _note_callee(tx, call.run)
    if not turn.notes.get("calls"):
        turn.notes["calls"] = True
        tx.save(turn)


def note_held(tx: Tx, turn: Request, call: Call, held: Json | None) -> None:
    if held != call.held:
        tx.change("UPDATE calls SET held = ? WHERE id = ?", encode(held), call.id)
        _journal(tx, turn, call, "held" if held else "resumed", held)


def end(tx: Tx, turn: Request, call: Call, state: StepState, value: object) -> Step:
    """Store its result, or the `type` and `message` of its failure, as the newest of the turn's results."""
    _forget(tx, turn, call, state, value if state == "failed" and isinstance(value, dict) else None)
    return tx.save_step(turn, tx.step(turn.seq, call.name)._replace(state=state, value=encode(value)))


def close(tx: Tx, turn: Request) -> list[Call]:
    """The turn has ended for good. Returns the calls that it left open."""
    left = [_call(*row) for row in tx.select(f"{_CALLS} WHERE request = ? ORDER BY rowid", turn.seq)]
    for call in left:
        _forget(tx, turn, call, "closed")
    return left


def find(reads: Reads, id: str) -> Call | None:
    row = reads.select(f"{_CALLS} WHERE id = ?", id).fetchone()
    return row and _call(*row)


def any_open(reads: Reads) -> bool:
    return reads.select("SELECT 1 FROM calls LIMIT 1").fetchone() is not None


def all_open(reads: Reads) -> list[Call]:
    return [_call(*row) for row in reads.select(f"{_CALLS} ORDER BY rowid")]


def awaited(reads: Reads, turn: Request, limit: int = -1) -> list[Call]:
    """The open calls that the turn's code has not cancelled. Those whose turn is held come first."""
    query = f"""
        {_CALLS} JOIN steps USING (request, name)
        WHERE calls.request = ? AND cancelled IS NULL ORDER BY held = 'null', calls.rowid LIMIT ?
    """
    return [_call(*row) for row in reads.select(query, turn.seq, limit)] if turn.notes.get("calls") else []


def shown(reads: Reads, turn: Request) -> list[ShownCall]:
    def show(call: Call) -> ShownCall:
        named: ShownCall = {"requestId": turn.request_id, "name": call.name, "run": call.run, "id": call.id}
        return {**named, "held": call.held} if call.held else named

    return [*map(show, awaited(reads, turn, MAX_CALLS_SHOWN))]


def _note_callee(tx: Tx, run: str) -> None:
    if run not in (called := tx.note(CALLED_NOTE) or []):
        tx.save_note(CALLED_NOTE, encode([*called, run][-MAX_CALLS_SHOWN:]))


def _forget(tx: Tx, turn: Request, call: Call, phase: str, detail: Json | None = None) -> None:
    tx.change("DELETE FROM calls WHERE id = ?", call.id)
    _journal(tx, turn, call, phase, detail)


def _journal(tx: Tx, turn: Request, call: Call, phase: str, detail: Json | None = None) -> None:
    data = {"name": call.name, "run": call.run, "id": call.id, "phase": phase, **(detail or {})}
    tx.append_about_turn(turn, "door.call", data)


def _call(id: str, request: int, name: str, run: str, at: int, held: str) -> Call:
    return Call(id, request, decode(name), run, at, decode(held))
