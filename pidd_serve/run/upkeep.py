"""Work on the store of a run that has no instance. The run is claimed, but not opened: no generation begins."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Iterator

from pidd_serve.errors import FencedError
from pidd_serve.limits import PARKED_PRUNE_SLICE
from pidd_serve.run.copies import Evidence
from pidd_serve.run.layout import Layout
from pidd_serve.run.lock import DirectoryLock
from pidd_serve.run.witness import mark_restored
from pidd_serve.store import outside, space
from pidd_serve.store.pruning import Slice, Sweep, is_all_newer
from pidd_serve.store.reads import Reads
from pidd_serve.store.schema import log_of
from pidd_serve.store.writer import Store
from pidd_serve.util import clock


@contextlib.contextmanager
def claimed(layout: Layout) -> Iterator[None]:
    """Raises `HeldError` if the run has an instance."""
    lock = DirectoryLock(layout)
    try:
        restored = outside.checked_read(layout.store, Evidence(layout).cause)
        if not os.access(layout.store, os.W_OK):
            raise FencedError(f"Cannot write to {layout.store}. Run this as the run's owner.")
        lock.lock_owner_file()
        if restored:  # Writing to the store wipes out some of the evidence that its next open would go by.
            try:
                mark_restored(layout)
            except OSError as error:
                raise FencedError(f"Cannot write {layout.seen}: {error}. Check the disk and the owner.") from None
        yield
    finally:
        lock.release()


@contextlib.asynccontextmanager
async def opened_store(layout: Layout) -> AsyncIterator[Store]:
    store = await Store.open(layout.store, layout.lock, clock.Clock())
    try:
        yield store
    finally:
        await store.close()


async def prune_parked(layout: Layout, age_s: float) -> Sweep:
    now = clock.now_ms()
    cutoff, size = now - round(age_s * 1000), Slice(*PARKED_PRUNE_SLICE)

    def has_nothing_to_drop(reads: Reads) -> bool:
        return is_all_newer(reads, cutoff, now) and not space.has_free_pages(reads)

    # From a timer most of a host's runs have nothing to drop. Those are only read, so no wake of theirs is held up.
    if not log_of(layout.store).exists() and outside.checked_read(layout.store, has_nothing_to_drop):
        return Sweep(cutoff, size, 0)
    with claimed(layout):
        async with opened_store(layout) as store:
            sweep = Sweep(cutoff, size, store.last_id)
            while not sweep.done:
                await store.commit(sweep.step)
            if sweep.entries or await space.free_share(store):
                await space.rebuild(store)
    return sweep
