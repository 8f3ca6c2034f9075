"""An instance that is a fork of the template, and the requests that the front has open with it."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, NamedTuple

from pidd_serve.errors import PiddError, ReleasedError
from pidd_serve.host.launch import Failure, Launch
from pidd_serve.host.room import Room, Seat
from pidd_serve.host.templates import Process, Template
from pidd_serve.host.totals import Totals
from pidd_serve.http.call import Headers
from pidd_serve.process.hosted.line import Line
from pidd_serve.util.tasks import Changes, resolve


class Request(NamedTuple):
    method: str
    path: str
    query: bytes
    headers: Headers
    body: bytes
    grant: tuple[Any, ...]


class Exchange:
    """One request to one instance. Whoever opens it must `close` it."""

    status: int
    headers: Headers
    body: bytes | None  # None if it comes in `pieces`.

    def __init__(self, line: Line, id: int, open: dict[int, Exchange]) -> None:
        self._line, self._id, self._open = line, id, open
        open[id] = self
        # False if the instance ended without a reply.
        self.answered: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self.held = False  # It waits for a turn that is stored, and the run has parked.
        self._more = True
        self._pieces: list[bytes] = []
        self._changes = Changes()

    def begin(self, status: int, headers: Headers, body: bytes | None) -> None:
        self.status, self.headers, self.body, self._more = status, headers, body, body is None
        resolve(self.answered, True)

    def add(self, piece: bytes, more: bool) -> None:
        self._pieces.append(piece)
        self._more = more
        self._changes.notify()

    def cut(self) -> None:
        self._open.pop(self._id, None)
        resolve(self.answered, False)
        self._changes.notify()

    async def pieces(self) -> AsyncGenerator[bytes]:
        """The instance sends more only as these are taken."""
        while self._pieces or self._more:
            await self._changes.until(lambda: self._pieces or self._id not in self._open)
            if not self._pieces:
                raise ReleasedError("The instance ended in the middle of its reply.")
            data, self._pieces = b"".join(self._pieces), []
            if data:
                yield data
                self._line.send("credit", self._id, len(data))

    def close(self) -> None:
        if self._open.pop(self._id, None) and self._more:
            self._line.send("cancel", self._id)


class ForkLaunch(Launch):
    line: Line
    _starting: asyncio.Timeout

    def __init__(
        self, start: Callable[[ForkLaunch], Awaitable[None]], room: Room, seat: Seat, totals: Totals, changes: Changes
    ) -> None:
        """`start` gets a fork, and calls `open` with it."""
        super().__init__()
        self._start, self._room, self._seat, self._totals, self._changes = start, room, seat, totals, changes
        self._process: Process | None = None
        self._exchanges: dict[int, Exchange] = {}
        self._ids = itertools.count()
        self._counted: dict[str, int] = {}
        self._report: asyncio.Future[None] | None = None
        self._must_park = False
        self.template: Template | None = None
        self.started = False  # It has been told to open the run, so requests can be sent.
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.recorded: asyncio.Future[None] = asyncio.get_running_loop().create_future()  # The index has its end.
        self.changed = True  # Its store may differ from the index.

    def open(self, process: Process, template: Template, *order: object) -> None:
        self.template = template
        template.note_opening(process)
        self._process, self.line, self.started = process, process.line, True
        self.line.deliver_to(self)
        self.line.send("open", *order)
        self._seat.ask_to_park = lambda: self.line.send("make_room")
        if self._stops:
            self._send_stop()
        self._changes.notify()

    def send(self, request: Request) -> Exchange:
        id = next(self._ids)
        exchange = Exchange(self.line, id, self._exchanges)
        self.line.send("request", id, *request)
        self._room.note_used(self._seat)
        if self.ended.done():
            exchange.cut()
        return exchange

    def park_when_idle(self, wanted: bool) -> None:
        self._must_park = wanted
        if wanted and self.opened:
            self.line.send("make_room")

    def retire(self, kill_after_s: float) -> None:
        self.line.send("retire")
        self._kill_in(kill_after_s)

    def watch(self) -> None:
        """Call it before reading the store."""
        self.changed = False
        self.line.send("watch")

    def report(self) -> asyncio.Future[None]:
        """Done once the totals have this instance's counts."""
        if self._report is None or self._report.done():
            self._report = asyncio.get_running_loop().create_future()
            self.line.send("report")
        return self._report

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    async def _run(self) -> None:
        try:
            async with asyncio.timeout(None) as self._starting:
                await self._start(self)
            await self.line.ended
            if not (self.failure or self.reason):
                self._note_lost("died")
        except TimeoutError:
            self.reason = "drain"
        except PiddError as error:
            self.failure = Failure(error.code, error.message)
        finally:
            self._end_opening()
            self._room.leave(self._seat)
            resolve(self.ended, None)
            if self._report:
                resolve(self._report, None)
            for exchange in list(self._exchanges.values()):
                exchange.cut()
            self._changes.notify()

    def _end_opening(self) -> None:
        if self.template and self._process:
            self.template.note_opened(self._process)

    def _send_stop(self) -> None:
        if self.started:
            self.line.send("hurry" if self._stops > 1 else "drain")
        elif not self._starting.expired():  # The wait for a fork may be as long as the app's import.
            self._starting.reschedule(0)

    # What the instance says

    def on_opened(self) -> None:
        self._note_opened()
        self._end_opening()
        self.changed = True
        self.on_idle()

    def on_stopped(self, reason: str) -> None:
        self.reason = reason

    def on_failed(self, code: str, message: str) -> None:
        self.failure = Failure(code, message)

    def on_reply(self, id: int, status: int, headers: Headers, body: bytes | None) -> None:
        if exchange := self._exchanges.get(id):
            exchange.begin(status, headers, body)

    def on_body(self, id: int, piece: bytes, more: bool) -> None:
        if exchange := self._exchanges.get(id):
            exchange.add(piece, more)

    def on_cut(self, id: int) -> None:
        if exchange := self._exchanges.get(id):
            exchange.cut()

    def on_parking(self, waiting: list[int]) -> None:
        for exchange in filter(None, map(self._exchanges.get, waiting)):
            exchange.held = True

    def on_busy(self) -> None:
        self._room.note_busy(self._seat)

    def on_idle(self) -> None:
        self._room.note_maybe_idle(self._seat)
        self.park_when_idle(self._must_park)

    def on_changed(self) -> None:
        self.changed = True

    def on_counters(self, counts: dict[str, int]) -> None:
        self._totals.add(counts, self._counted)
        self._counted = counts
        if self._report:
            resolve(self._report, None)
