"""uvicorn's HTTP connection, with the limits that it lacks. This leans on its internals, so its version is bounded."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any, Final, cast

import httptools
from uvicorn.config import Config
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle
from uvicorn.server import ServerState

from pidd_serve.errors import BadRequestError, HeadersTooLargeError, OverloadedError, PiddError, RequestTimeoutError
from pidd_serve.http.call import DIRECT_WRITER, Message, error_headers
from pidd_serve.http.capacity import MemoryBudget
from pidd_serve.limits import (
    CLIENT_TIMEOUT_S,
    FIRST_BYTE_GRACE_S,
    KIB,
    MAX_HEADER_BYTES,
    MAX_READ_AHEAD_BYTES,
    MIN_BODY_BYTES_PER_S,
    SMALL_REQUEST_BYTES,
)
from pidd_serve.process.deadlines import ReadDeadline, SendDeadline
from pidd_serve.process.direct_writer import CycleWriter
from pidd_serve.process.http10 import unchunked
from pidd_serve.protocol.codec import encode

# How long a refused client may go on sending. Closing at once would reset it before it had read the refusal.
_LINGER_S: Final = 2.0
# A client that has shut its sending side, as `nc` does, looks like one that has gone. Each reply may take this long.
_HALF_CLOSED_S: Final = 1.0
_HEAD_END: Final = b"\r\n\r\n"
# Without a least size, a body of blank lines would be parsed four bytes at a time.
_MIN_PIECE_BYTES: Final = 256
# What Python's objects add to the size of a parsed header.
_HEADER_OVERHEAD_BYTES: Final = 128


class _Flow(FlowControl):
    """uvicorn resumes reading whenever a request asks for its body. That must not undo our back-pressure."""

    backed_up = False

    def resume_reading(self) -> None:
        if not self.backed_up:
            super().resume_reading()


class Connection(HttpToolsProtocol):
    """`cycle` is the newest request that was parsed, and `pipeline` has those that wait for an earlier reply."""

    flow: _Flow
    engaged = True  # Closing now would lose a request or a reply. Each change is reported to `on_change`.
    _answering: RequestResponseCycle | None = None
    _receiving = False  # A request has begun and is not yet whole.
    _last_request = False  # The client asked us to close after the newest request.
    _input_ended = False
    _refusal: PiddError | None = None  # It follows the replies to earlier requests, and ends the connection.
    _header_bytes = 0  # Of the head that is being parsed.
    _head_memory = 0  # What the newest whole head takes.
    _holds_memory = False
    _advanced = False  # A request has begun, or its head or its body has ended, in the bytes that are being parsed.
    _first_byte_timer: asyncio.TimerHandle | None = None
    _close_timer: asyncio.TimerHandle | None = None

    def __init__(
        self, config: Config, state: ServerState, memory: MemoryBudget, on_change: Callable[[Connection], None]
    ) -> None:
        super().__init__(config, state, {}, asyncio.get_running_loop())
        self.access_log = False
        self._memory, self._on_change = memory, on_change
        self._unparsed = bytearray()
        self.send_deadline = SendDeadline(self.loop, self._time_out)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow, self.read_deadline = _Flow(transport), ReadDeadline(self.loop, transport)
        transport.set_write_buffer_limits(0)  # So `pause_writing` tells us of any byte that is left unsent.
        self.send_deadline.restart()
        self._first_byte_timer = self.loop.call_later(FIRST_BYTE_GRACE_S, self._end_grace)
        self._on_change(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._drop_answering()
        self._memory.release(self)
        for timer in (self.send_deadline, self.read_deadline, self._first_byte_timer, self._close_timer):
            if timer:
                timer.cancel()
        self.engaged = False
        self._on_change(self)

    def pause_writing(self) -> None:
        super().pause_writing()
        self.read_deadline.start()
        self._update_engaged()

    def resume_writing(self) -> None:
        super().resume_writing()
        self.read_deadline.cancel()
        if not self._receiving:
            self._reset_send_deadline()
        self._update_engaged()

    def give_way(self) -> None:
        """Free the descriptor for another client, unless ours is waiting for a reply to a whole request."""
        if not self.pipeline and not self.flow.read_paused and self._answering in (None, self._unfinished()):
            self.transport.close()

    def _unfinished(self) -> RequestResponseCycle | None:
        """The request whose head has come, but not all of its body."""
        return self.cycle if self._receiving and self.cycle and self.cycle.scope is self.scope else None

    def _update_engaged(self) -> None:
        expecting = (self._receiving or self._first_byte_timer) and not self._refusal
        engaged = bool(self._answering or expecting or self.flow.write_paused)
        if engaged != self.engaged and self in self.connections:
            self.engaged = engaged
            self._on_change(self)

    def _end_grace(self) -> None:
        if self._first_byte_timer:
            self._first_byte_timer.cancel()
            self._first_byte_timer = None
        self._update_engaged()

    # Parsing

    def data_received(self, data: bytes) -> None:
        if not self._refusal:
            self._unparsed += data
            self._parse()

    def eof_received(self) -> bool:  # type: ignore[override]
        """Returns whether to keep the connection."""
        if self._answering is None or (not self.pipeline and (self._answering.response_started or self._receiving)):
            return False
        self._input_ended = True
        self._close_after(_HALF_CLOSED_S, self.transport.close)
        return True

    def _parse(self) -> None:
        """Parse until a request has to wait for an earlier one. Parsed, it takes a hundred times the memory."""
        unparsed = self._unparsed
        while unparsed and not self.pipeline and not self._refusal:
            # The parser would gather a header of any length, so it is fed no more than the limit has room for.
            if room := MAX_HEADER_BYTES - self._header_bytes:
                head_end = unparsed.find(_HEAD_END, _MIN_PIECE_BYTES, room)
                piece = unparsed[: room if head_end < 0 else head_end + len(_HEAD_END)]
                del unparsed[: len(piece)]
                self._feed(piece)
            else:
                limit = f"{MAX_HEADER_BYTES // KIB} KiB"
                self._refuse(HeadersTooLargeError(f"The request's headers are over the limit of {limit}."))
        if self._advanced:
            self._advanced = False
            self._reset_send_deadline()
        try:
            self._hold_memory()
        except OverloadedError as error:
            self._refuse(error)
        if self.pipeline:
            # Up to the limit we go on reading, which is the only way to learn that the client has hung up.
            self.flow.backed_up = len(unparsed) > MAX_READ_AHEAD_BYTES
            self.flow.pause_reading() if self.flow.backed_up else self.flow.resume_reading()
        self._update_engaged()

    def _feed(self, piece: bytearray) -> None:
        self._header_bytes += len(piece)
        try:
            self.parser.feed_data(piece)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(piece[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            ours = error.__context__  # The parser wraps what a callback raises.
            invalid = BadRequestError(f"The request is not valid HTTP/1.1 ({error}).")
            self._refuse(ours if isinstance(ours, PiddError) else invalid)

    def _hold_memory(self) -> None:
        size = len(self._unparsed) + self._head_memory
        if self._header_bytes:
            size += self._header_bytes + _HEADER_OVERHEAD_BYTES * len(self.headers or ())
        if size > SMALL_REQUEST_BYTES or self._holds_memory:
            self._memory.hold(self, size)
            self._holds_memory = size > SMALL_REQUEST_BYTES

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._receiving = self._advanced = True
        if self._first_byte_timer:
            self._end_grace()

    def on_headers_complete(self) -> None:
        self._head_memory = self._header_bytes + _HEADER_OVERHEAD_BYTES * len(self.headers)
        self._header_bytes, self._advanced = 0, True
        if not self.parser.should_upgrade():
            if self._head_memory > SMALL_REQUEST_BYTES:
                self._hold_memory()  # Now, while the request can still be refused.
            super().on_headers_complete()
            # A refusal may come before the body has. The connection must outlast the body for it to be read.
            self._last_request, self.cycle.keep_alive = not self.cycle.keep_alive, True

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        if not self.cycle.response_complete:  # The rest of a refused body is dropped, and earns no more time.
            self.send_deadline.extend(len(body))
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._receiving, self._header_bytes, self._advanced = False, 0, True
        super().on_message_complete()
        if self._last_request:
            self.shutdown()

    def _decline_upgrade(self, rest: bytearray) -> None:
        """The parser skips the body of a request that offers an upgrade. So parse it again, without the offer."""
        method = self.parser.get_method()
        if method == b"CONNECT":
            return self._refuse(BadRequestError("This door is not a proxy."))
        lines = [b"%s %s HTTP/%s" % (method, self.url, self.parser.get_http_version().encode())]
        lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self._unparsed[:0] = b"\r\n".join(lines) + _HEAD_END + rest

    # Answering

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        cast(Message, cycle.scope)[DIRECT_WRITER] = CycleWriter(cycle)
        super()._start_asgi_task(cycle, app if cycle.scope["http_version"] == "1.1" else unchunked(cycle, app))

    def on_response_complete(self) -> None:
        """As uvicorn's, but with our deadline in place of its timer for every response."""
        if self._answering:
            self._answering.body.clear()
        self._answering = None
        if self.transport.is_closing():
            return
        self.flow.backed_up = False
        self.flow.resume_reading()
        if self.pipeline:
            self._start_asgi_task(*self.pipeline.pop())
        elif self._refusal:
            return self._send_refusal(self._refusal)
        elif self._input_ended:
            return self.transport.close()
        elif self._last_request and self._receiving:
            self.transport.write_eof()
        if self._input_ended:
            self._close_after(_HALF_CLOSED_S, self.transport.close)
        self._reset_send_deadline()
        self._parse() if self._unparsed else self._update_engaged()

    def _reset_send_deadline(self) -> None:
        """Between requests, the client's time runs only once all of its replies have been sent."""
        if self._refusal or (not self._receiving and (self._answering or self.flow.write_paused)):
            self.send_deadline.suspend()
        else:
            self.send_deadline.restart()

    def _time_out(self) -> None:
        if self.pipeline or self.flow.read_paused:  # The delay is ours.
            self.send_deadline.restart()
        elif self._receiving:
            limits = f"{CLIENT_TIMEOUT_S:g} s for its head, and {MIN_BODY_BYTES_PER_S:,} bytes a second for its body"
            self._refuse(RequestTimeoutError(f"The request came too slowly. The limits are {limits}. Send it again."))
        else:
            self.transport.close()

    def _refuse(self, error: PiddError) -> None:
        """Take no more requests. Those that have come whole are answered first."""
        if self._refusal:
            return
        self._refusal = error
        self._unparsed.clear()
        self.send_deadline.suspend()
        if self._unfinished():
            if self.pipeline:
                self.pipeline.popleft()
            elif self.cycle.response_started:
                return self.transport.close()
            else:
                self._drop_answering()
        elif self._receiving:
            self.headers.clear()
            self._header_bytes = self._head_memory = 0
        self._receiving = False
        if self._answering is None:
            self._send_refusal(error)

    def _send_refusal(self, error: PiddError) -> None:
        body = encode(error.body()).encode() + b"\n"
        lines = b"".join(b"%s: %s\r\n" % header for header in error_headers(error))
        lines += b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close" % len(body)
        self.transport.write(STATUS_LINE[error.http_status] + lines + _HEAD_END + body)
        self.transport.write_eof()
        self.flow.backed_up = False
        self.flow.resume_reading()
        self._close_after(_LINGER_S, self.transport.abort)
        self._update_engaged()

    def _drop_answering(self) -> None:
        """Tell the request that is being answered that its client has gone."""
        if cycle := self._answering:
            self._answering, cycle.disconnected = None, True
            cycle.message_event.set()

    def _close_after(self, seconds: float, close: Callable[[], None]) -> None:
        if self._close_timer:
            self._close_timer.cancel()
        self._close_timer = self.loop.call_later(seconds, close)
