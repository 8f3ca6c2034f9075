"""Inputs whose `at` has not come. Their turns are `queued` with a `wakeAt`, and stay out of the queue until then."""

from __future__ import annotations

import bisect
from collections.abc import Callable

from pidd_serve.door.context import InstanceContext
from pidd_serve.store.rows import Request
from pidd_serve.store.schema import LATER_TIMER
from pidd_serve.store.tx import Tx


def _order(turn: Request) -> tuple[int, int]:
    return turn.turn["wakeAt"], turn.input


class Later:
    """One stored timer stands for them all, and has the earliest time. `on_due` is a job."""

    def __init__(self, context: InstanceContext, on_due: Callable[[Tx], None]) -> None:
        self._context, self._on_due = context, on_due
        self.turns: list[Request] = []  # The earliest first.
        self._timer: int | None = None
        self._stored = context.state.deadlines.get(LATER_TIMER)

    def add(self, tx: Tx, *turns: Request) -> None:
        for turn in turns:
            bisect.insort(self.turns, turn, key=_order)
        self._arm(tx)

    def take(self, tx: Tx, request_id: str | None) -> list[Request]:
        """The one with this id, if there is one. With None, all."""
        taken = [turn for turn in self.turns if request_id in (None, turn.request_id)]
        if taken:
            self.turns = [turn for turn in self.turns if request_id not in (None, turn.request_id)]
            self._arm(tx)
        return taken

    def take_due(self, tx: Tx) -> list[Request]:
        """Each is queued anew, behind the turns that came while it waited."""
        count = bisect.bisect_right(self.turns, tx.at, key=lambda turn: turn.turn["wakeAt"])
        due, self.turns = self.turns[:count], self.turns[count:]
        for turn in due:
            turn.position = tx.last_id + 1
            turn.notes.pop("at", None)
            tx.move_turn(turn, "queued")
        self._arm(tx)
        return due

    def _arm(self, tx: Tx) -> None:
        context, due = self._context, self.turns[0].turn["wakeAt"] if self.turns else None
        if due != self._stored:
            self._stored = due
            tx.set_timer(LATER_TIMER, due)
        if self._timer is not None:
            context.timers.cancel(self._timer)
        self._timer = None if due is None else context.timers.add(due, lambda: context.store.post(self._on_due))
