"""What clients see of a run's present state. Each function runs in a view, between two batches."""

from __future__ import annotations

from typing import NamedTuple

from pidd_serve.door.context import InstanceContext
from pidd_serve.door.driver import Driver
from pidd_serve.door.feed import Reader
from pidd_serve.errors import BadRequestError
from pidd_serve.protocol.wire import Json
from pidd_serve.run.record import wake_at
from pidd_serve.store.reads import Reads


class Snapshot(NamedTuple):
    """The start of a stream. Its entries are those after `after` up to `upto`, and the reader has the rest."""

    fields: Json
    after: int
    upto: int
    reader: Reader


def status(reads: Reads, stage: InstanceContext, driver: Driver) -> Json:
    run, turn = reads.run(), driver.current()
    shown = {
        "run": stage.run.id,
        "generation": stage.run.generation,
        "status": run.status,
        "harness": stage.harness,
        "busy": {"kind": "busy" if driver.busy() else "idle"},
        "queued": driver.queued(),
        "asks": [ask.shown for ask in reads.open_asks()],
        "wakeAt": wake_at(run, turn, attended=True),
    }
    return {**shown, "turn": {"requestId": turn.request_id, **turn.shown_turn()}} if turn else shown


def snapshot(reads: Reads, stage: InstanceContext, driver: Driver, tail: int | None, after: int | None) -> Snapshot:
    upto = stage.store.last_id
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
    if stage.half.open:
        fields["generation"] = {"message": stage.half.message(reads)}
    return Snapshot(fields, after or 0, upto, stage.feed.subscribe(upto))
