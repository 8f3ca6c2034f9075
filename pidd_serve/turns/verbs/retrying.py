"""`retrying`: a step's own policy for its failures."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Final, NoReturn, ParamSpec, TypeAlias, TypeVar

from pidd_serve.errors import BadValueError, EffectInterrupted, TransientError, TurnFailed
from pidd_serve.options import is_seconds

P = ParamSpec("P")
T = TypeVar("T")
Errors: TypeAlias = type[BaseException] | tuple[type[BaseException], ...]

# These speak of the turn or of its code, and another try would only meet them again.
_FINAL: Final = (TurnFailed, EffectInterrupted, BadValueError)


def retrying(
    fn: Callable[P, T], attempts: int = 3, on: Errors = Exception, delay: float | Callable[[int], float] = 1
) -> Callable[P, T]:
    """Have a step call `fn` up to `attempts` times in all, while it raises one of `on`.

    Use it as `t.step(name, retrying(fn), ...)`.

    `delay` is the seconds between tries, or a function that is given the number of failures so far. The count and the
    deadline are stored, so the run may park. A `TransientError` is always tried again, no sooner than its
    `retry_after`. The last failure is raised as `StepFailed`.
    """
    on = tuple(on) if isinstance(on, list | tuple) else (on,)
    if not callable(fn):
        raise BadValueError(f"retrying needs a function, not {type(fn).__name__}.")
    if type(attempts) is not int or attempts < 1:
        raise BadValueError(f"retrying: attempts must be a whole number above 0, not {attempts!r}.")
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in on):
        raise BadValueError(f"retrying: on must be an exception class, or a tuple of them, not {on!r}.")
    return Retrying(fn, attempts, on, delay if callable(delay) else _checked(delay))


class Retrying:
    def __init__(
        self, fn: Callable[..., Any], attempts: int, on: Errors, delay: float | Callable[[int], float]
    ) -> None:
        self.fn, self.attempts, self._on, self._delay = fn, attempts, on, delay

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Only a step can store the tries. To call `fn` just once here would hide that nothing is retried."""
        raise BadValueError("Do not call what retrying returns. Write t.step(name, retrying(fn), argument).")

    def __get__(self, owner: object, kind: type | None = None) -> Callable[..., Any]:
        return self if owner is None else functools.partial(self, owner)

    def delay_s(self, error: BaseException, failures: int) -> float | None:
        """Until the next try, after this failure, which `failures` counts. None if there is to be none."""
        if failures >= self.attempts or isinstance(error, _FINAL) or not isinstance(error, (TransientError, self._on)):
            return None
        delay = _checked(self._delay(failures)) if callable(self._delay) else self._delay
        asked = error.retry_after if isinstance(error, TransientError) else None
        return max(delay, asked) if asked is not None and is_seconds(asked) else delay


def _checked(delay: Any) -> float:
    if not is_seconds(delay):
        raise BadValueError(f"retrying: delay must be a number of seconds, 0 or more, not {delay!r}.")
    return float(delay)
