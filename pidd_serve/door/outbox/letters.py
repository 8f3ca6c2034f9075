"""What runs write to each other, and how each letter is worked out from a store.

Every letter has a `type`, the run that it is `from`, and the `id` of the turn that was called. Each may come twice.

| type | to | says |
|---|---|---|
| `call`, `send` | the callee | take this `content` and `data` as an input |
| `abort` | the callee | the caller's turn was aborted |
| `cycle` | the callee | this turn can never start, so withdraw it and report the `message` |
| `inquiry` | the callee's host | only reply. It wakes nothing |
| `report` | the caller | the `outcome`: `done` with a `value`, `failed` or `held` with a `detail`, or `resumed` |

The reply to a `call` or an `inquiry` is a `Standing`.
"""

from __future__ import annotations

import os
from typing import Any, Final, NotRequired, TypedDict

from pidd_serve.door.views import answer_of
from pidd_serve.errors import BadRequestError
from pidd_serve.protocol import wire
from pidd_serve.protocol.codec import decode, decode_body, encode
from pidd_serve.protocol.parcels import INPUTS, REPORTS
from pidd_serve.protocol.states import FINAL_STATES, OPEN_STATES
from pidd_serve.protocol.wire import Json
from pidd_serve.run.root import is_name
from pidd_serve.store import calls, outbox
from pidd_serve.store.reads import Reads
from pidd_serve.store.rows import Request
from pidd_serve.store.tx import Tx

ROUTE: Final = "/letters"
INPUT_TYPES: Final = ("call", "send")


class Wait(TypedDict):
    """A call that a turn waits for."""

    caller: str
    run: str
    id: str
    at: int


class Standing(TypedDict):
    """How a turn that was called stands."""

    report: NotRequired[Json]  # If it has ended, and no report of that is on its way.
    queued: NotRequired[bool]
    waits: NotRequired[list[Wait]]  # While it is open: the calls of the turn that is under way, which may be itself.


def letter(type_: str, sender: str, id: str, **fields: Any) -> Json:
    return {"type": type_, "from": sender, "id": id, **fields}


def failure(sender: str, id: str, type_: str, message: str) -> Json:
    """The report that makes a call raise `StepFailed`."""
    return letter("report", sender, id, outcome="failed", detail={"type": type_, "message": message})


def deletion(run: str, id: str) -> Json:
    return failure(run, id, "RunDeleted", f"The run {run!r} was deleted.")


def loss(run: str, id: str) -> Json:
    message = f"The run {run!r} no longer has the turn {id!r}. One of the two runs was restored, or made anew."
    return failure(run, id, "RunRestored", message)


def _restoration(run: str, id: str) -> Json:
    return failure(run, id, "RunRestored", f"The run {run!r} was restored from a copy, and its turn {id!r} is held.")


def cycle_message(names: list[str]) -> str:
    return (
        f"This call would close a cycle of runs that wait for each other: {' -> '.join(names)}. "
        "A run takes one turn at a time, so it could never start. Use t.send for one of the calls."
    )


def tell_of_turn(tx: Tx, run: str, turn: Request, max_bytes: int) -> None:
    """A turn has ended or was resumed. Write to the run that called it, and to those that it called."""
    if turn.state in FINAL_STATES and turn.notes.get("calls"):
        for call in calls.close(tx, turn):
            if turn.state == "aborted":
                outbox.put(tx, INPUTS + call.run, f"{call.id}/abort", encode(letter("abort", run, call.id)))
    if caller := turn.notes.get("caller"):
        _put_report(tx, caller, _report(tx, run, turn, max_bytes))


def tell_of_restore(tx: Tx, run: str) -> None:
    """The turns that were held before have not moved, so nothing else would tell their callers."""
    for turn in tx.held_turns():
        if (caller := turn.notes.get("caller")) and turn.turn.get("reason") != "restored":
            _put_report(tx, caller, _restoration(run, turn.request_id))


def _put_report(tx: Tx, caller: str, report: Json) -> None:
    outbox.put(tx, REPORTS + caller, f"{report['id']}/{os.urandom(4).hex()}", encode(report))


def standing(reads: Reads, run: str, caller: str, id: str, max_bytes: int) -> Standing:
    if any(each.startswith(f"{id}/") for each in outbox.ids(reads, REPORTS + caller)):
        return {}
    turn = reads.request(id)
    if turn is None or turn.pruned:
        return {"report": loss(run, id)}
    if turn.state in OPEN_STATES:
        return {"queued": turn.state == "queued", "waits": waits(reads, run)}
    if turn.status == "ADMITTED":
        return {}
    report = _report(reads, run, turn, max_bytes)
    # One that says "held" could overtake a later report, so that is left to the outbox.
    return {} if report["outcome"] == "held" else {"report": report}


