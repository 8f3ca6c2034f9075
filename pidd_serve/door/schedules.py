"""Serves a run's schedules. One commit admits a tick and moves its timer on, so a tick is taken once."""

from __future__ import annotations

import os
from collections.abc import Mapping

from pidd_serve.door.admission import Admission
from pidd_serve.door.context import InstanceContext
from pidd_serve.door.inputs import DoorInput
from pidd_serve.errors import BadRequestError, ConflictError, QueueFullError
from pidd_serve.protocol.codec import canonical
from pidd_serve.protocol.schedules import checked, checked_id
from pidd_serve.protocol.states import OPEN_STATES
from pidd_serve.protocol.wire import Json
from pidd_serve.run import schedules
from pidd_serve.store.schema import SCHEDULE_TIMER
from pidd_serve.store.tx import Tx
from pidd_serve.util import logs


class Schedules:
    def __init__(self, context: InstanceContext, admission: Admission) -> None:
        self._context, self._admission = context, admission
        self._timer: int | None = None
        context.store.subscribers.append(self._on_commit)

    def open(self, tx: Tx, declared: Mapping[str, Json]) -> None:
        """Make the stored schedules of the app those that it now declares, and take the ticks that are due."""
        for id in sorted(schedules.deadlines(tx.timers()).keys() - declared.keys()):
            if _is_declared(tx, id):
                schedules.delete(tx, id)
        for id, schedule in declared.items():
            stored, wanted = schedules.stored(tx, id) or {}, {**schedule, "declared": True}
            stored.pop("last", None)
            try:
                if canonical(stored) != canonical(wanted):  # A put reads every timer, and this runs on each wake.
                    schedules.put(tx, id, wanted)
            except QueueFullError as error:
                logs.error("schedule not set", schedule=id, message=error.message)
        self._take_due(tx)

    async def put(self, id: str, body: object) -> Json:
        id, schedule = checked_id(id), checked(body)

        def job(tx: Tx) -> Json:
            _check_not_declared(tx, id)
            return schedules.put(tx, id, schedule)

        return {"run": self._context.run.id, **await self._context.store.commit(job)}

    async def delete(self, id: str) -> Json:
        """Repeating it is harmless. A tick that has been taken stays an ordinary turn."""

        def job(tx: Tx) -> bool:
            _check_not_declared(tx, checked_id(id))
            if found := schedules.stored(tx, id) is not None:
                schedules.delete(tx, id)
            return found

        found = await self._context.store.commit(job)
        return {"run": self._context.run.id, "id": id, "result": "deleted" if found else "absent"}

    async def all(self) -> Json:
        return {"run": self._context.run.id, "schedules": await self._context.store.view(schedules.shown)}

    def _on_commit(self, tx: Tx) -> None:
        if tx.timers_changed:
            self._arm()

    def _arm(self) -> None:
        context = self._context
        context.timers.cancel(self._timer)
        if (dues := schedules.deadlines(context.state.deadlines)) and not context.stop.reason:
            self._timer = context.timers.add(min(dues.values()), lambda: context.store.post(self._take_due))

    def _take_due(self, tx: Tx) -> None:
        tx.after.append(self._arm)  # Even if nothing is due after all, because the clock was just set back.
        for due, id, schedule in () if self._context.stop.reason else schedules.overdue(tx):
            following, fault = schedules.following(tx, schedule, due)
            why_not = {"reason": "invalid", "message": fault} if fault else self._tick(tx, id, schedule, due)
            if why_not:
                schedules.journal(tx, id, "skipped", dueAt=due, **why_not)
            tx.set_timer(SCHEDULE_TIMER + id, following, schedule)

    def _tick(self, tx: Tx, id: str, schedule: Json, due: int) -> Json | None:
        """Admit a tick as the schedule's `last`, or say why it is skipped."""
        last = tx.request(schedule["last"]) if "last" in schedule else None
        if last and (last.status == "ADMITTED" or last.state in OPEN_STATES):
            return {"reason": "unfinished", "last": last.request_id}
        # The random part keeps a client from taking the id first.
        request_id = f"tick-{id}-{due}-{os.urandom(4).hex()}"
        try:
            self._admission.take(tx, DoorInput(request_id, schedule["content"], data=schedule.get("data")))
        except QueueFullError:
            return {"reason": "queue_full"}
        except BadRequestError as error:  # A file that it attaches is missing.
            return {"reason": "invalid", "message": error.message}
        schedule["last"] = request_id
        return None


def _is_declared(tx: Tx, id: str) -> bool:
    return "declared" in (schedules.stored(tx, id) or {})


def _check_not_declared(tx: Tx, id: str) -> None:
    if _is_declared(tx, id):
        raise ConflictError(f"The schedule {id!r} is the app's, and would come back. Change App(schedules=...).")
