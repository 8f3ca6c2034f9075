"""What a turn function is given: a few verbs that make an ordinary async function durable."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Concatenate, Final, Literal, ParamSpec, TypeAlias, TypeVar, cast

from pidd_serve.access.secrets import Secrets
from pidd_serve.door.inputs import DoorInput
from pidd_serve.errors import BadValueError, EffectInterrupted, StepFailed, TransientError, TurnFailed
from pidd_serve.options import Options, is_seconds
from pidd_serve.protocol.codec import canonical, decode, encode, encode_value, error_text
from pidd_serve.protocol.wire import Content, Json, encode_message
from pidd_serve.run.run import Run
from pidd_serve.store.rows import Step, StepKind
from pidd_serve.store.tx import Tx
from pidd_serve.turns import answers
from pidd_serve.turns.calls import bind, call, inside, new_step
from pidd_serve.turns.drops import await_drop, noting_drop
from pidd_serve.turns.endings import main_error
from pidd_serve.turns.passes import REACTION_S, Closed, Pass
from pidd_serve.turns.queue import Queue
from pidd_serve.turns.steers import read_input, take_steers
from pidd_serve.util import clock
from pidd_serve.util.tasks import resolve

P = ParamSpec("P")
T = TypeVar("T")
_Verb: TypeAlias = Callable[Concatenate["Turn", P], Coroutine[Any, Any, T]]

# When the current branch last came out of a verb, on the monotonic clock.
_left_verb_at: Final[contextvars.ContextVar[float]] = contextvars.ContextVar("left_verb_at")


def _verb(method: _Verb[P, T]) -> _Verb[P, T]:
    """In a pass that has closed, a verb neither starts nor returns: its caller is cancelled."""

    @functools.wraps(method)
    async def guarded(turn: Turn, /, *args: P.args, **kwargs: P.kwargs) -> T:
        pass_ = turn._pass  # noqa: SLF001
        if asyncio.get_running_loop() is not pass_.context.loop:
            raise BadValueError(
                f"t.{method.__name__} was awaited on another event loop. Make the function that calls it async."
            )
        try:
            pass_.check_open()
            pass_.note_gap(time.monotonic() - _left_verb_at.get(pass_.began))
            return await method(turn, *args, **kwargs)
        except Closed:
            pass
        finally:
            _left_verb_at.set(time.monotonic())
        await pass_.cancel_branch()

    return guarded


class Turn:
    def __init__(self, pass_: Pass, queue: Queue, *, after_failure: bool) -> None:
        self._pass, self._queue, self._context = pass_, queue, pass_.context
        self._after_failure = after_failure
        self._streamed = False  # It has streamed text that a replay would stream again.
        self._counts: dict[str, int] = {}
        self.request_id: str = pass_.input.request_id
        self.content: Content = pass_.input.content
        self.run: Run = pass_.context.run

    @property
    def text(self) -> str:
        return self._pass.input.text

    @functools.cached_property
    def secrets(self) -> Secrets:
        """For harnesses: what to keep from children, and to mask in their output."""
        return self._context.secrets()

    @property
    def options(self) -> Options:
        """For harnesses: the settings of this instance."""
        return self._context.options

    @property
    def stop_requested(self) -> asyncio.Event:
        """Set when the pass must end: ahead of its cancellation, which a started effect may be spared for a while."""
        return self._pass.stop_requested

    def adopt(self, pid: int, *, mark: str | None = None) -> None:
        """As `DoorContext.adopt`: the group is killed when the instance ends, however it ends."""
        self._context.state.children.adopt(pid, mark)

    async def kill(self, pid: int) -> None:
        """Kill an adopted child now, with its group and whatever has its mark, and wait for their end."""
        await self._context.state.children.kill_and_wait(pid)

    # Provisional output

    def stream(self, text: str) -> None:
        """Show a piece of the answer at once. It may be called from a step's thread."""
        self._delta("text", text)

    def think(self, text: str) -> None:
        """Like `stream`, for thinking."""
        self._delta("thinking", text)

    def emit(self, event: Json) -> None:
        """Send a provisional event: `message_update`, or `tool_execution_start`, `_update` or `_end`."""
        self._publish(self._context.provisional.job_for(event))

    def alive(self) -> None:
        """Say that a silent turn is making progress, so that it is not taken for stalled."""
        self._pass.heard()

    # Durable verbs

    @_verb
    async def step(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `fn` and store its result. It runs again only if it was cut midway."""
        pass_, bound = self._pass, bind("step", name, fn, args, kwargs)
        step, cause = await self._meet(name, "step"), None
        if step is None:
            # Noting the start lets a replay keep quiet about whatever was streamed before it.
            started = pass_.unsaved[name] = new_step(name, "step", "started")
            self._keep_streamed(name)
            with pass_.working(name), noting_drop(pass_, started):
                if pass_.request.state == "waiting":
                    await self._save(None)
                    pass_.check_open()
                step, cause = await self._call(started, bound)
                pass_.check_open()
                await self._save(step)
        return await self._result(step, cause)

    @_verb
    async def effect(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `fn` at most once, over all restarts, and store its result."""
        pass_, bound = self._pass, bind("effect", name, fn, args, kwargs)
        step, cause = pass_.meet(name, "effect"), None
        if step is None:
            with pass_.working(name):
                await pass_.clear_to_start(name)
                pass_.effects.add(name)
                step, cause = await self._run_effect(new_step(name, "effect", "started"), bound)
        return await self._result(step, cause)

    @_verb
    async def sleep(self, name: str, seconds: float) -> None:
        """Wait until a deadline that is stored once. The run may park meanwhile."""
        if not is_seconds(seconds):
            if not isinstance(seconds, int | float) or not seconds < 0:
                raise BadValueError(f"The sleep {name!r} needs a finite number of seconds, not {seconds!r}.")
            seconds = 0
        pass_ = self._pass
        stored = await self._meet(name, "sleep")
        if stored is not None and stored.state == "done":
            return await pass_.collect(name)
        deadline = decode(stored.value) if stored else clock.after_ms(self._context.clock.now_ms() + 1, seconds)
        step = new_step(name, "sleep", "started", deadline)
        with noting_drop(pass_, step):
            if deadline > self._context.clock.now_ms() and (stored or seconds):
                with pass_.waiting(name, deadline):
                    await self._save(None if stored else step)
                    await self._sleep_until(deadline)
            elif stored:
                pass_.replay.line_up(name, fresh=False)  # Other branches keep quiet until they have caught up.
            pass_.check_open()
            with pass_.working(name):
                await self._save(step._replace(state="done"))
        await pass_.collect(name)
        pass_.replay.live = True

    @_verb
    async def ask(
        self, name: str, question: Any, *, choices: Sequence[Any] | None = None, of: Literal["user"] | None = None
    ) -> Any:
        """Wait for `POST /answer`. The run may park meanwhile. With `choices`, any other answer is refused.

        A `chat` token sees and may answer only the asks that have `of="user"`.
        """
        pass_ = self._pass
        asked = {"question": question} if choices is None else {"question": question, "choices": choices}
        if of not in (None, "user"):
            raise BadValueError(f"The ask {name!r} has of={of!r}. Write of='user', or leave it out for an approval.")
        asked = decode(encode_value({**asked, "of": of} if of else asked, f"The question of the ask {name!r}"))
        if choices is not None and not (isinstance(asked["choices"], list) and asked["choices"]):
            raise BadValueError(f"The choices of the ask {name!r} must be a list of answers, not {choices!r}.")
        step = await self._meet(name, "ask")
        if step is not None and canonical(decode(step.value)["question"]) != canonical(asked["question"]):
            pass_.code_changed(f"The ask {name!r} is stored with another question.")
        if step is None or step.state == "started":
            step = await self._wait_for_answer(new_step(name, "ask", "started"), None if step else asked)
        elif not self._context.store.between_syncs:
            with pass_.reading(name):
                await self._context.store.view(lambda reads: None)  # The answer may be in the commit that is under way.
        await pass_.collect(name)
        return decode(step.value)["answer"]

    @_verb
    async def append_message(self, name: str, message: Json) -> int:
        """Append a message once over all passes, and return its entry's id. An assistant's ends the partial answer."""
        pass_ = self._pass
        kind, encoded = encode_message(message)
        step = pass_.meet(name, "message")
        new = new_step(name, "message", "done")

        def append(tx: Tx) -> Step:
            self._context.partial.append_message(tx, kind, encoded)
            if kind == "pi.assistant":
                answers.appended(tx, pass_.request)
            pass_.save(tx, done := new._replace(value=encode(tx.last_id)))
            return done

        if step is None:
            with pass_.working(name):
                if kind != "pi.assistant":
                    self._keep_streamed(name)
                step = await pass_.commit(append)
        await pass_.collect(name)
        return int(step.value)

    @_verb
    async def history(self, limit: int | None = None) -> list[Json]:
        """The newest messages of the conversation, oldest first, this turn's input included."""
        pass_, name, context = self._pass, self._next_name("history"), self._context
        step = pass_.meet(name, "history")
        if step is None:
            step = new_step(name, "history", "done", context.store.last_id)
            self._save_soon(step)
        with pass_.reading(name):
            entries = await self.run.entries(before=int(step.value) + 1, limit=limit, messages=True)
        return [entry["model"][0] for entry in entries]

    @_verb
    async def steers(self) -> list[DoorInput]:
        """The `steer` inputs that have come since the last call. They join this turn, and end with it."""
        pass_, name = self._pass, self._next_name("steers")
        step = pass_.meet(name, "steers")
        if step is not None:
            ids = decode(step.value)
            with pass_.reading(name):
                return await self._context.store.view(lambda reads: [read_input(reads, id) for id in ids])
        empty = new_step(name, "steers", "done", [])
        if not self._queue.has_steers():
            self._save_soon(empty)  # At the latest with the next steer.
            return []

        def take(tx: Tx) -> list[DoorInput]:
            if pass_.closed:
                return []
            inputs = take_steers(tx, self._queue, pass_.request)
            tx.save_step(pass_.request, empty._replace(value=encode(list(inputs))))
            return list(inputs.values())

        with pass_.working(name):
            taken = await pass_.commit(take)
        pass_.check_open()
        return taken

    @_verb
    async def hold_if_cut(self) -> None:
        """For the rest of this pass, act as with `replay=False`. Like a new effect, it halts a draining turn."""
        pass_, name = self._pass, self._next_name("hold")

        def store(tx: Tx) -> None:
            if not pass_.closed:
                pass_.replayable = pass_.request.notes["replay"] = False
                tx.save(pass_.request)

        with pass_.working(name):
            await pass_.clear_to_start(name, match_effects=False)
            await pass_.commit(store)
        pass_.check_open()

    # How they work

    async def _meet(self, name: str, kind: StepKind) -> Step | None:
        step = self._pass.meet(name, kind)
        if step is None or step.state != "dropped":
            return step
        return await await_drop(self._pass, step, after_failure=self._after_failure)

    async def _sleep_until(self, deadline: int) -> None:
        due: asyncio.Future[None] = self._context.loop.create_future()
        timer = self._context.timers.add(deadline, lambda: resolve(due, None))
        try:
            await due
        finally:
            self._context.timers.cancel(timer)

    async def _result(self, step: Step, cause: BaseException | None) -> Any:
        """A result always comes from its stored form, so that the first pass sees what a replay will."""
        await self._pass.collect(step.name)
        if step.state == "started":
            raise EffectInterrupted(step.name)
        value = decode(step.value)
        if step.state == "failed":
            raise StepFailed(step.name, value["type"], value["message"]) from cause
        self._keep_streamed(step.name)  # Steps that end together could not.
        return value

    async def _save(self, step: Step | None) -> None:
        """With None, only the turn's state is brought up to date."""
        if step is not None and step.state != "failed":  # One that failed may be resumed, and stream again.
            self._keep_streamed(step.name)
        await self._pass.commit(lambda tx: None if step is None else self._pass.save(tx, step))

    def _save_soon(self, read: Step) -> None:
        """A quick turn is spared the sync. A slow one must read the same after a crash, whatever has come since."""

        def save() -> None:
            if read.name in self._pass.unsaved and not self._pass.closed:
                self._context.store.post(self._pass.review)

        self._pass.unsaved[read.name] = read
        self._context.store.defer(lambda tx: None if self._pass.recorded else self._pass.save_unsaved(tx))
        self._context.loop.call_later(REACTION_S, save)

    def _keep_streamed(self, name: str) -> None:
        """What was streamed up to the verb `name` stands, unless it may be that of a step that could run again."""
        pass_ = self._pass

        def keep(tx: Tx) -> None:
            if not pass_.recorded:
                answers.keep(tx, self._context.partial, pass_.request)
                pass_.save_unsaved(tx)

        if self._streamed and not inside.get() and pass_.steps.keys() <= {name}:
            self._streamed = False
            self._context.store.post(keep)

    async def _run_effect(self, intent: Step, fn: Callable[[], Any]) -> tuple[Step, BaseException | None]:
        pass_, outcome, cause, intended = self._pass, intent, None, False

        def begin(tx: Tx) -> None:
            nonlocal intended
            if not pass_.closed and intent.name in pass_.effects:
                intended = True
                pass_.save(tx, intent)
                tx.mark_effect(pass_.request, intent.name, "started")

        def finish(tx: Tx) -> None:
            if intended:
                if not pass_.recorded:
                    pass_.save(tx, outcome)
                phase = {"started": "interrupted", "done": "done", "failed": "raised"}[outcome.state]
                tx.mark_effect(pass_.request, intent.name, phase)

        try:
            # The intent must reach the disk first. If we die during the call, the next pass finds an intent
            # with no result and raises EffectInterrupted, instead of charging a card a second time.
            self._keep_streamed(intent.name)
            await pass_.commit(begin)
            if not intended or pass_.recorded or self._context.store.fence:
                raise Closed
            outcome, cause = await self._call(intent, fn)
            self._keep_streamed(intent.name)
        finally:
            # The journal says how an effect ended even when its turn has been aborted meanwhile.
            stored = self._context.store.commit(finish)
        await stored
        pass_.heard()
        return outcome, cause

    async def _wait_for_answer(self, started: Step, asked: Json | None) -> Step:
        """`asked` is None if the ask is open already."""
        pass_, name = self._pass, started.name

        def open_ask(tx: Tx) -> None:
            if asked is not None and name in pass_.waits:
                id = tx.open_ask(pass_.request, name, cast(Any, asked))
                pass_.save(tx, started._replace(value=encode({"id": id, "question": asked["question"]})))

        answer: asyncio.Future[Step] = self._context.loop.create_future()
        with noting_drop(pass_, started), pass_.waiting(name, None, answer):
            self._keep_streamed(name)
            await pass_.commit(open_ask)
            return await answer

    async def _call(self, started: Step, fn: Callable[[], Any]) -> tuple[Step, BaseException | None]:
        """Run a step's or an effect's function. Returns the step to store, and what the function raised."""
        token = inside.set((*inside.get(), started.name))
        try:
            result = await call(fn, self._pass.track_thread)
            value = encode_value(result, f"The result of the {started.kind} {started.name!r}")
            return started._replace(state="done", value=value), None
        except asyncio.CancelledError as cancellation:
            self._pass.track_abandoned(cancellation)
            raise
        except (Exception, SystemExit) as raised:
            if self._pass.cancelled:  # It says more about the cancellation than about the work.
                raise asyncio.CancelledError from raised
            error = main_error(raised)
            if started.kind == "step" and isinstance(error, TransientError | TurnFailed | EffectInterrupted):
                raise
            failure = encode({"type": type(error).__name__, "message": error_text(error)})
            return started._replace(state="failed", value=failure), raised
        finally:
            inside.reset(token)

    def _next_name(self, verb: str) -> str:
        """These verbs take no name, so they are matched by their order within the step that calls them."""
        key = "\0".join(("", verb, *inside.get()[-1:]))
        self._counts[key] = self._counts.get(key, 0) + 1
        return f"{key}\0{self._counts[key]}"

    def _delta(self, type_: str, text: str) -> None:
        if not isinstance(text, str):
            raise BadValueError(f"Only a string can be streamed, not {type(text).__name__}.")
        if text:
            self._publish(lambda tx: self._context.provisional.add_delta(tx, type_, text))

    def _publish(self, job: Callable[[Tx], None]) -> None:
        pass_ = self._pass
        pass_.heard()
        if pass_.replay.live and not pass_.closed:
            self._streamed = True
            self._context.post(lambda tx: None if pass_.recorded else job(tx), writes=False)
