"""Calling a step's function, which may be sync or async."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import inspect
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future as PoolJob
from typing import Any, Final, TypeAlias

from pidd_serve.errors import BadValueError
from pidd_serve.protocol.codec import encode
from pidd_serve.protocol.wire import Json
from pidd_serve.store.rows import Step, StepKind, StepState
from pidd_serve.util.tasks import resolve

ThreadResult: TypeAlias = tuple[Any, BaseException | None]

# The steps whose functions the current task is in, outermost first.
inside: Final[contextvars.ContextVar[tuple[str, ...]]] = contextvars.ContextVar("inside", default=())


def new_step(name: str, kind: StepKind, state: StepState, value: object = None) -> Step:
    """A step's row, as of the task that calls."""
    parents = inside.get()
    return Step(name, kind, state, parents[-1] if parents else None, "null" if value is None else encode(value))


def bind(kind: StepKind, name: str, fn: Callable[..., Any], args: Sequence[Any], kwargs: Json) -> Callable[[], Any]:
    if not callable(fn):
        if inspect.iscoroutine(fn):
            fn.close()
        raise BadValueError(
            f"The {kind} {name!r} needs a function, not {type(fn).__name__}. "
            f"Write t.{kind}(name, fn, argument), not t.{kind}(name, fn(argument))."
        )
    return functools.partial(fn, *args, **kwargs)


async def call(fn: Callable[[], Any], on_thread: Callable[[asyncio.Future[ThreadResult]], None]) -> Any:
    """A sync function runs on a thread, which a cancellation does not stop. `on_thread` is given its end."""
    if inspect.iscoroutinefunction(fn):
        return await fn()
    loop = asyncio.get_running_loop()
    finished: asyncio.Future[ThreadResult] = loop.create_future()

    def work() -> None:
        try:
            outcome: ThreadResult = fn(), None
        except BaseException as error:
            outcome = None, RuntimeError(repr(error)) if isinstance(error, StopIteration) else error
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(resolve, finished, outcome)

    # A pool would make steps queue behind a stuck one, and its threads would keep the process from exiting.
    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="pidd-step", daemon=True).start()
    on_thread(finished)
    result, error = await asyncio.shield(finished)
    if error is not None:
        raise error
    return await result if inspect.isawaitable(result) else result


def abandoned_thread(cancellation: BaseException) -> Callable[[], bool] | None:
    """If it cut an `asyncio.to_thread`, which leaves its thread running, a test of whether that has ended."""
    for frame, _ in traceback.walk_tb(cancellation.__traceback__):
        if frame.f_code is asyncio.to_thread.__code__:
            contexts = [value for value in frame.f_locals.values() if isinstance(value, contextvars.Context)]
            return lambda: all(map(_is_vacant, contexts))
    return None


def pool_jobs(task: asyncio.Task[Any]) -> list[PoolJob[Any]]:
    """The `run_in_executor` calls that a task awaits. Their threads would outlast its cancellation, unseen.

    asyncio has no public way from the future that it gives to the pool's own. Only a callback's closure links them.
    """
    jobs, futures = [], [getattr(task, "_fut_waiter", None)]
    for future in futures:
        futures += getattr(future, "_children", ())  # Those of a `gather`.
        for callback, _ in getattr(future, "_callbacks", None) or ():
            if getattr(callback, "__module__", None) == "asyncio.futures" and inspect.isfunction(callback):
                linked = inspect.getclosurevars(callback).nonlocals.values()
                jobs += [value for value in linked if isinstance(value, PoolJob)]
    return jobs


def _is_vacant(context: contextvars.Context) -> bool:
    """The thread runs in a context of its own, which nobody else can enter meanwhile."""
    try:
        context.run(bool)
    except RuntimeError:
        return False
    return True
