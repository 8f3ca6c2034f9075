"""One request, and the ways to answer it. It is lighter than Starlette's, because every submit makes one."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, MutableMapping
from typing import Any, Final, Protocol, TypeAlias, TypeVar
from urllib.parse import parse_qs

from pidd_serve.access.grants import NOTHING, expired_error
from pidd_serve.errors import BadRequestError, PiddError, TooLargeError, TooManyWaitersError
from pidd_serve.http.capacity import Capacity
from pidd_serve.limits import MIB, SMALL_REQUEST_BYTES
from pidd_serve.protocol.codec import encode

T = TypeVar("T")
Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
Asgi: TypeAlias = Callable[[Message, Receive, Send], Awaitable[None]]
Headers: TypeAlias = list[tuple[bytes, bytes]]

DIRECT_WRITER: Final = "pidd.direct_writer"
FRONTED: Final = "pidd.fronted"  # True in the scope of a request that a host's front has passed on.
_JSON: Final = (b"content-type", b"application/json")
_CLOSE: Final = (b"connection", b"close")
_ERROR_HEADERS: Final = {
    401: (b"www-authenticate", b"Bearer"),
    429: (b"retry-after", b"1"),
    503: (b"retry-after", b"1"),
}
# Only a wait that lasts this long pays for a task that watches for the client to hang up.
_WATCH_AFTER_S: Final = 0.5
_MAX_NUMBER_DIGITS: Final = 18


class HungUp(Exception):
    """The client has gone, so there is nobody to answer."""


class DirectWriter(Protocol):
    """What our own server offers beside ASGI, as `scope[DIRECT_WRITER]`. False or None means: use ASGI for this."""

    def body(self) -> bytes | None:
        """Take the request's body, if all of it has come."""

    def reply(self, status: int, headers: Headers, body: bytes) -> bool:
        """Send a whole reply in one write, where ASGI takes two."""

    def stream(self) -> tuple[Callable[[bytes], bytes], asyncio.WriteTransport] | None:
        """How to add to a streamed reply that has begun, without waking its task: frame a piece, and write it."""


