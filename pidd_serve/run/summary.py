"""What a run is up to, in a word and a few counts. It costs the same on a journal of any length."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from typing import Final, Literal, TypeAlias, TypedDict, get_args

from pidd_serve.limits import MAX_HELD_SHOWN
from pidd_serve.options import StrPath
from pidd_serve.protocol.records import NamedTurn, ShownAsk
from pidd_serve.protocol.states import OPEN_STATES
from pidd_serve.store.reads import Reads

# A run's state is the first of these that applies. Only whoever fails to open a run can call it broken.
RunState: TypeAlias = Literal["broken", "held", "asking", "working", "sleeping", "failed", "idle"]
RUN_STATES: Final[tuple[RunState, ...]] = get_args(RunState)


class Summary(TypedDict):
    state: RunState
    updatedAt: int
    queued: int
    asks: list[ShownAsk]
    held: list[NamedTurn]  # The newest ones.


def summary(reads: Reads, *, restored: bool = False) -> Summary:
    """A copy that has yet to be opened is shown as that open will leave it."""
    asks = [] if restored else [ask.shown for ask in reads.open_asks()]
    held = [turn.named_turn() for turn in reads.held_turns(MAX_HELD_SHOWN)]
    if restored:
        held = [*held, *_to_be_held(reads)][-MAX_HELD_SHOWN:]
    return Summary(
        state="held" if held else "asking" if asks else _unattended_state(reads),
        updatedAt=max(reads.run().changed_at, reads.newest_entry_time()),
        queued=0 if restored else reads.queued_count(),
        asks=asks,
        held=held,
    )


def held_count(reads: Reads, *, restored: bool) -> int:
    return reads.held_count() + (len(_to_be_held(reads)) if restored else 0)


def _to_be_held(reads: Reads) -> list[NamedTurn]:
    turns = (request for request in reads.open_requests() if request.state in OPEN_STATES)
    return [{"requestId": turn.request_id, "state": "held", "reason": "restored"} for turn in turns]


def _unattended_state(reads: Reads) -> RunState:
    """The state of a run that waits for no person."""
    turn = reads.leading_turn()
    if turn and (turn.state != "waiting" or turn.notes.get("working")):
        return "working"
    # A turn that a stop has cut is stored as waiting, with a deadline that has come already.
    if turn and turn.turn.get("wakeAt", math.inf) <= reads.newest_entry_time():
        return "working"
    if turn or reads.timers():
        return "sleeping"
    return "failed" if reads.newest_turn_state() == "failed" else "idle"


def size_bytes(dir: StrPath) -> int:
    """Of all the files in a run's directory. Links are not followed, and what may not be read is not counted."""
    return sum(file_sizes(dir))


def file_sizes(dir: StrPath) -> Iterator[int]:
    for parent, _, names in os.walk(dir):
        for name in names:
            with contextlib.suppress(OSError):
                yield os.lstat(os.path.join(parent, name)).st_size
