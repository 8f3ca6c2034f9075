"""What the parts of one open instance share: its run, its clock and timers, its feed, its tasks and its stop."""

from __future__ import annotations

import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from pidd_serve.access.secrets import Secrets
from pidd_serve.door.feed import Feed
from pidd_serve.door.lifespan import LifespanTask
from pidd_serve.door.provisional import Provisional
from pidd_serve.door.spec import RunSpec
from pidd_serve.door.stopping import Stop
from pidd_serve.errors import FencedError, ParkingError, ReleasedError, UnavailableError
from pidd_serve.protocol import process_loss
from pidd_serve.protocol.records import Submit
from pidd_serve.protocol.wire import Json
from pidd_serve.run.run import Run
from pidd_serve.run.state import OpenRun
from pidd_serve.store.transcript import Transcript
from pidd_serve.store.tx import Tx
from pidd_serve.util import logs
from pidd_serve.util.tasks import Changes, Tasks, caught, finish_within
from pidd_serve.util.timers import Timers

if TYPE_CHECKING:
    from pidd_serve.protocol.parcels import Carrier


class Overrun(TimeoutError):
    """A hook's call is still running at its bound."""


class InstanceContext:
    def __init__(self, spec: RunSpec, state: OpenRun, harness: str, stop: Stop, changes: Changes) -> None:
        self.spec, self.options, self.state, self.harness = spec, spec.options, state, harness
        self.store, self.partial, self.loop, self.clock = state.store, state.partial, state.loop, state.store.clock
        self.stop = stop
        self.changes = changes  # Notified by every commit, and whenever work ends.
        self.run = Run(state, self._release, self._submit, tokenless=spec.tokenless)
        self.admit: Callable[[Submit], Awaitable[object]] | None = None  # None where turns are only previewed.
        self.timers = Timers(self.clock)
        self.feed = Feed()
        self.carrier: Carrier | None = None  # Under a host.
        self.webhook_secrets: Sequence[str] = ()
        self.provisional = Provisional(state)
        self.transcript = Transcript()
        self.tasks = Tasks()
        self.lifespan = LifespanTask(self.tasks)
        self.worked_at = 0.0  # When work last ended, on the monotonic clock.
        self._opened_at = time.monotonic()
        self._thread, self._handover = threading.get_ident(), threading.Lock()
        self._from_threads: list[tuple[Callable[[Tx], object], bool]] = []

    def secrets(self) -> Secrets:
        """As of now, since the app may have added keys to the environment."""
        return Secrets(tokens=(*self.spec.tokens, *self.webhook_secrets))

    def post(self, job: Callable[[Tx], object], *, writes: bool = True) -> None:
        """`Store.post`, from any thread."""
        if threading.get_ident() == self._thread:
            self.store.post(job, writes=writes)
            return
        # Waking the loop is a system call, and hands it the interpreter. One serves all that come before it runs.
        with self._handover:
            if not self.loop.is_closed():
                self._from_threads.append((job, writes))
                if len(self._from_threads) == 1:
                    self.loop.call_soon_threadsafe(self._post_from_threads)

    def _post_from_threads(self) -> None:
        with self._handover:
            jobs, self._from_threads = self._from_threads, []
        for job, writes in jobs:
            self.store.post(job, writes=writes)

    def note_work_ended(self) -> None:
        self.worked_at = time.monotonic()
        self.changes.notify()

    def stopping_error(self) -> UnavailableError:
        if self.stop.reason in ("park", "drain") and not self.store.fence:
            return ParkingError("This instance is stopping. Send the same request again; the next one will answer it.")
        return ReleasedError("This instance has given the run up. Send the same request to its next instance.")

    def observed_loss(self, local_check: str, *, replaced: bool, last_output_at: int | None) -> Json:
        return process_loss.observed(
            local_check,
            replaced=replaced,
            uptime_ms=int((time.monotonic() - self._opened_at) * 1000),
            output_age_ms=None if last_output_at is None else self.clock.now_ms() - last_output_at,
        )

    async def call_bounded(self, what: str, call: Callable[[], Awaitable[Any]]) -> tuple[Any, BaseException | None]:
        """Call a hook's `abort` or `close`. Returns its result, or what it raised, or an `Overrun`."""
        task = self.tasks.start(caught(self.lifespan.call, call) if what == "close" else caught(call))
        if not await finish_within(self.options.abort_timeout, [task]):
            logs.warning(f"door {what} timed out", harness=self.harness, seconds=self.options.abort_timeout)
            return None, Overrun()
        result, error = task.result()
        if error is not None:
            logs.error(f"door {what} failed", None if isinstance(error, FencedError) else error, harness=self.harness)
        return result, error

    async def _submit(self, body: Submit) -> None:
        if self.admit:
            await self.admit(body)

    async def _release(self) -> None:
        self.stop.ask("release")