class Call:
    """Whoever makes one must `close` it."""

    __slots__ = (
        "_capacity",
        "_receive",
        "_send",
        "direct_writer",
        "grant",
        "headers",
        "parameter",
        "reply_headers",
        "scope",
        "started",
    )

    def __init__(self, capacity: Capacity, scope: Message, receive: Receive, send: Send) -> None:
        self._capacity, self.scope, self._receive, self._send = capacity, scope, receive, send
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.reply_headers: Headers = []
        # Left in the scope, it would make a reference cycle.
        self.direct_writer: DirectWriter | None = scope.pop(DIRECT_WRITER, None)
        self.started = False
        self.parameter = ""  # The part of the path that its route leaves open, as in `/files/{path}`.
        self.grant = NOTHING  # Until its token has been checked.

    def close(self) -> None:
        self._capacity.release(self)

    async def body(self) -> bytes:
        """The whole body. It counts against the memory for bodies until the call is closed."""
        if self.direct_writer and (whole := self.direct_writer.body()) is not None:
            self._hold_body(len(whole))
            return whole
        declared, body = self.declared_length(), bytearray()
        try:
            self._hold_body(0, declared)
            while True:
                message = await self._receive()
                if message["type"] != "http.request":
                    raise HungUp
                body += message.get("body", b"")
                self._hold_body(len(body), declared)
                if not message.get("more_body"):
                    return bytes(body)
        except PiddError:
            # The error's traceback keeps this frame for as long as the refusal takes to send.
            body.clear()
            self._capacity.release(self)
            raise

    async def pieces(self) -> AsyncGenerator[bytes]:
        """The body as it comes, for one that is too large to hold. The caller bounds its size."""
        more = True
        while more:
            message = await self._receive()
            if message["type"] != "http.request":
                raise HungUp
            more = message.get("more_body", False)
            yield message.get("body", b"")

    def declared_length(self) -> int:
        """0 if the request gives none."""
        length = self.headers.get(b"content-length", b"")
        return int(length) if length.isdigit() else 0

    def _hold_body(self, size: int, declared: int = 0) -> None:
        capacity, expected = self._capacity, max(size, declared)
        if expected > capacity.max_body:
            raise _too_large(capacity.max_body)
        if expected > SMALL_REQUEST_BYTES:
            capacity.bodies.hold(self, size, expected)

    def count_as_waiter(self) -> None:
        """Call it before starting a stream or a wait with no time limit. Raises if there is no room for one."""
        self._capacity.add_waiter(self)

    def count_as_chat_upload(self, uploader: object) -> None:
        self._capacity.add_chat_upload(self, uploader)

    def query(self, name: str) -> str | None:
        values = parse_qs(self.scope["query_string"].decode("latin-1"), keep_blank_values=True).get(name, [])
        if len(values) > 1:
            raise BadRequestError(f"{name} is given more than once.")
        return values[0] if values else None

    def number(self, name: str) -> int | None:
        return whole_number(name, self.query(name))

    async def unless_hung_up(self, work: Awaitable[T], *, stream: bool = False) -> T:
        """Wait for something that may take days, but no longer than the client does, or its token lasts.

        A `stream` is watched from the start, and ends in its own way when its token expires.
        """
        loop, waiter = asyncio.get_running_loop(), asyncio.current_task()
        watchers: list[asyncio.Task[Exception]] = []
        assert waiter is not None

        async def watch() -> Exception:
            cause: Exception = HungUp()
            try:
                async with asyncio.timeout(None if stream else self.grant.seconds_left()):
                    while (await self._receive())["type"] != "http.disconnect":
                        pass
            except TimeoutError:
                cause = expired_error()
            waiter.cancel()
            return cause

        watch_after_s = 0 if stream else _WATCH_AFTER_S
        if self.grant.expires is not None:
            watch_after_s = min(watch_after_s, self.grant.seconds_left() or 0)
        timer = loop.call_later(watch_after_s, lambda: watchers.append(loop.create_task(watch())))
        try:
            return await work
        except asyncio.CancelledError:
            if watchers and watchers[0].done() and not watchers[0].cancelled() and not waiter.uncancel():
                raise watchers[0].result() from None
            raise
        finally:
            timer.cancel()
            for watcher in watchers:
                watcher.cancel()

    async def reply(self, body: Mapping[str, Any], status: int = 200) -> None:
        data = (encode(body) + "\n").encode()
        await self.reply_whole(status, [_JSON, (b"content-length", b"%d" % len(data))], data)

    async def reply_whole(self, status: int, headers: Headers, data: bytes) -> None:
        """The headers must give the length."""
        self.started = True
        headers = headers + self.reply_headers
        if self.direct_writer and _CLOSE not in headers and self.direct_writer.reply(status, headers, data):
            return
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": data})

    async def stream(self, headers: Headers, chunks: AsyncGenerator[bytes], status: int = 200) -> None:
        """Send a reply in pieces, until they end or the client hangs up.

        Starlette's response misses a hang-up while the stream is quiet, and sse-starlette's polls twice a second.
        """

        async def send_chunks() -> None:
            async for chunk in chunks:
                await self._send_piece({"type": "http.response.body", "body": chunk, "more_body": True})

        self.started = True
        async with contextlib.aclosing(chunks):
            await self._send_piece(
                {"type": "http.response.start", "status": status, "headers": headers + self.reply_headers}
            )
            if self.scope["method"] != "HEAD":
                await self.unless_hung_up(send_chunks(), stream=True)
        await self._send_piece({"type": "http.response.body", "body": b""})

    async def _send_piece(self, message: Message) -> None:
        try:
            await self._send(message)
        except OSError:  # How servers of ASGI 2.4 report a closed connection.
            raise HungUp from None

    async def refuse(self, error: PiddError) -> None:
        self.reply_headers += error_headers(error)
        if isinstance(error, TooManyWaitersError):
            self.reply_headers.append(_CLOSE)  # Its descriptor is what we are short of.
        await self.reply(error.body(), error.http_status)

    async def respond(self, response: Any) -> None:
        """Send one of Starlette's responses."""
        self.started = True
        response.raw_headers.extend(self.reply_headers)
        await response(self.scope, self._receive, self._send)


def error_headers(error: PiddError) -> Headers:
    header = _ERROR_HEADERS.get(error.http_status)
    return [header] if header else []


def whole_number(name: str, text: str | None) -> int | None:
    if text is not None and not (text.isascii() and text.isdigit() and len(text) <= _MAX_NUMBER_DIGITS):
        raise BadRequestError(f"{name} must be a whole number, 0 or more, not {text[:40]!r}.")
    return None if text is None else int(text)


def size_text(size: int) -> str:
    return f"{size // MIB} MiB" if size % MIB == 0 else f"{size} bytes"


def _too_large(limit: int) -> TooLargeError:
    return TooLargeError(f"The body is over the limit of {size_text(limit)}. Send less, or raise --max-body.")
