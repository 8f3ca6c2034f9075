"""Finds the range of ids that holds a given number of entries, counting only those that a view shows."""

from __future__ import annotations

import asyncio

from pidd_serve.access.view import EVERYTHING, View
from pidd_serve.door.views import Journal
from pidd_serve.limits import DEFAULT_PAGE_ENTRIES
from pidd_serve.protocol.codec import decode


async def start_of_newest(journal: Journal, view: View, upto: int, count: int) -> int:
    """The id after which the newest `count` entries up to `upto` come."""
    if view is EVERYTHING or not count:
        return await journal.view(lambda reads: reads.start_of_newest(upto, count))
    while upto > count:
        after = await start_of_newest(journal, EVERYTHING, upto, DEFAULT_PAGE_ENTRIES)
        ids = await _shown_ids(journal, view, after, upto)
        if len(ids) >= count:
            return ids[-count] - 1
        upto, count = after, count - len(ids)
    return 0


async def end_of_oldest(journal: Journal, view: View, after: int, last: int, count: int) -> int:
    """The id up to which the oldest `count` entries after `after` go. It is at most `last`."""
    if view is EVERYTHING:
        return await journal.view(lambda reads: reads.end_of_oldest(after, last, count))
    while after + count < last:
        upto = await end_of_oldest(journal, EVERYTHING, after, last, DEFAULT_PAGE_ENTRIES)
        ids = await _shown_ids(journal, view, after, upto)
        if len(ids) >= count:
            return ids[count - 1]
        after, count = upto, count - len(ids)
    return last


async def _shown_ids(journal: Journal, view: View, after: int, upto: int) -> list[int]:
    ids: list[int] = []
    while after < upto:
        page, after = await journal.page(after, upto)
        ids += (decode(entry)["id"] for entry in view.entries(page))
        await asyncio.sleep(0)  # A long search must not keep the loop to itself.
    return ids
