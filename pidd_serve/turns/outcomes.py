"""Stores what a pass's ending does to its turn."""

from __future__ import annotations

from typing import Unpack

from pidd_serve.door.context import InstanceContext
from pidd_serve.errors import BadValueError
from pidd_serve.protocol.records import TurnFields
from pidd_serve.protocol.states import OPEN_STATES, TurnState
from pidd_serve.store.rows import Request
from pidd_serve.store.tx import Tx
from pidd_serve.turns import answers
from pidd_serve.turns.endings import Ended, Interrupted, Returned, decide_next, spend
from pidd_serve.turns.lanes import Lanes
from pidd_serve.turns.steers import joined_steers


def record_return(tx: Tx, context: InstanceContext, turn: Request, returned: Returned) -> None:
    try:
        final = answers.final_message(tx, context.partial, turn, returned.value)
    except BadValueError as error:
        return record_end(tx, context, turn, Ended("failed", "error", error.message, "error"))
    if final is not None:
        context.partial.append_message(tx, "pi.assistant", final)
        turn.answer = tx.last_id
    elif files := answers.files_message(turn):
        context.partial.append_message(tx, "pi.assistant", files)
        turn.notes["late_files"] = turn.notes["attached"]
    end_turn(tx, turn, "done")


def record_end(tx: Tx, context: InstanceContext, turn: Request, ended: Ended) -> None:
    answers.cut(tx, context.partial, turn, ended.stop_reason)
    if ended.state == "aborted":  # After any other end the turn may be resumed, and its calls get results then.
        context.provisional.tool_output.cut(tx)
    turn.notes["failed_steps"] = list(ended.failed_steps)
    if ended.difference:
        turn.notes["difference"] = ended.difference
    end_turn(tx, turn, ended.state, reason=ended.reason, message=ended.message, traceback=ended.traceback)


def record_interruption(
    tx: Tx, context: InstanceContext, turn: Request, interrupted: Interrupted, lanes: Lanes, *, replay: bool
) -> None:
    answers.cut(tx, context.partial, turn)
    decision = decide_next(turn, interrupted, lanes, tx.at, replay=replay)
    fields = spend(turn, interrupted, decision)
    if decision.state != "waiting":
        return end_turn(tx, turn, decision.state, **fields)
    if tx.open_asks():  # For those that a step or an effect made, the code that would hear the answer is gone.
        nested = {step.name for step in tx.steps(turn) if step.inside is not None}
        tx.close_asks(turn, lambda ask: ask.name in nested)
    if "lane" in turn.turn:  # A step's retry was pending.
        tx.move_turn(turn, "running")
    turn.notes.pop("working", None)
    tx.move_turn(turn, "waiting", **fields)


def end_turn(tx: Tx, turn: Request, state: TurnState, **fields: Unpack[TurnFields]) -> None:
    """End a turn, and with it the steers that it has read."""
    turn.notes.pop("working", None)
    tx.end_turn(turn, state, **fields)
    for steer in joined_steers(tx, turn):
        if steer.state in OPEN_STATES:
            steer.answer = turn.answer
            if "late_files" in turn.notes:
                steer.notes["late_files"] = turn.notes["late_files"]
            tx.end_turn(steer, state, reason=fields.get("reason"), message=fields.get("message"))
