"""The order in which results are handed to a turn's code. No I/O.

It is the order in which they were stored, on the first pass as on a replay. A verb that was cancelled has a place
too: right after the result that the code had last been given. So has one that was started and has no result, such as
an open ask: the code must reach it before it gets a later result.
"""

from __future__ import annotations

import heapq
import itertools

from pidd_serve.store.rows import Step
from pidd_serve.turns.replay.verb import Stage, Verb


class Line:
    def __init__(self) -> None:
        self._expected: list[tuple[float, str]] = []  # A heap of what an earlier pass saw, and this one has not yet.
        self._places: dict[str, float] = {}  # Those in the heap that still count.
        self._ready: list[tuple[int, int, Verb]] = []  # A heap too.
        self._arrivals = itertools.count()

    def expect(self, step: Step) -> None:
        """The code has yet to reach this row."""
        if step.cancelled and (step.has_result or step.position > step.cancelled[0]):
            self.expect_cancellation(step)
        elif step.cancelled or (step.is_ordered and not step.is_placeholder):
            self._put(step.name, step.position)

    def expect_cancellation(self, step: Step) -> None:
        assert step.cancelled
        self._put(step.name, step.cancelled[0] + 0.5)

    def _put(self, name: str, place: float) -> None:
        if self._places.get(name) != place:
            self._places[name] = place
            heapq.heappush(self._expected, (place, name))

    def strike(self, name: str) -> None:
        """Expect it no longer."""
        self._places.pop(name, None)

    def add_ready(self, verb: Verb, position: int) -> None:
        heapq.heappush(self._ready, (position, next(self._arrivals), verb))

    def first_ready(self) -> tuple[int, Verb] | None:
        ready = self._ready
        while ready and ready[0][2].stage is not Stage.READY:
            heapq.heappop(ready)
        return (ready[0][0], ready[0][2]) if ready else None

    def first_expected(self) -> tuple[float, str] | None:
        expected = self._expected
        while expected and self._places.get(expected[0][1]) != expected[0][0]:
            heapq.heappop(expected)
        return expected[0] if expected else None

    def next(self) -> Verb | str | None:
        """The verb whose result goes out now, or the name of one that the code must first reach or cancel."""
        ready, expected = self.first_ready(), self.first_expected()
        if expected and (ready is None or expected[0] < ready[0]):
            return expected[1]
        return ready[1] if ready else None

    def is_next(self, step: Step) -> bool:
        """Whether a stored result that has just been reached is ahead of all others."""
        ready, expected = self.first_ready(), self.first_expected()
        return (expected is None or expected[0] >= step.position) and (ready is None or ready[0] > step.position)
