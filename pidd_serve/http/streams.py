"""The replies that are streamed from the journal in bounded memory: `/entries` and `/events`."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Final, cast

from starlette.responses import StreamingResponse

from pidd_serve.access.view import View
from pidd_serve.door.feed import Frame, Reader
from pidd_serve.door.views import Journal, Snapshot
from pidd_serve.errors import BadRequestError, FencedError, ReleasedError
from pidd_serve.http.call import Call, whole_number
from pidd_serve.http.door_call import DoorCall
from pidd_serve.http.paging import end_of_oldest, start_of_newest
from pidd_serve.limits import CHUNK_BYTES, DEFAULT_PAGE_ENTRIES, PING_INTERVAL_S
from pidd_serve.protocol.codec import encode

PING: Final = b": ping\n\n"
EXPIRED: Final = "expired"  # The reason with which a stream ends when its token does.
_SERVER_SHUTDOWN_GRACE_S: Final = 1.0
_EVENT_HEADERS: Final = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
    (b"connection", b"close"),  # A reader that is cut off must not keep its descriptor.
]


async def entries(call: DoorCall) -> None:
    after, before, limit = call.number("after"), call.number("before"), call.number("limit")
    if limit == 0:
        raise BadRequestError("limit must be 1 or more.")
    limit = limit or DEFAULT_PAGE_ENTRIES
    upto = call.instance.context.store.last_id
    if before is not None:
        upto = min(upto, before - 1)
    if (request_id := call.query("input")) is not None:
        request = await call.instance.view(lambda reads: reads.request(request_id)) if request_id.isascii() else None
        after, upto = (max(request.input - 1, after or 0), min(request.input, upto)) if request else (upto, upto)
    if (text := call.query("q")) is not None:
        from pidd_serve.http import search

        return await search.serve(call, text, after, upto, limit)
    if after is None:
        after = await start_of_newest(call.instance, call.view, upto, limit)
    else:
        upto = await end_of_oldest(call.instance, call.view, after, upto, limit)
    # The first page is read before the reply starts, so that a short reply is whole or is an error.
    chunks = _journal(call.instance, call.view, b'{"entries":[', after, upto, b"}\n")
    await call.respond(StreamingResponse(_prefixed(await anext(chunks), chunks), media_type="application/json"))


async def events(call: DoorCall) -> None:
    await serve_events(call, call.instance, call.view)


async def serve_events(call: Call, journal: Journal, view: View) -> None:
    tail, after = call.number("tail"), call.number("after")
    if tail is not None and after is not None:
        raise BadRequestError("Give tail or after, not both.")
    with_ids = tail is not None or after is not None
    if with_ids and (last_seen := call.headers.get(b"last-event-id")):
        after = whole_number("Last-Event-ID", last_seen.decode("latin-1"))
    call.count_as_waiter()
    if tail and after is None:
        last_id = await journal.newest_id()
        tail = max(tail, last_id - await start_of_newest(journal, view, last_id, tail))
    snapshot = await journal.snapshot(tail, after, view)
    await send_events(call, snapshot.reader, _event_stream(call, journal, view, snapshot, _Form(with_ids)))


async def send_events(call: Call, reader: Reader, chunks: AsyncGenerator[bytes]) -> None:
    """Answer with server-sent events that come from a reader, and take it off the feed afterwards."""
    left = call.grant.seconds_left()
    expiry = None if left is None else asyncio.get_running_loop().call_later(left, reader.finish, EXPIRED)
    try:
        await (call.stream(_EVENT_HEADERS, chunks) if call.direct_writer else _stream_mounted(call, reader, chunks))
    finally:
        if expiry:
            expiry.cancel()
        reader.finish("closed")


async def _stream_mounted(call: Call, reader: Reader, chunks: AsyncGenerator[bytes]) -> None:
    """In another server, sse-starlette watches for that server's shutdown, which ASGI does not announce."""
    from sse_starlette import EventSourceResponse

    response = EventSourceResponse(
        chunks,
        ping=0,  # Its pings could land inside a frame that takes several writes, so `frames` sends ours.
        shutdown_event=cast(Any, SimpleNamespace(set=lambda: reader.finish("parking"))),
        shutdown_grace_period=_SERVER_SHUTDOWN_GRACE_S,
    )
    response.raw_headers = list(_EVENT_HEADERS)
    await call.respond(response)


