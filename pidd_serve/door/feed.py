"""Fan-out of events to readers. A frame is encoded once and shared, and a slow reader only ever loses its place."""

from __future__ import annotations

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

from pidd_serve.access.view import View
from pidd_serve.limits import CHUNK_BYTES, MAX_FRAME_WEIGHT_BYTES, MAX_READER_LAG_BYTES
from pidd_serve.protocol.codec import quote
from pidd_serve.util.tasks import resolve


class Events(Protocol):
    """The events of one commit, each encoded, and the newest entry once they have happened."""

    @property
    def events(self) -> list[str]: ...

    @property
    def last_id(self) -> int: ...


class Frame(NamedTuple):
    events: bytes  # A JSON array.
    last_id: int  # The newest entry once these events have happened.
    open_run: str | None  # The `run_end` that would close the run which is open after them.

    @property
    def weight(self) -> int:
        return min(len(self.events), MAX_FRAME_WEIGHT_BYTES)


# Gives a frame as it goes on the wire. Readers whose forms are equal share the result.
Form: TypeAlias = Callable[[Frame], bytes]


class Reader:
    """One stream's place in the feed."""

    def __init__(self, audience: _Audience, last_id: int, open_run: str | None) -> None:
        self._audience = audience
        self._frames: deque[Frame] = deque()
        self._lag = 0
        self._seen = Frame(b"", last_id, open_run)
        self._wakeup: asyncio.Future[None] | None = None
        # Where the feed may write a frame itself, while the stream waits with nothing queued.
        self.shortcut: tuple[Form, asyncio.WriteTransport] | None = None
        self._in_step = False  # It does so now.
        self.end: str | None = None  # Why no more frames will come after those that are queued.

    def take(self) -> Frame | None:
        """The next frame, if one is queued."""
        if not self._frames:
            return None
        self._seen = self._frames.popleft()
        self._lag -= self._seen.weight
        return self._seen

    def wait(self) -> asyncio.Future[None]:
        """Done when there may be a frame or an end, or on `nudge`."""
        self._wakeup = asyncio.get_running_loop().create_future()
        if self._frames or self.end:
            self.nudge()
        elif self.shortcut:
            form, transport = self.shortcut
            self._audience.in_step[form][self], self._in_step = transport, True
        return self._wakeup

    def nudge(self) -> None:
        if self._in_step and self.shortcut:
            del self._audience.in_step[self.shortcut[0]][self]
            self._in_step = False
        if self._wakeup is not None:
            resolve(self._wakeup, None)

    def finish(self, reason: str) -> None:
        """Leave the feed. What is queued still comes, and a run that it leaves open is closed."""
        if self.end is None:
            self.end = reason
            self._audience.readers.discard(self)
            last = self._frames[-1] if self._frames else self._seen
            if last.open_run:
                self._frames.append(Frame(f"[{last.open_run}]".encode(), last.last_id, None))
            self.nudge()

    def push(self, frame: Frame, weight: int) -> None:
        if self._in_step:
            self._seen = frame
            return
        self._lag += weight
        if self._lag > MAX_READER_LAG_BYTES:
            self._frames.clear()
            self.finish("lagging")
        else:
            self._frames.append(frame)
            self.nudge()


class _Audience:
    """The readers that have the same view, and so share their frames."""

    def __init__(self) -> None:
        self.readers: set[Reader] = set()
        # The readers that have nothing queued, and whose frames are written straight to their sockets.
        self.in_step: defaultdict[Form, dict[Reader, asyncio.WriteTransport]] = defaultdict(dict)

    def send(self, frame: Frame) -> None:
        for reader in self._write_at_once(frame):
            reader.nudge()
        weight = frame.weight
        for reader in tuple(self.readers):
            reader.push(frame, weight)

    def _write_at_once(self, frame: Frame) -> list[Reader]:
        """Send a frame to the readers that are in step. Returns those of them that have to queue it instead."""
        behind: list[Reader] = []
        for form, transports in self.in_step.items():
            if not transports or len(frame.events) > CHUNK_BYTES:
                behind += transports
                continue
            data = form(frame)
            # Any more Python between the system calls shows in the last reader's delay.
            for reader, transport in transports.items():
                if transport.is_closing() or transport.get_write_buffer_size():
                    behind.append(reader)
                else:
                    transport.write(data)
        return behind


class Feed:
    def __init__(self) -> None:
        self._audiences: defaultdict[View, _Audience] = defaultdict(_Audience)
        self.run_id: str | None = None  # The open run's request, where it is known.
        self.open_run: str | None = None
        self._ended: str | None = None

    @property
    def readers(self) -> list[Reader]:
        return [reader for audience in tuple(self._audiences.values()) for reader in tuple(audience.readers)]

    def count(self) -> int:
        return sum(len(audience.readers) for audience in self._audiences.values())

    def subscribe(self, last_id: int, view: View) -> Reader:
        """Call it between two commits, so that the reader starts exactly where the snapshot stops."""
        audience = self._audiences[view]
        reader = Reader(audience, last_id, self.open_run)
        audience.readers.add(reader)
        if self._ended:
            reader.finish(self._ended)
        return reader

    def start_run(self, tx: Events, request_id: str | None) -> None:
        self.end_run(tx)
        about = '"inputs":[]' if request_id is None else f'"inputs":[],"requestId":{quote(request_id)}'
        tx.events.append(f'{{"type":"run_start",{about}}}')
        self.run_id, self.open_run = request_id, f'{{"type":"run_end",{about}}}'

    def end_run(self, tx: Events, state: str = "done") -> None:
        if self.open_run:
            tx.events.append(self.open_run if state == "done" else f'{self.open_run[:-1]},"state":{quote(state)}}}')
            self.run_id = self.open_run = None

    def publish(self, tx: Events) -> None:
        for view, audience in self._audiences.items():
            if audience.readers and (events := view.events(tx.events)):
                audience.send(Frame(f"[{','.join(events)}]".encode(), tx.last_id, self.open_run))

    def end(self, reason: str) -> None:
        self._ended = self._ended or reason
        for reader in self.readers:
            reader.finish(reason)
