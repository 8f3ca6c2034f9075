"""The driver behind `Turns`: runs the queue one turn at a time, and records what becomes of each.

Its state changes only in jobs, so it is always that of the store.
"""

from __future__ import annotations

import asyncio
import contextvars
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Final

from pidd_serve.access.grants import Grant
from pidd_serve.door.context import InstanceContext
from pidd_serve.door.dismissal import dismiss
from pidd_serve.door.driver import busy_error
from pidd_serve.door.inputs import AbortResult, DoorInput
from pidd_serve.errors import BadRequestError, ConflictError, FencedError, NotFoundError, QueueFullError
from pidd_serve.limits import MAX_QUEUED_TURNS
from pidd_serve.protocol.codec import canonical, encode
from pidd_serve.protocol.states import OPEN_STATES
from pidd_serve.store.rows import Request, Step
from pidd_serve.store.tx import Tx
from pidd_serve.turns import outcomes
from pidd_serve.turns.endings import Ended, Ending, Interrupted, Rehearsed, Rested, Returned
from pidd_serve.turns.lanes import Lanes
from pidd_serve.turns.later import Later
from pidd_serve.turns.queue import Queue
from pidd_serve.turns.replay.lifecycle import Phase
from pidd_serve.turns.replay.passes import Pass
from pidd_serve.turns.replay.rehearsal import RehearsalPass
from pidd_serve.turns.resuming import queue_again
from pidd_serve.turns.steers import joined_steers, read_input, say_once
from pidd_serve.turns.turn import Turn
from pidd_serve.turns.verbs import receive
from pidd_serve.util import logs
from pidd_serve.util.tasks import caught

# An abort's reply waits this long for the turn's code to go, so that the run is usually at rest by then.
_ABORT_SETTLE_S: Final = 0.25


