"""Connections and children, kept apart for each instance that a shared turn function serves."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from pidd_serve.run.run import Run

T = TypeVar("T")


class PerInstance(Generic[T]):
    """One value for each open run. It is made when a turn first needs it, and closed when the instance stops."""

    def __init__(self, make: Callable[[], T], close: Callable[[T], Awaitable[object]]) -> None:
        self._make, self._close = make, close
        self._values: WeakKeyDictionary[Run, T] = WeakKeyDictionary()

    def of(self, run: Run) -> T:
        if run not in self._values:
            self._values[run] = self._make()
            run.holders.add(self)
        return self._values[run]

    async def close_for(self, run: Run) -> None:
        await self._close(self._values.pop(run))
