"""Steps and effects: the verbs that call a function, and store what became of it."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from typing import Any

from pidd_serve.errors import BadValueError, TransientError
from pidd_serve.protocol.codec import decode, describe
from pidd_serve.store.rows import Step
from pidd_serve.store.tx import Tx
from pidd_serve.turns.endings import Interrupted, decide_next, ending_of, interruption_of, main_error, spend
from pidd_serve.turns.lanes import Lanes
from pidd_serve.turns.replay import differences
from pidd_serve.turns.replay.lifecycle import Phase
from pidd_serve.turns.replay.passes import Pass
from pidd_serve.turns.replay.scope import Scope, current
from pidd_serve.turns.replay.verb import Stage, Verb
from pidd_serve.turns.resuming import is_accepted
from pidd_serve.turns.verbs import failures
from pidd_serve.turns.verbs.arguments import Invocation
from pidd_serve.turns.verbs.captures import Captures
from pidd_serve.turns.verbs.functions import call
from pidd_serve.turns.verbs.results import results_of
from pidd_serve.turns.verbs.retrying import Retrying
from pidd_serve.util.tasks import finish_within


class _Call(Verb):
    """The function runs in a task of its own. So a cancellation reaches the caller at once, as it does on a replay."""

    _task: asyncio.Task[Any] | None = None
    _has_begun = False  # A task that is cancelled before it begins runs none of `_work`, so nothing would be stored.
    _raised: BaseException | None = None

    def __init__(self, pass_: Pass, name: str, fn: Callable[..., Any], args: Any, kwargs: Any) -> None:
        if not callable(fn):
            if inspect.iscoroutine(fn):
                fn.close()
            raise BadValueError(
                f"The {self.kind} {name!r} needs a function, not {type(fn).__name__}. "
                f"Write t.{self.kind}(name, fn, argument), not t.{self.kind}(name, fn(argument))."
            )
        given = Invocation.of(fn, args, kwargs)
        self._policy: Retrying | None = None
        while isinstance(given.fn, Retrying):
            self._policy, given = self._policy or given.fn, Invocation.of(given.fn.fn, given.args, given.kwargs)
        self.name, self._pass, self._given, self._results = name, pass_, given, results_of(given.fn)

    def prepare(self) -> None:
        """Other branches may change the arguments before the function starts, or while it runs."""
        if self._results.hopeless and (self.step is None or self.step.is_placeholder):
            raise BadValueError(f"The {self.kind} {self.name!r} was not started. {self._results.fault}")
        self._invocation, self._variables = self._given.copy(), contextvars.copy_context()

    def abandon(self) -> None:
        if self._task is not None and self._has_begun:
            self._task.cancel()
            self._pass.unwinding.add(self._task)

    def result(self, value: str) -> Any:
        """It always comes from the stored form, so that the first pass sees what a replay will."""
        if self.step and self.step.state == "failed":
            raise failures.error_for(self.name, decode(value), self._raised)
        try:
            return self._results.load(value, f"The stored result of the {self.kind} {self.name!r}")
        except BadValueError as error:
            held = differences.of_change(self.name, "replay_diverged", error.message, "result")
            if is_accepted(self._pass.context, self._pass.turn, held):
                return decode(value)
            raise differences.Contradiction(held) from None

    def _run(self) -> None:
        pass_, branches = self._pass, self._pass.scheduler.branches
        if pass_.past.has_inside(self.name):
            pass_.past.forget_reached(self.name)
            pass_.expect(self.name)
        self.inner, self._has_begun = Scope(branches, self.scope, self.name, self.kind == "effect"), False
        variables = self._variables.copy()
        variables.run(current.set, self.inner)
        self._task = pass_.context.loop.create_task(self._work(self.inner), context=variables)
        branches.work.add(self._task)

    async def _work(self, inner: Scope) -> None:
        pass_, task, given = self._pass, self._task, self._invocation.copy()
        self._has_begun, returned, raised = True, None, None
        try:
            if self.dropped:
                raise asyncio.CancelledError
            if pass_.unwinding:  # What the code has just cancelled may still be cleaning up.
                await finish_within(pass_.context.options.abort_timeout / 2, pass_.unwinding)
            returned = await call(given, pass_.scheduler.branches.add_thread)
        except GeneratorExit:
            raise
        except BaseException as error:
            raised = error
        inner.watched, self._task = False, None
        pass_.unwinding.discard(task)
        pass_.scheduler.branches.work.discard(task)
        try:
            self._ended(inner, given, returned, raised)
        except Exception as error:  # A value of the user's raised when it was compared, say.
            pass_.close(ending_of(error, pass_.context, None))
        if self.stage is not Stage.ACTIVE:  # Or else its commit brings the next decision.
            pass_.scheduler.branches.check()

    def _ended(self, inner: Scope, given: Invocation, returned: Any, raised: BaseException | None) -> None:
        raise NotImplementedError

    def _row_for(self, given: Invocation, returned: Any) -> Step:
        """Raises `BadValueError` if the result cannot be stored."""
        if changed := given.first_change(self._invocation) or Captures.of(self._pass).changed_by(given.fn):
            return self._row_for_change(changed)
        value = self._results.dump(returned, f"The result of the {self.kind} {self.name!r}")
        return Step(self.name, self.kind, "done", self.scope.name, value)

    def _row_for_change(self, changed: str) -> Step:
        message = (
            f"The {self.kind} {self.name!r} changed {changed}, in place. A replay does not call it, so the "
            "change would be lost. Have it work on a copy, and return the new value."
        )
        if self._raised is not None:
            message += f" It then raised {describe(self._raised)}"
        return self.row("failed", failures.unusable(message))

    def _keep_output(self, inner: Scope) -> None:
        inner.returned = True
        self._pass.output.keep()

    def _diverged_inside(self) -> bool:
        """Hold the turn if the function has returned without coming to an effect or an ask that it had stored."""
        if unmet := self._pass.past.unmet_inside(self.name):
            self._pass.close(differences.of_unmet(f"The {self.kind} {self.name!r} would return", unmet))
        return bool(unmet)

    def _forget_inside(self) -> None:
        """The function will not run again, so nothing inside it is expected any more."""
        pass_ = self._pass
        for step in pass_.past.due(self.name) if pass_.past.has_inside(self.name) else ():
            pass_.past.unmet.pop(step.name, None)
            pass_.scheduler.line.strike(step.name)


class StepCall(_Call):
    kind = "step"

    _interruption: Interrupted | None = None  # A transient failure that is yet to be recorded.
    _failures: int = 0  # Since it last succeeded or was resumed.
    _timer: int | None = None
    _lanes: Lanes | None = None  # Its own policy, for the failure that is to be recorded.

    def enter(self) -> Stage:
        retry = decode(self.step.value or "null") if self.step and self.step.is_placeholder else None
        self._failures, self.deadline = (retry["failures"], retry["retryAt"]) if retry else (0, None)
        return super().enter()

    def may_start(self) -> bool:
        """A new try waits for what the last one left running, which uses the same names."""
        return bool(self._interruption) or not self._failures or not self._left_inside()

    def _left_inside(self) -> list[Verb]:
        return self._pass.scheduler.pending.inside(self.name) if self._pass.past.has_inside(self.name) else []

    def start(self) -> None:
        if self._interruption:
            self._record_failure(self._interruption)
        elif self.deadline is not None and self.deadline > self._pass.context.clock.now_ms():
            self._wait()
        else:
            Captures.of(self._pass).watch(self._given.fn)
            self._run()

    def abandon(self) -> None:
        self._pass.context.timers.cancel(self._timer)
        self._forget_inside()
        super().abandon()

    def _ended(self, inner: Scope, given: Invocation, returned: Any, raised: BaseException | None) -> None:
        pass_ = self._pass
        if self.dropped or not pass_.is_running():
            return
        if raised is not None:
            pass_.recorder.forget_cancellations_of(pass_.past.names_inside(self.name))
        if raised is not None and (interruption := self._as_interruption(main_error(raised))):
            inner.abandoned = True
            return self._try_again(interruption)
        if raised is None and self._diverged_inside():
            return
        try:
            step = self._row_for(given, returned) if raised is None else None
        except BadValueError as error:
            step, raised = None, error
        if raised is not None:
            self._raised = raised
            step = self.row("failed", failures.failure_of(raised, pass_.context, in_step=True))
            if changed := Captures.of(pass_).changed_by(given.fn):  # Code that catches the failure would see it.
                step = self._row_for_change(changed)
        assert step is not None
        if step.state == "done":  # One that failed may be resumed, and stream again.
            self._keep_output(inner)
        self._forget_inside()
        pass_.finish(self, lambda tx: step)

    # A transient failure is retried here, so the code around the step does not move on.

    def _as_interruption(self, error: BaseException) -> Interrupted | None:
        """None if the failure is the step's result."""
        context = self._pass.context
        if self._policy is None:
            return interruption_of(error, context, self._pass.output.at) if isinstance(error, TransientError) else None
        if (delay_s := self._policy.delay_s(error, self._failures + 1)) is None:
            return None
        self._lanes = Lanes(failures=self._policy.attempts - 1, failure_delay=(delay_s, delay_s))
        return Interrupted("transient", context.secrets().mask(describe(error)))

    def _try_again(self, interruption: Interrupted) -> None:
        scheduler = self._pass.scheduler
        for verb in self._left_inside():
            if verb.stage is not Stage.ACTIVE and verb.task:
                verb.task.cancel()
        self._interruption = interruption._replace(step_failures=self._failures)
        scheduler.move(self, Stage.NEW)
        scheduler.stir()

    def _record_failure(self, interruption: Interrupted) -> None:
        pass_, turn, context = self._pass, self._pass.turn, self._pass.context
        lanes, may_retry = (self._lanes, True) if self._lanes else (pass_.lanes, pass_.replayable)
        decision = decide_next(turn, interruption, lanes, context.clock.now_ms(), replay=may_retry)
        if decision.state != "waiting":
            return pass_.close(interruption)
        self._interruption, self._failures, self.deadline = None, self._failures + 1, decision.wake_at
        retry, inner = self.row("started", {"failures": self._failures, "retryAt": self.deadline}), self.inner
        assert inner is not None

        def write(tx: Tx) -> None:
            if self.dropped:
                return
            pass_.save(tx, self, retry)
            if inner.streamed:
                pass_.output.cut_failed_try(tx)
            if "lane" in turn.turn:  # Another step's.
                tx.move_turn(turn, "running")
            fields = spend(turn, interruption, decision)
            fields["wakeAt"] = pass_.scheduler.pending.wake_at() or fields["wakeAt"]
            fields["signals"] = pass_.scheduler.pending.signals()
            tx.move_turn(turn, "waiting", **fields)

        self._wait()
        pass_.commit(write)

    def _wait(self) -> None:
        def due() -> None:
            self.deadline = None
            scheduler.move(self, Stage.NEW)
            scheduler.stir()

        scheduler = self._pass.scheduler
        assert self.deadline is not None
        scheduler.move(self, Stage.WAITING)
        self._timer = self._pass.context.timers.add(self.deadline, due)


