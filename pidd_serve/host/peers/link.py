"""The HTTP connections to one peer.

httpx's pool looks at all its connections for each request, and a host may hold thousands of streams. It also sends a
whole body before it reads the reply, so a refused upload would be sent to its end.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Final, cast
from urllib.parse import urlsplit

import httptools

from pidd_serve.errors import ParkingError, UnavailableError
from pidd_serve.http.call import Headers
from pidd_serve.limits import CHUNK_BYTES, CLIENT_TIMEOUT_S, PEER_CONNECT_WAIT_S, PEER_SILENCE_S
from pidd_serve.protocol.codec import decode, encode
from pidd_serve.protocol.wire import Json
from pidd_serve.util import system
from pidd_serve.util.tasks import Changes, Tasks

# A host answers a request with this header itself, and never passes it on.
FROM_PEER: Final = b"pidd-from-peer"
_MAX_IDLE_CONNECTIONS: Final = 64
# Well before the peer closes an idle connection, which would look like a lost reply.
_REUSE_WITHIN_S: Final = CLIENT_TIMEOUT_S / 3
# A machine that has lost its power or its network closes no connection. So a silent peer is asked for a sign of life.
_PROBE_AFTER_S: Final = 2.0
_LAST_REPLIES_S: Final = 1.0


class PeerDownError(UnavailableError):
    """A peer cannot be reached, or its reply was cut."""


class Connection(asyncio.Protocol):
    """It carries one request at a time. Neither direction buffers more than a chunk or two."""

    _transport: asyncio.Transport

    def __init__(self, peer: str) -> None:
        self._peer, self._changes = peer, Changes()
        self._parser = httptools.HttpResponseParser(self)
        self._lost: str | None = None
        self._writable, self._chunked, self._sent = True, False, False
        self.heard_at = 0.0
        self._body = bytearray()
        self._expect_reply()

    def begin(self, head: bytes, *, chunked: bool) -> None:
        self._expect_reply()
        self._unsent_head, self._chunked, self._sent = head, chunked, False

    async def send(self, piece: bytes, *, more: bool) -> None:
        """Send a piece of the body, and wait until the peer has room for the next."""
        if self._chunked:
            piece = (b"%x\r\n%s\r\n" % (len(piece), piece) if piece else b"") + (b"" if more else b"0\r\n\r\n")
        if not self._transport.is_closing():
            self._transport.write(self._unsent_head + piece)
        self._unsent_head, self._sent = b"", not more
        await self._changes.until(lambda: self._writable or not more)

    async def until_reply(self) -> None:
        """After this, `status` and `headers` are the reply's."""
        await self._changes.until(lambda: self.status or self._lost)
        if not self.status:
            raise PeerDownError(f"{self._peer} did not answer: {self._lost}. The request may have been carried out.")

    async def pieces(self) -> AsyncGenerator[bytes]:
        """The peer is read only as fast as these are taken."""
        while self._body or not self.complete:
            await self._changes.until(lambda: self._body or self.complete or self._lost)
            if self._body:
                yield self.take()
            elif not self.complete:
                raise PeerDownError(f"The reply of {self._peer} was cut: {self._lost}.")

    def take(self) -> bytes:
        """What has come of the body since the last time."""
        body, self._body = bytes(self._body), bytearray()
        if len(body) >= CHUNK_BYTES and not self._transport.is_closing():
            self._transport.resume_reading()
        return body

    def reusable(self) -> bool:
        fresh = time.monotonic() - self.heard_at < _REUSE_WITHIN_S
        return fresh and self._sent and self._keep_alive and not (self._body or self._transport.is_closing())

    def close(self, cause: str = "the connection was closed") -> None:
        self._lost = self._lost or cause
        self._transport.abort()
        self._changes.notify()

    def _expect_reply(self) -> None:
        self.status, self.complete, self._keep_alive = 0, False, False
        self.headers: Headers = []

    # What the transport and the parser say

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._lost = self._lost or (_cause(error) if error else "it closed the connection")
        self._changes.notify()

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = True
        self._changes.notify()

    def data_received(self, data: bytes) -> None:
        self.heard_at = time.monotonic()
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return self.close("its reply is not HTTP")
        if len(self._body) >= CHUNK_BYTES:
            self._transport.pause_reading()
        self._changes.notify()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, piece: bytes) -> None:
        self._body += piece

    def on_message_complete(self) -> None:
        self.complete, self._keep_alive = True, self._parser.should_keep_alive()


