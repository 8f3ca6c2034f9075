"""Running one tool call, and turning what it returns or raises into a result that is fit to store."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable
from typing import Any, Final

from pidd_serve.errors import EffectInterrupted, TransientError, TurnFailed
from pidd_serve.harnesses.model.repair import OUTCOME_UNKNOWN
from pidd_serve.harnesses.model.tools import Outcome, Run, ToolCall, ToolError, result
from pidd_serve.protocol.wire import Json
from pidd_serve.util import logs

# A step and a turn's own code raise these to have the turn retried or ended.
_FOR_THE_TURN: Final = (TransientError, TurnFailed)


class Performance:
    """Its methods take no arguments, so an effect's digest is the same whichever tool has the call's name today.

    An effect is never repeated, so all that it raises goes to the model. Otherwise the call is `repeatable`.
    """

    def __init__(self, run: Run, call: ToolCall, *, repeatable: bool) -> None:
        self._run, self._call, self._repeatable = run, call, repeatable
        self._outcome: Json = {}
        self._error: BaseException | None = None

    @property
    def function(self) -> Callable[[], Any]:
        """For a step or an effect. It is async only if the tool is."""
        return self._on_loop if inspect.iscoroutinefunction(self._run) else self._on_thread

    async def attempt(self) -> Json:
        """Run an async tool, and log nothing yet."""
        try:
            self._outcome = result(self._call, await self._run(self._call))  # type: ignore[misc]
        except (Exception, SystemExit) as error:
            self._failed(error)
        return self._outcome

    async def report(self) -> Json:
        """The result of `attempt`, whose failure is now logged."""
        return self._logged()

    async def _on_loop(self) -> Json:
        await self.attempt()
        return self._logged()

    def _on_thread(self) -> Json:
        try:
            self._outcome = result(self._call, self._run(self._call))  # type: ignore[arg-type]
        except (Exception, SystemExit) as error:
            self._failed(error)
        return self._logged()

    def _failed(self, error: BaseException) -> None:
        if self._repeatable and _find(error, _FOR_THE_TURN):
            raise error
        outcome: Outcome | None = "interrupted" if _find(error, (EffectInterrupted,)) else None
        self._outcome, self._error = result(self._call, failure_text(error), is_error=True, outcome=outcome), error

    def _logged(self) -> Json:
        if self._error is not None:
            log_failure("tool failed", self._call, self._error)
        return self._outcome


def failure_text(error: BaseException) -> Any:
    """What the model reads of an error."""
    if _find(error, (EffectInterrupted,)):
        return OUTCOME_UNKNOWN
    error = _find(error, (BaseException,)) or error
    return error.content if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"


def log_failure(event: str, call: ToolCall, error: BaseException) -> None:
    """With its traceback, since the model may never mention it. A `ToolError` is an ordinary result, and no bug."""
    if isinstance(error, ToolError):
        return
    written = "".join(traceback.format_exception(error))
    if (masked := call.secrets.mask(written)) != written:
        error = Exception(f"This traceback had a secret in it.\n{masked.rstrip()}")
    logs.error(event, error, requestId=call.t.request_id, tool=call.name)


def _find(error: BaseException, types: tuple[type[BaseException], ...]) -> BaseException | None:
    """The error, or the first of a task group's errors, that is of one of these types."""
    if isinstance(error, BaseExceptionGroup):
        return next((found for each in error.exceptions if (found := _find(each, types)) is not None), None)
    return error if isinstance(error, types) else None
