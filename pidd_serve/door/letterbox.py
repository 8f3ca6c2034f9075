"""What an instance does with a letter from another run."""

from __future__ import annotations

import contextlib
from typing import cast

from pidd_serve.door.instance import Instance
from pidd_serve.door.outbox import letters
from pidd_serve.errors import HookFailedError, UnknownOutcomeError
from pidd_serve.protocol.records import Submit
from pidd_serve.protocol.wire import Json
from pidd_serve.store import calls
from pidd_serve.store.rows import Request
from pidd_serve.store.tx import Tx


async def receive(instance: Instance, letter: Json) -> Json:
    """Returns the reply, once all that the letter causes is on disk."""
    await instance.ready(new_work=True)
    context, sender, id = instance.context, letter["from"], letter["id"]
    match letter["type"]:
        case "send":
            await instance.submit(_input(letter))
        case "call":
            with contextlib.suppress(HookFailedError, UnknownOutcomeError):  # These are stored, and are its outcome.
                await instance.submit(_input(letter), caller=sender)
            return await _standing(instance, sender, id)
        case "inquiry":
            return await _standing(instance, sender, id)
        case "abort":
            if _was_called_by(await instance.view(lambda reads: reads.request(id)), sender):
                await instance.abort(id)
        case "cycle":
            await _withdraw(instance, sender, id, letter["message"])
        case "report":
            await context.store.commit(lambda tx: _take_report(instance, tx, letter))
    return {}


async def _standing(instance: Instance, caller: str, id: str) -> Json:
    run, max_bytes = instance.context.run.id, instance.options.max_body
    return {**await instance.view(lambda reads: letters.standing(reads, run, caller, id, max_bytes))}


def _input(letter: Json) -> Submit:
    return cast(Submit, {"requestId": letter["id"], "content": letter["content"], "data": letter.get("data")})


def _was_called_by(turn: Request | None, sender: str) -> bool:
    """A copy of the caller, under another name, has no say."""
    return turn is not None and turn.notes.get("caller") == sender


async def _withdraw(instance: Instance, sender: str, id: str, message: str) -> None:
    def mark(tx: Tx) -> bool:
        turn = next((turn for turn in instance.queued_turns() if turn.request_id == id), None)
        if turn is None or not _was_called_by(turn, sender):
            return False
        turn.notes["cycle"] = message
        return True

    if await instance.context.store.commit(mark):
        await instance.abort(id)


def _take_report(instance: Instance, tx: Tx, report: Json) -> None:
    call = calls.find(tx, report["id"])
    if call is None or call.run != report["from"]:
        return
    current = instance.current_turn()
    turn = current if current and current.seq == call.request else tx.request_at(call.request)
    if report["outcome"] in ("held", "resumed"):
        return calls.note_held(tx, turn, call, report.get("detail"))
    step = calls.end(tx, turn, call, report["outcome"], report.get("detail", report.get("value")))
    if turn is current and not step.cancelled:
        instance.take_result(tx, step)
