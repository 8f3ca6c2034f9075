"""Connections and children, kept apart for each instance that a shared turn function serves."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from pidd_serve.run.run import Run

T = TypeVar("T")


class PerInstance(Generic[T]):
    """One value for each open run, made when a turn first needs it.

    A turn function's `close()` is not told which instance is closing. It is called in the same task as `open(run)`,
    so the task says which.
    """

    def __init__(self, make: Callable[[], T], close: Callable[[T], Awaitable[object]]) -> None:
        self._make, self._close = make, close
        self._values: WeakKeyDictionary[Run, tuple[asyncio.AbstractEventLoop, T]] = WeakKeyDictionary()
        self._opened_in: WeakKeyDictionary[Run, asyncio.Task[Any] | None] = WeakKeyDictionary()

    def open(self, run: Run) -> None:
        self._opened_in[run] = asyncio.current_task()

    def of(self, run: Run) -> T:
        if run not in self._values:
            self._values[run] = asyncio.get_running_loop(), self._make()
        return self._values[run][1]

    async def close(self) -> None:
        """A wrapper may pass on `close` without `open`. It then closes what no instance on this loop has opened."""
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        # Instances on other threads may change the tables meanwhile, so these loops read copies.
        runs = [run for ref in self._opened_in.keyrefs() if (run := ref()) and self._opened_in.get(run) is task]
        for run in runs or [run for ref in self._values.keyrefs() if (run := ref()) and run not in self._opened_in]:
            self._opened_in.pop(run, None)
            if (kept := self._values.get(run)) and kept[0] is loop:
                del self._values[run]
                await self._close(kept[1])