class EffectCall(_Call):
    kind = "effect"

    def __init__(self, pass_: Pass, name: str, fn: Callable[..., Any], args: Any, kwargs: Any) -> None:
        super().__init__(pass_, name, fn, args, kwargs)
        if self._policy:
            raise BadValueError(
                f"The effect {name!r} is called at most once, so it cannot be retrying. If it is safe to repeat, "
                "make it a step."
            )
        self._digest = self._given.digest(pass_.context.run.dir)

    def difference(self, stored: Step) -> tuple[str, str, str] | None:
        if stored.digest in (None, self._digest):  # Format 1 stored no digests.
            return None
        what = f"The effect {self.name!r} was started with other arguments than this replay brings."
        return "replay_diverged", what, self._digest.hex()

    @property
    def _was_cut(self) -> bool:
        return self.step is not None and not self.step.is_placeholder

    @property
    def irreversible(self) -> bool:
        return not self._was_cut

    @property
    def halts_in_drain(self) -> bool:
        return not self._was_cut

    def start(self) -> None:
        if self.step and self._was_cut:
            # Stored like a result, so that every later pass hears of the cut at the same point.
            cut = self.row("failed", failures.cut(self.name))._replace(digest=self.step.digest)
            self._pass.finish(self, lambda tx: cut)
        else:
            # The intent must reach the disk first. If we die during the call, the next pass finds an intent
            # with no result and raises EffectInterrupted, instead of charging a card a second time.
            Captures.of(self._pass).watch(self._given.fn)
            self._pass.commit(self._store_intent, self._launch)

    def _store_intent(self, tx: Tx) -> bool:
        pass_ = self._pass
        if self.dropped or not pass_.is_running():
            return False
        pass_.save(tx, self, self.row("started")._replace(digest=self._digest))
        tx.mark_effect(pass_.turn, self.name, "started")
        pass_.life.effects.add(self.name)
        return True

    def _launch(self, intended: bool) -> None:
        pass_ = self._pass
        if intended and (self.dropped or pass_.recorder.ended or pass_.life.phase > Phase.CLOSED):
            self._store_outcome(None, "interrupted")
        elif intended:
            self._run()

    def _ended(self, inner: Scope, given: Invocation, returned: Any, raised: BaseException | None) -> None:
        pass_ = self._pass
        if raised is None:
            try:
                step = self._row_for(given, returned)
            except BadValueError as error:
                message = f"{error.message} The effect did take place, so do not start it again under another name."
                step = self.row("failed", failures.unusable(message))
            self._keep_output(inner)
            self._store_outcome(step, "done")
        elif self.dropped or pass_.life.phase > Phase.CLOSED:  # It says more of the cancellation than of the work.
            self._store_outcome(None, "interrupted")
        elif isinstance(raised, asyncio.CancelledError):
            self._store_outcome(self.row("failed", failures.cut(self.name)), "interrupted")
        else:
            self._raised = raised
            self._store_outcome(self.row("failed", failures.failure_of(raised, pass_.context, in_step=False)), "raised")

    def _store_outcome(self, step: Step | None, phase: str) -> None:
        """The journal says how an effect ended even when its turn has been aborted meanwhile."""
        pass_ = self._pass

        def write(tx: Tx) -> None:
            if step is not None and not pass_.recorder.ended:
                saved = pass_.save(tx, self, step._replace(digest=self._digest))
                tx.after.append(lambda: pass_.make_ready(self, saved))
            tx.mark_effect(pass_.turn, self.name, phase)

        pass_.context.store.post(write)
        pass_.life.end_effect(self.name)
