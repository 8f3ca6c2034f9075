"""Every error that the package raises on purpose. Only the edges turn one into a reply or an exit code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


class PiddError(Exception):
    """The base of all errors, with `code`, `exit_code`, and a `message` that gives the cause and a remedy."""

    code = "ERROR"
    exit_code = 1
    http_status = 500

    def __init__(self, message: str = "", *, status: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.status = status

    def body(self) -> dict[str, Any]:
        """The error as a client sees it."""
        body = {"error": self.code, "message": self.message}
        return body if self.status is None else {**body, "status": self.status}


# Opening and holding a run


class AppError(PiddError):
    """The user's app could not be loaded, seeded or opened. `__cause__` is what it raised."""

    code = "APP_FAILED"


class UsageError(PiddError, ValueError):
    """A setting or an argument cannot be used."""

    code, exit_code = "USAGE", 2


class BadStoreError(PiddError):
    """The store is damaged, missing or somebody else's."""

    code, exit_code = "BAD_STORE", 65


class NewerFormatError(PiddError):
    """A later release wrote the store."""

    code, exit_code = "NEWER_FORMAT", 70


class FencedError(PiddError):
    """A commit failed, or this instance has lost its claim or its store."""

    code, exit_code = "FENCED", 75

    def __init__(self, message: str = "", *, in_doubt: bool = False) -> None:
        super().__init__(message)
        self.in_doubt = in_doubt  # The last commit may have reached the disk all the same.


class HeldError(PiddError):
    """Another process holds the run."""

    code, exit_code = "HELD", 76


class BadValueError(PiddError, TypeError, ValueError):
    """A value is not JSON, nests over 256 levels or is over 32 MiB. Nothing was written."""

    code, exit_code = "BAD_VALUE", 65


# Refusals of a request


class BadRequestError(PiddError):
    code, exit_code, http_status = "BAD_REQUEST", 2, 400


class UnauthorizedError(PiddError):
    code, http_status = "UNAUTHORIZED", 401


class ForbiddenError(PiddError):
    code, http_status = "FORBIDDEN", 403


class NotFoundError(PiddError):
    code, http_status = "NOT_FOUND", 404


class MethodNotAllowedError(PiddError):
    code, http_status = "METHOD_NOT_ALLOWED", 405


class BusyError(PiddError):
    code, http_status = "BUSY", 409


class WaitingError(PiddError):
    code, http_status = "WAITING", 409


class ConflictError(PiddError):
    code, http_status = "CONFLICT", 409


class GoneError(PiddError):
    """The run was deleted."""

    code, http_status = "GONE", 410


class DeployFailedError(PiddError):
    """The old code goes on serving. `held` lists the waiting turns that the new code would hold."""

    code, http_status = "DEPLOY_FAILED", 422

    def __init__(self, message: str = "", held: Sequence[Any] = (), *, status: str | None = None) -> None:
        super().__init__(message, status=status)
        self.held = list(held)

    def body(self) -> dict[str, Any]:
        return {**super().body(), "held": self.held}


class TooLargeError(PiddError):
    code, http_status = "TOO_LARGE", 413


class MismatchError(PiddError):
    code, http_status = "MISMATCH", 422


class QueueFullError(PiddError):
    code, http_status = "QUEUE_FULL", 429


class QuotaError(PiddError):
    """A chat token has uploaded all that it may."""

    code, http_status = "QUOTA", 429


class DiskFullError(PiddError):
    code, http_status = "DISK_FULL", 507


class HeadersTooLargeError(PiddError):
    code, http_status = "HEADERS_TOO_LARGE", 431


class HookFailedError(PiddError):
    code, http_status = "FAILED", 500


class UnavailableError(PiddError):
    """No instance can take the request now. The same request may be sent again."""

    code, http_status = "UNAVAILABLE", 503


class OpeningError(UnavailableError):
    code = "OPENING"


class ParkingError(UnavailableError):
    code = "PARKING"


class ReleasedError(UnavailableError):
    code = "RELEASED"


class OverloadedError(UnavailableError):
    """Other requests hold the memory that this one needs."""

    code = "OVERLOADED"


class TooManyWaitersError(UnavailableError):
    """There is no room for another stream or waiting request. Short requests are still served."""

    code = "TOO_MANY_WAITERS"


class RequestTimeoutError(UnavailableError):
    """The request did not arrive in time, so it had no effect."""

    code, http_status = "REQUEST_TIMEOUT", 408


class UnknownOutcomeError(PiddError):
    code, http_status = "UNKNOWN", 504


# Raised by and inside a turn function


class TransientError(PiddError):
    """Raise it to have the turn tried again, after `retry_after` seconds if given."""

    code = "TRANSIENT"

    def __init__(self, message: str = "", retry_after: float | None = None) -> None:
        super().__init__(str(message))
        self.retry_after = None if retry_after is None else float(retry_after)


class ProcessLost(TransientError):
    """Raise it when a child that the turn depends on has died."""

    code = "PROCESS_LOST"

    def __init__(self, message: str = "", *, pid: int | None = None) -> None:
        super().__init__(message)
        self.pid = pid


class TurnFailed(PiddError):
    """Raise it to end the turn `failed`, with a reason of your own."""

    code = "TURN_FAILED"

    def __init__(self, reason: str, message: str = "") -> None:
        super().__init__(str(message or reason))
        self.reason = str(reason)


class StepFailed(PiddError):
    """A step or an effect raised. `type` and `message` describe what it raised, on every pass."""

    code = "STEP_FAILED"

    def __init__(self, name: str, type: str, message: str) -> None:
        super().__init__(f"{name!r} failed with {type}: {message}")
        self.name, self.type, self.message = name, type, message

    def __reduce__(self) -> tuple[Any, ...]:
        return StepFailed, (self.name, self.type, self.message)


class EffectInterrupted(PiddError):
    """An effect started and was cut, so nobody knows whether it took place."""

    code = "EFFECT_INTERRUPTED"

    def __init__(self, name: str) -> None:
        super().__init__(
            f"The effect {name!r} was cut while it ran, and will not be started again. Check whether it "
            "took place. To go on, catch EffectInterrupted in the turn function and resume the turn."
        )
        self.name = name
