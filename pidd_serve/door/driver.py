"""The seam between the door and whatever runs its turns.

A plain `DoorHook` gets the driver in `plain.py`. `Turns` keeps its turns in the run's own store, so it brings a
driver of its own, which takes an input inside the transaction that admits it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

from pidd_serve.access.grants import Grant
from pidd_serve.door.context import InstanceContext
from pidd_serve.door.inputs import AbortResult, DoorInput
from pidd_serve.errors import BusyError
from pidd_serve.store.rows import Request, Step
from pidd_serve.store.tx import Tx


class Driver(Protocol):
    """Methods that take a `Tx` run as part of a job. When its work ends, it tells the context."""

    has_queue: bool  # It can keep an input for later, or for the next instance.

    def recover(self, tx: Tx, turns: list[Request], local_check: str) -> None:
        """Decide what becomes of the turns that earlier instances left open. No user code runs."""

    async def open(self) -> None:
        """Let the hook get ready."""

    def start(self, tx: Tx) -> None:
        """Begin or continue the stored work."""

    def busy(self) -> bool: ...

    def current(self) -> Request | None:
        """The turn that runs or waits."""

    def inbox(self) -> Sequence[Request]:
        """The queued turns, in the order in which they will run."""

    def queued(self) -> int: ...

    def later(self) -> int:
        """How many inputs wait for their `at`. They are last in the inbox, and do not count as queued."""

    def check_room(self, reject_if_busy: bool) -> None:
        """Refuse an input before anything is written."""

    def take(self, tx: Tx, request: Request, input: DoorInput, content: str) -> None:
        """Take an admitted input. `content` is its JSON. The request must be settled, now or later."""

    async def linger(self) -> None:
        """Hold back the reply to `wait: true` after the turn has ended, if the hook needs that."""

    async def abort(self, request_id: str | None, grant: Grant) -> AbortResult: ...

    def answer(self, tx: Tx, id: str, answer: Any, by: str | None) -> None: ...

    def signalled(self, tx: Tx, name: str) -> None:
        """A signal of this name has been stored."""

    def take_result(self, tx: Tx, step: Step) -> None:
        """The result of a call that the current turn has made is being stored."""

    def resume(self, tx: Tx, request_id: str, accept: bool) -> Request: ...

    def resting_until(self) -> float | None:
        """If the only work is a wait that needs no process: its deadline in epoch ms, or infinity."""

    def working(self) -> bool:
        """Whether user code is running, or about to, that a park would cut."""

    def draining(self) -> bool:
        """Whether there is work that a drain should still wait for."""

    async def cut(self) -> None:
        """Interrupt what is left, record it, and close the hook. Bounded."""


class DriverSource(ABC):
    """What an `App` may be given in place of a plain hook. It may serve many instances, each with a driver."""

    @abstractmethod
    def driver(self, context: InstanceContext) -> Driver: ...


def busy_error() -> BusyError:
    return BusyError(
        "The run is busy. Send the same requestId again later, or use whenBusy: followUp.", status="REJECTED_BUSY"
    )
