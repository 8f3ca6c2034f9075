"""Replies to HTTP/1.0 clients, such as nginx with its default settings."""

from __future__ import annotations

from typing import Any

from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

from pidd_serve.http.call import Asgi, Message, Receive, Send


def unchunked(cycle: RequestResponseCycle, app: Asgi) -> Any:
    """HTTP/1.0 has no chunks, but uvicorn would send them. A reply of unknown length ends with its connection."""
    cycle.waiting_for_100_continue = False  # HTTP/1.0 has no `100 Continue` either.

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
