"""A pass's tasks and threads: when all of them are blocked, and whether one of them will move on by itself."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import time
from collections.abc import Callable, Container
from contextvars import Context
from typing import Any, Final

from pidd_serve.turns.replay.blocking import any_busy, is_heartbeat
from pidd_serve.turns.replay.loop_hooks import LoopHooks
from pidd_serve.turns.replay.scope import Scope
from pidd_serve.util.tasks import resolve

# A loop on `asyncio.sleep(0)` never blocks, and may be waiting for the very result that is held back for it. After
# this long, and this many turns of the event loop, the pass stops waiting for its code to block.
_SPIN_S: Final = 1.0
_SPIN_ROUNDS: Final = 1000
_FIRST_SWEEP_AT: Final = 64


class Branches:
    def __init__(self, loop: asyncio.AbstractEventLoop, on_blocked: Callable[[], object]) -> None:
        self._loop, self._on_blocked = loop, on_blocked
        self.own_context = Context()  # For our own callbacks, which are no part of the turn's code.
        self._hooks: LoopHooks | None = None
        self._tasks: dict[Any, Scope] = {}
        self._sweep_at = _FIRST_SWEEP_AT
        self._jobs: dict[asyncio.Future[Any], Scope] = {}  # Calls of `run_in_executor` that are awaited.
        self.work: set[asyncio.Future[Any]] = set()  # Functions and threads that must end before the next turn starts.
        self.scheduled = 0  # How many callbacks the turn's code has scheduled.
        self.checking = False  # Some of its code may be about to run.
        self.interested = False  # Whether `on_blocked` has anything to decide.
        self._rounds, self._check_began, self._spinning = 0, 0.0, False

    def open(self) -> None:
        self._hooks = LoopHooks.attach(self._loop)

    def close(self) -> None:
        """Tasks that live on keep their scope, so this lets go of the pass."""
        if self._hooks:
            self._hooks.detach()
        self._hooks, self._on_blocked = None, lambda: None
        self._tasks.clear()

    # Whether all are blocked

    def callback_scheduled(self) -> None:
        self.scheduled += 1
        if self.interested and not self.checking:
            self.check()

    def check(self) -> None:
        """Have `on_blocked` called as soon as none of the turn's code is ready to run."""
        if self._hooks and not self.checking:
            self.checking, self._rounds = True, 0
            self._hooks.plain_call_soon(self._look, self.scheduled, context=self.own_context)

    def _look(self, scheduled_before: int) -> None:
        # Callbacks run in order. So all that were scheduled ahead of this look have run, and if they have scheduled
        # no others, nothing is left.
        if self._hooks and self.scheduled != scheduled_before and not self._is_spinning():
            self._hooks.plain_call_soon(self._look, self.scheduled, context=self.own_context)
        else:
            self._spinning = self._spinning and self.scheduled != scheduled_before
            self.checking = False
            self._on_blocked()

    def _is_spinning(self) -> bool:
        self._rounds += 1
        if self._rounds == _SPIN_ROUNDS:
            self._check_began = time.monotonic()
        elif self._rounds > _SPIN_ROUNDS and time.monotonic() - self._check_began > _SPIN_S:
            self._spinning = True
        return self._spinning

    # What they wait for

    def task_created(self, task: asyncio.Future[Any], scope: Scope) -> None:
        if self._hooks:
            self._tasks[task] = scope
            if len(self._tasks) > self._sweep_at:
                self._sweep()

    def tasks(self) -> list[asyncio.Task[Any]]:
        self._sweep()
        return list(self._tasks)

    def _sweep(self) -> None:
        self._tasks = {task: scope for task, scope in self._tasks.items() if not task.done()}
        self._sweep_at = max(_FIRST_SWEEP_AT, 2 * len(self._tasks))

    def busy(self, in_verbs: Container[object], *, timed: bool = False, heartbeats: bool = True) -> bool:
        """Whether a branch is busy outside a verb: it sleeps, or waits for I/O or for a thread. All must be blocked."""
        if self._spinning or any(scope.watched for scope in self._jobs.values()):
            return True
        self._sweep()
        outside = [task for task, scope in self._tasks.items() if scope.watched and task not in in_verbs]
        if not heartbeats:
            outside = [task for task in outside if self._tasks[task].parent or not is_heartbeat(task)]
        return any_busy(outside, self._tasks, timed=timed)

    def job_submitted(self, job: concurrent.futures.Future[Any], awaited: asyncio.Future[Any], scope: Scope) -> None:
        def on_end(_: object) -> None:
            del self._jobs[awaited]
            if not job.done():  # Its caller was cancelled, and its thread runs on.
                job.add_done_callback(self.add_thread())
            self.check()

        if self._hooks:
            self._jobs[awaited] = scope
            awaited.add_done_callback(on_end, context=self.own_context)

    def add_thread(self) -> Callable[..., None]:
        """Count a thread as work. Returns what it must call when it ends."""
        ended: asyncio.Future[None] = self._loop.create_future()
        self.work.add(ended)
        ended.add_done_callback(self._work_ended, context=self.own_context)

        def report(*_: object) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(resolve, ended, None)

        return report

    def _work_ended(self, work: asyncio.Future[Any]) -> None:
        self.work.discard(work)
        self.check()