class Link:
    def __init__(self, index: int, url: str, root_token: str) -> None:
        self.index, self.url, self.name = index, url, f"Host {index} at {url}"
        self._socket_path = url.removeprefix("unix:") if url.startswith("unix:") else None
        self._parts = urlsplit("http://localhost" if self._socket_path else url)
        self._tls = ssl.create_default_context() if self._parts.scheme == "https" else None
        self._authorization = (b"authorization", f"Bearer {root_token}".encode())
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        self._changes, self._tasks = Changes(), Tasks()
        self._watching = self._closed = False

    @contextlib.asynccontextmanager
    async def exchange(self, method: str, target: bytes, headers: Headers) -> AsyncIterator[Connection]:
        """The head goes out with the first `send`. The headers say how the body is framed."""
        connection = await self._connection()
        ours = [(b"host", self._parts.netloc.encode()), (FROM_PEER, b"1")]
        head = b"%s %s%s HTTP/1.1\r\n" % (method.encode(), self._parts.path.encode(), target)
        head += b"".join([b"%s: %s\r\n" % header for header in ours + headers]) + b"\r\n"
        connection.begin(head, chunked=any(name == b"transfer-encoding" for name, _ in headers))
        self._busy.add(connection)
        if not self._watching:
            self._watching = True
            self._tasks.start(self._watch())
        try:
            yield connection
        finally:
            self._busy.remove(connection)
            # The parser cannot know that the reply to a HEAD has no body.
            if method != "HEAD" and connection.reusable() and len(self._idle) < _MAX_IDLE_CONNECTIONS:
                self._idle.append(connection)
            else:
                connection.close()
            self._changes.notify()

    @contextlib.asynccontextmanager
    async def open(self, method: str, target: str, body: Json | None = None) -> AsyncIterator[Connection]:
        """A request of our own, with the root token, whose reply has begun."""
        content = b"" if body is None else encode(body).encode()
        headers = [self._authorization, (b"content-length", b"%d" % len(content))]
        async with self.exchange(method, target.encode(), headers) as connection:
            await connection.send(content, more=False)
            await connection.until_reply()
            yield connection

    async def ask(self, method: str, target: str, body: Json | None = None) -> tuple[int, Json]:
        """The status and the body of the reply. Raises `PeerDownError` if there is none."""
        async with self.open(method, target, body) as connection:
            return connection.status, await self.json_of(connection)

    async def json_of(self, connection: Connection) -> Json:
        with contextlib.suppress(ValueError):
            if isinstance(reply := decode(b"".join([piece async for piece in connection.pieces()])), dict):
                return reply
        raise PeerDownError(f"{self.name} did not answer as a host does (HTTP {connection.status}).")

    async def close(self) -> None:
        """Short requests get a moment to finish. Waits and streams are cut, and their clients try another host."""
        self._closed = True
        await self._changes.until(lambda: not self._busy, _LAST_REPLIES_S)
        self._tasks.cancel()
        self._cut("the host that passed the request on is stopping")

    async def _connection(self) -> Connection:
        if self._closed:
            raise ParkingError("The host is stopping. Send the same request again; the next one will answer it.")
        while self._idle:
            if (connection := self._idle.pop()).reusable():
                return connection
            connection.close()
        loop, parts, connection = asyncio.get_running_loop(), self._parts, Connection(self.name)
        try:
            async with asyncio.timeout(PEER_CONNECT_WAIT_S):
                if self._socket_path:
                    with system.socket_path(self._socket_path) as path:
                        await loop.create_unix_connection(lambda: connection, path)
                else:
                    port = parts.port or (443 if self._tls else 80)
                    await loop.create_connection(lambda: connection, parts.hostname or "", port, ssl=self._tls)
        except OSError as error:
            raise PeerDownError(f"{self.name} cannot be reached: {_cause(error)}.") from None
        return connection

    async def _watch(self) -> None:
        try:
            while self._busy:
                await asyncio.sleep(_PROBE_AFTER_S)
                since = time.monotonic() - _PROBE_AFTER_S
                if self._busy and not any(each.heard_at > since for each in (*self._idle, *self._busy)):
                    await self._probe()
        finally:
            self._watching = False

    async def _probe(self) -> None:
        try:
            async with asyncio.timeout(PEER_SILENCE_S):
                await self.ask("GET", "/health")
        except (TimeoutError, UnavailableError):
            self._cut("it gives no sign of life")

    def _cut(self, cause: str) -> None:
        for connection in (*self._idle, *self._busy):
            connection.close(cause)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno and not isinstance(error, ssl.SSLError):
        return os.strerror(error.errno) if error.errno > 0 else str(error.strerror)
    return "it timed out" if isinstance(error, TimeoutError) else str(error).rstrip(".")
