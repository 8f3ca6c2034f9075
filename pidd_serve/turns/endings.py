"""How a pass came to its end, and what that does to its turn in the store."""

from __future__ import annotations

import random
from typing import Any, NamedTuple, TypeAlias

from pidd_serve.door.context import InstanceContext
from pidd_serve.errors import BadValueError, EffectInterrupted, ProcessLost, TransientError, TurnFailed
from pidd_serve.protocol.codec import describe, error_text
from pidd_serve.protocol.states import TurnState
from pidd_serve.protocol.wire import Json
from pidd_serve.store.rows import Request
from pidd_serve.store.tx import Tx
from pidd_serve.turns.lanes import Cause, Lanes, Spent, decide
from pidd_serve.util import logs


class Returned(NamedTuple):
    value: object


class Ended(NamedTuple):
    state: TurnState
    reason: str | None = None
    message: str | None = None
    stop_reason: str = "aborted"  # For the partial answer.


class Interrupted(NamedTuple):
    cause: Cause
    message: str | None = None
    retry_after: float | None = None
    loss: Json | None = None


class Rested(NamedTuple):
    """The pass was stopped while it only waited. That is no interruption."""

    wake_at: int | None


Ending: TypeAlias = Returned | Ended | Interrupted | Rested


def main_error(error: BaseException) -> BaseException:
    """Steps that run side by side in a task group raise a group. A cut effect is what a person must hear of."""
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup(EffectInterrupted) or error).exceptions[0]
    return error


def ending_of(error: BaseException, context: InstanceContext, request: Request, last_output_at: int | None) -> Ending:
    """What an exception from the turn function means."""
    error = main_error(error)
    if isinstance(error, EffectInterrupted):
        return Ended("held", "effect_interrupted", error.message)
    if isinstance(error, TurnFailed):
        return Ended("failed", error.reason[:200], error_text(error), "error")
    if isinstance(error, ProcessLost):
        seen = "no_identifiers" if error.pid is None else context.state.children.observe(error.pid)
        if error.pid is not None and seen == "no_identifiers":  # Killed and forgotten before the error was raised.
            seen = "not_observed_alive"
        loss = context.observed_loss(seen, replaced=False, last_output_at=last_output_at)
        return Interrupted("child_lost", error_text(error), loss=loss)
    if isinstance(error, TransientError):
        return Interrupted("transient", error_text(error), error.retry_after)
    traceback = None if isinstance(error, BadValueError) else error
    logs.error("turn failed", traceback, requestId=request.request_id, cause=describe(error))
    return Ended("failed", "error", describe(error), "error")


def next_state(
    tx: Tx, request: Request, interrupted: Interrupted, lanes: Lanes, *, replay: bool
) -> tuple[TurnState, dict[str, Any]]:
    """Ask the lanes, and return the turn's next state with the fields of its `door.turn` entry."""
    before = Spent(
        request.turn.get("serverRestarts", 0),
        request.turn.get("serverRestartWindowStartedAt"),
        request.turn.get("failureRetries", 0),
        request.notes.get("crashes", 0),
    )
    decision = decide(
        interrupted.cause,
        before,
        lanes,
        replay=replay,
        now=tx.at,
        retry_after=interrupted.retry_after,
        jitter=random.random(),
    )
    fields: dict[str, Any] = {
        "reason": decision.reason,
        "message": " ".join(filter(None, (interrupted.message, decision.note))) or None,
        "lane": decision.lane,
        "wakeAt": decision.wake_at,
        "processLoss": interrupted.loss and {**interrupted.loss, "retryEligible": decision.lane is not None},
    }
    if decision.lane:
        spent = decision.spent
        request.notes["crashes"] = spent.crashes
        fields["serverRestarts"], fields["failureRetries"] = spent.restarts, spent.failures
        fields["serverRestartWindowStartedAt"] = spent.window_started_at
    logs.warning(
        "turn interrupted",
        requestId=request.request_id,
        reason=decision.reason,
        next=decision.lane or decision.state,
    )
    return decision.state, fields
