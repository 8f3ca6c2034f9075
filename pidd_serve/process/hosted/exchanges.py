"""Serves the requests that the front passes on.

A request that a stopping instance did not carry out gets no reply. The front then sends it to the next instance.
"""

from __future__ import annotations

from typing import Any, Final

from pidd_serve.access.grants import Grant
from pidd_serve.http.app import DoorApp
from pidd_serve.http.call import DIRECT_WRITER, FRONTED, Headers, Message
from pidd_serve.limits import CHUNK_BYTES
from pidd_serve.process.hosted.line import Line
from pidd_serve.util.tasks import Changes, Tasks

# How much of one reply may be on its way to a client.
_WINDOW_BYTES: Final = CHUNK_BYTES


class Exchanges:
    inherited = True  # The front would wake the run again.

    def __init__(self, line: Line, http: DoorApp) -> None:
        self._line, self._http, self._instance = line, http, http.instance
        self._open: dict[int, _Exchange] = {}
        self._tasks = Tasks()

    def on_request(
        self, id: int, method: str, path: str, query: bytes, headers: Headers, body: bytes, grant: tuple[Any, ...]
    ) -> None:
        if self._instance.stop_asked.done() and self._instance.stop_asked.result() != "drain":
            return
        exchange = self._open[id] = _Exchange(self._line, self._http, id, path, body)
        scope = {
            "type": "http",
            "http_version": "1.1",
            "method": method,
            "path": path,
            "query_string": query,
            "headers": headers,
            DIRECT_WRITER: exchange,
            FRONTED: True,
        }
        self._tasks.start(self._serve(exchange, scope, Grant(*grant)))

    def on_credit(self, id: int, size: int) -> None:
        if exchange := self._open.get(id):
            exchange.credit(size)

    def on_cancel(self, id: int) -> None:
        if exchange := self._open.get(id):
            exchange.hang_up()

    def engaged(self) -> bool:
        """Whether a request is open, other than a wait for a turn that is stored."""
        exchanges = self._open.values()
        return bool(exchanges) and (self.in_reply() or len(exchanges) != self._instance.turn_waiters())

    def in_reply(self) -> bool:
        """Whether a request is open that the next instance could not take over."""
        return any(exchange.path != "/submit" for exchange in self._open.values())

    async def until_disengaged(self) -> None:
        await self._instance.changes.until(lambda: not self.engaged())

    def stay(self) -> None:
        pass

    def close_for_park(self) -> bool:
        if self.engaged():
            return False
        self._line.send("parking", list(self._open))
        return True

    async def finish(self, seconds: float) -> None:
        await self._instance.changes.until(lambda: not self._open, seconds)
        self._tasks.cancel()

    async def _serve(self, exchange: _Exchange, scope: Message, grant: Grant) -> None:
        try:
            await self._http(scope, exchange.receive, exchange.send, grant)
        finally:
            exchange.close()
            del self._open[exchange.id]
            self._instance.changes.notify()


class _Exchange:
    """One request's ASGI callables, and its `DirectWriter`."""

    def __init__(self, line: Line, http: DoorApp, id: int, path: str, body: bytes) -> None:
        self._line, self._instance, self.id, self.path = line, http.instance, id, path
        self._body: bytes | None = body
        self._changes = Changes()
        self._unacknowledged = 0
        self._started = self._over = False

    def body(self) -> bytes | None:
        body, self._body = self._body, None
        return body

    def reply(self, status: int, headers: Headers, body: bytes) -> bool:
        if len(body) > _WINDOW_BYTES:
            return False
        stop = self._instance.stop_asked
        if status != 503 or not (self._instance.failure or (stop.done() and stop.result() in ("park", "drain"))):
            self._line.send("reply", self.id, status, headers, body)
        self._over = True
        return True

    def stream(self) -> None:
        return None

    async def receive(self) -> Message:
        if (body := self.body()) is not None:
            return {"type": "http.request", "body": body}
        await self._changes.until(lambda: self._over)
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._started = True
            return self._line.send("reply", self.id, message["status"], list(message["headers"]), None)
        body, more = message.get("body", b""), message.get("more_body", False)
        for start in range(0, len(body) or 1, CHUNK_BYTES):
            await self._changes.until(lambda: self._over or self._unacknowledged < _WINDOW_BYTES)
            if self._over:
                return
            piece = bytes(body[start : start + CHUNK_BYTES])
            self._unacknowledged += len(piece)
            self._over = not more and start + CHUNK_BYTES >= len(body)
            self._line.send("body", self.id, piece, not self._over)

    def credit(self, size: int) -> None:
        self._unacknowledged -= size
        self._changes.notify()

    def hang_up(self) -> None:
        self._over = True
        self._changes.notify()

    def close(self) -> None:
        if self._started and not self._over:
            self._line.send("cut", self.id)
        self.hang_up()
