"""What an app gives the door, and what the door gives a hook."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Literal, Protocol, TypeAlias

from pidd_serve.errors import UsageError
from pidd_serve.protocol.wire import Content, Json, WhenBusy, text_of

if TYPE_CHECKING:
    import anyio

    from pidd_serve.door.context import InstanceContext
    from pidd_serve.run.run import Run

StopReason: TypeAlias = Literal["drain", "park", "release", "fence"]
AbortResult: TypeAlias = Literal["aborted", "idle"]


class DoorInput:
    """One admitted input."""

    __slots__ = ("content", "request_id", "when_busy")

    def __init__(self, request_id: str, content: Content, when_busy: WhenBusy = "followUp") -> None:
        self.request_id, self.content, self.when_busy = request_id, content, when_busy

    @property
    def text(self) -> str:
        return text_of(self.content)

    def __repr__(self) -> str:
        return f"DoorInput({self.request_id!r}, {self.content!r}, {self.when_busy!r})"


class DoorContext:
    """A hook's handle on its instance. It stays usable after the call that it came with."""

    __slots__ = ("_emit", "_given_up", "_request_id", "_signal", "_stage")

    def __init__(
        self, stage: InstanceContext, emit: Callable[[Json, str | None], None], request_id: str | None = None
    ) -> None:
        self._stage, self._emit, self._request_id = stage, emit, request_id
        self._signal: anyio.Event | None = None
        self._given_up = False

    @property
    def run(self) -> Run:
        return self._stage.run

    @property
    def stopping(self) -> StopReason | None:
        """Why the instance is stopping, if it is. Lets `abort` tell a stop from a user."""
        return self._stage.stopping

    @property
    def signal(self) -> anyio.Event:
        """Set when the door stops waiting for this call."""
        if self._signal is None:
            import anyio

            self._signal = anyio.Event()
            if self._given_up:
                self._signal.set()
        return self._signal

    def emit(self, event: Json) -> None:
        """Send `run_start`, `run_end` or a provisional event to the streams, in order with the entries."""
        self._emit(event, self._request_id)

    def adopt(self, pid: int, *, mark: str | None = None) -> None:
        """Have a process group killed when the instance ends, however it ends.

        `mark` is a `NAME=value` pair in the child's environment. Processes that have it are killed too.
        """
        self._stage.run._children.adopt(pid, mark)

    def _give_up(self) -> None:
        self._given_up = True
        if self._signal is not None:
            self._signal.set()


class DoorHook(Protocol):
    """Takes the inputs that the door admits. It may also have `async def open(self, ctx)`."""

    harness: str

    async def submit(self, input: DoorInput, ctx: DoorContext) -> bool:
        """Return True once the input is taken, or False if busy. The turn runs on."""
        ...

    async def abort(self, ctx: DoorContext) -> AbortResult: ...

    async def close(self) -> None: ...

    def busy(self) -> bool: ...


class App:
    """A hook, and the async callbacks around it. Each is given the `Run`.

    `seed` fills a new run, once. `on_open` runs in every instance, before any turn. `on_wake` runs when a
    `set_wake` deadline is due.
    """

    def __init__(
        self,
        hook: DoorHook,
        seed: Callable[[Run], Awaitable[object]] | None = None,
        on_open: Callable[[Run], Awaitable[object]] | None = None,
        on_wake: Callable[[Run], Awaitable[object]] | None = None,
    ) -> None:
        if isinstance(hook, type):
            raise UsageError(f"App needs an instance of the hook: write App(hook={hook.__name__}()).")
        for method in ("submit", "abort", "close", "busy"):
            if not callable(getattr(hook, method, None)):
                raise UsageError(
                    f"The hook has no {method} method. Give it the four methods of a DoorHook, "
                    "or wrap a turn function in Turns(...)."
                )
        if inspect.iscoroutinefunction(hook.busy):
            raise UsageError("The hook's busy must be a plain method. Write def busy(self), without async.")
        self.hook, self.seed, self.on_open, self.on_wake = hook, seed, on_open, on_wake

    @property
    def harness(self) -> str:
        return str(getattr(self.hook, "harness", type(self.hook).__name__))
