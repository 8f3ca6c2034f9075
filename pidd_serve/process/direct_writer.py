"""A shorter way to the socket than ASGI's, for the things that the door does most.

It leans on uvicorn's internals. `python -m bench direct_writer` shows what it saves for each request and each event.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, RequestResponseCycle

from pidd_serve.http.call import Headers


class CycleWriter:
    """The `DirectWriter` of one request. It leaves a HEAD, and a connection that is blocked or closed, to uvicorn."""

    __slots__ = ("_cycle",)

    def __init__(self, cycle: RequestResponseCycle) -> None:
        self._cycle = cycle

    def body(self) -> bytes | None:
        cycle = self._cycle
        if cycle.more_body or cycle.disconnected:
            return None
        body = bytes(cycle.body)
        cycle.body.clear()
        cycle.waiting_for_100_continue = False
        return body

    def reply(self, status: int, headers: Headers, body: bytes) -> bool:
        cycle = self._cycle
        if cycle.disconnected or cycle.flow.write_paused or cycle.scope["method"] == "HEAD":
            return False
        lines = b"".join([b"%s: %s\r\n" % header for header in headers])
        closing = b"" if cycle.keep_alive else b"connection: close\r\n"
        cycle.transport.write(b"%s%s%s\r\n%s" % (STATUS_LINE[status], lines, closing, body))
        cycle.response_started = cycle.response_complete = True
        cycle.message_event.set()
        if closing:
            cycle.transport.close()
        cycle.on_response()
        return True

    def stream(self) -> tuple[Callable[[bytes], bytes], asyncio.WriteTransport] | None:
        return (_chunk, self._cycle.transport) if self._cycle.chunked_encoding else None


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)
