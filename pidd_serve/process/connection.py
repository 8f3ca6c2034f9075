"""uvicorn's HTTP connection, with the limits that it lacks. This leans on its internals, so its version is bounded."""

from __future__ import annotations

import asyncio
import time
from typing import Any, Final, cast

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from pidd_serve.errors import BadRequestError, HeadersTooLargeError, PiddError
from pidd_serve.http.call import DIRECT_WRITER, Asgi, Message, Receive, Send
from pidd_serve.limits import FIRST_BYTE_GRACE_S, KIB, MAX_HEADER_BYTES, SILENCE_TIMEOUT_S
from pidd_serve.process.direct_writer import CycleWriter
from pidd_serve.protocol.codec import encode

# How long a refused client may go on sending. Closing at once would reset it before it had read the refusal.
_LINGER_S: Final = 2.0
# A client that has shut its sending side, as `nc` does, looks like one that has gone. Its reply may take this long.
_HALF_CLOSED_S: Final = 1.0


class Connection(HttpToolsProtocol):
    _receiving = False  # A request has begun and is not yet whole.
    _refused = False
    _last_request = False  # The client asked us to close after this request.
    _header_bytes = 0
    _unsent = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._heard_at = self._flowed_at = time.monotonic()

    # What a stop, a park and the sweep ask

    def engaged(self, now: float) -> bool:
        """Whether closing would lose a request or a reply."""
        if self._refused:
            return False
        if self._receiving or self.transport.get_write_buffer_size():
            return True
        if self.cycle is None:
            return now - self._heard_at < FIRST_BYTE_GRACE_S
        return not self.cycle.response_complete

    def blocked_for(self, now: float) -> float:
        """For how long the client has read none of what waits for it."""
        unsent = self.transport.get_write_buffer_size()
        if unsent != self._unsent or not unsent:
            self._unsent, self._flowed_at = unsent, now
        return now - self._flowed_at

    def close_if_silent(self, now: float) -> None:
        answering = self.cycle is not None and not self.cycle.response_complete
        if self.blocked_for(now) > SILENCE_TIMEOUT_S:
            self.transport.abort()
        elif answering and (not self._receiving or self.flow.read_paused):
            self._heard_at = now
        elif now - self._heard_at > SILENCE_TIMEOUT_S:
            self.transport.close()

    def resume_writing(self) -> None:
        self._flowed_at = time.monotonic()
        super().resume_writing()

    # Parsing

    def data_received(self, data: bytes) -> None:
        self._heard_at = time.monotonic()
        while data and not self._refused:
            # The parser would gather a header of any length, so it is fed no more than the limit has room for.
            room = MAX_HEADER_BYTES - self._header_bytes
            if not room:
                limit = f"{MAX_HEADER_BYTES // KIB} KiB"
                return self._refuse(HeadersTooLargeError(f"The request's headers are over the limit of {limit}."))
            piece, data = data[:room], data[room:]
            self._header_bytes += len(piece)
            try:
                self.parser.feed_data(piece)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + piece[upgrade.args[0] :] + data
            except httptools.HttpParserError as error:
                self._refuse(BadRequestError(f"The request is not valid HTTP/1.1 ({error})."))

    def eof_received(self) -> bool:  # type: ignore[override]
        """Returns whether to keep the connection."""
        cycle = self.cycle
        if cycle is None or cycle.response_started or self._receiving or self._refused:
            return False
        cycle.keep_alive = False
        self.loop.call_later(_HALF_CLOSED_S, self.transport.close)
        return True

    def on_message_begin(self) -> None:
        self._receiving = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            # A refusal may come before the body has. The connection must outlast the body for it to be read.
            self._last_request, self.cycle.keep_alive = not self.cycle.keep_alive, True

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._receiving, self._header_bytes = False, 0
        super().on_message_complete()
        if self._last_request:
            self.shutdown()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        cast(Message, cycle.scope)[DIRECT_WRITER] = CycleWriter(cycle)
        super()._start_asgi_task(cycle, app if cycle.scope["http_version"] == "1.1" else _unchunked(cycle, app))

    def on_response_complete(self) -> None:
        """As uvicorn's, without its timer for every response: the server's sweep closes idle connections."""
        self._heard_at = time.monotonic()
        if self.transport.is_closing():
            return
        self.flow.resume_reading()
        if self.pipeline:
            self._start_asgi_task(*self.pipeline.pop())
        elif self._last_request and self._receiving:
            self.transport.write_eof()

    def _decline_upgrade(self) -> bytes:
        """The parser skips the body of a request that offers an upgrade. This is its head again, without the offer."""
        method = self.parser.get_method()
        if method == b"CONNECT":
            self._refuse(BadRequestError("This door is not a proxy."))
        lines = [b"%s %s HTTP/%s" % (method, self.url, self.parser.get_http_version().encode())]
        lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        return b"\r\n".join([*lines, b"", b""])

    def _refuse(self, error: PiddError) -> None:
        self._refused = True
        cycle = self.cycle
        if cycle is not None and not cycle.response_complete:
            cycle.disconnected = True
            cycle.message_event.set()
            if cycle.response_started:
                return self.transport.close()
        body = encode(error.body()).encode() + b"\n"
        head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % len(body)
        self.transport.write(STATUS_LINE[error.http_status] + head + body)
        self.transport.write_eof()
        self.flow.resume_reading()
        self.loop.call_later(_LINGER_S, self.transport.abort)


def _unchunked(cycle: RequestResponseCycle, app: Asgi) -> Any:
    """HTTP/1.0 has no chunks, but uvicorn would send them. A reply of unknown length ends with its connection."""
    cycle.waiting_for_100_continue = False  # Nor has it interim replies.

    async def serve(scope: Message, receive: Receive, send: Send) -> None:
        streamed = False

        async def send_plain(message: Message) -> None:
            nonlocal streamed
            if message["type"] == "http.response.start" and b"content-length" not in dict(message["headers"]):
                streamed, cycle.chunked_encoding, cycle.keep_alive = True, False, False
            elif streamed:
                cycle.expected_content_length = len(message.get("body", b""))
            await send(message)

        await app(scope, receive, send_plain)

    return serve
