"""One pass through a turn function: it takes the code's verbs, and has their outcomes stored."""

from __future__ import annotations

import asyncio
import inspect
import math
import time
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from typing import Any, NoReturn, TypeVar

from pidd_serve.door.context import InstanceContext
from pidd_serve.errors import BadValueError, TurnFailed
from pidd_serve.run.partial_answer import author
from pidd_serve.store.rows import Request, Step
from pidd_serve.store.tx import Tx
from pidd_serve.turns.endings import Ending, Interrupted, Rehearsed, Rested, Returned, ending_of, main_error, origins
from pidd_serve.turns.lanes import Lanes
from pidd_serve.turns.replay import differences
from pidd_serve.turns.replay.lifecycle import Life, Phase
from pidd_serve.turns.replay.output import Output
from pidd_serve.turns.replay.past import Past
from pidd_serve.turns.replay.recorder import Recorder
from pidd_serve.turns.replay.resting import Resting
from pidd_serve.turns.replay.scheduler import Scheduler
from pidd_serve.turns.replay.scope import Scope, current
from pidd_serve.turns.replay.verb import Stage, Verb
from pidd_serve.turns.resuming import is_accepted
from pidd_serve.util import logs
from pidd_serve.util.tasks import caught

T = TypeVar("T")


class Pass:
    data: object = None  # That of the input, which each pass has a copy of.
    captures: object = None  # What its steps and effects hold, once one has started.

    def __init__(
        self,
        context: InstanceContext,
        turn: Request,
        stored: list[Step],
        lanes: Lanes,
        *,
        replayable: bool,
        on_close: Callable[[Pass], None],
    ) -> None:
        self.context, self.turn, self.lanes, self.replayable = context, turn, lanes, replayable
        self.ending: Ending | None = None  # Set as it closes, unless its ending is in the store already.
        self.life, self.recorder = Life(context), Recorder(context, turn)
        self.past = Past(stored, turn.notes.get("unmet_accepted", ()))
        self.scheduler = Scheduler(context, self, self.past)
        self.output = Output(context, turn, stored, self.recorder)
        self.resting = Resting(context, self.scheduler, self.recorder, self.output, self.close)
        self.root = Scope(self.scheduler.branches)
        self.unwinding: set[asyncio.Future[Any]] = set()  # Cancelled functions that have not ended yet.
        self._on_close = on_close
        self._began = time.monotonic()
        if stored:
            self.expect(None)

    def launch(self, fn: Callable[[T], Awaitable[object]], handle: T, variables: Context | None = None) -> None:
        """Start the turn function, in a copy of the context `variables`."""
        if self.is_running():
            variables = copy_context() if variables is None else variables.copy()
            variables.run(_enter_turn, self.root, self.turn.seq)
            self.scheduler.branches.open()
            self.life.task = self.context.tasks.start(self._play(fn, handle), variables)

    async def _play(self, fn: Callable[[T], Awaitable[object]], handle: T) -> None:
        value, error = await caught(_call_turn, fn, handle) if self.is_running() else (None, None)
        self.life.task = None
        if self.context.store.fence:
            self.close(None)
        elif self.is_running():
            self.close(self._on_return(value) if error is None else self._on_error(error))

    def _on_return(self, value: object) -> Ending:
        unmet = self.past.unmet
        return differences.of_unmet("The turn would answer", unmet.values()) if unmet else Returned(value)

    def _on_error(self, error: BaseException) -> Ending:
        ending = ending_of(error, self.context, self.output.at)
        if isinstance(ending, Interrupted) or ending.state == "held":
            return ending
        if self.past.unmet and not any(origin.is_new for origin in origins(error)):
            held = differences.of_unmet(f"The turn would fail with {ending.message!r:.500}", self.past.unmet.values())
            return held._replace(traceback=ending.traceback, failed_steps=ending.failed_steps)
        if isinstance(main_error(error), TurnFailed):
            logs.warning("turn failed", requestId=self.turn.request_id, reason=ending.reason, cause=ending.message)
        else:
            cause = main_error(error) if ending.traceback else None
            logs.error("turn failed", cause, requestId=self.turn.request_id, cause=ending.message)
        return ending

    def is_running(self) -> bool:
        return self.life.phase is Phase.RUNNING

    def scope(self) -> Scope:
        """The caller's. A task that an earlier turn left running counts as part of the turn function."""
        scope = current.get()
        return scope if scope is not None and scope.observer is self.scheduler.branches else self.root

    def expect(self, inside: str | None) -> None:
        """The function of a step, or with None the turn function, is about to run. It must come to what it stored."""
        for step in self.past.due(inside):
            self.scheduler.line.expect(step)
            self.past.require(step)

    # A verb, from its call to its result

    async def perform(self, verb: Verb) -> Any:
        scope = verb.scope = self.scope()
        if asyncio.get_running_loop() is not self.context.loop:
            raise BadValueError(
                f"t.{verb.kind} was awaited on another event loop. Make the function that calls it async."
            )
        if not self.is_running() or self.context.store.fence or (scope.parent and not self._enter_step(scope)):
            await self._refuse(verb)
        step = verb.step = self.past.reach(verb.name, verb.kind, scope.name)
        verb.task, scheduler = asyncio.current_task(), self.scheduler
        self.resting.heard()
        scheduler.note_move(verb)
        if step and (held := differences.of_verb(verb, step)) and not is_accepted(self.context, self.turn, held):
            self.close(held)
            await self._refuse(verb)
        if not (step and step.has_result):
            verb.prepare()
        stage = self._stage_of(verb)
        if not (stage is Stage.READY and verb.ordered and verb.step and scheduler.take_at_once(verb, verb.step)):
            verb.handed = self.context.loop.create_future()
            verb.found_at = scheduler.handed if stage is Stage.READY else None
            scheduler.pending.add(verb)
            scheduler.move(verb, stage)
            scheduler.stir()
            try:
                await verb.handed
            except asyncio.CancelledError:
                self._drop(verb)
                raise
            finally:
                scheduler.pending.remove(verb)
                if verb.inner and self.is_running():
                    verb.inner.finished = True
        try:
            return verb.result(verb.step.value if verb.step and verb.loaded is None else verb.loaded)
        except differences.Contradiction as contradiction:
            self.close(contradiction.held)
        await self._refuse(verb)

    def _enter_step(self, scope: Scope) -> bool:
        """A step's function calls a verb. Returns whether it may."""
        assert scope.parent and scope.name
        if not scope.watched and scope.name not in self.past.rows:
            # With a row of its own, a replay can tell which finished step the inner ones belong to.
            self.past.note(marker := Step(scope.name, "step", "started", scope.parent.name))
            self.recorder.note(marker)
        if not scope.watched:
            self.scheduler.doubt_calm()
        scope.watched = True
        return not scope.is_abandoned()

    def _stage_of(self, verb: Verb) -> Stage:
        step = verb.step
        if step and step.cancelled:
            self.scheduler.line.expect_cancellation(step)
            return Stage.DOOMED
        if step and not step.has_result:
            self.scheduler.line.strike(step.name)
        elif step and step.value is None:
            verb.read = lambda reads: reads.step_value(step.position)
        return verb.enter()

    def start(self, verbs: list[Verb]) -> None:
        if verbs:
            self.output.reach_new_work()
            self.keep_streamed()
        for verb in verbs:
            if self.is_running():
                self.scheduler.move(verb, Stage.ACTIVE)
                verb.start()

    def keep_streamed(self) -> None:
        self.output.keep(self.scheduler.handed)

    def commit(self, write: Callable[[Tx], T], then: Callable[[T], object] | None = None) -> None:
        """Store something, with the turn's state as it then is. `then` is called once it is on disk."""

        def job(tx: Tx) -> None:
            if not self.recorder.ended:
                result = write(tx)
                if self.is_running():
                    self.resting.review(tx, self.turn)
                if then is not None:
                    tx.after.append(lambda: then(result))

        self.context.store.post(job)

    def save(self, tx: Tx, verb: Verb, step: Step) -> Step:
        step = self.recorder.save(tx, step._replace(cancelled=verb.cancelled) if verb.cancelled else step)
        self.past.note(step)
        return step

    def finish(self, verb: Verb, write: Callable[[Tx], Step]) -> None:
        """Store a verb's result, unless it is cancelled first, and then put it in line."""
        self.scheduler.move(verb, Stage.ACTIVE)
        self.scheduler.only_waits = False
        self.commit(
            lambda tx: None if verb.dropped else self.save(tx, verb, write(tx)),
            lambda step: self.make_ready(verb, step),
        )

    def make_ready(self, verb: Verb, step: Step | None) -> None:
        self.resting.heard()
        if not verb.dropped:
            verb.step = step
            self.scheduler.move(verb, Stage.READY)
        self.scheduler.decide_now()

    def before_result(self, position: int) -> bool:
        self.output.reach(position)
        return True

    def settled(self) -> None:
        if self.is_running():
            self.resting.settled(self.turn, lambda: self.commit(lambda tx: None))

    def take_answer(self, tx: Tx, step: Step) -> None:
        """The result of a wait is being stored. Its verb may be waiting, or a replay may not have reached it yet."""

        def deliver() -> None:
            self.past.note(step)
            self.output.reach_at_latest(step.position)
            if verb := self.scheduler.pending.by_name.get(step.name):
                self.make_ready(verb, step)
            elif step.name not in self.past.reached:
                self.scheduler.line.expect(step)

        if verb := self.scheduler.pending.by_name.get(step.name):
            self.scheduler.move(verb, Stage.ACTIVE)
            self.scheduler.only_waits = False
            self.resting.review(tx, self.turn)
        tx.after.append(deliver)

    # A verb that the code cancels, because it lost a race or ran out of time

    def _drop(self, verb: Verb) -> None:
        """The code goes on without the result, so a replay must not be given one either."""
        verb.dropped = True
        if self.is_running() and verb.ordered:
            self.scheduler.note_move(verb)
            self.scheduler.line.strike(verb.name)
            if verb.step and self.past.is_binding(verb.step) and self._was_received(verb, verb.step):
                self.past.require(verb.step)
            elif verb.stage is not Stage.DOOMED:
                if not verb.scope.is_abandoned():  # Or else the step's next try starts it afresh.
                    # If a time-out did this, it began within this pass, so it is no longer than the pass has lasted.
                    verb.cancelled = self.scheduler.handed, round(time.monotonic() - self._began, 3)
                marker = Step(verb.name, "step", "started", verb.scope.name)
                closes_ask = verb.kind == "ask" and (
                    verb.stage is Stage.WAITING or (verb.stage is Stage.NEW and not verb.irreversible)
                )
                self.recorder.note(marker._replace(cancelled=verb.cancelled), closes_ask=closes_ask)
                if closes_ask:
                    self.past.note(marker)
                self.output.reach_new_work()
            self.scheduler.stir()
        verb.abandon()

    def _was_received(self, verb: Verb, step: Step) -> bool:
        """Whether an earlier pass took the stored result that this one has cancelled, as a late time-out does.

        A crash can lose the record of a cancellation. But then another result led to it, and nothing was stored since.
        """
        if verb.found_at is None:
            return False
        # Format 1, whose effects have no digest, kept no such record for an effect that had returned.
        recorded = step.kind == "ask" or step.digest is not None
        return verb.found_at == self.scheduler.handed or (recorded and self.past.has_unmet_after(step))

    def reprieve(self, verb: Verb) -> None:
        def go_on(step: Step) -> None:
            self.past.note(step)
            if not verb.dropped:
                verb.step = step
                self.scheduler.move(verb, self._stage_of(verb))
            self.scheduler.stir()

        self.scheduler.move(verb, Stage.ACTIVE)
        self.commit(lambda tx: tx.restore_step(self.turn, verb.name), go_on)

    # Ending

    async def _refuse(self, verb: Verb) -> NoReturn:
        """The verb neither starts nor returns: its caller is cancelled."""
        self._warn_if_unawaited(verb)
        await asyncio.sleep(0)  # Or a loop that swallows cancellations would block the event loop.
        if not verb.scope.in_effect and not self.is_running():
            await self.life.until_cancelled()
        raise asyncio.CancelledError

    def _warn_if_unawaited(self, verb: Verb) -> None:
        if isinstance(self.ending, Returned) and verb.ordered and verb.scope.parent is None:
            message = f"The turn returned without awaiting the {verb.kind} {verb.name!r}, so that was cancelled."
            logs.warning("verb not awaited", requestId=self.turn.request_id, message=message)

    def may_rest(self) -> bool:
        """Whether the process could go away without cutting a verb."""
        return self.replayable and self.resting.is_waiting(self.turn)

    def interrupt(self) -> None:
        """End the pass because the instance is stopping, and will wait no longer."""
        if self.may_rest():
            # A branch that is busy outside a verb goes on in the next instance, so that one is due at once.
            self.close(Rested(self.context.clock.now_ms() if self.resting.busy else self.scheduler.pending.wake_at()))
        self.close(Interrupted("drain"))
        self.life.limit_grace(0)

    def close(self, ending: Ending | None) -> None:
        """End the pass. The first ending stands. None means that the ending is stored already."""
        options, was_running = self.context.options, self.is_running()
        grace_s = options.abort_timeout / 2
        if was_running and self.replayable and isinstance(ending, Interrupted) and ending.cause != "drain":
            # Nobody has asked for a stop, and the retry would be held at an effect that was cut.
            grace_s = max(grace_s, options.stall_timeout or math.inf)
        self.life.limit_grace(grace_s)
        if not was_running:
            return
        self.ending = ending
        self.life.advance(Phase.CLOSED)
        self.scheduler.stop()
        if not isinstance(ending, Rested | Rehearsed):
            self.recorder.forget_cancellations()
        for verb in self.scheduler.pending.by_name.values():
            if not verb.handed.done() and verb.name not in self.life.effects:
                self._warn_if_unawaited(verb)
                if verb.scope.in_effect and verb.task:  # Or the effect around it would sit out its grace.
                    verb.task.cancel()
        self._on_close(self)

    def has_code_running(self) -> bool:
        return bool(
            self.life.task or self.scheduler.pending.by_name or self.scheduler.branches.work or self.life.effects
        )

    def end(self) -> None:
        self.scheduler.branches.close()
        self.life.advance(Phase.ENDED)


def _enter_turn(root: Scope, seq: int) -> None:
    current.set(root)
    author.set(seq)


def _call_turn(fn: Callable[[T], Awaitable[object]], handle: T) -> Awaitable[object]:
    work = fn(handle)
    if not inspect.isawaitable(work):
        raise BadValueError("The turn function is not async. Write it with `async def`, and `return`, not `yield`.")
    return work
