"""Giving a store's free pages back to the file system."""

from __future__ import annotations

import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Final

from pidd_serve.limits import LIVE_REBUILD_BYTES, SHRINK_SLICE_PAGES
from pidd_serve.store.reads import Reads
from pidd_serve.store.schema import log_of
from pidd_serve.store.writer import Store

# In place, so the file stays the same one. It also makes a store of format 1 one that can shrink in slices.
_REBUILD: Final = "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA temp_store = FILE; VACUUM; PRAGMA temp_store = MEMORY;"


async def rebuild(store: Store) -> None:
    """Write the whole store anew. Once its log is folded in, nothing that was deleted is left."""
    await store.maintain(_REBUILD)
    await store.empty_log()


def fold_log(path: Path) -> bool:
    """Returns whether the log has gone. SQLite folds it in and removes it when the last connection closes."""
    with (
        suppress(sqlite3.OperationalError),
        closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", timeout=0, uri=True)) as db,
    ):
        db.execute("PRAGMA user_version")
    return not log_of(path).exists()


def has_free_pages(reads: Reads) -> bool:
    return _pragmas(reads, "freelist_count") != [0]


async def free_share(store: Store) -> float:
    """How much of the file holds nothing."""
    free, pages = await store.view(lambda reads: _pragmas(reads, "freelist_count", "page_count"))
    return free / pages


async def shrink_a_little(store: Store) -> bool:
    """A short piece of work for a store that is in use. Returns whether there is more to do."""
    names = "freelist_count", "page_count", "page_size", "auto_vacuum"
    free, pages, page_bytes, in_slices = await store.view(lambda reads: _pragmas(reads, *names))
    if in_slices:
        await store.maintain(f"PRAGMA incremental_vacuum({SHRINK_SLICE_PAGES})")
        if free > SHRINK_SLICE_PAGES:
            return True
        await store.empty_log()
    elif (pages - free) * page_bytes <= LIVE_REBUILD_BYTES:  # Or else new entries fill the free pages.
        await rebuild(store)
    return False


def _pragmas(reads: Reads, *names: str) -> list[int]:
    return [reads.select(f"PRAGMA {name}").fetchone()[0] for name in names]
