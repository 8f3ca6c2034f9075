"""Ownership of background tasks, and the few ways in which we wait."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Final, TypeVar

from pidd_serve.util import clock, logs

T = TypeVar("T")

_CLOCK_CHECK_S: Final = 0.5
_POLL_S: Final = 0.02


class Tasks:
    """Owns tasks for as long as an instance lives.

    A task group would wait without bound for user code that ignores its cancellation, and would take every
    task down with the first that fails. Here a failure is logged, and a stop never waits.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._live: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self._loop.create_task(work)
        self._live.add(task)
        task.add_done_callback(self._reap)
        return task

    def cancel(self) -> None:
        for task in self._live:
            task.cancel()

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._live.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logs.error("task failed", error)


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
    """Wait for something that sends no notice of its change, such as a hook's `busy()`."""
    deadline = time.monotonic() + seconds
    pause = 0.001
    while not condition():
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(pause)
        pause = min(pause * 2, _POLL_S)
    return True


async def sleep_until(deadline_ms: int) -> None:
    """Sleep to a wall-clock deadline, in short naps because that clock can jump."""
    while (left_ms := deadline_ms - clock.now_ms()) > 0:
        await asyncio.sleep(min(left_ms / 1000, _CLOCK_CHECK_S))
