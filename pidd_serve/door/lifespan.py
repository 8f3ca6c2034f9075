"""The one task in which an app is opened and closed."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from pidd_serve.util.tasks import Tasks, caught

_Order: TypeAlias = tuple[Callable[[], Awaitable[Any]], "asyncio.Future[tuple[Any, BaseException | None]]"]


class LifespanTask:
    """The one task in which an app is opened and closed.

    anyio's task groups, and the clients built on them, can only be left by the task that entered them.
    """

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        self._next: asyncio.Future[_Order] | None = None

    async def call(self, call: Callable[..., Awaitable[Any]], *args: object) -> Any:
        """Like awaiting `call(*args)`. If the last call's task was cancelled or is still busy, a new one does it."""
        if self._next is None or self._next.done():
            self._next = self._loop.create_future()
            self._task = self._tasks.start(self._live(self._next))
        task, outcome = self._task, self._loop.create_future()
        self._next.set_result((lambda: call(*args), outcome))
        try:
            await asyncio.wait([task, outcome], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.wait([task])
            raise
        result, error = outcome.result() if outcome.done() else (None, asyncio.CancelledError())
        if error is not None:
            raise error
        return result

    async def _live(self, order: asyncio.Future[_Order]) -> None:
        task = self._task
        while True:
            call, outcome = await order
            outcome.set_result(await caught(call))
            if task.cancelling():  # `caught` has swallowed that.
                return
            order = self._next = self._loop.create_future()
