"""Takes a run to another directory, with its unfinished work. At no moment can both directories act.

1. The run is copied to a staging directory. That is a copy like any other, and would open as restored.
2. A note in the old directory says where it is going, and the old database is removed. Until then the run has not
   moved, and a repeat starts over. From then on the old directory cannot open, and a repeat goes on.
3. The copy is made the original, and gets its name.
4. The rest of the old directory is removed. The note stays.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from pathlib import Path

from pidd_serve.errors import BadStoreError, UsageError
from pidd_serve.options import StrPath
from pidd_serve.run import creation
from pidd_serve.run.arrival import Arrival
from pidd_serve.run.backups import copy_run
from pidd_serve.run.copies import Evidence, identity_of
from pidd_serve.run.layout import Layout
from pidd_serve.run.lock import DirectoryLock
from pidd_serve.run.moved import Moved, read_note
from pidd_serve.run.opening import kill_orphans
from pidd_serve.run.record import no_run
from pidd_serve.run.trees import TreeCopier
from pidd_serve.run.witness import mark_restored
from pidd_serve.store import outside, snapshots
from pidd_serve.util import system


def move_run(dir: StrPath, dest: StrPath, on_copied: Callable[[int], object]) -> Arrival:
    """The caller finishes the arrival, once it has told any host."""
    source, arrival = Layout(dir), Arrival(dir, dest)
    if not (source.store.exists() or source.moved.exists()):
        if arrival.has_landed:  # Under a host, the old directory goes altogether.
            return arrival
        source.has_run()
        raise no_run(dir)
    if source.store.exists() and source.children.exists():
        asyncio.run(kill_orphans(source))
    lock = DirectoryLock(source)
    try:
        if source.store.exists():
            _leave(source, dest, on_copied)
        note = check_destination(source, arrival)
        if note.staging:
            arrival.staging = Layout(note.staging)
            _arrive(arrival)
            clear(source, note)
    finally:
        lock.release()
    return arrival


def check_destination(source: Layout, arrival: Arrival) -> Moved:
    """The note of a move that has begun, which can only go on to where it was going."""
    if (note := read_note(source.moved)) is None:
        raise no_run(source.dir)
    if note.to != str(arrival.place.dir):
        raise UsageError(note.refusal(source.dir).message)
    return note


def _leave(source: Layout, dest: StrPath, on_copied: Callable[[int], object]) -> None:
    evidence = Evidence(source)
    # The staging directory is this store's own, since it may come to hold the only copy of the run.
    arrival = Arrival(source.dir, dest, key=evidence.identity)
    with arrival.building() as staging:
        copy_run(source, staging, TreeCopier(on_copied, arrival.owner(), link=True))
        if outside.read(source.store, evidence.cause):  # A move does not make an original of a copy.
            mark_restored(staging)
        Moved(str(arrival.place.dir), str(staging.dir)).write(source.moved)
    database = Path(os.path.realpath(source.store))
    database.unlink()
    system.sync_path(database.parent)


def _arrive(arrival: Arrival) -> None:
    staging, place = arrival.staging, arrival.place
    if staging.store.exists():
        snapshots.set_identity(staging.store, identity_of(staging))
    elif not (place.store.exists() or place.moved.exists()):
        raise BadStoreError(
            f"The run has left {arrival.source.dir}, and is in neither {place.dir} nor {staging.dir}. "
            "Mount that disk, or put the directory back, and repeat the move."
        )
    if staging.dir.exists() or arrival.has_landed:
        arrival.land()


def clear(source: Layout, note: Moved, spare: Callable[[Path], bool] = lambda path: False) -> None:
    """Remove from the old directory all that has moved, and note that the move is finished."""
    for path in source.dir.iterdir():
        if not (source.outlasts_move(path) or spare(path)):
            creation.remove(path)
    Moved(note.to).write(source.moved)
