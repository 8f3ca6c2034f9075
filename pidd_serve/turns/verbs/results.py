"""How the result of a step or an effect is stored and read back: as JSON, or as the type that its function names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, Protocol

from pidd_serve.errors import BadValueError
from pidd_serve.protocol.codec import decode, encode_value
from pidd_serve.turns.verbs.annotations import Unreadable, may_be_json, result_type


class Results(Protocol):
    """Both methods raise `BadValueError`, which begins with `what`, for a value that does not fit."""

    fault: str  # Why the function's annotation is of no use.
    hopeless: bool  # No result of its type could be stored.

    def dump(self, value: object, what: str) -> str: ...

    def load(self, stored: str, what: str) -> Any: ...


class _AsJson:
    def __init__(self, fault: str = "", *, hopeless: bool = False) -> None:
        self.fault, self.hopeless = fault, hopeless

    def dump(self, value: object, what: str) -> str:
        try:
            return encode_value(value, what)
        except BadValueError as error:
            if "is not JSON" not in error.message:
                raise
            advice = self.fault or "If it is a dataclass, a model or a date, name its type in a return annotation."
            raise BadValueError(f"{error.message} {advice}") from None

    def load(self, stored: str, what: str) -> Any:
        return decode(stored)


_PLAIN: Final = _AsJson()


def results_of(fn: Callable[..., Any]) -> Results:
    hint = result_type(fn)
    if hint is None:
        return _PLAIN
    if isinstance(hint, Unreadable):
        return _AsJson(hint.why)
    from pidd_serve.turns.verbs.typed import typed_results

    try:
        return typed_results(hint)
    except BadValueError as error:
        return _AsJson(error.message, hopeless=not may_be_json(hint))
