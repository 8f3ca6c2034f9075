"""A view of a turn in which the verbs' names get a prefix, so that the same code can run twice in one turn."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from pidd_serve.errors import BadValueError
from pidd_serve.protocol.wire import Json
from pidd_serve.turns.turn import Turn


class ScopedTurn(Turn):
    """Passes each public attribute of `Turn` on to the real turn, unless a subclass defines its own."""

    def __init__(self, turn: Turn, scope: str) -> None:
        self.whole: Turn = turn.whole if isinstance(turn, ScopedTurn) else turn
        self.scopes: tuple[str, ...] = (*scopes_of(turn), scope)

    def __getattribute__(self, attribute: str) -> Any:
        inherited = getattr(type(self), attribute, None) is getattr(Turn, attribute, None)
        if attribute.startswith("_") or attribute in vars(self) or not inherited:
            return super().__getattribute__(attribute)
        return self._passed_on(attribute)

    def _passed_on(self, attribute: str) -> Any:
        value = getattr(self.whole, attribute)
        if not inspect.ismethod(value):
            return value
        if next(iter(inspect.signature(value).parameters), None) == "name":
            return functools.partial(_on_loop, attribute, functools.partial(self._with_prefix, value))
        return functools.partial(_on_loop, attribute, value) if inspect.iscoroutinefunction(value) else value

    def _with_prefix(self, verb: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        name, *rest = args or [kwargs.pop("name", None)]
        # A name that is not valid goes on as it is, for the verb to refuse.
        return verb(full_name(self, name) if name and isinstance(name, str) else name, *rest, **kwargs)


class ToolTurn(ScopedTurn):
    """The turn as a function that the model has called sees it."""

    def __init__(self, turn: Turn, scope: str, on_append: Callable[[int], None]) -> None:
        super().__init__(turn, scope)
        self._on_append = on_append

    def append_message(self, name: str, message: Json) -> Coroutine[Any, Any, int]:
        """It is not async itself, so that a sync function that calls it is stopped at once."""
        return self._reported(self._passed_on("append_message")(name, message))

    async def _reported(self, appending: Awaitable[int]) -> int:
        self._on_append(id := await appending)
        return id


def scopes_of(turn: Turn) -> tuple[str, ...]:
    """The tool calls and sub-agents that a turn's code is in, outermost first."""
    return turn.scopes if isinstance(turn, ScopedTurn) else ()


def full_name(turn: Turn, name: str) -> str:
    return "/".join((*scopes_of(turn), name))


def _on_loop(verb_name: str, verb: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A sync function would get a coroutine, which is true. `if t.ask(...)` would then go ahead with nobody asked."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        raise BadValueError(
            f"t.{verb_name} was called from a sync function, which cannot wait for it. "
            f"Define the tool with async def, and write await t.{verb_name}(...)."
        ) from None
    return verb(*args, **kwargs)
