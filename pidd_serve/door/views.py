"""What clients see of a run's present state. Each function runs in a view, between two batches."""

from __future__ import annotations

from typing import NamedTuple

from pidd_serve.access.view import View
from pidd_serve.door.context import InstanceContext
from pidd_serve.door.driver import Driver
from pidd_serve.door.feed import Reader
from pidd_serve.errors import BadRequestError
from pidd_serve.limits import MAX_HELD_SHOWN
from pidd_serve.protocol.records import Status
from pidd_serve.protocol.wire import Json
from pidd_serve.run.record import wake_at
from pidd_serve.store.reads import Reads


class Snapshot(NamedTuple):
    """The start of a stream. Its entries are those after `after` up to `upto`, and the reader has the rest."""

    fields: Json
    after: int
    upto: int
    reader: Reader


class Activity(NamedTuple):
    working: bool  # Code is running, or about to, that a park would cut.
    turn_waits: bool
    due_in_s: float | None  # Until the next deadline: infinity for a turn that waits with none, else None for none.


def activity(context: InstanceContext, driver: Driver, *, waking: bool) -> Activity:
    resting_until = driver.resting_until()
    deadlines = [*context.state.deadlines.values(), *([] if resting_until is None else [resting_until])]
    due_in_s = (min(deadlines) - context.clock.now_ms()) / 1000 if deadlines else None
    working = waking or (resting_until is None and driver.working()) or (due_in_s is not None and due_in_s <= 0)
    return Activity(working, resting_until is not None, due_in_s)


def status(reads: Reads, context: InstanceContext, driver: Driver) -> Status:
    run, turn = reads.run(), driver.current()
    shown: Status = {
        "run": context.run.id,
        "generation": context.run.generation,
        "status": run.status,
        "harness": context.harness,
        "busy": {"kind": "busy" if driver.busy() else "idle"},
        "queued": driver.queued(),
        "asks": [ask.shown for ask in reads.open_asks()],
        "held": [held.named_turn() for held in reads.held_turns(MAX_HELD_SHOWN)],
        "wakeAt": wake_at(run, context.state.deadlines, turn, attended=True),
    }
    return {**shown, "turn": turn.named_turn()} if turn else shown


def snapshot(
    reads: Reads, context: InstanceContext, driver: Driver, tail: int | None, after: int | None, view: View
) -> Snapshot:
    upto = context.store.last_id
    fields: Json = {
        "inbox": [{"requestId": turn.request_id, "whenBusy": turn.when_busy} for turn in driver.inbox()],
        "asks": [ask.shown for ask in reads.open_asks()],
    }
    if after is not None:
        if after > upto:
            raise BadRequestError(f"The cursor {after} is past the newest entry, {upto}. Is it from another run?")
        fields["after"] = after
    elif tail is not None:
        after = max(upto - tail, 0)
        fields["before"] = after + 1
    if driver.busy():
        fields["run"] = {"inputs": []}
    if context.partial.open:
        fields["generation"] = {"message": context.partial.message(reads)}
    return Snapshot(view.snapshot(fields), after or 0, upto, context.feed.subscribe(upto, view))
