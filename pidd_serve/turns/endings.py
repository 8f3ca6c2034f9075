"""How a pass came to its end, and what follows from that."""

from __future__ import annotations

import random
import traceback
from collections.abc import Iterator
from typing import Final, NamedTuple, TypeAlias

from pidd_serve.door.context import InstanceContext
from pidd_serve.errors import BadValueError, EffectInterrupted, ProcessLost, TransientError, TurnFailed
from pidd_serve.limits import MAX_ERROR_CHARS
from pidd_serve.protocol.codec import describe, error_text
from pidd_serve.protocol.records import Difference, TurnFields
from pidd_serve.protocol.states import TurnState
from pidd_serve.protocol.wire import Json
from pidd_serve.store.rows import Request
from pidd_serve.turns.lanes import Cause, Decision, Lanes, Spent, decide
from pidd_serve.util import logs

_ORIGIN: Final = "pidd_serve_origin"


class Returned(NamedTuple):
    value: object


class Ended(NamedTuple):
    state: TurnState
    reason: str | None = None
    message: str | None = None
    stop_reason: str = "aborted"  # For the partial answer.
    traceback: str | None = None
    failed_steps: tuple[str, ...] = ()  # Those whose failure this is.
    difference: Difference | None = None


class Interrupted(NamedTuple):
    cause: Cause
    message: str | None = None
    retry_after: float | None = None
    loss: Json | None = None
    step_failures: int | None = None  # If a step failed, which has a budget of its own: what it had spent of that.


class Rested(NamedTuple):
    """The pass was stopped while it only waited. That is no interruption."""

    wake_at: int | None


class Rehearsed(NamedTuple):
    """A test has stopped the pass, to replay it at once."""


Ending: TypeAlias = Returned | Ended | Interrupted | Rested | Rehearsed


class Origin(NamedTuple):
    """The stored failure that a verb raised an error for."""

    steps: list[str]
    traceback: str | None
    is_new: bool  # The function failed in this pass.


def set_origin(error: BaseException, origin: Origin) -> None:
    vars(error)[_ORIGIN] = origin


def origins(error: BaseException | None) -> Iterator[Origin]:
    """Of an error, its group and its cause. Not of its context, which is a failure that the code had dealt with."""
    seen, left = set(), [error]
    while left:
        if (each := left.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            if origin := vars(each).get(_ORIGIN):
                yield origin
            else:
                left += [each.__cause__, *(each.exceptions if isinstance(each, BaseExceptionGroup) else ())]


def failed_steps(error: BaseException) -> list[str]:
    return [name for origin in origins(error) for name in origin.steps]


def traceback_of(error: BaseException, context: InstanceContext) -> str:
    """Where in the user's code an error came from, masked. A stored failure brings that of its own function."""
    origin = vars(error).get(_ORIGIN)
    text = "".join(traceback.format_exception(type(error), error, logs.from_users_code(error), chain=not origin))
    if origin and origin.traceback:
        text = f"{origin.traceback}\nThat was in {origin.steps[0]!r}, and led to:\n\n{text}"
    masked: str = context.secrets().mask(text)
    half = MAX_ERROR_CHARS // 2
    return masked if len(masked) <= MAX_ERROR_CHARS else f"{masked[:half]}\n...\n{masked[-half:]}"


def main_error(error: BaseException) -> BaseException:
    """Steps that run side by side in a task group raise a group. A cut effect is what a person must hear of."""
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup(EffectInterrupted) or error).exceptions[0]
    return error


def ending_of(raised: BaseException, context: InstanceContext, last_output_at: int | None) -> Ended | Interrupted:
    """What an exception from the turn function means."""
    error, steps = main_error(raised), tuple(failed_steps(raised))
    if isinstance(error, TransientError):
        return interruption_of(error, context, last_output_at)
    if isinstance(error, EffectInterrupted):
        return Ended("held", "effect_interrupted", error.message, failed_steps=steps)
    if isinstance(error, TurnFailed):
        return Ended("failed", error.reason[:200], error_text(error), "error", failed_steps=steps)
    shown = None if isinstance(error, BadValueError) else traceback_of(error, context)
    return Ended("failed", "error", describe(error), "error", shown, steps)


def interruption_of(error: TransientError, context: InstanceContext, last_output_at: int | None) -> Interrupted:
    if not isinstance(error, ProcessLost):
        return Interrupted("transient", error_text(error), error.retry_after)
    seen = "no_identifiers" if error.pid is None else context.state.children.observe(error.pid)
    if error.pid is not None and seen == "no_identifiers":  # Killed and forgotten before the error was raised.
        seen = "not_observed_alive"
    loss = context.observed_loss(seen, replaced=False, last_output_at=last_output_at)
    return Interrupted("child_lost", error_text(error), loss=loss)


def decide_next(turn: Request, interrupted: Interrupted, lanes: Lanes, now: int, *, replay: bool) -> Decision:
    failures = interrupted.step_failures
    before = Spent(
        turn.turn.get("serverRestarts", 0),
        turn.turn.get("serverRestartWindowStartedAt"),
        _own_failures(turn) if failures is None else failures,
        turn.notes.get("crashes", 0),
    )
    cause, retry_after = interrupted.cause, interrupted.retry_after
    return decide(cause, before, lanes, replay=replay, now=now, retry_after=retry_after, jitter=random.random())


def spend(turn: Request, interrupted: Interrupted, decision: Decision) -> TurnFields:
    """Charge a decision to the turn's budgets, and return the fields of its `door.turn` entry."""
    fields: TurnFields = {
        "reason": decision.reason,
        "message": " ".join(filter(None, (interrupted.message, decision.note))) or None,
        "lane": decision.lane,
    }
    if decision.wake_at is not None:
        fields["wakeAt"] = decision.wake_at
    fields["processLoss"] = interrupted.loss and {**interrupted.loss, "retryEligible": decision.lane is not None}
    if decision.lane:
        spent, in_step = decision.spent, interrupted.step_failures is not None
        turn.notes["failures"] = _own_failures(turn) if in_step else spent.failures
        turn.notes["crashes"], turn.notes["step_retry"] = spent.crashes, in_step
        fields["serverRestarts"], fields["serverRestartWindowStartedAt"] = spent.restarts, spent.window_started_at
        fields["failureRetries"] = turn.turn.get("failureRetries", 0) + (decision.lane == "transient_failure")
    next = decision.lane or decision.state
    logs.warning("turn interrupted", requestId=turn.request_id, reason=decision.reason, next=next)
    return fields


def _own_failures(turn: Request) -> int:
    """Those of the turn function itself. `failureRetries` counts its steps' too."""
    return turn.notes.get("failures", turn.turn.get("failureRetries", 0))
