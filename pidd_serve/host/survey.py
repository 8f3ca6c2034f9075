"""Reads what the index keeps about a run from the run's own store. It wakes nothing."""

from __future__ import annotations

import fcntl
import itertools
import os
from typing import Final, NamedTuple

from pidd_serve.errors import PiddError
from pidd_serve.protocol.codec import encode
from pidd_serve.protocol.records import NamedTurn
from pidd_serve.protocol.wire import Json, text_of
from pidd_serve.run.copies import Cause
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_judged, stored_wake_at
from pidd_serve.run.summary import RunState, file_sizes, held_count, summary
from pidd_serve.store import calls
from pidd_serve.store.reads import Reads

_FEW_FILES: Final = 64
_INPUT_CHARS: Final = 200


class Survey(NamedTuple):
    stamp: str  # It changes when a closed store does. Empty if there is no store.
    state: RunState = "broken"
    problem: str | None = None  # Why it is broken.
    updated_at: int | None = None  # None if the store could not be read.
    wake_at: int | None = None
    queued: int = 0
    held: int = 0
    bytes: int | None = None  # None if it would take long to measure, or is about to change.
    calling: bool = False  # It has a call to another run with no outcome.
    asks: tuple[tuple[str, str], ...] = ()  # Each open ask's id, and its JSON.
    held_turns: tuple[tuple[str, str], ...] = ()  # The same for the newest of these.


def survey(layout: Layout, *, attended: bool) -> Survey:
    """`attended` says that an instance is seeing to the run's work."""
    stamp = store_stamp(layout.dir)
    sizes = [] if attended else list(itertools.islice(file_sizes(layout.dir), _FEW_FILES + 1))

    def look(reads: Reads, restored: Cause | None) -> Survey:
        found = summary(reads, restored=bool(restored))
        return Survey(
            stamp,
            found["state"],
            None,
            found["updatedAt"],
            stored_wake_at(reads, restored, attended=attended),
            found["queued"],
            held_count(reads, restored=bool(restored)),
            None if attended or len(sizes) > _FEW_FILES else sum(sizes),
            calls.any_open(reads),
            tuple((ask["id"], encode(ask)) for ask in found["asks"]),
            tuple((turn["requestId"], encode(_with_context(reads, turn))) for turn in found["held"]),
        )

    try:
        return read_judged(layout, look) or Survey(stamp, problem=gone_message(layout))
    except PiddError as error:
        return Survey(stamp, problem=error.message)


def _with_context(reads: Reads, turn: NamedTurn) -> Json:
    """A held turn, with enough for a person to decide about it away from its run."""
    request = reads.request(turn["requestId"])
    assert request is not None, "the turn was read in this same transaction"
    said = text_of(reads.entry(request.input)["data"]["content"])
    return {**turn, "entry": reads.newest_id_of(request), "input": said[:_INPUT_CHARS]}


def store_stamp(dir: object) -> str:
    try:
        found = os.stat(f"{dir}/store/run.sqlite")
    except OSError:
        return ""
    return f"{found.st_ino} {found.st_mtime_ns} {found.st_size}"


def gone_message(layout: Layout) -> str:
    return (
        f"The run's store has gone from {layout.dir}. Put the directory back, "
        "or DELETE the run and PUT it to start afresh."
    )


def is_held(layout: Layout) -> bool:
    """Whether some process has the run open. An open that comes at this very moment is refused, and must try again."""
    try:
        fd = os.open(layout.dir, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return False
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(fd, fcntl.LOCK_UN)
    except BlockingIOError:
        return True
    finally:
        os.close(fd)
    return False
