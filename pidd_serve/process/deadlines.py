"""How long a connection waits for its client. Each timer exists only while there is something to wait for."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import Final

from pidd_serve.limits import CLIENT_TIMEOUT_S, MIN_BODY_BYTES_PER_S

# The kernel gives no notice when a client reads only a part of what is buffered, so we have to look.
_LOOKS_PER_TIMEOUT: Final = 10


class SendDeadline:
    """The time that a client has to send: its next request, the rest of a head, or more of a body.

    Moving the deadline only notes the time. A timer that then fires early sets itself again, so a busy connection
    does not pay for a timer with each request.
    """

    __slots__ = ("_loop", "_on_expiry", "_since", "_timer")

    def __init__(self, loop: asyncio.AbstractEventLoop, on_expiry: Callable[[], None]) -> None:
        self._loop, self._on_expiry = loop, on_expiry
        self._since: float | None = None
        self._timer: asyncio.TimerHandle | None = None

    def restart(self) -> None:
        self._since = time.monotonic()
        if self._timer is None:
            self._timer = self._loop.call_later(CLIENT_TIMEOUT_S, self._check)

    def extend(self, received_bytes: int) -> None:
        """A body earns time as it arrives, but cannot save up more than a full timeout."""
        if self._since is not None:
            self._since = min(self._since + received_bytes / MIN_BODY_BYTES_PER_S, time.monotonic())

    def suspend(self) -> None:
        self._since = None

    def cancel(self) -> None:
        """For a connection that has closed. It also drops the references that would keep that in memory."""
        if self._timer:
            self._timer.cancel()
        self._since, self._timer, self._on_expiry = None, None, _do_nothing

    def used_s(self) -> float:
        return 0.0 if self._since is None else time.monotonic() - self._since

    def _check(self) -> None:
        self._timer = None
        if self._since is None:
            return
        if (left_s := CLIENT_TIMEOUT_S - self.used_s()) > 0:
            self._timer = self._loop.call_later(left_s, self._check)
        else:
            self._on_expiry()


class ReadDeadline:
    """Aborts a connection whose client has stopped reading what is buffered for it."""

    __slots__ = ("_loop", "_read_at", "_timeout_s", "_timer", "_transport", "_unsent")

    def __init__(self, loop: asyncio.AbstractEventLoop, transport: asyncio.WriteTransport) -> None:
        self._loop, self._transport = loop, transport
        self._timeout_s = CLIENT_TIMEOUT_S
        self._timer: asyncio.TimerHandle | None = None
        self._unsent, self._read_at = 0, 0.0

    def start(self) -> None:
        self._unsent, self._read_at = self._transport.get_write_buffer_size(), time.monotonic()
        self._look_later()

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def set_timeout(self, seconds: float) -> None:
        self._timeout_s = seconds
        if self._timer:
            self._look_later()

    def _look_later(self) -> None:
        self.cancel()
        self._timer = self._loop.call_later(self._timeout_s / _LOOKS_PER_TIMEOUT, self._look)

    def _look(self) -> None:
        unsent, now = self._transport.get_write_buffer_size(), time.monotonic()
        if unsent != self._unsent:
            self._unsent, self._read_at = unsent, now
        if now - self._read_at > self._timeout_s:
            self._transport.abort()
        else:
            self._look_later()


def _do_nothing() -> None:
    pass