def waits(reads: Reads, run: str) -> list[Wait]:
    turn = reads.leading_turn()
    awaited = calls.awaited(reads, turn) if turn and turn.state != "queued" else []
    return [{"caller": run, "run": call.run, "id": call.id, "at": call.at} for call in awaited]


def delivered_calls(reads: Reads) -> list[calls.Call]:
    """The open calls that their runs have taken."""
    channels = [channel for channel in outbox.deadlines(reads) if channel.startswith(INPUTS)]
    unsent = {id for channel in channels for id in outbox.ids(reads, channel)}
    return [call for call in calls.all_open(reads) if call.id not in unsent]


def at_deletion(reads: Reads, run: str) -> list[tuple[str, Json]]:
    """The letters in its outbox, and a report to each caller that still waits. Each comes with the run it is for."""
    stored = outbox.messages(reads, INPUTS) + outbox.messages(reads, REPORTS)
    called = [turn for turn in (*reads.open_requests(), *reads.held_turns()) if "caller" in turn.notes]
    return [
        *((message.channel.partition("/")[2], decode(message.body)) for message in stored),
        *((turn.notes["caller"], deletion(run, turn.request_id)) for turn in called),
    ]


def _report(reads: Reads, run: str, turn: Request, max_bytes: int) -> Json:
    id, state, reason = turn.request_id, turn.shown_turn()["state"], turn.turn.get("reason")
    its_turn, said = f"The turn {id!r} of the run {run!r}", turn.turn.get("message") or turn.message or ""
    if turn.status != "ACCEPTED":
        return failure(run, id, "CallRefused", f"The run {run!r} did not take the input ({turn.status}). {said}")
    if state in OPEN_STATES:
        return letter("report", run, id, outcome="resumed")
    if (state, reason) == ("held", "restored"):
        return _restoration(run, id)
    if state == "held":
        return letter("report", run, id, outcome="held", detail={"reason": reason, "message": said})
    if state == "failed":
        return failure(run, id, "CallFailed", f"{its_turn} failed ({reason}): {said}")
    if cycle := turn.notes.get("cycle"):
        return failure(run, id, "CallCycle", cycle)
    if state == "aborted":
        return failure(run, id, "CallAborted", f"{its_turn} was aborted.")
    answer = answer_of(reads, turn)
    report = letter("report", run, id, outcome="done", value=answer.get("data", answer["text"]) if answer else "")
    if why := misfit(encode(report), max_bytes):
        return failure(run, id, "CallFailed", f"{its_turn} is done, but its answer {why}")
    return report


def misfit(body: str, max_bytes: int) -> str | None:
    """Why a host would refuse this letter."""
    if len(body) > max_bytes:
        return f"takes {len(body):,} bytes, which is over --max-body ({max_bytes:,}). Pass less, or raise that."
    try:
        decode_body(body.encode())
    except BadRequestError as error:
        return f"cannot be sent. {error.message}"
    return None


_OUTCOMES: Final = ("done", "failed", "held", "resumed")
_TYPES: Final = (*INPUT_TYPES, "abort", "cycle", "inquiry", "report")
_TEXT: Final = wire.Type(lambda value: isinstance(value, str), "a string", {"type": "string"})
_ANY: Final = wire.Type(lambda value: True, "any JSON value", {})
LETTER: Final = wire.Shape(
    {
        "type": wire.Type(_TYPES.__contains__, "one of " + ", ".join(_TYPES), {"enum": list(_TYPES)}),
        "from": wire.Type(lambda value: isinstance(value, str) and is_name(value), "a run's name", _TEXT.schema),
        "id": wire.REQUEST_ID,
        "content": wire.CONTENT,
        "data": _ANY,
        "message": _TEXT,
        "outcome": wire.Type(_OUTCOMES.__contains__, "one of " + ", ".join(_OUTCOMES), {"enum": list(_OUTCOMES)}),
        "value": _ANY,
        "detail": wire.Type(lambda value: isinstance(value, dict), "an object", {"type": "object"}),
    },
    required=("type", "from", "id"),
)
_NEEDS: Final = {"call": "content", "send": "content", "cycle": "message", "report": "outcome"}
_DETAILS: Final = {"failed": {"type", "message"}, "held": {"reason", "message"}}


def parse(body: bytes) -> Json:
    found = LETTER.parse(body)
    if (needed := _NEEDS.get(found["type"], "id")) not in found:
        raise BadRequestError(f"A letter of the type {found['type']} needs the field {needed}.")
    if found.get("detail", {}).keys() != (fields := _DETAILS.get(found.get("outcome", ""), set())):
        raise BadRequestError(f"The detail of this letter must have exactly the fields {sorted(fields)}.")
    return found
