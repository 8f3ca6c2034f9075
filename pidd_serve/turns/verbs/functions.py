"""Calling a step's function, which may be sync or async."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable
from typing import Any

from pidd_serve.turns.verbs.arguments import Invocation
from pidd_serve.util.tasks import resolve


async def call(invocation: Invocation, add_thread: Callable[[], Callable[[], None]]) -> Any:
    """A sync function runs on a thread. A cancellation does not stop that, so it is then given to `add_thread`."""
    fn, args, kwargs = invocation
    if inspect.iscoroutinefunction(fn):
        return await fn(*args, **kwargs)
    loop = asyncio.get_running_loop()
    finished: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def work() -> None:
        try:
            outcome: tuple[Any, BaseException | None] = fn(*args, **kwargs), None
        except BaseException as error:
            outcome = None, RuntimeError(repr(error)) if isinstance(error, StopIteration) else error
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(resolve, finished, outcome)

    # A pool would make steps queue behind a stuck one, and its threads would keep the process from exiting.
    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="pidd-step", daemon=True).start()
    try:
        result, error = await asyncio.shield(finished)
    except asyncio.CancelledError:
        finished.add_done_callback(add_thread())  # type: ignore[arg-type]
        raise
    if error is not None:
        raise error
    return await result if inspect.isawaitable(result) else result