class Runner:
    has_queue = True

    def __init__(
        self, context: InstanceContext, fn: Callable[[Turn], Awaitable[object]], replay: bool, lanes: Lanes
    ) -> None:
        self._context, self._fn, self._replay, self._lanes = context, fn, replay, lanes
        self._queue, self._later = Queue(), Later(context, self._queue_due)
        self._current: Request | None = None  # The turn that runs or waits.
        self._pass: Pass | None = None  # The code that is running. It may outlast an aborted turn.
        self._alarm: int | None = None  # Wakes a waiting turn that has no pass.
        self._stall_timer: asyncio.TimerHandle | None = None
        self._started = False
        # Each pass starts from these, not from those of a client's request.
        self._variables = contextvars.copy_context()

    # Opening

    def recover(self, tx: Tx, turns: list[Request], local_check: str) -> None:
        context = self._context
        loss = context.observed_loss(local_check, replaced=True, last_output_at=tx.partial_saved_at())
        self._later.add(tx, *(turn for turn in turns if turn.is_later))
        for turn in turns:
            if turn.is_later:
                continue
            if turn.state == "queued":
                self._queue.add(turn)
            elif turn.parent is None:
                self._current = turn
                if turn.state == "running" or turn.notes.get("working") or not self._may_replay(turn):
                    self._record(tx, turn, Interrupted("crash", loss=loss))
        if self._current is None:
            context.partial.cut(tx)
        else:
            self._make_current(tx, self._current)

    async def open(self) -> None:
        if hasattr(self._fn, "open"):
            await self._fn.open(self._context.run)

    def start(self, tx: Tx) -> None:
        self._started = True
        self._queue_due(tx)

    # What the door sees

    def busy(self) -> bool:
        return self._current is not None or bool(self._queue)

    def current(self) -> Request | None:
        return self._current

    def inbox(self) -> Sequence[Request]:
        return [*self._queue.all(), *self._later.turns]

    def queued(self) -> int:
        return len(self._queue)

    def later(self) -> int:
        return len(self._later.turns)

    def resting_until(self) -> float | None:
        turn, pass_ = self._current, self._pass
        if turn is None or turn.state != "waiting" or (pass_ and (pass_.resting.busy or not pass_.may_rest())):
            return None
        return float(turn.turn.get("wakeAt", math.inf))

    def working(self) -> bool:
        return self._pass is not None or self.busy()

    def draining(self) -> bool:
        pass_ = self._pass
        return pass_ is not None and (not pass_.may_rest() if pass_.is_running() else bool(pass_.life.effects))

    # What clients ask for

    def check_room(self, reject_if_busy: bool) -> None:
        if reject_if_busy and self.busy():
            raise busy_error()
        if len(self._queue) + self.later() >= MAX_QUEUED_TURNS:
            raise QueueFullError(
                f"The queue is at its limit of {MAX_QUEUED_TURNS:,} turns. Wait, or withdraw some with POST /abort."
            )

    def take(self, tx: Tx, request: Request, input: DoorInput, content: str) -> None:
        tx.settle(request, "ACCEPTED")
        if "at" in request.notes:
            tx.move_turn(request, "queued", wakeAt=request.notes["at"])
            return self._later.add(tx, request)
        tx.move_turn(request, "queued")
        if self._can_start() and not self.busy():
            self._begin(tx, request, input, content)
        else:
            self._queue.add(request)

    async def linger(self) -> None:
        """A turn's end is all that `wait` waits for."""

    async def abort(self, request_id: str | None, grant: Grant) -> AbortResult:
        def job(tx: Tx) -> tuple[bool, Pass | None]:
            turn, pass_ = self._current, self._pass
            if request_id is not None and dismiss(tx, request_id, grant):
                return True, None
            if request_id is None:
                withdrawn = self._queue.take_all()
            else:
                withdrawn = list(filter(None, [self._queue.take(request_id)]))
                named = tx.request(request_id)
                if not (turn and named and named.state in OPEN_STATES and turn.seq in (named.seq, named.parent)):
                    turn = None
            if turn is not None:
                self._record(tx, turn, Ended("aborted"))
                if pass_ is not None:
                    pass_.close(None)
            withdrawn += self._later.take(tx, request_id)
            for request in withdrawn:
                outcomes.end_turn(tx, request, "aborted")
            self._advance(tx)
            return bool(turn or withdrawn), pass_ if turn else None

        aborted, pass_ = await self._context.store.commit(job)
        if pass_ is not None:
            bound = self._context.options.abort_timeout
            await self._context.changes.until(lambda: not pass_.life.effects, bound * 0.55)
            await self._context.changes.until(lambda: self._pass is not pass_, min(_ABORT_SETTLE_S, bound / 5))
        return "aborted" if aborted else "idle"

    def answer(self, tx: Tx, id: str, answer: Any, by: str | None) -> None:
        ask = tx.ask(id)
        if ask is None:
            raise NotFoundError(f"There is no ask with the id {id[:80]!r}. GET /status lists the open ones.")
        turn, pass_ = self._current, self._pass
        if ask.state == "closed":
            raise ConflictError(f"The ask {id!r} was closed unanswered. GET /status lists the open ones.")
        if ask.state == "open" and ask.shown.get("expiresAt", math.inf) <= tx.at:
            raise ConflictError(f"The ask {id!r} has timed out. GET /status lists the open ones.")
        if ask.state == "answered":
            if ask.answer != canonical(answer):
                raise ConflictError(f"The ask {id!r} already has a different answer, which stands.")
            return
        if "choices" in ask.shown and canonical(answer) not in map(canonical, ask.shown["choices"]):
            raise BadRequestError(f"answer must be one of {encode(ask.shown['choices'])} for the ask {id!r}.")
        assert turn is not None, "only the current turn has open asks"
        tx.answer_ask(ask, answer, by)
        turn.notes.pop("crashes", None)
        tx.save(turn)
        if pass_ is not None and pass_.is_running():
            pass_.take_answer(tx, tx.step(ask.request, ask.name))
        else:
            self._wake(tx, turn)

    def signalled(self, tx: Tx, name: str) -> None:
        turn, pass_ = self._current, self._pass
        if pass_ is not None and pass_.is_running():
            receive.offer(tx, pass_, name)
        elif turn is not None and "signals" in turn.turn:  # Whatever their names, which a deploy may have changed.
            self._wake(tx, turn)

    def take_result(self, tx: Tx, step: Step) -> None:
        assert self._current is not None
        if self._pass is not None and self._pass.is_running():
            self._pass.take_answer(tx, step)
        else:
            self._wake(tx, self._current)

    def _wake(self, tx: Tx, turn: Request) -> None:
        """What a turn waits for has come, and no pass is running to take it."""
        if "lane" not in turn.turn or turn.notes.get("step_retry"):  # Or else the retry finds it.
            if self._can_start():
                self._begin(tx, turn)
            elif turn.state == "waiting":
                tx.move_turn(turn, "waiting", wakeAt=tx.at)

    def resume(self, tx: Tx, request_id: str, accept: bool) -> Request:
        turn = tx.request(request_id)
        if turn is None:
            raise NotFoundError(f"No request with the id {request_id!r} was ever admitted.")
        if turn.pruned:
            raise ConflictError(f"The turn {request_id!r} had ended, and has been pruned. It cannot be resumed.")
        if turn.state not in ("held", "failed"):
            raise ConflictError(
                f"Only a held or failed turn can be resumed, and {request_id!r} is {turn.state or turn.status}."
            )
        self.check_room(reject_if_busy=False)
        queue_again(tx, turn, accept=accept)
        self._later.add(tx, turn) if turn.is_later else self._queue.add(turn)
        self._advance(tx)
        return turn

    # Stopping

    async def cut(self) -> None:
        context, pass_ = self._context, self._pass
        self._silence_alarm()
        if self._stall_timer:
            self._stall_timer.cancel()
        if pass_ is not None:
            pass_.interrupt()
            await context.changes.until(lambda: pass_.life.phase is Phase.ENDED)
        context.post(lambda tx: context.feed.end_run(tx, (self._current and self._current.state) or "done"))
        if hasattr(self._fn, "close"):
            await context.call_bounded("close", self._fn.close)

    # Running turns

    def _can_start(self) -> bool:
        return self._started and self._pass is None and not self._context.stop.reason

    def _may_replay(self, turn: Request) -> bool:
        return self._replay and bool(turn.notes.get("replay"))

    def _advance(self, tx: Tx) -> None:
        """Start whatever is next, if anything may start."""
        if not self._can_start():
            return
        turn = self._current
        if turn is None:
            if self._queue:
                self._begin(tx, self._queue.take_next())
        elif turn.turn.get("wakeAt", math.inf) <= tx.at or _continues_at_once(turn):
            self._begin(tx, turn)
        elif "wakeAt" in turn.turn and self._alarm is None:
            self._alarm = self._context.timers.add(turn.turn["wakeAt"], self._ring)

    def _queue_due(self, tx: Tx) -> None:
        for turn in self._later.take_due(tx):
            self._queue.add(turn)
        self._advance(tx)

    def _ring(self) -> None:
        self._alarm = None
        self._context.store.post(self._advance)

    def _begin(self, tx: Tx, turn: Request, input: DoorInput | None = None, content: str | None = None) -> None:
        input = input or read_input(tx, turn.input)
        if self._current is not turn:
            self._make_current(tx, turn)
        self._silence_alarm()
        turn.notes["replay"] = self._replay
        turn.notes.pop("working", None)
        tx.move_turn(turn, "running")
        say_once(tx, turn, input, content)
        for steer in joined_steers(tx, turn):
            if steer.state not in OPEN_STATES:  # It ended with the turn, which has been resumed since.
                tx.move_turn(steer, "running")
        self._open_pass(tx, turn, input)

    def _make_current(self, tx: Tx, turn: Request) -> None:
        self._current, self._context.partial.author = turn, turn.seq
        self._context.feed.start_run(tx, turn.request_id)

    def _open_pass(self, tx: Tx, turn: Request, input: DoorInput, repeats: Pass | None = None) -> None:
        stored = tx.steps(turn) if turn.notes.get("steps") else []
        kind = RehearsalPass if self._context.spec.rehearse else Pass
        pass_ = kind(self._context, turn, stored, self._lanes, replayable=self._replay, on_close=self._conclude)
        if isinstance(pass_, RehearsalPass):
            pass_.follow(repeats)
        self._pass = pass_
        if self._stall_timer is None and (limit_s := self._context.options.stall_timeout):
            self._stall_timer = self._context.loop.call_later(limit_s, self._watch_for_stall)
        tx.after.append(lambda: pass_.launch(self._fn, Turn(pass_, input, self._queue), self._variables))

    def _watch_for_stall(self) -> None:
        """One timer serves pass after pass, since most are over long before it is due."""
        self._stall_timer = None
        if self._pass is not None and self._pass.is_running():
            wait_s = max(self._pass.resting.watch(), 0.001)
            self._stall_timer = self._context.loop.call_later(wait_s, self._watch_for_stall)

    def _silence_alarm(self) -> None:
        if self._alarm is not None:
            self._context.timers.cancel(self._alarm)
            self._alarm = None

    def _conclude(self, pass_: Pass) -> None:
        """A pass has closed. Once its code has ended, its ending is stored and the next turn may start."""
        context = self._context

        def job(tx: Tx) -> None:
            if pass_.ending is not None and not pass_.recorder.ended:
                self._record(tx, pass_.turn, pass_.ending)
            if self._pass is pass_ and not context.stop.stuck:
                self._pass = None
                self._advance(tx)
            context.worked_at = time.monotonic()

        async def wind_down() -> None:
            await caught(context.store.commit, lambda tx: None)  # An abort is on disk before the turn hears of it.
            if not await pass_.life.wind_down(pass_.scheduler.branches, pass_.scheduler.pending):
                logs.error("turn did not stop", requestId=pass_.turn.request_id, harness=context.harness)
                context.stop.stuck = FencedError(
                    f"The code of turn {pass_.turn.request_id!r} was still running a whole --abort-timeout after it "
                    "was cancelled, so this instance gave up. Start the run again. Async steps can be cancelled."
                )
                context.stop.ask("fence")
            context.store.post(job)

        if pass_.has_code_running():
            task = context.tasks.start(wind_down(), self._variables.copy())
            task.add_done_callback(lambda _: pass_.end())
        else:
            context.store.post(job)
            pass_.end()

    def _record(self, tx: Tx, turn: Request, ending: Ending) -> None:
        context, pass_ = self._context, self._pass
        if pass_ is not None:
            pass_.recorder.flush(tx)
            pass_.recorder.ended = True
        if isinstance(ending, Rehearsed) and not context.stop.reason:
            self._open_pass(tx, turn, read_input(tx, turn.input), pass_)
        elif isinstance(ending, Returned):
            outcomes.record_return(tx, context, turn, ending)
        elif isinstance(ending, Ended):
            outcomes.record_end(tx, context, turn, ending)
        elif isinstance(ending, Rested):
            assert pass_ is not None
            # An answer that came after the pass had closed has made the turn due.
            wake_at = min(filter(None, (ending.wake_at, turn.turn.get("wakeAt"))), default=None)
            pass_.recorder.record_wait(tx, wake_at, turn.turn.get("signals"), working=False)
        else:
            interrupted = Interrupted("drain") if isinstance(ending, Rehearsed) else ending
            outcomes.record_interruption(tx, context, turn, interrupted, self._lanes, replay=self._may_replay(turn))
        if turn.state not in OPEN_STATES:
            self._current = context.partial.author = None
            context.provisional.tool_output.forget()
            self._silence_alarm()
            context.feed.end_run(tx, turn.state or "done")


def _continues_at_once(turn: Request) -> bool:
    """A first continuation has no delay, so it does not wait for a clock that has been set back since."""
    return turn.turn.get("lane") == "server_restart" and turn.turn["serverRestarts"] == 1
