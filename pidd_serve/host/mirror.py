"""A run's streams, kept by the front so that they outlast its instances.

While anybody reads, the instance sends each commit's events once, and they are fanned out here. Entries never change,
so a snapshot's are read straight from the store. A stream on a parked run needs no instance at all.
"""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from pidd_serve.access.view import View
from pidd_serve.door import views
from pidd_serve.door.feed import Feed
from pidd_serve.errors import OpeningError, PiddError, ReleasedError, UnavailableError
from pidd_serve.host.survey import gone_message
from pidd_serve.limits import OPENING_WAIT_S
from pidd_serve.process.hosted.line import Line
from pidd_serve.protocol.wire import Json
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from pidd_serve.store.reads import Reads
from pidd_serve.util.tasks import finish_within, reject, resolve

T = TypeVar("T")


class _Events(NamedTuple):
    events: list[str]
    last_id: int


class _Asked(NamedTuple):
    """A stream that waits for the instance to say how the run stands."""

    begin: Callable[[Json, int], views.Snapshot]
    snapshot: asyncio.Future[views.Snapshot | None]  # None if the instance ended first.


class Mirror:
    fenced = False  # A store that can no longer be read ends its streams as `released`.

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._feed = Feed()
        self._line: Line | None = None
        self._last_id = 0  # The newest entry that the readers have been given.
        self._epoch = 0  # It rises whenever the store may begin to change.
        self._asked: dict[int, _Asked] = {}
        self._ids = itertools.count()

    @property
    def readers(self) -> int:
        return self._feed.count()

    def attach(self, line: Line) -> int | None:
        """Follow a new instance. Returns the entry after which it is to send events, if anybody reads them."""
        self._line = line
        self._epoch += 1
        line.deliver_to(self)
        return self._last_id if self.readers else None

    def detach(self, end: str | None) -> None:
        """The instance has ended. The streams stay open, unless there is a reason to `end` them."""
        self._line = None
        for asked in self._asked.values():
            resolve(asked.snapshot, None)
        self._asked = {}
        if end:
            self.end(end)
        self._feed.end_run(closing := _Events([], self._last_id), "running")
        self._feed.publish(closing)

    def end(self, reason: str) -> None:
        self._epoch += 1
        for reader in self._feed.readers:
            reader.finish(reason)

    # What a stream reads

    async def snapshot(self, tail: int | None, after: int | None, view: View) -> views.Snapshot:
        def begin(fields: Json, upto: int) -> views.Snapshot:
            if upto != self._last_id:  # The store has changed with no instance of ours to say so.
                self.end("lagging")
            self._last_id = upto
            return views.begin_stream(fields, upto, tail, after, view, self._feed)

        while True:
            if self._line:
                if snapshot := await self._ask(self._line, begin):
                    return snapshot
            else:
                epoch = self._epoch
                fields, upto = await self.view(lambda reads: (views.stored_present(reads), reads.newest_id()))
                if epoch == self._epoch:
                    return begin(fields, upto)

    async def newest_id(self) -> int:
        return await self.view(Reads.newest_id)

    async def page(self, after: int, upto: int) -> tuple[list[bytes], int]:
        try:
            (found,) = await self.view(lambda reads: [reads.whole_page(after, upto)])
        except UnavailableError as error:
            raise ReleasedError(error.message) from None
        if found is None:
            raise ReleasedError("The run's store was replaced while it was being read.")
        return found

    async def _ask(self, line: Line, begin: Callable[[Json, int], views.Snapshot]) -> views.Snapshot | None:
        id = next(self._ids)
        asked = self._asked[id] = _Asked(begin, asyncio.get_running_loop().create_future())
        line.send("present", id)
        try:
            if not await finish_within(OPENING_WAIT_S, [asked.snapshot]):
                raise OpeningError(f"The run has not answered for {OPENING_WAIT_S:g} s. Send the request again.")
        except asyncio.CancelledError:
            if asked.snapshot.done() and not asked.snapshot.exception() and (snapshot := asked.snapshot.result()):
                snapshot.reader.finish("closed")
            raise
        finally:
            self._asked.pop(id, None)
        return asked.snapshot.result()

    async def view(self, read: Callable[[Reads], T]) -> T:
        try:
            found = await asyncio.to_thread(read_store, self._layout, read)
        except PiddError as error:
            raise UnavailableError(f"The run cannot open. {error.message}") from None
        if found is None:
            raise UnavailableError(f"The run cannot open. {gone_message(self._layout)}")
        return found

    # What the instance says

    def on_present(self, id: int, fields: Json, upto: int, open_run: str | None) -> None:
        """The reader has to join before the next message, which may bring the events that follow."""
        self._feed.open_run = open_run
        if asked := self._asked.pop(id, None):
            try:
                resolve(asked.snapshot, asked.begin(fields, upto))
            except PiddError as error:
                reject(asked.snapshot, error)

    def on_events(self, events: list[str], last_id: int, open_run: str | None) -> None:
        self._feed.open_run, self._last_id = open_run, last_id
        self._feed.publish(_Events(events, last_id))
        if self._line and not (self._asked or self.readers):
            self._feed.open_run = None
            self._line.send("unfollow")

    def on_lagging(self) -> None:
        self.end("lagging")