async def frames(reader: Reader) -> AsyncIterator[list[Frame]]:
    """A reader's frames until its end, about a chunk at a time. An empty list means that a ping is due."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def tick() -> None:
        nonlocal timer
        timer = loop.call_at(_next_ping_at(loop.time()), tick)
        reader.nudge()

    timer = loop.call_at(_next_ping_at(loop.time()), tick)
    try:
        while True:
            await reader.wait()
            batch, size = [], 0
            while size < CHUNK_BYTES and (frame := reader.take()):
                batch.append(frame)
                size += len(frame.events)
            if not batch and reader.end:
                return
            yield batch
    finally:
        timer.cancel()


def _next_ping_at(now: float) -> float:
    """Pings are rounded to a grid, so that any number of streams wake the process a few times in each interval."""
    grid_s = PING_INTERVAL_S / 5
    return round((now + PING_INTERVAL_S) / grid_s) * grid_s


@dataclass(frozen=True)
class _Form:
    """How one stream spells its frames."""

    with_ids: bool
    framing: Callable[[bytes], bytes] = bytes

    def id_line(self, id: int) -> bytes:
        return b"id: %d\n" % id if self.with_ids else b""

    def head(self, event: bytes, id: int) -> bytes:
        return b"event: %s\n%sdata: " % (event, self.id_line(id))

    def __call__(self, frame: Frame) -> bytes:
        return self.framing(b"%s%s\n\n" % (self.head(b"events", frame.last_id), frame.events))


async def _event_stream(
    call: Call, journal: Journal, view: View, snapshot: Snapshot, form: _Form
) -> AsyncGenerator[bytes]:
    if direct := call.direct_writer and call.direct_writer.stream():
        framing, transport = direct
        snapshot.reader.shortcut = _Form(form.with_ids, framing), transport

    head = form.head(b"snapshot", snapshot.upto) + b'{"type":"snapshot","entries":['
    tail = f",{encode(snapshot.fields)[1:]}\n\n".encode()
    snapshot.fields.clear()  # It may hold a long partial answer, and the stream may last for days.
    try:
        async for chunk in _journal(journal, view, head, snapshot.after, snapshot.upto, tail):
            yield chunk
    except _StoreGone as gone:
        # A frame's last id is the one that counts, so a client that resumes misses nothing.
        yield b'%s],"incomplete":true%s%s\n' % (gone.unsent, tail[:-1], form.id_line(gone.after))
        yield end_frame("fenced" if journal.fenced else "released")
        return
    del tail
    async with contextlib.aclosing(cast(Any, frames(snapshot.reader))) as batches:
        async for batch in batches:
            parts = list(map(form, batch[:-1]))
            if not batch:
                yield PING
                continue
            # Only the last can be large. It is sent in slices, so that no reader holds a whole copy.
            last = batch[-1]
            parts.append(form.head(b"events", last.last_id))
            for start in range(0, len(last.events), CHUNK_BYTES):
                parts.append(last.events[start : start + CHUNK_BYTES])
                yield b"".join(parts if start + CHUNK_BYTES < len(last.events) else [*parts, b"\n\n"])
                parts = []
    yield end_frame(snapshot.reader.end)


def end_frame(reason: str | None) -> bytes:
    return f"event: end\ndata: {encode({'reason': reason})}\n\n".encode()


class _StoreGone(ReleasedError):
    """The entries past `after` can no longer be read. `unsent` is what the reply lacks up to there."""

    def __init__(self, message: str, unsent: bytes, after: int) -> None:
        super().__init__(message)
        self.unsent, self.after = unsent, after


async def _journal(
    journal: Journal, view: View, head: bytes, after: int, upto: int, tail: bytes
) -> AsyncIterator[bytes]:
    """The entries between two ids, as the items of a JSON array that `head` opens. `tail` has what follows it.

    Pruning may go on meanwhile, so only the pages themselves can tell whether some entries are missing.
    """
    comma, end = b"", b"]"
    while after < upto:
        try:
            page, last = await journal.page(after, upto)
        except (FencedError, ReleasedError) as error:
            raise _StoreGone(error.message, head, after) from None
        if len(page) < last - after:
            end = b'],"pruned":true'
        after = last
        if page := view.entries(page):
            head, comma = head + comma + b",".join(page), b","
        if after < upto:
            if head:
                yield head
            head = b""
            await asyncio.sleep(0)  # A fast reader never blocks, and must not keep the loop to itself.
    yield head + end + tail


async def _prefixed(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first
    async for chunk in rest:
        yield chunk
