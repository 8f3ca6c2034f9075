"""One run under a host, for as long as it has an instance, a client or work that waits. A parked run has no object."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable
from typing import Final, NamedTuple

from pidd_serve.errors import HeldError, OpeningError, ParkingError, PiddError, UnavailableError
from pidd_serve.host.catalog import Catalog, deleted_error, with_doubt
from pidd_serve.host.code import Code
from pidd_serve.host.fork_launch import Exchange, ForkLaunch, Request
from pidd_serve.host.mirror import Mirror
from pidd_serve.host.post_office import PostOffice
from pidd_serve.host.room import Room, Seat
from pidd_serve.host.supervisor import Supervisor, clear_up
from pidd_serve.host.survey import gone_message, store_stamp
from pidd_serve.host.totals import Totals
from pidd_serve.limits import OPENING_WAIT_S
from pidd_serve.options import Options
from pidd_serve.process.signals import kill_after_s
from pidd_serve.process.supervisor_link import DEATHS_BEFORE_REFUSING
from pidd_serve.util import clock, logs
from pidd_serve.util.tasks import Tasks, caught, finish_within, resolve

# Sent twice, these do what they do once. So they go to the next instance if one dies with them.
_REPEATABLE: Final = ("/submit", "/answer", "/ag-ui", "/letters")


class Shared(NamedTuple):
    """What all runs of a host have in common."""

    options: Options
    tokens: tuple[str, ...]
    catalog: Catalog
    code: Code
    room: Room
    totals: Totals
    tasks: Tasks
    post_office: PostOffice


class HostedRun(Supervisor[ForkLaunch]):
    def __init__(self, name: str, shared: Shared, on_progress: Callable[[HostedRun], object]) -> None:
        """`on_progress` is called when an instance has started or ended, and when the supervising ends."""
        super().__init__(shared.catalog.root.run(name), shared.options)
        self.name, self._shared, self._catalog, self._on_progress = name, shared, shared.catalog, on_progress
        self.users = 0  # Requests and streams that hold this object.
        self.life: asyncio.Task[None] | None = None  # The supervising, while there is any to do.
        self.mirror = Mirror(self._layout)
        self._seat = Seat(self._changes)
        self._callers: set[object] = set()  # Requests that wait for an instance.
        self._due = self._paused = self._unsettled = False
        self._known = False  # Its name is in the log. Looked up anew for each instance.
        self._deletions = 0
        self._deaths_in_opening = 0  # In a row. One may be chance, and does not make the run broken.
        self._logged: asyncio.Task[tuple[object, BaseException | None]] | None = None  # Of a new run's name.

    @property
    def serving(self) -> bool:
        """It exists, and has an instance."""
        return self._known and self.live is not None and not self._paused

    def wake(self) -> None:
        """Start an instance for the run's own work."""
        self._due = True
        self._supervise()

    async def send(self, request: Request) -> Exchange:
        """Pass a request to an instance, and wait for the start of its reply. The caller closes the exchange."""
        deletions, deaths, held = self._deletions, 0, False
        deadline = time.monotonic() + OPENING_WAIT_S
        while True:
            launch = self.live
            if not (launch and launch.started and not launch.ended.done()):
                launch = await self._next_instance(math.inf if held else deadline, deletions)
            if launch.started and (exchange := await self._exchange(launch, request)):
                if exchange.answered.result():
                    return exchange
                held = exchange.held and not launch.failure
            if launch.opened:
                deadline = time.monotonic() + OPENING_WAIT_S
            deaths += launch.lost
            if refusal := _refusal(launch, request, deaths):
                await finish_within(OPENING_WAIT_S, [launch.recorded])  # So that the lists agree with it.
                raise UnavailableError(refusal)

    @contextlib.asynccontextmanager
    async def paused(self, *, cut: bool) -> AsyncIterator[None]:
        """Keep the run without an instance. Unless its work may be `cut`, this first waits for it to be idle."""
        deadline = math.inf if cut else time.monotonic() + OPENING_WAIT_S
        if not await self._changes.until(lambda: not self._paused, deadline - time.monotonic()):
            raise UnavailableError(f"The run {self.name!r} is being copied or deleted. Try again.")
        self._paused = True
        try:
            if launch := self.live:
                for _ in range(2 * cut):
                    launch.stop(kill_after_s(self._options))
                launch.park_when_idle(True)
            if not await self._changes.until(lambda: not self.live, deadline - time.monotonic()):
                raise UnavailableError(f"The run {self.name!r} was busy for {OPENING_WAIT_S:g} s. Try again later.")
            yield
        finally:
            self._paused = False
            if self.live:
                self.live.park_when_idle(False)
            self._changes.notify()

    async def delete(self) -> None:
        async with self.paused(cut=True):
            await clear_up(self._layout)
            owed = await self._shared.post_office.last_letters(self.name)
            await self._catalog.remove(self.name)
            self._shared.post_office.send_once(owed)
            self._deletions += 1
            self._callers.clear()  # They are for the run that has gone, and must not bring it back.
            self._due = self._known = False
            self.mirror.end("released")

    # A request's side

    async def _next_instance(self, deadline: float, deletions: int) -> ForkLaunch:
        """One that takes requests, or that failed to start. With no deadline, wait for one without calling for it."""
        before, calls = self.live if self.live and self.live.ended.done() else self.last, deadline < math.inf

        def found() -> ForkLaunch | None:
            if self.live and self.live.started and not self.live.ended.done():
                return self.live
            return self.last if self.last is not before else None

        try:
            if calls:
                self._callers.add(found)
                self._supervise()
            left_s = deadline - time.monotonic()
            await self._changes.until(lambda: found() or self._stopping or self._deletions != deletions, left_s)
        finally:
            self._callers.discard(found)
            if calls and not self._callers:
                self._changes.notify()
        if self._deletions != deletions:
            raise deleted_error(self.name)
        if launch := found():
            return launch
        if self._stopping:
            raise ParkingError("The host is stopping. Send the same request again; the next one will answer it.")
        room = self._shared.room
        why = f"All {room.size} instances that --max-live allows are busy." if room.taken >= room.size else ""
        why = why or (self.last.failure.message if self.last and self.last.failure else "")
        raise OpeningError(f"The run has not opened within {OPENING_WAIT_S:g} s. {why} Send the request again.")

    async def _exchange(self, launch: ForkLaunch, request: Request) -> Exchange:
        if launch.line.backed_up:
            await launch.line.writable()
        exchange = launch.send(request)
        try:
            if await exchange.answered and not self._known:
                await self._log_name()
        except BaseException:
            exchange.close()
            raise
        return exchange

    async def _log_name(self) -> None:
        """Nothing of a new run is acknowledged before its name is on disk."""
        if self._logged is None or self._logged.done():
            self._logged = self._shared.tasks.start(caught(self._log_if_created))
        if error := (await asyncio.shield(self._logged))[1]:
            raise error

    async def _log_if_created(self) -> None:
        if not self._known and store_stamp(self._layout.dir):
            await self._catalog.log({self.name: False})
            self._known = True

    # The supervisor's side

    def _supervise(self) -> None:
        if self.life is None and not self._stopping:
            self._unsettled = True
            self.life = self._shared.tasks.start(self._live())
        self._changes.notify()

    async def _live(self) -> None:
        try:
            await self.run()
        finally:
            self._shared.room.leave(self._seat)
            self.life, self.live, self.setbacks = None, None, 0
            self._on_progress(self)

    def _is_due(self) -> bool:
        return self._due

    async def _until_needed(self, retry_at: float | None) -> bool:
        def wanted() -> bool:
            due = self._due and (retry_at is None or retry_at <= time.monotonic())
            return bool(self._callers or due) and not (self._paused or self._stopping)

        while not self._stopping:
            left_s = 0 if retry_at is None else retry_at - time.monotonic()
            if wanted():
                self._shared.room.enter(self._seat)
                await self._changes.until(lambda: self._seat.granted or not wanted())
                if wanted():
                    return True
                self._shared.room.leave(self._seat)
                self._changes.notify()
            elif self._paused or left_s > 0:
                await self._changes.wait(math.inf if self._paused else left_s)
            elif self._unsettled:
                await self._settle(None)
            else:
                break
        return False

    def _new_launch(self) -> ForkLaunch:
        shared = self._shared
        shared.totals.count("wakes", "request" if self._callers else "deadline")
        return ForkLaunch(self._start, shared.room, self._seat, shared.totals, self._changes)

    async def _start(self, launch: ForkLaunch) -> None:
        shared = self._shared
        self._known = self._catalog.index.standing(self.name) == "known"
        if self._known:
            self._check_store()
            await self._catalog.mark(self.name)
        else:
            self._catalog.check_writable()
        process = await shared.code.take()
        try:
            self._check_store()
        except PiddError:
            process.line.close()
            raise
        options, cursor = {**shared.options._asdict(), "id": self.name}, self.mirror.attach(process.line)
        shared.post_office.errands.serve(self.name, process.line)
        launch.open(process, shared.code.current, str(self._layout.dir), options, shared.tokens, cursor)
        if not self._known:
            launch.settled.add_done_callback(lambda _: shared.tasks.start(caught(self._log_name)))
        self._on_progress(self)

    def _check_store(self) -> None:
        """An instance would start a known run afresh if its directory had gone."""
        if self._known and not store_stamp(self._layout.dir):
            raise UnavailableError(gone_message(self._layout))

    async def _after(self, launch: ForkLaunch) -> bool:
        self._changes.notify()
        failure = launch.failure
        if failure:
            self._shared.totals.count("failures", failure.code)
        fenced = failure and launch.opened and not launch.lost
        self.mirror.detach("fenced" if fenced else "released" if launch.reason == "release" else None)
        elsewhere = bool(failure and failure.code == HeldError.code)
        refused = failure and launch.started and not launch.opened and not elsewhere
        self._deaths_in_opening = self._deaths_in_opening + 1 if refused and launch.lost else 0
        # Only further instances can tell chance from a broken run, so they start even if nobody waits for them.
        undecided = 0 < self._deaths_in_opening < DEATHS_BEFORE_REFUSING
        problem = failure.message if failure and refused and not undecided else None
        await self._settle(problem, unsure=elsewhere or undecided)
        resolve(launch.recorded, None)
        # A commit may have landed that the streams never heard of. The next instance tells them.
        self._due = self._due or (launch.lost and launch.opened and self.mirror.readers > 0)
        if launch.lost and not self._due:
            await clear_up(self._layout)
        self._on_progress(self)
        return True

    async def _settle(self, problem: str | None, *, unsure: bool = False) -> None:
        """Bring the index up to date, and leave the run's next deadline to it, unless that is due now."""
        catalog, name, deletions = self._catalog, self.name, self._deletions
        self._unsettled = False
        try:
            if not self._known:
                await self._log_name()
            found = with_doubt((await catalog.read([name]))[name])
            self._due = unsure or (found.wake_at is not None and found.wake_at <= clock.now_ms())
            if problem and not found.problem:
                found = found._replace(state="broken", problem=problem)
            catalog.save({name: found}, [] if self._due else [name])
        except PiddError as error:
            logs.warning("index not updated", run=name, cause=error.message)
            self._due = True
        self._due = self._due and deletions == self._deletions and catalog.index.standing(name) == "known"


def _refusal(launch: ForkLaunch, request: Request, deaths: int) -> str | None:
    """Why a request that this instance left unanswered does not go to the next."""
    failure = launch.failure
    if failure is None or failure.code == HeldError.code:
        return None
    if not launch.lost:
        return f"{'' if launch.opened else 'The run cannot open. '}{failure.message}"
    if deaths < DEATHS_BEFORE_REFUSING and (request.method in ("GET", "HEAD") or request.path in _REPEATABLE):
        return None
    return f"{failure.message} The request may have been carried out."
