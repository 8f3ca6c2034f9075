"""One instance of a run: it opens, serves and stops. It knows nothing of HTTP, sockets or signals."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Final, TypeVar

from pidd_serve.access.grants import ROOT, Grant
from pidd_serve.access.view import EVERYTHING, View
from pidd_serve.door import views
from pidd_serve.door.admission import Admission
from pidd_serve.door.app import App
from pidd_serve.door.context import InstanceContext
from pidd_serve.door.driver import Driver, DriverSource
from pidd_serve.door.inputs import StopReason
from pidd_serve.door.outgoing import Outgoing, secrets_to_mask
from pidd_serve.door.plain import PlainDriver
from pidd_serve.door.spec import RunSpec
from pidd_serve.door.stopping import Stop
from pidd_serve.door.wake import AppWake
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
from pidd_serve.protocol.records import RequestRecord, Status, Submit
from pidd_serve.protocol.wire import Json
from pidd_serve.run.opening import RunClaim, call_app
from pidd_serve.store import outside
from pidd_serve.store.reads import Reads
from pidd_serve.store.rows import Request, Step
from pidd_serve.store.schema import SCHEDULE_TIMER
from pidd_serve.store.tx import Tx
from pidd_serve.util import logs
from pidd_serve.util.clock import Clock
from pidd_serve.util.tasks import Changes, caught, finish_within, resolve

if TYPE_CHECKING:
    from pidd_serve.door.files import Files
    from pidd_serve.door.retention import Retention
    from pidd_serve.door.schedules import Schedules
    from pidd_serve.protocol.parcels import Carrier

T = TypeVar("T")

_END_REASONS: Final = {"park": "parking", "drain": "parking", "release": "released", "fence": "fenced"}
# A turn that releases its run gets this long to return, so that it ends `done` and is not cut.
_RELEASE_GRACE_S: Final = 1.0


class Instance:
    """`serve` runs the instance's whole life. Unless it is `serving`, a client's call first passes `ready`."""

    context: InstanceContext
    _driver: Driver
    _admission: Admission
    _wake: AppWake
    _opened_after: int  # The newest entry that earlier instances wrote.
    _outgoing: Outgoing
    carrier: Carrier | None = None  # A host sets it before `serve`.

    def __init__(self, spec: RunSpec, claim: RunClaim | None = None, clock: Clock | None = None) -> None:
        """Give `claim` if the run had to be claimed before its spec was known."""
        self.spec, self.options, self._claim, self._clock = spec, spec.options, claim, clock or Clock()
        self.loop = asyncio.get_running_loop()
        self.changes = Changes()
        self._stop = Stop(self.changes)
        self.stop_asked = self._stop.asked
        self.opened: asyncio.Future[None] = self.loop.create_future()  # Done once opening has ended, well or not.
        self.failure: PiddError | None = None
        self._has_context = self._is_open = False

    # Its life

    async def serve(
        self, app: App, on_ready: Callable[[], object] = lambda: None, on_context: Callable[[], object] = lambda: None
    ) -> None:
        """Open the run and serve it until a stop. Raises what made the open fail, or the fence.

        `on_context` is called before the first commit, and `on_ready` once the run is open.
        """
        opening = asyncio.ensure_future(self._open(app, on_context))
        opening.add_done_callback(lambda _: self.changes.notify())
        try:
            await self.changes.until(lambda: opening.done() or self._stop.reason)
            await self.changes.until(lambda: opening.done() or self._stop.hurried, self.options.drain_timeout)
            if opening.done():
                opening.result()
                self._is_open = True
                resolve(self.opened, None)
                on_ready()
                await asyncio.shield(self.stop_asked)
        except PiddError as error:
            self.fail(error)
            raise
        finally:
            opening.cancel()
            await finish_within(self.options.abort_timeout, [opening])
            if not self._stop.reason:
                self.hurry()
                self.stop("drain")
            await self._close()
        if self._has_context and (fence := self.context.store.fence or self._stop.stuck):
            raise FencedError(fence.message)

    @property
    def serving(self) -> bool:
        """Open, and not yet asked to stop."""
        return self._is_open and self._stop.reason is None

    async def ready(self, *, new_work: bool = False) -> None:
        """Wait for the run to open, or say why the request must go to another instance."""
        if not await finish_within(OPENING_WAIT_S, [self.opened]):
            raise OpeningError(f"The run is still opening after {OPENING_WAIT_S:g} s. Send the request again.")
        if self.failure:
            raise UnavailableError(f"The run cannot open. {self.failure.message}")
        if not self._has_context:
            raise ParkingError("This instance stopped before it had opened. Send the same request again.")
        if self.context.store.closed or (new_work and self._stop.reason):
            raise self.context.stopping_error()

    def fail(self, error: PiddError) -> None:
        """Tell waiting and later requests why the run did not open."""
        self.failure = error
        resolve(self.opened, None)

    def stop(self, reason: StopReason) -> None:
        """Begin the stop. `serve` returns at its end."""
        self._stop.ask(reason)

    def hurry(self) -> None:
        """Stop waiting for the running turn."""
        self._stop.hurry()

    def kill_children(self) -> None:
        """For a process that must exit without a stop. It may be called from any thread."""
        if self._claim and self._claim.children:
            self._claim.children.close()

    def activity(self) -> views.Activity:
        """What a park would have to wait for."""
        waking = self._wake.running or self._outgoing.busy or self._is_pruning()
        return views.activity(self.context, self._driver, self._outgoing.entrusted(), waking=waking)

    def _is_pruning(self) -> bool:
        return "_retention" in vars(self) and self._retention.sweeping

    @functools.cached_property
    def _retention(self) -> Retention:
        from pidd_serve.door.retention import Retention

        return Retention(self.context, self._opened_after)

    def turn_waiters(self) -> int:
        """How many requests wait for the end of a turn that is stored."""
        return self._admission.turn_waiters()

    def current_turn(self) -> Request | None:
        """The turn that runs or waits."""
        return self._driver.current()

    def queued_turns(self) -> Sequence[Request]:
        return self._driver.inbox()

    def take_result(self, tx: Tx, step: Step) -> None:
        """Go on with the current turn, one of whose calls has ended."""
        self._driver.take_result(tx, step)

    # What clients ask for

    async def submit(
        self, body: Submit, by: str | None = None, *, limited: bool = False, caller: str | None = None
    ) -> RequestRecord:
        """Take a checked body once, and count its outcome for `/metrics`. `limited` applies a chat token's quota."""
        submits = self.context.store.counters.submits
        try:
            record = await self._admission.submit(body, by, limited=limited, caller=caller)
        except PiddError as error:
            submits[error.status if error.status and error.code != "MISMATCH" else error.code] += 1
            raise
        submits[record["status"]] += 1
        return record

    async def turn_end(self, body: Submit) -> RequestRecord:
        """Wait for the end of a turn that has been submitted and counted."""
        return await self._admission.submit({**body, "wait": True})

    async def abort(self, request_id: str | None, grant: Grant = ROOT) -> Json:
        """The commit that finds the turn held or failed asks the `grant` whether it may dismiss one."""
        # In a task of its own, since a client that hangs up must cancel nothing.
        result, error = await asyncio.shield(self.context.tasks.start(caught(self._driver.abort, request_id, grant)))
        if error is not None:
            raise self.context.stopping_error() if isinstance(error, asyncio.CancelledError) else error
        return {"result": result}

    async def answer(self, id: str, answer: Any, by: str | None = None) -> Json:
        await self.context.store.commit(lambda tx: self._driver.answer(tx, id, answer, by))
        return {"run": self.context.state.id, "generation": self.context.state.generation, "id": id, "answer": answer}

    async def signal(self, body: Json, by: str | None = None) -> Json:
        from pidd_serve.door import signals

        return await signals.send(self.context, self._driver, body, by)

    async def resume(self, request_id: str, *, accept: bool = False) -> RequestRecord:
        def job(tx: Tx) -> RequestRecord:
            return self._admission.record(tx, self._driver.resume(tx, request_id, accept))

        return await self.context.store.commit(job)

    @functools.cached_property
    def schedules(self) -> Schedules:
        from pidd_serve.door.schedules import Schedules

        return Schedules(self.context, self._admission)

    @functools.cached_property
    def files(self) -> Files:
        from pidd_serve.door.files import Files

        return Files(self.context)

    @functools.cached_property
    def one_search(self) -> asyncio.Lock:
        """Searches take turns, since each keeps a thread busy."""
        return asyncio.Lock()

    async def prune(self, age_s: float) -> Json:
        sweep = await self._retention.prune(age_s)
        return {"run": self.context.state.id, "entries": sweep.entries, "requests": sweep.requests}

    async def view(self, read: Callable[[Reads], T]) -> T:
        """Read the store as it is between two commits."""
        return await self.context.store.view(read)

    async def status(self) -> Status:
        return await self.context.store.view(lambda reads: views.status(reads, self.context, self._driver))

    async def snapshot(self, tail: int | None, after: int | None, view: View = EVERYTHING) -> views.Snapshot:
        """The caller must `finish` the snapshot's reader."""
        store, feed = self.context.store, self.context.feed
        return await self.view(
            lambda reads: views.begin_stream(self.present(reads), store.last_id, tail, after, view, feed)
        )

    def present(self, reads: Reads) -> Json:
        return views.present(reads, self._driver.inbox(), self._driver.busy(), self.context.partial)

    async def newest_id(self) -> int:
        return self.context.store.last_id

    @property
    def fenced(self) -> bool:
        return self.context.store.fence is not None

    async def request(self, request_id: str) -> RequestRecord:
        def read(reads: Reads) -> RequestRecord:
            request = reads.request(request_id)
            if request is None:
                raise NotFoundError(f"No request with the id {request_id!r} was ever admitted.")
            return self._admission.record(reads, request)

        return await self.view(read)

    async def page(self, after: int, upto: int) -> tuple[list[bytes], int]:
        """About one chunk of encoded entries, and the id of the last."""
        try:
            return await self.view(lambda reads: reads.page(after, upto))
        except (ReleasedError, FencedError):
            # Entries never change, so a reply that was begun can be finished without the claim.
            with contextlib.suppress(BadStoreError, OSError):
                path = self.context.state.layout.store
                if self.context.store.is_file(os.stat(path)):
                    found = await asyncio.to_thread(lambda: outside.read(path, lambda now: now.whole_page(after, upto)))
                    if found:  # A store that has lost its log lacks the newest.
                        return found
            raise

    # Opening and closing

    async def _open(self, app: App, on_context: Callable[[], object]) -> None:
        claim = self._claim = self._claim or RunClaim(self.spec.dir)
        state = await claim.prepare(app.seed, self.options.id, self.options.from_dir, self._clock)
        context = self.context = InstanceContext(self.spec, state, app.harness, self._stop, self.changes)
        context.carrier, context.webhook_secrets = self.carrier, secrets_to_mask(self.options)
        self._outgoing = Outgoing(context)
        hook, store = app.hook, state.store
        driver = self._driver = hook.driver(context) if isinstance(hook, DriverSource) else PlainDriver(context, hook)
        self._admission, self._wake = Admission(context, driver), AppWake(context, app.on_wake)
        store.subscribers += [context.feed.publish, self._admission.on_commit, self.changes.notify]
        context.admit = functools.partial(self._admission.submit, inside=True)
        store.on_fence.append(self._on_fence)
        self._has_context, self._opened_after = True, store.last_id
        on_context()

        def enter(tx: Tx) -> None:
            turns = claim.enter(tx, self.spec.address)
            if claim.restored:
                self._outgoing.note_restore(tx)
            state.partial.restore(tx)
            driver.recover(tx, turns, claim.local_check)

        await store.commit(enter)
        if app.on_open:
            await call_app("on_open", context.lifespan.call, app.on_open, context.run)
        await call_app("hook's open", context.lifespan.call, driver.open)

        def start(tx: Tx) -> None:
            driver.start(tx)
            if app.schedules or any(key.startswith(SCHEDULE_TIMER) for key in state.deadlines):
                self.schedules.open(tx, app.schedules)

        await store.commit(start)
        self._wake.start()
        self._outgoing.start()
        if self.options.retain is not None:
            self._retention.keep_only(float(self.options.retain))
        if held := await self.view(lambda reads: reads.held_turns(1)):
            count = await self.view(Reads.held_count)
            logs.warning("turns held", count=count, requestId=held[0].request_id, reason=held[0].turn.get("reason"))

    def _on_fence(self) -> None:
        self.stop("fence")
        self.kill_children()
        self.context.feed.end("fenced")
        self._admission.dismiss_waiters(all=True)

    async def _close(self) -> None:
        """The one way out, for a park, a drain, a release and a fence. Every stage is bounded."""
        resolve(self.opened, None)
        if self._claim is None:
            return
        if not self._has_context:
            await self._claim.release()
            return
        context, stop = self.context, self._stop
        try:
            grace = min(self.options.drain_timeout, _RELEASE_GRACE_S if stop.reason == "release" else float("inf"))
            await self.changes.until(lambda: stop.hurried or not (self._driver.draining() or self._wake.running), grace)
            # Lets a turn that has just ended be answered, before the waiters that are left are sent away.
            with contextlib.suppress(FencedError):
                await context.store.commit(lambda tx: None)
            self._admission.dismiss_waiters(all=False)
            await self._driver.cut()
            await self._outgoing.close()
            for holder in list(context.run.holders):
                await context.call_bounded("close", functools.partial(holder.close_for, context.run))
        finally:
            # Code that would not stop must not run beside the next instance, so the claim goes with the process.
            await self._claim.release(keep_lock=stop.stuck is not None)
            self._admission.dismiss_waiters(all=True)
            context.feed.end(_END_REASONS["fence" if context.store.fence else stop.reason or "fence"])
            context.timers.clear()
            context.tasks.cancel()
