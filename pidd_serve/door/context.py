"""What the door and its driver share for the life of one instance."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any, Final, TypeAlias

from pidd_serve.door.feed import Feed
from pidd_serve.door.hook import StopReason
from pidd_serve.errors import BadValueError, FencedError, ParkingError, ReleasedError, UnavailableError
from pidd_serve.limits import HALF_ANSWER_SAVE_INTERVAL_S, HALF_ANSWER_UNSAVED_CHARS, MAX_CONTENT_INDEX
from pidd_serve.options import Options
from pidd_serve.protocol import process_loss
from pidd_serve.protocol.codec import encode_value
from pidd_serve.protocol.wire import Json
from pidd_serve.run.run import Run
from pidd_serve.store.tx import Tx
from pidd_serve.util import clock, logs
from pidd_serve.util.tasks import Tasks, finish_within

_TOOL_EVENTS: Final = ("tool_execution_start", "tool_execution_update", "tool_execution_end")
_DELTAS: Final = ("text_delta", "thinking_delta")
_Order: TypeAlias = tuple[Callable[[], Awaitable[Any]], "asyncio.Future[tuple[Any, BaseException | None]]"]


class InstanceContext:
    def __init__(self, run: Run, options: Options, harness: str, stop: Callable[[StopReason], None]) -> None:
        self.run, self.options, self.harness = run, options, harness
        self.store, self.half = run._store, run._half
        self.feed = Feed()
        self.tokens: tuple[str, ...] = ()
        self.tasks = Tasks()
        self.home = LifespanTask(self.tasks)
        self.loop = asyncio.get_running_loop()
        self.stopping: StopReason | None = None
        self.stuck: FencedError | None = None  # Set when user code that we cancelled is still running.
        self.stop = stop
        self.worked_at = 0.0  # When work last ended, on the monotonic clock.
        self._opened_at = time.monotonic()
        self._thread = threading.get_ident()
        self._save_timer: asyncio.TimerHandle | None = None

    def post(self, job: Callable[[Tx], object], *, writes: bool = True) -> None:
        """`Store.post`, from any thread."""
        if threading.get_ident() == self._thread:
            self.store.post(job, writes=writes)
        elif not self.loop.is_closed():
            self.loop.call_soon_threadsafe(lambda: self.store.post(job, writes=writes))

    def add_delta(self, tx: Tx, type_: str, text: str, index: int | None = None) -> None:
        """Publish a piece of the half answer, and see that it is saved before long."""
        half = self.half
        before = half.unsaved_chars
        half.add(tx, type_, text, index)
        if before <= HALF_ANSWER_UNSAVED_CHARS < half.unsaved_chars:
            self.store.post(half.save)
        elif self._save_timer is None:
            self._save_timer = self.loop.call_later(HALF_ANSWER_SAVE_INTERVAL_S, self._save_half)

    def provisional(self, event: Json) -> Callable[[Tx], None]:
        """Check a user's provisional event, and return the job that publishes it."""
        type_ = event.get("type") if isinstance(event, dict) else None
        if type_ == "message_start":
            message = event.get("message")
            # Only an assistant's message is streamed. Any other is announced as it is appended.
            streamed = not isinstance(message, dict) or message.get("role", "assistant") == "assistant"
            return self.half.start if streamed else lambda tx: None
        if type_ in _TOOL_EVENTS:
            encoded = encode_value(event, f"The {type_} event")
            return lambda tx: tx.events.append(encoded)
        if type_ != "message_update":
            raise BadValueError(
                f"Cannot emit {type_!r}. An event is a dict whose type is message_start, message_update, "
                f"{', '.join(_TOOL_EVENTS)}, or from a hook run_start or run_end. Appending a message ends it."
            )
        changes = event.get("changes")
        if not isinstance(changes, list) or not all(map(_is_change, changes)):
            raise BadValueError(
                f"A message_update needs changes: a list of {{type: {' or '.join(_DELTAS)}, delta: a string, "
                f"contentIndex: 0 to {MAX_CONTENT_INDEX}}}."
            )
        deltas = [(each["type"].removesuffix("_delta"), each["delta"], each.get("contentIndex")) for each in changes]

        def publish(tx: Tx) -> None:
            for delta in deltas:
                self.add_delta(tx, *delta)

        return publish

    def observed_loss(self, local_check: str, *, replaced: bool, last_output_at: int | None) -> Json:
        return process_loss.observed(
            local_check,
            replaced=replaced,
            uptime_ms=int((time.monotonic() - self._opened_at) * 1000),
            output_age_ms=None if last_output_at is None else clock.now_ms() - last_output_at,
        )

    async def call_bounded(self, what: str, call: Callable[[], Awaitable[Any]]) -> tuple[Any, BaseException | None]:
        """Call a hook's `abort` or `close`. Returns its result, or what it raised, or a `TimeoutError`."""
        task = self.tasks.start(caught(self.home.call, call) if what == "close" else caught(call))
        if not await finish_within(self.options.abort_timeout, [task]):
            logs.warning(f"door {what} timed out", harness=self.harness, seconds=self.options.abort_timeout)
            return None, Overrun()
        result, error = task.result()
        if error is not None:
            logs.error(f"door {what} failed", None if isinstance(error, FencedError) else error, harness=self.harness)
        return result, error

    def _save_half(self) -> None:
        self._save_timer = None
        if self.half.unsaved_chars:
            self.store.post(self.half.save)


class LifespanTask:
    """The one task in which an app is opened and closed.

    anyio's task groups, and the clients built on them, can only be left by the task that entered them.
    """

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        self._next: asyncio.Future[_Order] | None = None

    async def call(self, call: Callable[..., Awaitable[Any]], *args: object) -> Any:
        """Like awaiting `call(*args)`. If the last call's task was cancelled or is still busy, a new one does it."""
        if self._next is None or self._next.done():
            self._next = self._loop.create_future()
            self._task = self._tasks.start(self._live(self._next))
        task, outcome = self._task, self._loop.create_future()
        self._next.set_result((lambda: call(*args), outcome))
        try:
            await asyncio.wait([task, outcome], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.wait([task])
            raise
        result, error = outcome.result() if outcome.done() else (None, asyncio.CancelledError())
        if error is not None:
            raise error
        return result

    async def _live(self, order: asyncio.Future[_Order]) -> None:
        task = self._task
        while True:
            call, outcome = await order
            outcome.set_result(await caught(call))
            if task.cancelling():  # `caught` has swallowed that.
                return
            order = self._next = self._loop.create_future()


class Overrun(TimeoutError):
    """A hook's call is still running at its bound."""


def stopping_error(stage: InstanceContext) -> UnavailableError:
    if stage.stopping in ("park", "drain") and not stage.store.fence:
        return ParkingError("This instance is stopping. Send the same request again; the next one will answer it.")
    return ReleasedError("This instance has given the run up. Send the same request to its next instance.")


async def caught(call: Callable[..., Awaitable[Any]], *args: object) -> tuple[Any, BaseException | None]:
    """Call user code as the body of a task. Nothing that it raises gets out, not even `SystemExit`."""
    try:
        return await call(*args), None
    except GeneratorExit:
        raise
    except BaseException as error:
        return None, error


def _is_change(change: object) -> bool:
    if not isinstance(change, dict) or change.get("type") not in _DELTAS or not isinstance(change.get("delta"), str):
        return False
    index = change.get("contentIndex", 0)
    return type(index) is int and 0 <= index <= MAX_CONTENT_INDEX
