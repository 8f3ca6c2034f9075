"""Follows one turn to its end."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator
from typing import Any, Final

from pidd_serve.client.events import StreamPosition, fill
from pidd_serve.client.transport import Transport, error_of
from pidd_serve.protocol.states import OPEN_STATES
from pidd_serve.protocol.turn_filter import TurnScope, data_of, half_events
from pidd_serve.protocol.wire import Json

# The reply can overtake the stream. The stream's rest is only for show, so it is not awaited for long.
_CATCH_UP_S: Final = 1.0
# A plain hook's turn can end with no event.
_RECHECK_S: Final = 1.0


class TurnStream:
    """One turn's events. When they have ended, `reply` is what `submit(wait=True)` gives.

    Beside the wire's events it gives `{"type": "asks", "asks": [...]}` when the asks that hold the turn up change.
    Leaving the loop drops the connections, so that the run can park. Looping again goes on from the same place.
    """

    def __init__(self, link: Transport, request_id: str, body: Json | None) -> None:
        self.request_id = request_id
        self.reply: Json = {}
        self._link, self._body = link, body
        self._place, self._scope = StreamPosition(tail=0), TurnScope(request_id)
        self._news = asyncio.Event()  # The turn's record may have changed.

    async def __aiter__(self) -> AsyncGenerator[Json]:
        place, filled, taken = self._place, asyncio.Event(), asyncio.Event()

        async def read() -> None:
            async with contextlib.aclosing(fill(self._link, place)) as frames:
                async for _ in frames:
                    taken.clear()
                    filled.set()
                    await taken.wait()

        # A task group cannot be held across a `yield`, so the `finally` below owns these tasks.
        reading = asyncio.create_task(read())
        tasks: list[asyncio.Task[Any]] = [reading]
        reading.add_done_callback(lambda _: filled.set())
        try:
            # The stream is open before the input is sent, so that none of the turn's events is missed.
            await filled.wait()
            if reading.done():
                reading.result()
            if place.pending and place.pending[0]["type"] == "snapshot":
                await self._begin(place.pending[0])
            outcome = asyncio.create_task(self._outcome())
            tasks.append(outcome)
            outcome.add_done_callback(lambda _: filled.set())
            told: list[str] = []
            while True:
                filled.clear()
                for event in self._own_events():
                    yield event
                if outcome.done():
                    self.reply = outcome.result()
                    if reading.done() or self._caught_up():
                        return
                elif reading.done():
                    reading.result()
                elif self._scope.journaled or self._scope.active:
                    asks = {} if self._scope.ended else self._scope.asks
                    if told != list(asks):
                        told = list(asks)
                        yield {"type": "asks", "asks": list(asks.values())}
                taken.set()
                if not place.pending and not await _set_within(filled, _CATCH_UP_S if self.reply else None):
                    return
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def wait(self) -> Json:
        """The reply alone."""
        if self._body is not None:
            return await self._outcome()
        if reply := _ended(await self._record()):
            return reply
        async for _ in self:
            pass
        return self.reply

    async def _begin(self, snapshot: Json) -> None:
        """Find out whether the turn was already under way."""
        scope = self._scope
        scope.begin(snapshot)
        scope.journaled = any(queued["requestId"] == self.request_id for queued in snapshot["inbox"])
        if "run" in snapshot and not scope.journaled:
            status = await self._link.call("/status")
            scope.active = status.get("turn", {}).get("requestId") == self.request_id
        self._place.pending.popleft()
        if "generation" in snapshot:
            self._place.pending.extendleft(reversed(half_events(snapshot["generation"]["message"])))

    def _own_events(self) -> Iterator[Json]:
        while self._place.pending:
            event = self._place.pending.popleft()
            if self._scope.owns(event):
                if event["type"] == "run_end" or data_of(event, "door.turn") or data_of(event, "door.status"):
                    self._news.set()
                yield event

    def _caught_up(self) -> bool:
        scope, answer = self._scope, self.reply.get("answer")
        if self._place.pending:
            return False
        if answer and not (scope.journaled and not scope.ended):
            return bool(self._place.cursor >= answer["entry"])
        return scope.ended

    async def _outcome(self) -> Json:
        if self._body is not None:
            return await self._link.call("/submit", {**self._body, "wait": True})
        while True:
            self._news.clear()
            if reply := _ended(await self._record()):
                return reply
            await _set_within(self._news, None if self._scope.journaled else _RECHECK_S)

    async def _record(self) -> Json:
        return await self._link.call("/request", query={"id": self.request_id})


def _ended(record: Json) -> Json | None:
    """A request's record as a waiting submit would answer it, or None while that would go on waiting."""
    if "error" in record:
        raise error_of(record)
    turn = record.get("turn", {"state": "done"})
    return None if record["status"] == "ADMITTED" or turn["state"] in OPEN_STATES else {**record, "turn": turn}


async def _set_within(event: asyncio.Event, seconds: float | None) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
