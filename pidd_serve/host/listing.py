"""The lists of runs, open asks and held turns. They come from the index, once it has caught up with the live runs."""

from __future__ import annotations

import asyncio
import contextlib
from typing import Final

from pidd_serve.errors import OpeningError
from pidd_serve.host.fleet import Fleet
from pidd_serve.host.index import Inbox, Row
from pidd_serve.host.survey import store_stamp
from pidd_serve.limits import MIB, OPENING_WAIT_S
from pidd_serve.protocol.codec import decode
from pidd_serve.protocol.wire import Json
from pidd_serve.run.summary import RUN_STATES, size_bytes
from pidd_serve.util.tasks import finish_within

# A question can be long, so a page may end before its limit.
_INBOX_PAGE_BYTES: Final = 4 * MIB


class Listing:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._catalog, self._index = fleet, fleet.catalog, fleet.catalog.index
        self._catching_up = asyncio.Lock()

    async def catch_up(self) -> None:
        """After this, the index shows all that any client has been told."""
        if not await finish_within(OPENING_WAIT_S, [self._fleet.recovered]):
            raise OpeningError("The index is being rebuilt. Runs are served meanwhile. Ask for the list again.")
        async with self._catching_up:
            changed = {run.name: launch for run, launch in self._fleet.instances() if launch.opened and launch.changed}
            for launch in changed.values():
                launch.watch()
            saved = False
            try:
                saved = await self._catalog.refresh(changed, live=True)
            finally:
                for launch in changed.values():
                    launch.changed |= not saved
            await self._catalog.until_read()

    async def runs(self, state: str | None, after: str, limit: int, part: str = "") -> Json:
        await self.catch_up()
        if state == "broken":
            await self._catalog.compare_directory()
        rows = self._index.rows(state, after, limit + 1, part)
        shown = await self._show(rows[:limit])
        return {
            "runs": [run for run in shown if state in (None, run["state"])],
            "next": rows[limit - 1].name if len(rows) > limit else None,
        }

    async def run(self, name: str) -> Json:
        self._catalog.require(name)
        if self._index.standing(name) != "known":
            await self._catalog.adopt([name])
        if any(run.name == name and launch.opened for run, launch in self._fleet.instances()):
            await self._catalog.refresh([name], live=True)
        await self._catalog.until_read()
        for shown in await self._show(list(filter(None, [self._index.row(name)]))):
            return shown
        raise self._catalog.unknown_error(name)

    async def counts(self) -> Json:
        await self.catch_up()
        asks, held = self._index.totals()
        return {"runs": dict.fromkeys(RUN_STATES, 0) | self._index.counts(), "asks": asks, "held": held}

    async def asks(self, after: str, limit: int) -> Json:
        return await self._inbox("asks", after, limit)

    async def held(self, after: str, limit: int) -> Json:
        return await self._inbox("held", after, limit)

    async def _inbox(self, inbox: Inbox, after: str, limit: int) -> Json:
        await self.catch_up()
        run, _, id = after.partition("/")
        items: list[Json] = []
        room = _INBOX_PAGE_BYTES
        with contextlib.closing(self._index.inbox(inbox, (run, id))) as rows:
            for run, id, text in rows:
                if len(items) == limit or room <= 0:
                    return {inbox: items, "next": after}
                items.append({"run": run, **decode(text)})
                after, room = f"{run}/{id}", room - len(text)
        return {inbox: items, "next": None}

    async def _show(self, rows: list[Row]) -> list[Json]:
        """Only the runs on a page are checked against their directories, and measured."""
        runs, fleet = self._catalog.root.runs, self._fleet
        live = {run.name for run, _ in fleet.instances()}
        stamps = {row.name: store_stamp(f"{runs}/{row.name}") for row in rows}
        if stale := {
            row.name for row in rows if stamps[row.name] != row.stamp and not (row.name in live and stamps[row.name])
        }:
            await self._catalog.refresh(stale)
            rows = list(filter(None, (self._index.row(row.name) if row.name in stale else row for row in rows)))
        sizes: dict[str, int] = {}
        if unmeasured := [row for row in rows if row.bytes is None]:
            sizes = await asyncio.to_thread(lambda: {row.name: size_bytes(runs / row.name) for row in unmeasured})
            with contextlib.suppress(Exception), self._catalog.writing():  # They can be measured again.
                self._index.save_sizes((sizes[row.name], row.name, row.stamp) for row in unmeasured)
        return [_shown(row, row.name in live, sizes.get(row.name, row.bytes)) for row in rows]


def _shown(row: Row, live: bool, size: int | None) -> Json:
    shown = {
        "name": row.name,
        "state": row.state,
        "live": live,
        "updatedAt": row.updated_at,
        "wakeAt": row.wake_at,
        "queued": row.queued,
        "asks": row.asks,
        "held": row.held,
        "bytes": size,
    }
    return {**shown, "message": row.problem} if row.problem else shown
