"""Reports to a pass what its code asks of the event loop.

asyncio cannot be asked whether some tasks are all blocked. But a task or a future only ever moves on through the
loop's `call_soon`, with the context of the code that will run. So while a pass is open, that method and
`run_in_executor` are wrapped on the loop object, and a task factory is set. The loop does its work as before.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
from collections.abc import Callable
from contextvars import Context
from typing import Any, Final

from pidd_serve.turns.replay.scope import current
from pidd_serve.turns.replay.task_order import NumberedTask, StartOrder

_WRAPPED: Final = ("call_soon", "run_in_executor")


class LoopHooks:
    """One for each loop, shared by the passes of all the instances on it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._users, self._start_order = loop, 0, StartOrder()
        self.plain_call_soon, self._run_in_executor = loop.call_soon, loop.run_in_executor
        self._factory: Callable[..., asyncio.Future[Any]] | None = loop.get_task_factory()
        self._earlier = {name: vars(loop)[name] for name in _WRAPPED if name in vars(loop)}  # Another library's.
        vars(loop).update(call_soon=self.call_soon, run_in_executor=self.run_in_executor)
        loop.set_task_factory(self.create_task)

    @classmethod
    def attach(cls, loop: asyncio.AbstractEventLoop) -> LoopHooks:
        found = getattr(loop.call_soon, "__self__", None)
        hooks = found if isinstance(found, cls) else cls(loop)
        hooks.add_user()
        return hooks

    def add_user(self) -> None:
        self._users += 1

    def detach(self) -> None:
        """The last user takes the hooks off, unless another library has wrapped them meanwhile."""
        self._users -= 1
        if self._users:
            return
        attributes = vars(self._loop)
        for name in _WRAPPED:
            if attributes.get(name) == getattr(self, name):
                del attributes[name]
                if name in self._earlier:
                    attributes[name] = self._earlier[name]
        if self._loop.get_task_factory() == self.create_task:
            self._loop.set_task_factory(self._factory)

    def call_soon(self, callback: Callable[..., object], *args: Any, context: Context | None = None) -> asyncio.Handle:
        handle = self.plain_call_soon(callback, *args, context=context)
        scope = current.get() if context is None else context.get(current)
        if scope is not None and scope.watched:
            scope.observer.callback_scheduled()
        return handle

    def create_task(self, loop: asyncio.AbstractEventLoop, coro: Any, /, **options: Any) -> Any:
        context = options.get("context")
        scope = current.get() if context is None else context.get(current)
        if self._factory:
            task = self._factory(loop, coro, **options)
        elif scope is None:
            task = asyncio.Task(coro, loop=loop, **options)
        else:
            coro = self._start_order.arrange(coro)
            task = NumberedTask(scope.next_task_number(), coro, loop=loop, **options)
        if scope is not None:
            scope.observer.task_created(task, scope)
        return task

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
        """Cancelling the future that asyncio gives does not stop the thread, and hides its end. The job shows it."""
        scope = current.get()
        if scope is None:
            return self._run_in_executor(executor, func, *args)
        job: concurrent.futures.Future[Any]
        if executor is None:
            job = concurrent.futures.Future()
            self._run_in_executor(None, _run_job, job, func, args)
        else:
            job = executor.submit(func, *args)
        awaited = asyncio.wrap_future(job, loop=self._loop)
        scope.observer.job_submitted(job, awaited, scope)
        return awaited


def _run_job(job: concurrent.futures.Future[Any], func: Callable[..., Any], args: tuple[Any, ...]) -> None:
    if job.set_running_or_notify_cancel():
        try:
            job.set_result(func(*args))
        except BaseException as error:
            job.set_exception(error)
