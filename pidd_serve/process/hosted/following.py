"""Sends an instance's events to the front, which keeps the run's streams."""

from __future__ import annotations

import contextlib
from typing import Final

from pidd_serve.door.instance import Instance
from pidd_serve.errors import PiddError
from pidd_serve.limits import MAX_READER_LAG_BYTES
from pidd_serve.process.hosted.line import Line
from pidd_serve.protocol.codec import encode
from pidd_serve.protocol.turn_filter import events_of
from pidd_serve.store.reads import Reads
from pidd_serve.store.tx import Tx
from pidd_serve.util.tasks import Tasks

# A crash leaves streams a commit behind. Those that lack far more do better to connect again, and get a snapshot.
_MAX_MISSED_ENTRIES: Final = 1000


class Following:
    def __init__(self, line: Line, instance: Instance, cursor: int | None) -> None:
        """`cursor` is the newest entry that the open streams have, if there are any."""
        self._line, self._instance, self._cursor = line, instance, cursor
        self._followed = cursor is not None
        self._tasks = Tasks()

    def connect(self) -> None:
        """Call it before the instance's first commit."""
        store = self._instance.context.store
        store.subscribers.append(self._on_commit)
        if self._cursor is None or self._cursor == store.last_id:
            return
        if not 0 < store.last_id - self._cursor <= _MAX_MISSED_ENTRIES:
            return self._give_up()
        if self._cursor < store.read_now(Reads.pruned_upto):  # Only a snapshot can tell them so.
            return self._give_up()
        for entry in store.read_now(lambda reads: reads.entries(after=self._cursor)):
            self._line.send("events", list(map(encode, events_of(entry))), entry["id"], None)

    def on_present(self, id: int) -> None:
        self._tasks.start(self._tell_present(id))

    def on_unfollow(self) -> None:
        self._followed = False

    async def _tell_present(self, id: int) -> None:
        instance = self._instance

        def tell(reads: Reads) -> None:
            self._followed = True
            context = instance.context
            self._line.send("present", id, instance.present(reads), context.store.last_id, context.feed.open_run)

        with contextlib.suppress(PiddError):  # Once we have ended, the front reads the store instead.
            await instance.ready()
            await instance.view(tell)

    def _on_commit(self, tx: Tx) -> None:
        if self._followed and tx.events:
            if self._line.unsent_bytes() > MAX_READER_LAG_BYTES:
                return self._give_up()
            self._line.send("events", tx.events, tx.last_id, self._instance.context.feed.open_run)

    def _give_up(self) -> None:
        self._followed = False
        self._line.send("lagging")
