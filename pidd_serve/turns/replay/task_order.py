"""Keeps memory addresses out of the order in which a turn's branches run.

asyncio keeps tasks and coroutines in sets, which go by address. That would decide the order of what `wait` returns,
of what a `TaskGroup` cancels and of what `as_completed` starts, and it differs from one pass to the next.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Collection, Coroutine
from types import FrameType
from typing import Any


class NumberedTask(asyncio.Task[Any]):
    """Its place in a set goes by a number that is the same on every pass."""

    __slots__ = ("_number",)

    def __init__(self, number: int, coro: Coroutine[Any, Any, Any], **options: Any) -> None:
        self._number = number
        super().__init__(coro, **options)

    def __hash__(self) -> int:
        return self._number


class StartOrder:
    """Has the coroutines that one call of `as_completed` was given start in a fixed order."""

    def __init__(self) -> None:
        self._call: FrameType | None = None  # The call whose tasks are being made.
        self._batch: list[Coroutine[Any, Any, Any]] = []
        self._places: dict[int, int] = {}

    def arrange(self, coro: Coroutine[Any, Any, Any]) -> Coroutine[Any, Any, Any]:
        """What to make a task of in place of `coro`, which is `coro` itself unless `as_completed` is the caller."""
        caller = _calling_as_completed()
        if caller is None:
            return coro
        if caller is not self._call:
            given = caller.f_locals.get("fs")
            places = {id(each): place for place, each in enumerate(given)} if isinstance(given, Collection) else {}
            self._call, self._batch, self._places = caller, [], places
        self._batch.append(coro)
        return self._run_next(self._batch, self._places, is_first=len(self._batch) == 1)

    async def _run_next(self, batch: list[Coroutine[Any, Any, Any]], places: dict[int, int], *, is_first: bool) -> Any:
        if is_first:
            self._call = None
            # An iterator's order is gone by now, so its coroutines go by their arguments.
            batch.sort(key=lambda coro: (places.get(id(coro), 0), _plain_arguments(coro)), reverse=True)
        return await batch.pop()


def _calling_as_completed() -> FrameType | None:
    """The frame of `as_completed`, if only asyncio and this package lie between it and here."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not asyncio.as_completed.__code__:
        frame = frame.f_back if frame.f_globals.get("__package__") in ("asyncio", __package__) else None
    return frame


def _plain_arguments(coro: Coroutine[Any, Any, Any]) -> list[str]:
    return [repr(value) for value in inspect.getcoroutinelocals(coro).values() if isinstance(value, str | int | float)]
