"""Serves an ASGI app on a listener, and ends without losing a connection that it accepted.

The accept loop is our own: an event loop's drops a connection that it accepts just as its server closes.
"""

from __future__ import annotations

import asyncio
import contextlib
import errno
import math
import os
import resource
import socket
import time
from typing import Final, cast

from uvicorn.config import Config
from uvicorn.server import ServerState

from pidd_serve.http.call import Asgi
from pidd_serve.limits import FIRST_BYTE_GRACE_S
from pidd_serve.process.connection import Connection
from pidd_serve.process.listen import Listener
from pidd_serve.util import logs
from pidd_serve.util.tasks import Tasks, finish_within, poll_until

_SWEEP_S: Final = 1.0
_ACCEPTS_AT_ONCE: Final = 128
_ACCEPT_RETRY_S: Final = 0.1
# Clients may not take the last descriptors: turns, imports and the killing of children need some.
_RESERVED_DESCRIPTORS: Final = 128
# At the end, a client that has stopped reading gets this long, and all of them together get the next.
_LAST_READ_S: Final = 0.2
_LAST_REPLIES_S: Final = FIRST_BYTE_GRACE_S + 0.5


class Server:
    def __init__(self, listener: Listener, app: Asgi) -> None:
        self._listener, self.inherited = listener, listener.inherited
        self._loop = asyncio.get_running_loop()
        self._config = Config(
            app,
            http=Connection,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            proxy_headers=False,
        )
        self._state = ServerState()
        self._connections = cast(set[Connection], self._state.connections)
        self._tasks = Tasks()
        self._arriving = 0
        self._accepting = True
        self._starved = False
        self._last_call: float | None = None  # Until then, a connection that has sent nothing is waited for.
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._room = math.inf if limit == resource.RLIM_INFINITY else limit - min(_RESERVED_DESCRIPTORS, limit // 2)
        listener.socket.setblocking(False)
        self._watch_listener()
        self._tasks.start(self._sweep())

    def accept_waiting(self, most: int = _ACCEPTS_AT_ONCE) -> None:
        for _ in range(most if self._accepting else 0):
            try:
                if len(self._connections) + self._arriving >= self._room:
                    raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
                client, _ = self._listener.socket.accept()
            except BlockingIOError:
                return
            except ConnectionError:
                continue
            except OSError as error:
                # Out of descriptors or memory. The connections wait in the kernel's queue until some close.
                if not self._starved:
                    logs.warning("cannot accept", cause=error.strerror)
                self._starved = True
                self._loop.remove_reader(self._listener.socket.fileno())
                self._loop.call_later(_ACCEPT_RETRY_S, self._watch_listener)
                return
            self._arriving += 1
            self._tasks.start(self._attach(client))

    def stop_accepting(self) -> None:
        """On a socket that a host holds too, later connections queue for the next instance."""
        if self._accepting:
            self._accepting = False
            self._last_call = None
            self.call_last()
            self._loop.remove_reader(self._listener.socket.fileno())
            self._listener.close()  # If the host has died, its successor needs the address.

    def call_last(self) -> None:
        """We mean to leave. On a host's socket, those who have sent nothing yet get their grace from the first call."""
        if self.inherited and self._last_call is None:
            self._last_call = time.monotonic() + FIRST_BYTE_GRACE_S

    def stay(self) -> None:
        self._last_call = None

    def engaged(self) -> bool:
        """Whether a request is open, or a new connection may be about to send one."""
        now = time.monotonic()
        return bool(self._arriving) or any(self._waits_for(connection, now) for connection in self._connections)

    def close_idle(self) -> None:
        now = time.monotonic()
        for connection in list(self._connections):
            if not self._waits_for(connection, now):
                connection.transport.close()
            elif connection.blocked_for(now) > _LAST_READ_S:
                connection.transport.abort()

    async def close(self) -> None:
        """Finish the connections that were accepted, within a bound."""

        def finished() -> bool:
            self.close_idle()
            return not self.engaged()

        self.stop_accepting()
        await poll_until(finished, _LAST_REPLIES_S)
        for connection in list(self._connections):
            connection.transport.abort()
        self._tasks.cancel()
        await finish_within(_LAST_READ_S, self._state.tasks)

    def _waits_for(self, connection: Connection, now: float) -> bool:
        return connection.engaged(now) or (connection.cycle is None and now < (self._last_call or 0))

    def _watch_listener(self) -> None:
        if self._accepting:
            self._loop.add_reader(self._listener.socket.fileno(), self.accept_waiting)

    def _connect(self) -> Connection:
        connection = Connection(self._config, self._state, {}, self._loop)
        connection.access_log = False
        return connection

    async def _attach(self, client: socket.socket) -> None:
        try:
            with contextlib.suppress(OSError):  # The client has gone already.
                await self._loop.connect_accepted_socket(self._connect, client)
                return
            client.close()
        finally:
            self._arriving -= 1

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_S)
            self._starved, now = False, time.monotonic()
            for connection in list(self._connections):
                connection.close_if_silent(now)
