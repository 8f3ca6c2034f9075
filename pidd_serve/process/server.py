"""Serves an ASGI app on a listener, and ends without losing a connection that it accepted.

The accept loop is our own: an event loop's drops a connection that it accepts just as its server closes.
"""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import socket
import time
from typing import Final, cast

from uvicorn.config import Config
from uvicorn.server import ServerState

from pidd_serve.http.call import Asgi
from pidd_serve.http.capacity import MemoryBudget, max_connections
from pidd_serve.limits import FIRST_BYTE_GRACE_S, MAX_ALL_READ_AHEAD_BYTES
from pidd_serve.process.connection import Connection
from pidd_serve.process.listen import Listener
from pidd_serve.util import logs
from pidd_serve.util.tasks import Tasks, finish_within

_ACCEPTS_AT_ONCE: Final = 128
# Nothing announces that a descriptor has become free, since any code in the process may close one.
_ACCEPT_RETRY_S: Final = 0.1
_WARNING_INTERVAL_S: Final = 1.0
# When the server is full, a connection that has kept it waiting for this long gives way to a new one.
_EVICT_AFTER_S: Final = 1.0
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
        self._memory = MemoryBudget(MAX_ALL_READ_AHEAD_BYTES, "The headers and pipelined requests of all connections")
        self._connections = cast(set[Connection], self._state.connections)
        self._engaged: set[Connection] = set()
        self._silent: set[Connection] = set()  # Those that are past their first grace and have sent no request.
        self._attaching = 0  # Accepted sockets that have no `Connection` yet.
        self._tasks = Tasks()
        self._accepting, self._closing = True, False
        self._warned_at = -_WARNING_INTERVAL_S
        self._last_grace: asyncio.TimerHandle | None = None
        self._waits_for_silent = False  # The last grace period is running.
        self._disengaged = asyncio.Event()
        listener.socket.setblocking(False)
        self._watch_listener()

    # Accepting

    def accept_waiting(self, most: int = _ACCEPTS_AT_ONCE) -> None:
        room = max_connections()
        for _ in range(most if self._accepting else 0):
            if len(self._connections) + self._attaching >= room:
                return self._make_room("Too many open files")
            try:
                client, _ = self._listener.socket.accept()
            except BlockingIOError:
                return
            except ConnectionError:
                continue
            except OSError as error:
                return self._make_room(error.strerror)
            self._attaching += 1
            self._tasks.start(self._attach(client))

    def pause_accepting(self) -> None:
        """On a socket that a host holds too, later connections queue for the next instance."""
        if self._accepting:
            self._accepting = False
            self._start_last_grace()
            self._loop.remove_reader(self._listener.socket.fileno())

    def resume_accepting(self) -> None:
        """Take `pause_accepting` back, unless `stop_accepting` has followed."""
        self._accepting = self._listener.socket.fileno() >= 0
        self._watch_listener()

    def stop_accepting(self) -> None:
        self.pause_accepting()
        self._listener.close()  # If the host has died, its successor needs the address.

    def _make_room(self, cause: str | None) -> None:
        """Close the connections that have been idle or stalled for longest. New ones wait in the kernel's queue."""
        if time.monotonic() - self._warned_at >= _WARNING_INTERVAL_S:
            self._warned_at = time.monotonic()
            logs.warning("cannot accept", cause=cause)
        for connection in heapq.nlargest(_ACCEPTS_AT_ONCE, self._connections, lambda each: each.send_deadline.used_s()):
            if connection.send_deadline.used_s() >= _EVICT_AFTER_S:
                connection.give_way()
        self._loop.remove_reader(self._listener.socket.fileno())
        self._loop.call_later(_ACCEPT_RETRY_S, self._watch_listener)

    def _watch_listener(self) -> None:
        if self._accepting:
            self._loop.add_reader(self._listener.socket.fileno(), self.accept_waiting)

    async def _attach(self, client: socket.socket) -> None:
        def connect() -> Connection:
            return Connection(self._config, self._state, self._memory, self._on_change)

        try:
            await self._loop.connect_accepted_socket(connect, client)
        except OSError:  # The client has gone already.
            client.close()
        finally:
            self._attaching -= 1
            self._announce()

    # Leaving

    def engaged(self) -> bool:
        """Whether a request is open, or a new connection may be about to send one."""
        return bool(self._attaching or self._engaged or (self._waits_for_silent and self._silent))

    async def until_disengaged(self) -> None:
        """Return once `engaged()` is false. It still is when the caller goes on, up to its next `await`."""
        while self.engaged():
            self._disengaged.clear()
            await self._disengaged.wait()

    def prepare_to_leave(self) -> None:
        """On a host's socket, connections that have sent nothing yet get one more grace period."""
        if self._last_grace is None:
            self._start_last_grace()

    def stay(self) -> None:
        """Take `prepare_to_leave` back, so that the next one gives a new grace period."""
        if self._last_grace and self._accepting:
            self._last_grace.cancel()
            self._last_grace = None
            self._end_last_grace()

    def close_idle(self) -> None:
        for connection in list(self._connections):
            self._close_if_idle(connection)

    async def close(self) -> None:
        """Finish the connections that were accepted, within a bound."""
        self.stop_accepting()
        self._closing = True
        for connection in list(self._connections):
            self._on_change(connection)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_REPLIES_S):
                await self.until_disengaged()
        for connection in list(self._connections):
            connection.transport.abort()
        if self._last_grace:
            self._last_grace.cancel()
        self._tasks.cancel()
        await finish_within(_LAST_READ_S, self._state.tasks)

    def _start_last_grace(self) -> None:
        if self._last_grace:
            self._last_grace.cancel()
        if self.inherited:
            self._waits_for_silent = True
            self._last_grace = self._loop.call_later(FIRST_BYTE_GRACE_S, self._end_last_grace)

    def _end_last_grace(self) -> None:
        self._waits_for_silent = False
        if self._closing:
            self.close_idle()
        self._announce()

    def _close_if_idle(self, connection: Connection) -> None:
        if not connection.engaged and not (self._waits_for_silent and connection in self._silent):
            connection.transport.close()

    def _on_change(self, connection: Connection) -> None:
        """A connection has opened or closed, or its `engaged` has changed."""
        self._silent.discard(connection)
        if connection.engaged:
            self._engaged.add(connection)
        else:
            self._engaged.discard(connection)
            if connection.cycle is None and connection in self._connections:
                self._silent.add(connection)
            if not self._engaged:
                self._announce()
        if self._closing:
            connection.read_deadline.set_timeout(_LAST_READ_S)
            self._close_if_idle(connection)

    def _announce(self) -> None:
        if not self.engaged():
            self._disengaged.set()
