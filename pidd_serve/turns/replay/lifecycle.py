"""A pass's life-cycle, and how its code is brought to an end."""

from __future__ import annotations

import asyncio
import enum
import math
import time
from collections.abc import Callable
from typing import Any, Final

from pidd_serve.door.context import InstanceContext
from pidd_serve.turns.replay.blocking import StopSignal
from pidd_serve.turns.replay.branches import Branches
from pidd_serve.turns.replay.pending import Pending
from pidd_serve.util.tasks import finish_within

# How long a cancellation may take to reach the branches through task groups, if some code never blocks.
_SPREAD_S: Final = 0.1


class Phase(enum.IntEnum):
    RUNNING = enum.auto()
    CLOSED = enum.auto()  # No verb starts or returns any more. Started effects get their grace.
    CANCELLED = enum.auto()  # Its tasks have been cancelled.
    ENDED = enum.auto()  # Its code has ended, or has been given up on.


class Life:
    def __init__(self, context: InstanceContext) -> None:
        self._context = context
        self.phase = Phase.RUNNING
        self.task: asyncio.Task[None] | None = None  # The turn function's own, while it runs.
        self.effects: set[str] = set()  # Those that have started, and whose outcome is not yet on its way to the store.
        self._grace_ends = math.inf  # When, on the monotonic clock, they are cancelled.
        self._stop_requested: asyncio.Event | None = None

    @property
    def stop_requested(self) -> asyncio.Event:
        if self._stop_requested is None:
            self._stop_requested = StopSignal()
            if self.phase is not Phase.RUNNING:
                self._stop_requested.set()
        return self._stop_requested

    def advance(self, phase: Phase) -> None:
        self.phase = phase
        self._context.changes.notify()

    def limit_grace(self, seconds: float) -> None:
        self._grace_ends = min(self._grace_ends, time.monotonic() + seconds)
        self._context.changes.notify()

    def end_effect(self, name: str) -> None:
        self.effects.discard(name)
        self._context.changes.notify()

    async def until_cancelled(self) -> None:
        """Holds a branch back while an effect runs. If it ended now, its task group could cut that effect."""
        await self._context.changes.until(lambda: self.phase >= Phase.CANCELLED or not self.effects)

    async def wind_down(self, branches: Branches, pending: Pending) -> bool:
        """Give started effects their grace, then cancel everything. Returns whether all the code has ended."""
        changes = self._context.changes
        self.stop_requested.set()
        while self.effects and (left_s := self._grace_ends - time.monotonic()) > 0:
            await changes.wait(left_s)
        self.advance(Phase.CANCELLED)
        ends = time.monotonic() + self._context.options.abort_timeout
        in_verbs = {verb.task for verb in pending.by_name.values() if verb.task}
        before = {task: task.cancelling() for task in (*branches.tasks(), *in_verbs)}
        cancelled: set[asyncio.Future[Any]] = set(in_verbs)
        # Task groups pass a cancellation on by themselves, and a second one would cut a `finally` block short.
        if self.task is not None:
            cancelled.add(self.task)
            self.task.cancel()
            branches.check()
            await changes.until(lambda: not branches.checking, _SPREAD_S)
        for verb in list(pending.by_name.values()):
            if verb.task and verb.task.cancelling() == before.get(verb.task):
                verb.task.cancel()
        return await _outlast(lambda: cancelled | branches.work | _cancelled_since(before), ends)


def _cancelled_since(before: dict[asyncio.Task[Any], int]) -> set[asyncio.Task[Any]]:
    """`gather` cancels all its branches, and waits only for the first."""
    return {task for task, count in before.items() if task.cancelling() > count}


async def _outlast(futures: Callable[[], set[asyncio.Future[Any]]], deadline: float) -> bool:
    """Some tasks and threads come to light only as others end."""
    while left := {future for future in futures() if not future.done()}:
        if not await finish_within(max(deadline - time.monotonic(), 0), left):
            return False
    return True
