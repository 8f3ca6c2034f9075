"""Follows one turn to its end."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator
from typing import Any, Final

from pidd_serve.client.events import StreamPosition, read_events
from pidd_serve.client.transport import Transport, error_of
from pidd_serve.errors import NotFoundError, TooManyWaitersError
from pidd_serve.protocol.states import OPEN_STATES
from pidd_serve.protocol.turn_filter import TurnScope, data_of, partial_events
from pidd_serve.protocol.wire import Json

# The reply can arrive before the turn's last events. Those are only displayed, so we wait this long at most.
_CATCH_UP_S: Final = 1.0
# How often to look a turn up when nothing will announce its end: a plain hook's, or one that we may not wait for.
_RECHECK_S: Final = 1.0


class TurnStream:
    """One turn's events. When they have ended, `reply` is what `submit(wait=True)` gives.

    Beside the wire's events it gives `{"type": "asks", "asks": [...]}` when the asks that hold the turn up change.
    Leaving the loop drops the connections, so that the run can park. Looping again goes on from the same place.
    """

    def __init__(self, transport: Transport, request_id: str, body: Json | None) -> None:
        self.request_id = request_id
        self.reply: Json = {}
        self._transport, self._body = transport, body
        self._position, self._scope = StreamPosition(tail=0), TurnScope(request_id)
        self._record_changed = asyncio.Event()  # The turn's record may have changed.

    async def __aiter__(self) -> AsyncGenerator[Json]:
        position, filled, taken = self._position, asyncio.Event(), asyncio.Event()

        async def read() -> None:
            try:
                await pass_frames_on()
            except NotFoundError:
                if self._body is None:
                    raise
                # Under a host, a run has no stream until a submit has created it. So we catch up from its beginning.
                await self._transport.call("/submit", self._body)
                position.started = True
                await pass_frames_on()

        async def pass_frames_on() -> None:
            async with contextlib.aclosing(read_events(self._transport, position)) as frames:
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
            if position.pending and position.pending[0]["type"] == "snapshot":
                await self._begin(position.pending[0])
            outcome = asyncio.create_task(self._outcome())
            tasks.append(outcome)
            outcome.add_done_callback(lambda _: filled.set())
            reported_asks: list[str] = []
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
                    if reported_asks != list(asks):
                        reported_asks = list(asks)
                        yield {"type": "asks", "asks": list(asks.values())}
                taken.set()
                if not position.pending and not await _set_within(filled, _CATCH_UP_S if self.reply else None):
                    return
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def wait(self) -> Json:
        """Skip the events, and return the reply."""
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
            status = await self._transport.call("/status")
            scope.active = status.get("turn", {}).get("requestId") == self.request_id
        self._position.pending.popleft()
        if "generation" in snapshot:
            self._position.pending.extendleft(reversed(partial_events(snapshot["generation"]["message"])))

    def _own_events(self) -> Iterator[Json]:
        while self._position.pending:
            event = self._position.pending.popleft()
            if self._scope.owns(event):
                if event["type"] == "run_end" or data_of(event, "door.turn") or data_of(event, "door.status"):
                    self._record_changed.set()
                yield event

    def _caught_up(self) -> bool:
        scope, answer = self._scope, self.reply.get("answer")
        if self._position.pending:
            return False
        if answer and not (scope.journaled and not scope.ended):
            return bool(self._position.cursor >= answer["entry"])
        return scope.ended

    async def _outcome(self) -> Json:
        if self._body is not None:
            return await submit_and_wait(self._transport, self._body)
        while True:
            self._record_changed.clear()
            if reply := _ended(await self._record()):
                return reply
            await _set_within(self._record_changed, None if self._scope.journaled else _RECHECK_S)

    async def _record(self) -> Json:
        return await self._transport.call("/request", query={"id": self.request_id})


async def submit_and_wait(transport: Transport, body: Json) -> Json:
    """A submit with `wait: true`. If the door has no room for another waiter, it is sent without, and looked up."""
    try:
        return await transport.call("/submit", {**body, "wait": True}, waits=True)
    except TooManyWaitersError:
        await transport.call("/submit", {**body, "wait": False})
    while not (reply := _ended(await transport.call("/request", query={"id": body["requestId"]}))):
        await asyncio.sleep(_RECHECK_S)
    return reply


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
