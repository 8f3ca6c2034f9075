"""Reads `/events` over any number of connections, as though they were one."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import AsyncGenerator

import httpx
from httpx_sse import EventSource, ServerSentEvent

from pidd_serve.client.connections import ConnectionLost
from pidd_serve.client.transport import Backoff, Transport
from pidd_serve.errors import UnavailableError
from pidd_serve.protocol.codec import decode
from pidd_serve.protocol.states import OPEN_STATES
from pidd_serve.protocol.turn_filter import data_of, events_of, partial_events
from pidd_serve.protocol.wire import Json


class StreamPosition:
    """A reader's position in a run's events. A later connection's snapshot becomes the events that were missed."""

    def __init__(self, tail: int | None = None, after: int | None = None) -> None:
        self.pending: deque[Json] = deque()
        self.started = False
        self.cursor = after or 0
        self._tail = tail
        self._partial_sizes: dict[int, int] | None = None  # How much of each block of the partial answer has come.
        self._run: Json | None = None  # The start of the run that is open.

    def query(self) -> Json:
        return {"after": self.cursor} if self.started or self._tail is None else {"tail": self._tail}

    def take_snapshot(self, snapshot: Json, cursor: int) -> None:
        if snapshot.get("incomplete"):
            return  # Its instance lost the store. The stream ends here, and the next one has a whole snapshot.
        partial = snapshot.get("generation", {}).get("message")
        if self.started:
            self._catch_up(snapshot, partial)
        else:
            self.pending.append(snapshot)
            self._run = {"type": "run_start", "inputs": []} if "run" in snapshot else None
            self._partial_sizes = partial and {
                index: len(block[block["type"]]) for index, block in enumerate(partial["content"])
            }
        self.started, self.cursor = True, cursor

    def take(self, events: list[Json]) -> None:
        for event in events:
            if event["type"] == "message_start" and event["message"]["role"] == "assistant":
                self._partial_sizes = {}
            elif event["type"] == "message_update" and self._partial_sizes is not None:
                for change in event["changes"]:
                    index = change["contentIndex"]
                    self._partial_sizes[index] = self._partial_sizes.get(index, 0) + len(change["delta"])
            elif event["type"] == "message_end" and event["entry"]["kind"] == "pi.assistant":
                self._partial_sizes = None
            elif event["type"] == "run_start":
                self._end_run()
                self._run = event
            elif event["type"] == "run_end":
                self._run = None
            if "entry" in event:
                self.cursor = event["entry"]["id"]
            self.pending.append(event)

    def _catch_up(self, snapshot: Json, partial: Json | None) -> None:
        if snapshot.get("pruned"):
            self.pending.append({"type": "pruned", "after": self.cursor})
        for entry in snapshot["entries"]:
            events = events_of(entry)
            turn = data_of(events[0], "door.turn")
            if turn.get("state") == "running" and self._run is None:
                self.take([{"type": "run_start", "inputs": [], "requestId": turn["requestId"]}])
            self.take(events[-1:] if entry["kind"] == "pi.assistant" and self._partial_sizes is not None else events)
            ended = turn and turn["state"] not in OPEN_STATES
            if ended and self._run and self._run.get("requestId") in (None, turn["requestId"]):
                self._end_run(turn["state"])
        if "run" not in snapshot:
            self._end_run()
        elif self._run is None:
            self.take([{"type": "run_start", "inputs": []}])
        if partial is None:
            self._partial_sizes = None
        else:
            self.take(partial_events(partial, self._partial_sizes))

    def _end_run(self, state: str = "done") -> None:
        if self._run:
            self.take([{**self._run, "type": "run_end", **({} if state == "done" else {"state": state})}])


async def read_events(transport: Transport, position: StreamPosition) -> AsyncGenerator[None]:
    """Keep putting events in `position.pending`, and yield after each frame."""
    backoff = Backoff(transport)
    while True:
        try:
            async with transport.open("/events", None, position.query()) as response:
                if not response.headers.get("content-type", "").startswith("text/event-stream"):
                    raise transport.not_a_door(response)
                async with contextlib.aclosing(sse_frames(response)) as frames:
                    async for frame in frames:
                        if frame.event == "snapshot":
                            position.take_snapshot(decode(frame.data), int(frame.id))
                        elif frame.event == "events":
                            position.take(decode(frame.data))
                        else:
                            continue
                        backoff.reset()
                        yield
            raise ConnectionLost(f"The door at {transport.address} ended its event stream.")
        except UnavailableError as error:
            await backoff.pause(error)


async def sse_frames(response: httpx.Response) -> AsyncGenerator[ServerSentEvent]:
    """The frames that have data. One that the stream breaks off in is dropped."""
    response.encoding = "utf-8-sig"  # As the standard says, whatever charset the reply names.
    async with contextlib.aclosing(EventSource(response).aiter_sse()) as frames:
        async for frame in frames:
            if frame.data:
                yield frame
