"""Whether a pass runs, waits or has stalled, and whether its process could go away."""

from __future__ import annotations

import time
from collections.abc import Callable

from pidd_serve.door.context import InstanceContext
from pidd_serve.store.rows import Request
from pidd_serve.store.tx import Tx
from pidd_serve.turns.endings import Ended
from pidd_serve.turns.replay.output import Output
from pidd_serve.turns.replay.recorder import Recorder
from pidd_serve.turns.replay.scheduler import Scheduler


class Resting:
    def __init__(
        self,
        context: InstanceContext,
        scheduler: Scheduler,
        recorder: Recorder,
        output: Output,
        fail: Callable[[Ended], None],
    ) -> None:
        self._context, self._scheduler, self._recorder, self._output = context, scheduler, recorder, output
        self._fail = fail
        self.busy = False  # Its verbs only wait, but a branch is busy outside a verb, and a park must wait for that.
        self._heard_at = self._verb_at = time.monotonic()

    def heard(self) -> None:
        """A verb has been called, or has ended."""
        self._heard_at = self._verb_at = time.monotonic()

    def alive(self) -> None:
        """A sign of life that is no verb. It puts off a stall, but not a park, or a heartbeat could keep a run up."""
        self._heard_at = time.monotonic()
        self._output.at = self._context.clock.now_ms()

    def is_waiting(self, turn: Request) -> bool:
        """Whether the pass only waits, with no step's function to be cut."""
        return turn.state == "waiting" and self._scheduler.only_waits and not self._scheduler.pending.active

    def settled(self, turn: Request, commit: Callable[[], None]) -> None:
        """All the code is blocked. `commit` has the store catch up with that."""
        scheduler, limit_s = self._scheduler, self._context.options.stall_timeout
        if not scheduler.only_waits:
            if turn.state == "waiting" or self._recorder.has_asks_to_close:
                commit()
            return
        given_up = limit_s and time.monotonic() - self._verb_at >= limit_s
        self.busy = not given_up and scheduler.branches.busy(scheduler.pending.tasks())
        self._output.reach_new_work()
        shown = self._recorder.shows(scheduler.pending.wake_at(), scheduler.pending.signals(), self._working())
        if self._recorder.has_asks_to_close or not shown:
            self._output.keep(scheduler.handed)
            commit()
        elif not self._working():
            self._context.changes.notify()

    def review(self, tx: Tx, turn: Request) -> None:
        if self._scheduler.only_waits:
            pending = self._scheduler.pending
            self._recorder.record_wait(tx, pending.wake_at(), pending.signals(), self._working())
            self._context.worked_at = time.monotonic()
        elif turn.state != "running":
            tx.move_turn(turn, "running")

    def _working(self) -> bool:
        return self.busy or bool(self._scheduler.pending.active)

    def watch(self) -> float:
        """Fail a turn that has been silent for the stall time-out, or stop waiting for its busy branch.

        Returns the seconds until that could next be due.
        """
        scheduler, limit_s, now = self._scheduler, self._context.options.stall_timeout, time.monotonic()
        since = self._heard_at
        if scheduler.only_waits or scheduler.catching_up:
            since = self._heard_at = now
            if self.busy and now - self._verb_at < limit_s:
                since = self._verb_at
            elif self.busy:
                scheduler.branches.check()
        if now - since < limit_s:
            return since + limit_s - now
        self._fail(Ended("failed", "stalled", f"The turn was silent for --stall-timeout ({limit_s:g} s)."))
        return limit_s
