"""The life of a hosted instance, from the order to open a run until it has stopped."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Final, TypeAlias

from pidd_serve.door.app import App
from pidd_serve.door.instance import Instance
from pidd_serve.door.spec import RunSpec
from pidd_serve.errors import AppError, ParkingError, PiddError
from pidd_serve.http.app import DoorApp
from pidd_serve.http.guard import Guard
from pidd_serve.options import park_seconds
from pidd_serve.process.hosted.carrying import LineCarrier
from pidd_serve.process.hosted.exchanges import Exchanges
from pidd_serve.process.hosted.following import Following
from pidd_serve.process.hosted.line import Line
from pidd_serve.process.parking import park_when_due
from pidd_serve.store.tx import Tx
from pidd_serve.util import logs
from pidd_serve.util.tasks import Tasks

Watch: TypeAlias = Callable[[Instance], contextlib.AbstractContextManager[object]]

# After the stop, replies that have begun get this long.
_LAST_REPLIES_S: Final = 1.5


class Life:
    """Made at once on the order to open, since requests follow right behind that."""

    def __init__(self, line: Line, spec: RunSpec, cursor: int | None) -> None:
        self._line, self._instance = line, Instance(spec)
        self._http = DoorApp(self._instance, Guard(spec.tokens, ()))
        self._exchanges = Exchanges(line, self._http)
        self._following = Following(line, self._instance, cursor)
        carrier = self._instance.carrier = LineCarrier(line)
        self._tasks = Tasks()
        self._opened = False
        self._changed = False  # There has been a commit that the front was not told of.
        self._watched = False  # The front wants to be told of the next.
        for receiver in (self, self._exchanges, self._following, carrier):
            line.deliver_to(receiver)
        line.ended.add_done_callback(lambda _: self._instance.stop("drain"))

    async def run(self, app: App, watch: Watch) -> None:
        """`watch` bounds the stop."""
        instance = self._instance
        with watch(instance):
            try:
                await instance.serve(app, self._on_ready, self._on_context)
                ending: tuple[str, ...] = "stopped", instance.stop_asked.result()
            except PiddError as error:
                if isinstance(error, AppError):
                    logs.error("app failed", error.__cause__)
                ending = "failed", error.code, error.message
            await self._exchanges.finish(_LAST_REPLIES_S)
        self._tasks.cancel()
        self.on_report()
        self._line.send(*ending)

    # Orders from the front

    def on_drain(self) -> None:
        self._instance.stop("drain")

    def on_hurry(self) -> None:
        self._instance.hurry()
        self._instance.stop("drain")

    def on_retire(self) -> None:
        """There is newer code. Replies that are under way may end first."""
        self._tasks.start(self._retire())

    def on_make_room(self) -> None:
        """Park now if that cuts nothing. Otherwise say so, and say when that has changed."""
        if not self._instance.serving:
            return
        if self._idle() and self._exchanges.close_for_park():
            self._instance.stop("park")
        else:
            self._line.send("busy")
            self._tasks.start(self._tell_when_idle())

    def on_watch(self) -> None:
        """The front is about to read the store, and wants to know when it must do so again."""
        self._watched = True
        if self._changed:
            self._tell_of_change()

    def on_report(self) -> None:
        counts = self._instance.context.store.counters.totals() if self._opened else {}
        # No client gets this refusal. The front sends the submit to the next instance, which counts it.
        counts.pop(f"submits {ParkingError.code}", None)
        self._line.send("counters", counts)

    def _on_context(self) -> None:
        self._instance.context.store.may_block = True
        self._following.connect()

    def _on_ready(self) -> None:
        instance, options = self._instance, self._instance.options
        self._opened = self._changed = True
        instance.context.store.subscribers.append(self._on_commit)
        self._line.send("opened")
        periods = [park_seconds(each, inherited=True) for each in (options.park_idle, options.park_threshold)]
        if periods != [None, None]:
            instance.context.tasks.start(park_when_due(self._http, self._exchanges, *periods))

    def _on_commit(self, tx: Tx) -> None:
        if tx.writes:
            self._changed = True
            if self._watched:
                self._tell_of_change()

    def _tell_of_change(self) -> None:
        self._changed = self._watched = False
        self._line.send("changed")

    def _idle(self) -> bool:
        return not self._instance.activity().working and not self._exchanges.engaged()

    async def _tell_when_idle(self) -> None:
        await self._instance.changes.until(self._idle)
        self._line.send("idle")

    async def _retire(self) -> None:
        instance = self._instance
        await instance.changes.until(lambda: not self._exchanges.in_reply(), instance.options.drain_timeout)
        instance.stop("drain")
