"""Plain hooks: the protocol that one follows, and the handle that the door gives it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from pidd_serve.door.context import InstanceContext
from pidd_serve.door.inputs import AbortResult, DoorInput, StopReason
from pidd_serve.protocol.wire import Json
from pidd_serve.run.run import Run

if TYPE_CHECKING:
    import anyio


class GiveUpSignal:
    """Whether the door still waits for one call of a hook. anyio is loaded only if the hook asks for the event."""

    __slots__ = ("_event", "_given_up")

    def __init__(self) -> None:
        self._event: anyio.Event | None = None
        self._given_up = False

    def event(self) -> anyio.Event:
        if self._event is None:
            import anyio

            self._event = anyio.Event()
            if self._given_up:
                self._event.set()
        return self._event

    def give_up(self) -> None:
        self._given_up = True
        if self._event is not None:
            self._event.set()


class DoorContext:
    """A hook's handle on its instance. It stays usable after the call that it came with."""

    __slots__ = ("_context", "_emit", "_request_id", "_signal")

    def __init__(
        self,
        context: InstanceContext,
        emit: Callable[[Json, str | None], None],
        signal: GiveUpSignal,
        request_id: str | None = None,
    ) -> None:
        self._context, self._emit, self._signal, self._request_id = context, emit, signal, request_id

    @property
    def run(self) -> Run:
        """The `Run`."""
        return self._context.run

    @property
    def stopping(self) -> StopReason | None:
        """None, or why the instance is stopping: "drain", "park", "release" or "fence".

        It lets `abort` tell a stop from a user.
        """
        return self._context.stop.reason

    @property
    def signal(self) -> anyio.Event:
        """An `anyio.Event`, set when the door stops waiting for this call."""
        return self._signal.event()

    def emit(self, event: Json) -> None:
        """Send an event to the streams, in order with the entries, from any thread.

        It is `run_start`, `run_end` or a provisional event.
        """
        self._emit(event, self._request_id)

    def adopt(self, pid: int, *, mark: str | None = None) -> None:
        """Have a process group killed when the instance ends, however it ends.

        `mark` is a `NAME=value` pair in the child's environment. Processes that have it are killed too.
        """
        self._context.state.children.adopt(pid, mark)


class DoorHook(Protocol):
    """Takes the inputs that the door admits. It may also have `async def open(self, ctx)`."""

    harness: str

    async def submit(self, input: DoorInput, ctx: DoorContext) -> bool:
        """Return True once the input is taken, or False if busy. The turn runs on."""
        ...

    async def abort(self, ctx: DoorContext) -> AbortResult:
        """Stop the turn, drop your queue, and return "aborted" or "idle"."""
        ...

    async def close(self) -> None:
        """Called once, when the instance stops."""
        ...

    def busy(self) -> bool:
        """True from taking an input until no work is left. It is called often, so keep it cheap."""
        ...
