"""Reads `/events` over any number of connections, as though they were one."""

from __future__ import annotations

import codecs
from collections import deque
from collections.abc import AsyncGenerator

from pidd_serve.client.transport import Backoff, ConnectionLost, Transport
from pidd_serve.errors import UnavailableError
from pidd_serve.protocol.codec import decode
from pidd_serve.protocol.states import OPEN_STATES
from pidd_serve.protocol.turn_filter import data_of, events_of, half_events
from pidd_serve.protocol.wire import Json


class StreamPosition:
    """A reader's place in a run's events. A later connection's snapshot becomes the events that were missed."""

    def __init__(self, tail: int | None = None, after: int | None = None) -> None:
        self.pending: deque[Json] = deque()
        self.started = False
        self.cursor = after or 0
        self._tail = tail
        self._half: dict[int, int] | None = None  # How much of each block of the half answer has come.
        self._run: Json | None = None  # The start of the run that is open.

    def query(self) -> Json:
        return {"after": self.cursor} if self.started or self._tail is None else {"tail": self._tail}

    def take_snapshot(self, snapshot: Json, cursor: int) -> None:
        if snapshot.get("incomplete"):
            return  # Its instance lost the store. The stream ends here, and the next one has the whole.
        half = snapshot.get("generation", {}).get("message")
        if self.started:
            self._catch_up(snapshot, half)
        else:
            self.pending.append(snapshot)
            self._run = {"type": "run_start", "inputs": []} if "run" in snapshot else None
            self._half = half and {index: len(block[block["type"]]) for index, block in enumerate(half["content"])}
        self.started, self.cursor = True, cursor

    def take(self, events: list[Json]) -> None:
        for event in events:
            if event["type"] == "message_start" and event["message"]["role"] == "assistant":
                self._half = {}
            elif event["type"] == "message_update" and self._half is not None:
                for change in event["changes"]:
                    index = change["contentIndex"]
                    self._half[index] = self._half.get(index, 0) + len(change["delta"])
            elif event["type"] == "message_end" and event["entry"]["kind"] == "pi.assistant":
                self._half = None
            elif event["type"] == "run_start":
                self._end_run()
                self._run = event
            elif event["type"] == "run_end":
                self._run = None
            if "entry" in event:
                self.cursor = event["entry"]["id"]
            self.pending.append(event)

    def _catch_up(self, snapshot: Json, half: Json | None) -> None:
        for entry in snapshot["entries"]:
            events = events_of(entry)
            turn = data_of(events[0], "door.turn")
            if turn.get("state") == "running" and self._run is None:
                self.take([{"type": "run_start", "inputs": [], "requestId": turn["requestId"]}])
            self.take(events[-1:] if entry["kind"] == "pi.assistant" and self._half is not None else events)
            ended = turn and turn["state"] not in OPEN_STATES
            if ended and self._run and self._run.get("requestId") in (None, turn["requestId"]):
                self._end_run(turn["state"])
        if "run" not in snapshot:
            self._end_run()
        elif self._run is None:
            self.take([{"type": "run_start", "inputs": []}])
        if half is None:
            self._half = None
        else:
            self.take(half_events(half, self._half))

    def _end_run(self, state: str = "done") -> None:
        if self._run:
            self.take([{**self._run, "type": "run_end", **({} if state == "done" else {"state": state})}])


async def fill(link: Transport, place: StreamPosition) -> AsyncGenerator[None]:
    """Keep putting events in `place.pending`, and yield after each frame."""
    backoff = Backoff(link)
    while True:
        try:
            async with link.open("/events", None, place.query()) as response:
                if not response.headers.get("content-type", "").startswith("text/event-stream"):
                    raise link.no_door(response)
                frames = Frames()
                async for chunk in response.aiter_bytes():
                    for frame in frames.feed(chunk):
                        if frame.get(b"event") == b"snapshot":
                            place.take_snapshot(decode(frame[b"data"]), int(frame[b"id"]))
                        elif frame.get(b"event") == b"events":
                            place.take(decode(frame[b"data"]))
                        else:
                            continue
                        backoff.reset()
                        yield
            raise ConnectionLost(f"The door at {link.address} ended its event stream.")
        except UnavailableError as error:
            await backoff.pause(error)


class Frames:
    """Splits server-sent events into their fields, as the HTML standard does. A frame without data is dropped."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []  # Of the unfinished line.
        self._fields: dict[bytes, bytes] = {}
        self._started = self._after_cr = False

    def feed(self, chunk: bytes) -> list[dict[bytes, bytes]]:
        frames = []
        for piece in chunk.splitlines(keepends=True):
            ends_crlf, self._after_cr = self._after_cr and piece == b"\n", piece.endswith(b"\r")
            if ends_crlf:
                continue
            self._pieces.append(piece.rstrip(b"\r\n"))
            if not piece.endswith((b"\r", b"\n")):
                continue
            line, self._pieces = b"".join(self._pieces), []
            if not self._started:
                line, self._started = line.removeprefix(codecs.BOM_UTF8), True
            if line:
                self._add(*line.partition(b":")[::2])
                continue
            if b"data" in self._fields:
                frames.append(self._fields)
            self._fields = {}
        return frames

    def _add(self, name: bytes, value: bytes) -> None:
        value = value.removeprefix(b" ")
        if name == b"data" and name in self._fields:
            self._fields[name] += b"\n" + value
        elif name:  # A comment has none.
            self._fields[name] = value
