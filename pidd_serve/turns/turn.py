"""What a turn function is given: a few verbs that make an ordinary async function durable."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, ParamSpec, TypeVar, overload

from pidd_serve.access.secrets import Secrets
from pidd_serve.door.inputs import DoorInput
from pidd_serve.errors import BadValueError
from pidd_serve.options import Options, StrPath
from pidd_serve.protocol.attachments import files_of
from pidd_serve.protocol.wire import Content, Json
from pidd_serve.run.run import Run
from pidd_serve.store.tx import Tx
from pidd_serve.turns.queue import Queue
from pidd_serve.turns.replay.passes import Pass
from pidd_serve.turns.verbs.calls import EffectCall, StepCall
from pidd_serve.turns.verbs.conversation import AppendMessage, History, HoldIfCut, Steers, keep_history
from pidd_serve.turns.verbs.receive import Receive
from pidd_serve.turns.verbs.waits import Ask, Sleep

P = ParamSpec("P")
T = TypeVar("T")


class Turn:
    """What a turn function is given. It has the input's `request_id`, `content` and `data`, the `run`, and `by`, the
    subject of the sender's token.
    """

    def __init__(self, pass_: Pass, input: DoorInput, queue: Queue) -> None:
        self._pass, self._input, self._queue, self._context = pass_, input, queue, pass_.context
        self.request_id: str = input.request_id
        self.content: Content = input.content
        self.data: Any = input.data  # The JSON that came with the input, or None.
        pass_.data = input.data
        self.by: str | None = input.by  # The `sub` of the token that submitted it.
        self.run: Run = pass_.context.run

    @property
    def text(self) -> str:
        """The input's text blocks, joined by line breaks."""
        return self._input.text

    @property
    def files(self) -> list[str]:
        """The paths in `work/` of the files that the input attaches."""
        return files_of(self.content)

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
        """An `asyncio.Event`, set before the pass is cancelled.

        A started effect may be spared that cancellation for a while.
        """
        return self._pass.life.stop_requested

    def adopt(self, pid: int, *, mark: str | None = None) -> None:
        """As `DoorContext.adopt`."""
        self._context.state.children.adopt(pid, mark)

    async def kill(self, pid: int) -> None:
        """Kill an adopted child now, with its descendants.

        Those are its group and whatever has its mark. It waits for their end.
        """
        await self._context.state.children.kill_and_wait(pid)

    # Provisional output

    def stream(self, text: str) -> None:
        """Show a piece of the answer at once, from any thread."""
        self._delta("text", text)

    def think(self, text: str) -> None:
        """Like `stream`, for thinking."""
        self._delta("thinking", text)

    def emit(self, event: Json) -> None:
        """Send a provisional event: `message_update`, or `tool_execution_start`, `_update` or `_end`."""
        self._publish(self._context.provisional.job_for(event))

    def alive(self) -> None:
        """Put off `--stall-timeout` in a silent turn, as each verb does."""
        self._pass.resting.alive()

    # Durable verbs. Once the pass is ending, a verb neither starts nor returns: its caller is cancelled.

    @overload
    async def step(self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    async def step(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    async def step(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `fn` and store its result. It runs again only if it was cut midway, or raised `TransientError`.

        The result is JSON, or on every pass of the type that `fn`'s return annotation names.
        """
        return await self._pass.perform(StepCall(self._pass, name, fn, args, kwargs))

    @overload
    async def effect(self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    async def effect(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    async def effect(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `fn` at most once, over all restarts, and store its result."""
        return await self._pass.perform(EffectCall(self._pass, name, fn, args, kwargs))

    async def sleep(self, name: str, seconds: float) -> None:
        """Wait until a deadline that is stored once.

        The run may park meanwhile.
        """
        await self._pass.perform(Sleep(self._pass, name, seconds))

    async def ask(
        self,
        name: str,
        question: Any,
        *,
        choices: Sequence[Any] | None = None,
        of: Literal["user"] | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Wait for `POST /answer`, which must be among any `choices`. With `of="user"`, a `chat` token may answer.

        Any other ask needs the scope `approve`. The run may park meanwhile. After `timeout` seconds the ask closes, and
        this raises `TimeoutError`, on every pass.
        """
        return await self._pass.perform(Ask(self._pass, name, question, choices, of, timeout))

    async def receive(self, name: str, signal: str, *, timeout: float | None = None) -> Any:
        """Wait for the oldest signal named `signal`, and return its data.

        The run may park meanwhile. After `timeout` seconds this raises `TimeoutError`, on every pass.
        """
        return await self._pass.perform(Receive(self._pass, name, signal, timeout))

    async def call(self, name: str, run: str, content: Content, *, data: Any = None) -> Any:
        """Submit to another run exactly once, and return its answer.

        It needs a host, and this run may park meanwhile. The answer is its data if it has some, or else its text.
        Raises `StepFailed` if there will be no answer.
        """
        from pidd_serve.turns.verbs.other_runs import Call

        return await self._pass.perform(Call(self._pass, name, run, content, data))

    async def send(self, name: str, run: str, content: Content, *, data: Any = None) -> str:
        """Like `call`, but return the new `requestId` without waiting for the turn.

        The input is stored in this run by then.
        """
        from pidd_serve.turns.verbs.other_runs import Send

        request_id: str = await self._pass.perform(Send(self._pass, name, run, content, data))
        return request_id

    async def append_message(self, name: str, message: Json) -> int:
        """Append a message once over all passes, and return its entry's id.

        An assistant's message ends the partial answer.
        """
        id: int = await self._pass.perform(AppendMessage(self._pass, name, message))
        return id

    async def attach(self, name: str, path: StrPath) -> None:
        """Attach a file of `work/` to the answer.

        It is a step, which fails if there is no such file.
        """
        from pidd_serve.turns.verbs.attach import attach, path_text

        await self.step(name, attach, self._pass, path_text(path))

    async def history(self, limit: int | None = None) -> list[Json]:
        """The newest messages of the conversation, oldest first, this turn's input included."""
        messages: list[Json] = await self._pass.perform(History(self._pass, limit))
        return messages

    def keep_history(self, count: int) -> None:
        """For harnesses that read `run.entries`: prune none of the newest messages while this turn can go on."""
        keep_history(self._pass, count)

    async def steers(self) -> list[DoorInput]:
        """The `steer` inputs that have come since the last call. They join this turn, and end with it."""
        inputs: list[DoorInput] = await self._pass.perform(Steers(self._pass, self._queue))
        return inputs

    async def hold_if_cut(self) -> None:
        """Act as with `replay=False` for the rest of this pass.

        Like a new effect, it halts a draining turn.
        """
        await self._pass.perform(HoldIfCut(self._pass))

    def _delta(self, type_: str, text: str) -> None:
        if not isinstance(text, str):
            raise BadValueError(f"Only a string can be streamed, not {type(text).__name__}.")
        if text:
            self._publish(lambda tx: self._context.provisional.add_delta(tx, type_, text))

    def _publish(self, job: Callable[[Tx], None]) -> None:
        pass_ = self._pass
        pass_.resting.alive()
        if pass_.is_running():
            pass_.output.publish(job, pass_.scope())
