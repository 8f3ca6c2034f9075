"""A run's stored schedules. Each is one timer, which is due at its next tick and has the schedule as its data."""

from __future__ import annotations

from typing import Final

from pidd_serve.errors import BadRequestError, QueueFullError
from pidd_serve.limits import MAX_SCHEDULES
from pidd_serve.protocol.codec import canonical
from pidd_serve.protocol.schedules import BODY, TIMING, next_tick
from pidd_serve.protocol.wire import Json
from pidd_serve.store.reads import Reads
from pidd_serve.store.schema import SCHEDULE_TIMER
from pidd_serve.store.tx import Tx

_RETRY_MS: Final = 3600 * 1000


def deadlines(timers: dict[str, int]) -> dict[str, int]:
    """The next tick of each schedule, by its id."""
    return {key.removeprefix(SCHEDULE_TIMER): due for key, due in timers.items() if key.startswith(SCHEDULE_TIMER)}


def stored(reads: Reads, id: str) -> Json | None:
    """Its checked body, with `declared` if it is the app's, and with `last`, the requestId of its newest tick."""
    schedule: Json | None = reads.timer_data(SCHEDULE_TIMER + id)
    return schedule


def shown(reads: Reads) -> list[Json]:
    return [
        {"id": id, **(stored(reads, id) or {}), "nextAt": due} for id, due in sorted(deadlines(reads.timers()).items())
    ]


def put(tx: Tx, id: str, schedule: Json) -> Json:
    """Returns it as `shown` would. Its next tick stays as long as its timing does, so a repeat changes nothing."""
    before, dues = stored(tx, id) or {}, deadlines(tx.timers())
    if not before and len(dues) >= MAX_SCHEDULES:
        raise QueueFullError(f"The run is at its limit of {MAX_SCHEDULES:,} schedules. Delete one first.")
    same_timing = all(before.get(name) == schedule.get(name) for name in TIMING)
    due = dues[id] if same_timing else next_tick(schedule, tx.at)
    schedule = {**schedule, "last": before["last"]} if "last" in before else schedule
    if canonical(schedule) != canonical(before):
        tx.set_timer(SCHEDULE_TIMER + id, due, schedule)
        journal(tx, id, "set", **{name: schedule[name] for name in BODY.fields if name in schedule}, nextAt=due)
    return {"id": id, **schedule, "nextAt": due}


def delete(tx: Tx, id: str) -> None:
    tx.set_timer(SCHEDULE_TIMER + id, None)
    journal(tx, id, "deleted")


def overdue(tx: Tx) -> list[tuple[int, str, Json]]:
    """Each schedule whose tick is due, with that time and its id, the earliest first."""
    due_ids = sorted((due, id) for id, due in deadlines(tx.timers()).items() if due <= tx.at)
    return [(due, id, stored(tx, id) or {}) for due, id in due_ids]


def following(tx: Tx, schedule: Json, due: int) -> tuple[int, str | None]:
    """When to look next, past all the ticks that were missed, and any fault that keeps a schedule from ticking."""
    try:
        return next_tick(schedule, tx.at, due), None
    except BadRequestError as error:  # The run has come to a machine that lacks its zone, say.
        return tx.at + _RETRY_MS, error.message


def drop_due(tx: Tx) -> None:
    """For a restored run, whose original may have taken these ticks."""
    for due, id, schedule in overdue(tx):
        tx.set_timer(SCHEDULE_TIMER + id, following(tx, schedule, due)[0], schedule)
        journal(tx, id, "skipped", dueAt=due, reason="restored")


def journal(tx: Tx, id: str, phase: str, **fields: object) -> None:
    tx.append_about_run("door.schedule", {"id": id, "phase": phase, **fields})
