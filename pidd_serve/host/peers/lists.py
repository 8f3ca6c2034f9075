"""The lists of runs, open asks and held turns, merged from all hosts of a set."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from urllib.parse import urlencode

from pidd_serve.errors import UnavailableError
from pidd_serve.host.listing import Listing
from pidd_serve.host.peers.link import Link
from pidd_serve.protocol.wire import Json
from pidd_serve.run.summary import RUN_STATES


class MergedLists:
    """A page leaves out the hosts that do not answer, and names them in `missing`."""

    def __init__(self, own: Listing, others: Sequence[Link]) -> None:
        self._own, self._others = own, others

    async def runs(self, state: str | None, after: str, limit: int, part: str) -> Json:
        query = {"state": state or "", "after": after, "limit": limit, "q": part}
        pages, missing = await self._gather("runs", query, self._own.runs(state, after, limit, part))
        return merged(pages, "runs", limit, lambda run: run["name"]) | missing

    async def asks(self, after: str, limit: int) -> Json:
        pages, missing = await self._gather("asks", {"after": after, "limit": limit}, self._own.asks(after, limit))
        return merged(pages, "asks", limit, lambda ask: f"{ask['run']}/{ask['id']}") | missing

    async def held(self, after: str, limit: int) -> Json:
        pages, missing = await self._gather("held", {"after": after, "limit": limit}, self._own.held(after, limit))
        return merged(pages, "held", limit, lambda turn: f"{turn['run']}/{turn['requestId']}") | missing

    async def counts(self) -> Json:
        counts, missing = await self._gather("counts", {}, self._own.counts())
        runs = {state: sum(each["runs"].get(state, 0) for each in counts) for state in RUN_STATES}
        return {"runs": runs, **{kind: sum(each[kind] for each in counts) for kind in ("asks", "held")}, **missing}

    async def _gather(self, route: str, query: Json, own: Awaitable[Json]) -> tuple[list[Json], Json]:
        """The hosts' replies, and the field `missing` if one has given none."""
        missing: dict[int, Json] = {}

        async def fetch(link: Link) -> Json | None:
            try:
                status, reply = await link.ask("GET", f"/{route}?{urlencode(query)}")
                if status == 200:
                    return reply
                message = f"{link.name} answered {status}. {reply.get('message', '')}".strip()
            except UnavailableError as error:
                message = error.message
            missing[link.index] = {"index": link.index, "url": link.url, "message": message}
            return None

        replies = [reply for reply in await asyncio.gather(own, *map(fetch, self._others)) if reply is not None]
        return replies, {"missing": [missing[index] for index in sorted(missing)]} if missing else {}


def merged(pages: Sequence[Json], kind: str, limit: int, cursor_of: Callable[[Json], str]) -> Json:
    """A host's page may end before its limit. Nothing past that end is given, or the next page would skip items."""
    end = min((page["next"] for page in pages if page["next"] is not None), key=_order, default=None)
    items = {cursor_of(item): item for page in pages for item in page[kind]}
    cursors = sorted((cursor for cursor in items if end is None or _order(cursor) <= _order(end)), key=_order)
    return {
        kind: [items[cursor] for cursor in cursors[:limit]],
        "next": cursors[limit - 1] if len(cursors) > limit else end,
    }


def _order(cursor: str) -> list[str]:
    """By run first. As whole strings, "a-b/1" would come before "a/1"."""
    return cursor.split("/", 1)
