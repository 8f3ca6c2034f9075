"""One instance of a run: it opens, serves and stops."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from typing import Any, Final

from pidd_serve.door import views
from pidd_serve.door.admission import Admission
from pidd_serve.door.context import InstanceContext, caught, stopping_error
from pidd_serve.door.driver import Driver
from pidd_serve.door.hook import App, StopReason
from pidd_serve.door.plain import PlainDriver
from pidd_serve.errors import (
    BadStoreError,
    FencedError,
    NotFoundError,
    OpeningError,
    ParkingError,
    PiddError,
    ReleasedError,
    UnavailableError,
)
from pidd_serve.limits import OPENING_WAIT_S
from pidd_serve.options import Options
from pidd_serve.protocol.wire import Json
from pidd_serve.run.layout import Layout
from pidd_serve.run.opening import RunClaim, call_app
from pidd_serve.store import outside
from pidd_serve.store.reads import Reads
from pidd_serve.store.tx import Tx
from pidd_serve.util import clock, logs
from pidd_serve.util.tasks import finish_within, poll_until, resolve

_END_REASONS: Final = {"park": "parking", "drain": "parking", "release": "released", "fence": "fenced"}
# A turn that releases its run gets this long to return, so that it ends `done` and is not cut.
_RELEASE_GRACE_S: Final = 1.0
_WAKE_CHECK_S: Final = 0.1


class Door:
    """`serve` runs the instance's whole life. Callers of the other methods first pass `ready`."""

    stage: InstanceContext
    driver: Driver
    admission: Admission

    def __init__(self, options: Options) -> None:
        self.options = options
        self.tokens: tuple[str, ...] = ()
        loop = asyncio.get_running_loop()
        self.opened: asyncio.Future[None] = loop.create_future()  # Done once opening has ended, well or not.
        self.stop_asked: asyncio.Future[StopReason] = loop.create_future()
        self.failure: PiddError | None = None
        self.serving = False  # Open, and not yet asked to stop.
        self.hold: RunClaim | None = None
        self.waking = False  # The app's `on_wake` is running.
        self._staged = False
        self._hurry = False

    async def serve(self, hold: RunClaim, app: App, address: str | None, on_ready: Callable[[], object]) -> None:
        """Open the run and serve it until a stop. Raises what made the open fail, or the fence."""
        self.hold = hold
        opening = asyncio.ensure_future(self._open(hold, app, address))
        try:
            either: list[asyncio.Future[Any]] = [opening, self.stop_asked]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            await poll_until(lambda: opening.done() or self._hurry, self.options.drain_timeout)
            if opening.done():
                opening.result()
                self.serving = not self.stop_asked.done()
                resolve(self.opened, None)
                on_ready()
                await asyncio.shield(self.stop_asked)
        except PiddError as error:
            self.fail(error)
            raise
        finally:
            opening.cancel()
            await finish_within(self.options.abort_timeout, [opening])
            if not self.stop_asked.done():
                self._hurry = True
                self.stop("drain")
            await self._stop(hold)
        if self._staged and (fence := self.stage.store.fence or self.stage.stuck):
            raise FencedError(fence.message)

    def fail(self, error: PiddError) -> None:
        """Tell waiting and later requests why the run did not open."""
        self.failure = error
        resolve(self.opened, None)

    def stop(self, reason: StopReason) -> None:
        """Begin the stop. The first reason stands, except that a fence overrides any other."""
        self.serving = False
        resolve(self.stop_asked, reason)
        if reason == "fence":
            self._hurry = True
        if self._staged:
            self.stage.stopping = reason if reason == "fence" else self.stage.stopping or reason

    def hurry(self) -> None:
        """Stop waiting for the running turn."""
        self._hurry = True

    async def ready(self, *, new_work: bool = False) -> None:
        """Wait for the run to open, or say why the request must go to another instance."""
        if not await finish_within(OPENING_WAIT_S, [self.opened]):
            raise OpeningError(f"The run is still opening after {OPENING_WAIT_S:g} s. Send the request again.")
        if self.failure:
            raise UnavailableError(f"The run cannot open. {self.failure.message}")
        if not self._staged:
            raise ParkingError("This instance stopped before it had opened. Send the same request again.")
        if self.stage.store.closed or (new_work and self.stage.stopping):
            raise stopping_error(self.stage)

    async def status(self) -> Json:
        return await self.stage.store.view(lambda reads: views.status(reads, self.stage, self.driver))

    async def snapshot(self, tail: int | None, after: int | None) -> views.Snapshot:
        """The caller must `finish` the snapshot's reader."""
        return await self.stage.store.view(lambda reads: views.snapshot(reads, self.stage, self.driver, tail, after))

    async def page(self, after: int, upto: int) -> tuple[list[bytes], int]:
        """About one chunk of encoded entries, and the id of the last."""
        try:
            return await self.stage.store.view(lambda reads: reads.page(after, upto))
        except (ReleasedError, FencedError):
            # Entries never change, so a reply that was begun can be finished without the claim.
            with contextlib.suppress(BadStoreError, OSError):
                path = Layout(self.stage.run.dir).store
                if os.path.samestat(path.stat(), self._store_file):
                    page, last = await asyncio.to_thread(outside.read, path, lambda reads: reads.page(after, upto))
                    if len(page) == last - after:  # A store that has lost its log lacks the newest.
                        return page, last
            raise

    async def request(self, request_id: str) -> Json:
        def read(reads: Reads) -> Json:
            request = reads.request(request_id)
            if request is None:
                raise NotFoundError(f"No request with the id {request_id!r} was ever admitted.")
            return self.admission.record(reads, request)

        return await self.stage.store.view(read)

    async def abort(self, request_id: str | None) -> Json:
        # In a task of its own, since a client that hangs up must cancel nothing.
        result, error = await asyncio.shield(self.stage.tasks.start(caught(self.driver.abort, request_id)))
        if error is not None:
            raise stopping_error(self.stage) if isinstance(error, asyncio.CancelledError) else error
        return {"result": result}

    async def answer(self, id: str, answer: Any) -> Json:
        await self.stage.store.commit(lambda tx: self.driver.answer(tx, id, answer))
        return {"run": self.stage.run.id, "generation": self.stage.run.generation, "id": id, "answer": answer}

    async def resume(self, request_id: str) -> Json:
        return await self.stage.store.commit(lambda tx: self.admission.record(tx, self.driver.resume(tx, request_id)))

    async def _open(self, hold: RunClaim, app: App, address: str | None) -> None:
        run = await hold.prepare(app.seed, self.options.id, self.options.from_dir)
        self._store_file = Layout(run.dir).store.stat()
        stage = self.stage = InstanceContext(run, self.options, app.harness, self.stop)
        stage.tokens = self.tokens
        drive = getattr(app.hook, "__door_driver__", None)
        driver = self.driver = drive(stage) if drive else PlainDriver(stage, app.hook)
        self.admission = Admission(stage, driver)
        stage.store.on_commit = self._on_commit
        stage.store.on_fence.append(self._on_fence)
        run._on_release = self._release
        self._staged = True
        if self.stop_asked.done():
            stage.stopping = self.stop_asked.result()

        def enter(tx: Tx) -> None:
            turns = hold.enter(tx, address)
            stage.half.restore(tx)
            driver.recover(tx, turns, hold.local_check)

        await stage.store.commit(enter)
        if app.on_open:
            await call_app("on_open", stage.home.call, app.on_open, run)
        await call_app("hook's open", stage.home.call, driver.open)
        await stage.store.commit(driver.start)
        stage.tasks.start(self._keep_wake(app))

    async def _keep_wake(self, app: App) -> None:
        """Clear a `set_wake` deadline once it is due, unless the app has set another by then."""
        stage, run = self.stage, self.stage.run

        def clear(tx: Tx) -> None:
            if run.wake_at == due:
                run._set_wake(tx, None)

        while not stage.stopping:
            due = run.wake_at
            if due is None or due > clock.now_ms():
                await asyncio.sleep(_WAKE_CHECK_S)
                continue
            self.waking = True
            if app.on_wake and (error := (await caught(app.on_wake, run))[1]):
                if stage.store.closed:
                    return
                logs.error("on_wake failed", error, harness=stage.harness)
            await caught(stage.store.commit, clear)
            self.waking, stage.worked_at = False, time.monotonic()

    def _on_commit(self, tx: Tx) -> None:
        self.stage.feed.publish(tx)
        self.admission.on_commit(tx)

    def _on_fence(self) -> None:
        self.stop("fence")
        self.stage.run._children.close()
        self.stage.feed.end("fenced")
        self.admission.dismiss_waiters(all=True)

    async def _release(self) -> None:
        self.stop("release")

    async def _stop(self, hold: RunClaim) -> None:
        """The one way out, for a park, a drain, a release and a fence. Every stage is bounded."""
        resolve(self.opened, None)
        if not self._staged:
            await hold.release()
            return
        stage, driver = self.stage, self.driver
        try:
            grace = self.options.drain_timeout
            if stage.stopping == "release":
                grace = min(grace, _RELEASE_GRACE_S)
            await poll_until(lambda: self._hurry or not (driver.draining() or self.waking), grace)
            # Lets a turn that has just ended be answered, before the waiters that are left are sent away.
            with contextlib.suppress(FencedError):
                await stage.store.commit(lambda tx: None)
            self.admission.dismiss_waiters(all=False)
            await driver.cut()
        finally:
            # Code that would not stop must not run beside the next instance, so the claim goes with the process.
            await hold.release(keep_claim=stage.stuck is not None)
            self.admission.dismiss_waiters(all=True)
            stage.feed.end(_END_REASONS["fence" if stage.store.fence else stage.stopping or "fence"])
            stage.tasks.cancel()
