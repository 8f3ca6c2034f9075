"""Passes a client's request on to the host that owns its run, and the reply back, a piece at a time."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from typing import Final

from pidd_serve.host.front.relay import may_wait
from pidd_serve.host.peers.link import Connection, Link, PeerDownError
from pidd_serve.http.call import Call, HungUp, Message, Receive
from pidd_serve.http.capacity import Capacity
from pidd_serve.http.streams import end_frame

_OF_ONE_CONNECTION: Final = {b"connection", b"keep-alive", b"te", b"trailer", b"upgrade"}
# We have checked the origin, and add the CORS headers. A body that came in chunks goes on in chunks.
_NOT_SENT: Final = _OF_ONE_CONNECTION | {b"host", b"origin", b"cookie", b"expect"}
_NOT_RETURNED: Final = _OF_ONE_CONNECTION | {b"transfer-encoding", b"date", b"server"}
_BAD_GATEWAY: Final = 502


async def forward(call: Call, receive: Receive, route: str, link: Link, capacity: Capacity) -> None:
    scope, first = call.scope, await receive()
    if first["type"] != "http.request":
        raise HungUp
    target = scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b"")
    headers = [header for header in scope["headers"] if header[0] not in _NOT_SENT]
    second_descriptor = object()
    try:
        if route == "/events" or may_wait(route, first.get("body", b"")):
            call.count_as_waiter()
            capacity.add_waiter(second_descriptor)
        async with link.exchange(scope["method"], target, headers) as connection:
            await _send(connection, first, receive)
            if connection.status == _BAD_GATEWAY:
                raise PeerDownError(f"{link.name} cannot be reached: the proxy in front of it has no reply.")
            returned = [header for header in connection.headers if header[0] not in _NOT_RETURNED]
            if connection.complete and any(name == b"content-length" for name, _ in returned):
                await call.reply_whole(connection.status, returned, connection.take())
            else:
                events = (route, connection.status) == ("/events", 200)
                await call.stream(returned, _events(connection) if events else connection.pieces(), connection.status)
    finally:
        capacity.release(second_descriptor)


async def _send(connection: Connection, first: Message, receive: Receive) -> None:
    """Until the reply begins, which a refusal may do before the body has ended."""

    async def follow_client(message: Message) -> None:
        while message["type"] == "http.request":
            more = message.get("more_body", False)
            await connection.send(message.get("body", b""), more=more)
            message = await receive()
            while not more and message["type"] == "http.request":
                message = await receive()
        connection.close("the client hung up")

    following = asyncio.ensure_future(follow_client(first))
    try:
        await connection.until_reply()
    finally:
        following.cancel()


async def _events(connection: Connection) -> AsyncGenerator[bytes]:
    """A stream that loses its owner, or us, ends as at a host's stop, unless that happens in the middle of a frame."""
    tail = b""
    try:
        async for piece in connection.pieces():
            tail = (tail + piece[-2:])[-2:]
            yield piece
    except PeerDownError:
        if tail != b"\n\n":
            raise
        yield end_frame("parking")
