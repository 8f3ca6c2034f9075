"""What earlier passes stored, and how far this pass has come through it. No I/O."""

from __future__ import annotations

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import Iterator
from typing import Final

from pidd_serve.store.rows import Step
from pidd_serve.util.tasks import resolve

# Enough turns of the event loop for a result to climb through a few nested tasks, and for a cancellation to
# come back down. Each level of `wait`, `gather` or `wait_for` takes two or three.
_SETTLE_TICKS: Final = 16
# These verbs only read, so they neither race nor mark how far an earlier pass came.
_UNORDERED: Final = ("history", "steers")


async def settle() -> None:
    """Let the turn function's tasks react to what has just happened."""
    for _ in range(_SETTLE_TICKS):
        await asyncio.sleep(0)


class Replay:
    """Results are handed to the function one at a time, in the order in which they were stored.

    That holds on the first pass too, so branches that race each other have the same winner on every pass.
    """

    def __init__(self, stored: dict[str, Step]) -> None:
        self._unmet = stored
        self.unmet_effects = {name for name, step in stored.items() if step.kind == "effect"}
        self.unmet_waits = {name for name, step in stored.items() if step.kind in ("sleep", "ask")}
        # The names whose results the function has yet to get, and for each whether it was stored in this pass.
        self._line = OrderedDict((name, False) for name, step in stored.items() if step.kind not in _UNORDERED)
        self._collectors: dict[str, asyncio.Future[None]] = {}
        self._calling = False
        self._ticks = 0  # Until the next name is called.
        self._readers = 0
        self._served: asyncio.Task[object] | None = None  # The task that got the last result.
        self._nested: dict[str, list[str]] = {}
        for step in stored.values():
            if step.inside is not None:
                self._nested.setdefault(step.inside, []).append(step.name)
        self.live = not self._line  # The pass has reached new work, so its stream is heard.

    def meet(self, name: str) -> Step | None:
        self.unmet_effects.discard(name)
        self.unmet_waits.discard(name)
        return self._unmet.pop(name, None)

    def expect(self, answered: Step) -> None:
        """An ask has its answer before the pass has reached it."""
        self._unmet[answered.name] = answered

    def skip_inside(self, name: str) -> None:
        """The function of the step `name` will not run again, so the steps that it took will not be met."""
        for nested in self._nested.pop(name, ()):
            self.meet(nested)
            if nested not in self._collectors:
                self._line.pop(nested, None)
            self.skip_inside(nested)

    def has_result(self, name: str) -> bool:
        return name in self._line

    def line_up(self, name: str, *, fresh: bool) -> None:
        """Put a name at the end of the line. The stream is heard from the first fresh result on."""
        self._line[name] = fresh
        self._line.move_to_end(name)

    def leave(self, name: str) -> None:
        """Take a name off the line."""
        if self._line.pop(name, False) or next(iter(self._line.values()), True):
            self.live = True

    def is_next(self, name: str) -> bool:
        """Whether a result may go out at once: it is the next, and no other branch is reacting to the last."""
        task = asyncio.current_task()
        return self._served in (None, task) and not self._collectors and next(iter(self._line), None) == name

    def take(self, name: str) -> None:
        self._served = asyncio.current_task()
        self.leave(name)

    @contextlib.contextmanager
    def keeping_places(self) -> Iterator[None]:
        """A branch that waits for the store is still on its way to its results, so none of them is passed over."""
        self._readers += 1
        try:
            yield
        finally:
            self._readers -= 1
            if self._collectors:
                self._call_after_settling()

    async def wait_in_line(self, name: str) -> None:
        self._line.setdefault(name, False)
        self._collectors[name] = asyncio.get_running_loop().create_future()
        if not self._calling:
            self._call_after_settling()
        try:
            await self._collectors[name]
            self.take(name)
        finally:
            self._line.pop(name, None)
            del self._collectors[name]

    def _call_after_settling(self) -> None:
        self._ticks = _SETTLE_TICKS
        if not self._calling:
            self._call_next()

    def _call_next(self) -> None:
        if not self._ticks and self._collectors and not self._readers:
            # Nobody has come for the names ahead: the code no longer has them, or their branches were cancelled.
            while (name := next(iter(self._line))) not in self._collectors:
                del self._line[name]
            resolve(self._collectors[name], None)
            self._ticks = _SETTLE_TICKS
        self._calling = self._ticks > 0
        if self._calling:
            self._ticks -= 1
            asyncio.get_running_loop().call_soon(self._call_next)
