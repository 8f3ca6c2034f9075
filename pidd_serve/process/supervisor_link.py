"""The line between a supervisor and the instance that it started.

A stop travels on it, not as a signal: Ctrl-C reaches both processes, and a forwarded copy would count as the
second signal that skips the drain. It also tells an instance that its supervisor was killed.
"""

from __future__ import annotations

import contextlib
import select
import socket
from collections.abc import Callable
from typing import Final

from pidd_serve.protocol.codec import encode

# Holds "LISTENER_FD LINK_FD ADDRESS".
LINK_VARIABLE: Final = "PIDD_SUPERVISOR"
# Set by a supervisor that has seen the run open. It holds the words that say how to start afresh.
IF_LOST_VARIABLE: Final = "PIDD_IF_LOST"
DRAIN, HURRY = b"d", b"h"
# One or two deaths may be chance, and the next instance then serves the clients that wait.
DEATHS_BEFORE_REFUSING: Final = 3


def how_it_ended(exit_code: int) -> str:
    return f"was killed by signal {-exit_code}" if exit_code < 0 else f"exited {exit_code}"


class Lifeline:
    """What an instance's watchdog listens to. This one says only that the other end has gone."""

    poll_for = 0  # The end of a socket is reported without being asked for.

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.on_order: Callable[[], None] = lambda: None  # Called on the event loop after each `read_order`.

    def read_order(self) -> bytes:
        return b""


class SupervisorLink(Lifeline):
    """The instance's end."""

    poll_for = select.POLLIN

    def __init__(self, fd: int) -> None:
        super().__init__(fd)
        self.socket = socket.socket(fileno=fd)
        self.socket.set_inheritable(False)
        self.closing = False  # The supervisor is stopping, so no instance will follow this one.
        self.gone = False

    def report(self, **news: object) -> None:
        with contextlib.suppress(OSError):
            self.socket.sendall(encode(news).encode() + b"\n")

    def read_order(self) -> bytes:
        """DRAIN, HURRY, or nothing if the supervisor has gone."""
        try:
            order = self.socket.recv(1)
        except OSError:
            order = b""
        self.closing, self.gone = self.closing or bool(order), not order
        return order
