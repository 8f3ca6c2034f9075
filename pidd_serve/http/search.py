"""`GET /entries?q=TEXT`. It reads on a thread, through a connection of its own, so turns go on meanwhile."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
import sqlite3
from collections.abc import AsyncGenerator
from typing import Final

from pidd_serve.errors import BadRequestError
from pidd_serve.http.door_call import DoorCall
from pidd_serve.limits import CHUNK_BYTES, MAX_SEARCH_CHARS
from pidd_serve.store import outside
from pidd_serve.store.search import Search

# One read covers so many ids. Between two, other searches get their turn, and the store's log can be folded in.
_IDS_PER_READ: Final = 50_000


async def serve(call: DoorCall, text: str, after: int | None, upto: int, limit: int) -> None:
    if not 0 < len(text) <= MAX_SEARCH_CHARS:
        raise BadRequestError(f"q must be the text to find, of 1 to {MAX_SEARCH_CHARS:,} characters.")
    ids = await call.unless_hung_up(_find(call, Search(text, call.view.entries), after, upto, limit))
    await call.stream([(b"content-type", b"application/json")], _reply(call, sorted(ids)))


async def _find(call: DoorCall, search: Search, after: int | None, upto: int, limit: int) -> list[int]:
    """The oldest matches after a cursor, or with none the newest."""
    found: list[int] = []

    def read(start: int, db: sqlite3.Connection) -> list[int]:
        ids = search.ids(db, start, min(start + _IDS_PER_READ, upto), newest_first=after is None)
        with contextlib.closing(ids):
            return list(itertools.islice(ids, limit - len(found)))

    starts, store = range(after or 0, upto, _IDS_PER_READ), call.instance.context.state.layout.store
    for start in reversed(starts) if after is None else starts:
        async with call.instance.one_search:
            found += await asyncio.to_thread(outside.read_raw, store, functools.partial(read, start))
        if len(found) == limit:
            break
    return found


async def _reply(call: DoorCall, ids: list[int]) -> AsyncGenerator[bytes]:
    unsent, comma = bytearray(b'{"entries":['), b""
    for id in ids:
        page, _ = await call.instance.page(id - 1, id)
        for entry in call.view.entries(page):
            unsent += comma + entry
            comma = b","
        if len(unsent) >= CHUNK_BYTES:
            yield bytes(unsent)
            unsent.clear()
            await asyncio.sleep(0)  # A fast reader never blocks, and must not keep the loop to itself.
    yield bytes(unsent + b"]}\n")
