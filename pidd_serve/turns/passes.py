"""One pass through a turn function: what its branches are doing, what it stores, and how it is brought to an end."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, Final, NamedTuple, NoReturn, TypeVar

from pidd_serve.door.context import InstanceContext
from pidd_serve.door.inputs import DoorInput
from pidd_serve.errors import BadValueError
from pidd_serve.limits import CATCH_UP_QUIET_S
from pidd_serve.store.rows import Request, Step, StepKind
from pidd_serve.store.tx import Tx
from pidd_serve.turns.calls import abandoned_thread, inside, pool_jobs
from pidd_serve.turns.endings import Ended, Ending, Interrupted, Rested
from pidd_serve.turns.replay import Replay, settle
from pidd_serve.util.tasks import finish_within, poll_until, resolve

T = TypeVar("T")

# How long the function gets to react to one branch's end, before the waits that are left count as its only work.
REACTION_S: Final = 0.02
# A replay allows for time that an earlier pass spent between two verbs. Below the first bound, CATCH_UP_QUIET_S
# covers it. The second keeps a real change of code from being reported late.
_MIN_GAP_S: Final = 0.5
_MAX_GAP_S: Final = 60.0


class Closed(Exception):
    """The pass may do nothing more. A verb turns this into a cancellation."""


class Branch(NamedTuple):
    """A verb that is under way."""

    task: asyncio.Task[object] | None
    inside: tuple[str, ...]
    deadline: int | None = None  # A sleep's.
    answer: asyncio.Future[Step] | None = None  # An ask's.


class Pass:
    """A pass is first `closed`, then `cancelled`, then `wound_down`. It is `recorded` last, or by an abort first."""

    def __init__(
        self,
        context: InstanceContext,
        request: Request,
        input: DoorInput,
        stored: dict[str, Step],
        *,
        replayable: bool,
        on_close: Callable[[Pass, Ending | None], None],
    ) -> None:
        self.context, self.request, self.input, self.replayable = context, request, input, replayable
        self.replay = Replay(stored)
        self.task: asyncio.Task[None] | None = None
        self.closed = False  # The function may start nothing more.
        self.cancelled = False  # Its tasks have been cancelled.
        self.wound_down = False  # Its code has ended, or has been given up on.
        self.recorded = False  # Its ending is in the store, so none of its results may follow.
        self.output_at: int | None = None
        self.steps: dict[str, Branch] = {}
        self.waits: dict[str, Branch] = {}
        self.effects: set[str] = set()  # Those of `steps` that are started effects.
        self._threads: set[asyncio.Future[Any]] = set()
        self.unsaved: dict[str, Step] = {}  # Nothing rests on these yet, so they ride with the next commit.
        self._halted: set[str] = set()  # Those of `steps` that are new effects, which may not start yet.
        self._names: set[str] = set()
        self._on_close = on_close
        self.began = self._heard_at = time.monotonic()
        self._gap_s: float = request.notes.get("gap", 0)  # The longest that a branch has spent between two verbs.
        self._catch_up_s = CATCH_UP_QUIET_S + self._gap_s
        self._grace_ends = math.inf  # When, on the monotonic clock, its effects are cancelled.
        self._stop_requested: asyncio.Event | None = None
        self._stall_timer: asyncio.TimerHandle | None = None
        self._reacting: asyncio.TimerHandle | None = None

    # Meeting what is stored

    def meet(self, name: str, kind: StepKind) -> Step | None:
        """Claim a name for this pass, and return what is stored under it."""
        if not isinstance(name, str) or not name:
            raise BadValueError(f"The name of a {kind} must be a string that is not empty, not {name!r}.")
        if name in self._names:
            raise BadValueError(
                f"The name {name!r} is used twice in one pass. Give each step its own, such as f'{{name}}-{{n}}'."
            )
        self._names.add(name)
        self._heard_at = time.monotonic()
        stored = self.replay.meet(name)
        if stored is not None and (stored.kind, stored.state) == ("step", "started"):
            stored = None  # It holds no result, only the place where new work begins.
        if stored is not None and stored.kind != kind:
            self.code_changed(f"{name!r} is stored with the kind {stored.kind}, and is now of the kind {kind}.")
        if stored is None and kind not in ("history", "steers"):
            self.replay.leave(name)
            self.replay.live = True
        return stored

    async def collect(self, name: str) -> None:
        """Return when the function may have the stored result of `name`."""
        self.replay.skip_inside(name)
        if self.replay.is_next(name) and not self.waits:
            self.replay.take(name)
        else:
            with self.working(name):
                await self.replay.wait_in_line(name)
        self.check_open()

    def note_gap(self, seconds: float) -> None:
        """Code between verbs runs on every pass, so a later one must give this branch that long to catch up."""
        if seconds > max(self._gap_s, _MIN_GAP_S) and not inside.get():
            # Waiting for a branch must not pass for a stall.
            self._gap_s = round(min(seconds, _MAX_GAP_S, self.context.options.stall_timeout / 2 or math.inf), 1)

    def code_changed(self, what: str) -> NoReturn:
        self.close(Ended("held", "code_changed", f"{what} Deploy code that fits the stored steps, then resume it."))
        raise Closed

    async def clear_to_start(self, name: str, *, match_effects: bool = True) -> None:
        """Return once `name`, which cannot be taken back, may start."""

        def caught_up() -> bool:
            quiet = time.monotonic() - self._heard_at > self._catch_up_s and self._all_halted()
            return self.closed or quiet or not self.replay.unmet_effects

        self._halted.add(name)
        try:
            if match_effects:
                await poll_until(caught_up, math.inf)
                if unmet := min(self.replay.unmet_effects, default=None):
                    self.code_changed(f"The new effect {name!r} would start, but the stored effect {unmet!r} is unmet.")
            # One that is part of a started effect goes ahead, or that one would be cut.
            if (
                self.replayable
                and self.context.stop.reason in ("drain", "park")
                and self.effects.isdisjoint(inside.get())
            ):
                await poll_until(lambda: self.closed or self._all_halted(), math.inf)
                self.close(Interrupted("drain"))
            self.check_open()
        finally:
            self._halted.discard(name)

    def _all_halted(self) -> bool:
        """Whether no step runs, but for halted effects and the steps that they were called from."""
        return self.steps.keys() <= self._halted.union(*(self.steps[name].inside for name in self._halted))

    # Storing

    async def commit(self, write: Callable[[Tx], T]) -> T:
        """Store something for the function, with the turn's state as it then is."""

        def job(tx: Tx) -> list[T]:
            if self.recorded:
                return []
            result = write(tx)
            self.review(tx)
            return [result]

        results = await self.context.store.commit(job)
        self._heard_at = time.monotonic()
        if not results:
            raise Closed
        return results[0]

    def save(self, tx: Tx, step: Step) -> None:
        """Store a step that the function has reached. One that has a result joins the line."""
        tx.save_step(self.request, step)
        if self._gap_s > self.request.notes.get("gap", 0):
            self.request.notes["gap"] = self._gap_s
            tx.save(self.request)
        if step.state != "started":
            self.unsaved.pop(step.name, None)
            # What is ahead of a sleep that woke the run was heard before the park.
            self.replay.line_up(step.name, fresh=step.kind != "sleep")
            if self.request.notes.pop("crashes", 0):
                tx.save(self.request)

    def review(self, tx: Tx) -> None:
        """Have the store catch up with what the pass is doing."""
        if self.closed:
            return
        self.save_unsaved(tx)
        if self.only_waits():
            self.record_wait(tx, self._wake_at())
        elif self.request.state != "running":
            tx.move_turn(self.request, "running")

    def save_unsaved(self, tx: Tx) -> None:
        unsaved, self.unsaved = self.unsaved, {}
        if asks := {step.name for step in unsaved.values() if step.kind == "ask"}:  # The function gave up on them.
            tx.close_asks(self.request, lambda ask: ask.name in asks)
        for step in unsaved.values():
            tx.save_step(self.request, step)

    def record_wait(self, tx: Tx, wake_at: int | None) -> None:
        if self.request.state != "waiting" or self.request.turn.get("wakeAt") != wake_at:
            self.context.note_work_ended()
            self.context.partial.save(tx)
            tx.move_turn(self.request, "waiting", wakeAt=wake_at)  # type: ignore[arg-type]
        # A wait inside a step is work that a crash cuts, though clients see the turn as waiting.
        if self.request.notes.get("working", False) != bool(self.steps):
            self.request.notes["working"] = bool(self.steps)
            tx.save(self.request)

    # What its branches are doing

    @contextlib.contextmanager
    def working(self, name: str) -> Iterator[None]:
        self.steps[name] = Branch(asyncio.current_task(), inside.get())
        try:
            yield
        finally:
            del self.steps[name]
            self.effects.discard(name)
            if self.waits:
                self.let_react()

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Around a read of the store, which has to wait if a commit is under way."""
        with self.working(name), contextlib.ExitStack() as stack:
            if not self.context.store.between_syncs:
                stack.enter_context(self.replay.keeping_places())
            yield

    @contextlib.contextmanager
    def waiting(self, name: str, deadline: int | None, answer: asyncio.Future[Step] | None = None) -> Iterator[None]:
        self.replay.leave(name)
        self.waits[name] = Branch(asyncio.current_task(), inside.get(), deadline, answer)
        if self._reacting or self.replay.unmet_waits:
            self.let_react()
        try:
            yield
        finally:
            self.waits.pop(name, None)
            self._heard_at = time.monotonic()
            if self.waits:
                self.let_react()

    def track_thread(self, finished: asyncio.Future[Any]) -> None:
        """A thread is work until it ends, even if its step was cancelled."""

        def forget(_: object) -> None:
            self._threads.discard(finished)
            if self.waits:
                self.let_react()

        self._threads.add(finished)
        finished.add_done_callback(forget)

    def track_abandoned(self, cancellation: BaseException) -> None:
        """The same for a thread that the turn's code had started by itself."""
        if has_ended := abandoned_thread(cancellation):
            self.track_thread(self.context.tasks.start(poll_until(has_ended, math.inf)))

    def let_react(self) -> None:
        """Put off calling the turn waiting. If it were parked or lost now, a branch would be left behind."""

        def over() -> None:
            self._reacting = None
            self.context.changes.notify()
            self.context.store.post(self.review)

        if self._reacting:
            self._reacting.cancel()
        # A stored wait that the replay has yet to reach may have an earlier deadline, or its answer.
        seconds = self._catch_up_s if self.replay.unmet_waits else REACTION_S
        self._reacting = self.context.loop.call_later(seconds, over)

    def take_answer(self, tx: Tx, step: Step) -> None:
        """An ask's answer is being stored. Its branch may be waiting, or a replay may not have reached it yet."""
        self._heard_at = time.monotonic()
        self.replay.line_up(step.name, fresh=True)
        if branch := self.waits.pop(step.name, None):
            answer = branch.answer
            assert answer is not None, "only an ask is answered"
            tx.after.append(lambda: resolve(answer, step))
        else:
            self.replay.expect(step)
        if self.waits:
            self.let_react()
        self.review(tx)

    def only_waits(self) -> bool:
        if not self.waits or self._reacting or self._threads:
            return False
        return not self.steps or self.steps.keys() <= {name for wait in self.waits.values() for name in wait.inside}

    def resting(self) -> bool:
        """Whether the process could go away without cutting anything."""
        return self.replayable and self.request.state == "waiting" and not self.steps and self.only_waits()

    def _wake_at(self) -> int | None:
        return min((wait.deadline for wait in self.waits.values() if wait.deadline is not None), default=None)

    def heard(self) -> None:
        self._heard_at = time.monotonic()
        self.output_at = self.context.clock.now_ms()

    def watch_for_stall(self) -> None:
        limit = self.context.options.stall_timeout
        if not limit:
            return
        silent = 0 if self.only_waits() else time.monotonic() - self._heard_at
        if silent < limit:
            self._stall_timer = self.context.loop.call_later(max(limit - silent, 0.001), self.watch_for_stall)
        else:
            self.close(Ended("failed", "stalled", f"The turn was silent for --stall-timeout ({limit:g} s)."))

    # Ending

    @property
    def stop_requested(self) -> asyncio.Event:
        if self._stop_requested is None:
            self._stop_requested = asyncio.Event()
            if self.closed:
                self._stop_requested.set()
        return self._stop_requested

    def check_open(self) -> None:
        if self.closed or self.context.store.fence:
            raise Closed

    async def cancel_branch(self) -> NoReturn:
        """End a branch of a closed pass. Any sooner, its task group could take a started effect down with it."""
        await asyncio.sleep(0)  # Or a loop that swallows cancellations would block the event loop.
        if self.effects.isdisjoint(inside.get()):
            await poll_until(lambda: self.cancelled or not self.effects, math.inf)
        raise asyncio.CancelledError

    def interrupt(self) -> None:
        """End the pass because the instance is stopping, and will wait no longer."""
        self.close(Rested(self._wake_at()) if self.resting() else Interrupted("drain"))
        self._grace_ends = 0

    def close(self, ending: Ending | None) -> None:
        """End the pass. The first ending stands. None means that the ending is stored already."""
        grace_s = self.context.options.abort_timeout / 2
        if self.closed:
            self._grace_ends = min(self._grace_ends, time.monotonic() + grace_s)
            return
        self.closed = True
        for timer in (self._stall_timer, self._reacting):
            if timer:
                timer.cancel()
        if not isinstance(ending, Rested):
            # What the function cancelled on its way out, it has not given up on: a retry finds those asks open.
            self.unsaved = {name: step for name, step in self.unsaved.items() if step.state != "dropped"}
        if self.replayable and isinstance(ending, Interrupted) and ending.cause != "drain":
            # Nobody has asked for a stop, and the retry would be held at an effect that was cut.
            grace_s = max(grace_s, self.context.options.stall_timeout or math.inf)
        self._grace_ends = time.monotonic() + grace_s
        self._on_close(self, ending)

    def has_code_running(self) -> bool:
        return bool(self.task or self.steps or self._threads or self.waits)

    async def wind_down(self) -> bool:
        """Give started effects their grace, then cancel everything. Returns whether all its code has ended."""
        self.stop_requested.set()
        await poll_until(lambda: not self.effects or time.monotonic() >= self._grace_ends, math.inf)
        self.cancelled = True
        branches = (*self.steps.values(), *self.waits.values())
        tasks = {task for task in (self.task, *(branch.task for branch in branches)) if task}
        before = {task: task.cancelling() for task in asyncio.all_tasks()}
        jobs = {task: pool_jobs(task) for task in before}
        # Task groups pass the cancellation on by themselves, and a second one would cut a `finally` block short.
        if self.task is not None:
            self.task.cancel()
            await settle()
        for task, cancellations in before.items():
            if task.cancelling() > cancellations:
                tasks.add(task)  # `gather` cancels all its branches, and waits only for the first.
            elif task in tasks:
                task.cancel()
        for job in {job for task in tasks for job in jobs.get(task, ())}:
            self.track_thread(self.context.tasks.start(poll_until(job.done, math.inf)))
        ends = time.monotonic() + self.context.options.abort_timeout
        # Some threads come to light only as their tasks end.
        await finish_within(self.context.options.abort_timeout, tasks)
        return await finish_within(max(ends - time.monotonic(), 0), [*tasks, *self._threads])
