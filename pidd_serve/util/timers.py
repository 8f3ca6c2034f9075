"""A table of wall-clock deadlines, served by one timer of the event loop."""

from __future__ import annotations

import asyncio
import contextvars
import heapq
import itertools
from collections.abc import Callable
from typing import Final

from pidd_serve.util.clock import Clock

# The event loop's timers are monotonic, so only a look at the wall clock shows that it was set, or that the machine
# was suspended. An empty table never looks.
_CLOCK_CHECK_S: Final = 1.25


class Timers:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._loop = clock, asyncio.get_running_loop()
        self._context = contextvars.Context()  # A callback must not inherit that of whoever set another timer.
        self._numbers = itertools.count()
        self._heap: list[tuple[int, int]] = []
        self._callbacks: dict[int, Callable[[], object]] = {}
        self._handle: asyncio.TimerHandle | None = None

    def add(self, due_ms: int, callback: Callable[[], object]) -> int:
        """Call back once the deadline has passed, earlier deadlines first. Returns a number for `cancel`."""
        number = next(self._numbers)
        self._callbacks[number] = callback
        heapq.heappush(self._heap, (due_ms, number))
        if self._heap[0][1] == number:
            self.rearm()
        return number

    def cancel(self, number: int | None) -> None:
        if number is not None:
            self._callbacks.pop(number, None)
        if len(self._heap) > 2 * len(self._callbacks):
            self._heap = sorted(timer for timer in self._heap if timer[1] in self._callbacks)
            self.rearm()

    def clear(self) -> None:
        self._heap, self._callbacks = [], {}
        self.rearm()

    def rearm(self) -> None:
        """Look at the clock again, which may have been moved."""
        if self._handle:
            self._handle.cancel()
            self._handle = None
        if self._heap:
            left_s = (self._heap[0][0] - self._clock.now_ms()) / 1000
            self._handle = self._loop.call_later(min(left_s, _CLOCK_CHECK_S), self._fire, context=self._context)

    def _fire(self) -> None:
        now = self._clock.now_ms()
        try:
            while self._heap and self._heap[0][0] <= now:
                if callback := self._callbacks.pop(heapq.heappop(self._heap)[1], None):
                    callback()
        finally:
            self.rearm()
