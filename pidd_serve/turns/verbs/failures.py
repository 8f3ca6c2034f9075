"""What a step's or an effect's function raised: how it is stored, and what each pass raises for it."""

from __future__ import annotations

from typing import Literal, NotRequired, TypedDict

from pidd_serve.door.context import InstanceContext
from pidd_serve.errors import BadValueError, EffectInterrupted, PiddError, StepFailed, TurnFailed
from pidd_serve.protocol.codec import error_text
from pidd_serve.turns.endings import Origin, failed_steps, main_error, set_origin, traceback_of


class Failure(TypedDict):
    type: str
    message: str
    raises: NotRequired[Literal["TurnFailed", "EffectInterrupted", "BadValueError"]]  # If not `StepFailed`.
    detail: NotRequired[str]  # The reason of a `TurnFailed`, or the name of the effect that was cut.
    traceback: NotRequired[str]
    inner: NotRequired[list[str]]  # The steps inside this one whose failures were its cause.


def failure_of(raised: BaseException, context: InstanceContext, *, in_step: bool) -> Failure:
    """`TurnFailed` and `EffectInterrupted` pass through a step as they are. Nothing passes through an effect."""
    error = main_error(raised)
    failure = Failure(type=type(error).__name__, message=error_text(error), inner=failed_steps(raised))
    if in_step and isinstance(error, TurnFailed):
        failure["raises"], failure["detail"] = "TurnFailed", error.reason[:200]
    elif in_step and isinstance(error, EffectInterrupted):
        failure["raises"], failure["detail"] = "EffectInterrupted", error.name
    else:
        failure["traceback"] = traceback_of(raised, context)
    return failure


def cut(name: str) -> Failure:
    return Failure(type="EffectInterrupted", message="", raises="EffectInterrupted", detail=name)


def unusable(message: str) -> Failure:
    """The function returned, so this must not look like a failure that is worth another try."""
    return Failure(type="BadValueError", message=message, raises="BadValueError")


def error_for(name: str, failure: Failure, raised: BaseException | None) -> PiddError:
    """`raised` is what the function raised, if it ran in this pass."""
    error: PiddError
    match failure.get("raises"):
        case "TurnFailed":
            error = TurnFailed(failure["detail"], failure["message"])
        case "EffectInterrupted":
            error = EffectInterrupted(failure["detail"])
        case "BadValueError":
            error = BadValueError(failure["message"])
        case _:
            error = StepFailed(name, failure["type"], failure["message"])
    error.__cause__ = raised
    set_origin(error, Origin([name, *failure.get("inner", ())], failure.get("traceback"), is_new=raised is not None))
    return error
