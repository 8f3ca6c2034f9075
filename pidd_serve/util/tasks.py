"""Ownership of background tasks, and the few ways in which we wait."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextvars import Context
from typing import Any, Final, TypeVar

from pidd_serve.util import logs

T = TypeVar("T")

_POLL_S: Final = 0.02


class Tasks:
    """Owns tasks for as long as an instance lives.

    A task group would wait without bound for user code that ignores its cancellation, and would take every
    task down with the first that fails. Here a failure is logged, and a stop never waits.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._live: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T], context: Context | None = None) -> asyncio.Task[T]:
        task = self._loop.create_task(work, context=context)
        self._live.add(task)
        task.add_done_callback(self._reap)
        return task

    def cancel(self) -> None:
        for task in self._live:
            task.cancel()

    async def cancel_and_wait(self, seconds: float) -> None:
        self.cancel()
        await finish_within(seconds, self._live)

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._live.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logs.error("task failed", error)


class Changes:
    """Lets tasks wait for some state to change. Whoever changes it calls `notify`."""

    def __init__(self) -> None:
        self._waiters: set[asyncio.Future[None]] = set()

    def notify(self, *_: object) -> None:
        for waiter in self._waiters:
            resolve(waiter, None)

    async def wait(self, seconds: float = math.inf) -> None:
        """Until the next change, or for `seconds`."""
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[None] = loop.create_future()
        timer = None if seconds == math.inf else loop.call_later(seconds, resolve, waiter, None)
        self._waiters.add(waiter)
        try:
            await waiter
        finally:
            self._waiters.discard(waiter)
            if timer:
                timer.cancel()

    async def until(self, condition: Callable[[], object], seconds: float = math.inf) -> bool:
        """Whether the condition came true in time."""
        deadline = time.monotonic() + seconds
        while not condition():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            await self.wait(left)
        return True


def resolve(future: asyncio.Future[T], value: T) -> None:
    """Set a result, unless whoever waited for it has gone."""
    if not future.done():
        future.set_result(value)


def reject(future: asyncio.Future[Any], error: BaseException) -> None:
    if not future.done():
        future.set_exception(error)
        future.exception()  # Whoever waits may have gone, and that is not worth a warning.


async def finish_within(seconds: float, futures: Iterable[asyncio.Future[Any]]) -> bool:
    """Whether all are done in time. None of them is cancelled."""
    pending = {future for future in futures if not future.done()}
    if pending:
        _, pending = await asyncio.wait(pending, timeout=seconds)
    return not pending


async def poll_until(condition: Callable[[], object], seconds: float) -> bool:
    """Only for what nothing can announce: a plain hook's `busy()`, another program's lock, a stranger's death."""
    deadline = time.monotonic() + seconds
    pause = 0.001
    while not condition():
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(pause)
        pause = min(pause * 2, _POLL_S)
    return True


async def caught(call: Callable[..., Awaitable[Any]], *args: object) -> tuple[Any, BaseException | None]:
    """Call user code as the body of a task. Nothing that it raises gets out, not even `SystemExit`."""
    try:
        return await call(*args), None
    except GeneratorExit:
        raise
    except BaseException as error:
        return None, error
