"""What the front does for runs that write to each other, and for their webhooks."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final, TypeAlias, TypeVar

from pidd_serve.door.outbox import letters
from pidd_serve.door.outbox.switchboard import Switchboard
from pidd_serve.errors import OpeningError, PiddError, UnavailableError
from pidd_serve.host.catalog import Catalog
from pidd_serve.host.errands import Errands
from pidd_serve.limits import CALL_CHECK_S, MAX_POSTS_AT_ONCE
from pidd_serve.options import Options
from pidd_serve.protocol.parcels import INPUTS, WEBHOOKS, Parcel, Receipt
from pidd_serve.protocol.wire import Json
from pidd_serve.run.copies import Cause
from pidd_serve.run.record import read_judged, read_store
from pidd_serve.store import calls
from pidd_serve.store.reads import Reads
from pidd_serve.util.tasks import Tasks, finish_within

if TYPE_CHECKING:
    from pidd_serve.door.outbox.posting import Poster

T = TypeVar("T")
# Sends a request to a run, here or on a peer: its name, the method, the route and the body.
Send: TypeAlias = Callable[[str, str, str, Json | None], Coroutine[Any, Any, tuple[int, Json]]]

# Of a wide fan-out, only so many runs queue for an instance ahead of a client's. They are also kept to half
# of the room, so that those who must make way are the callees that have answered, and not their caller.
_WAKES_AT_ONCE: Final = 16
# Between the checks of two calls, so that thousands of them leave the front to its clients.
_CHECK_PAUSE_S: Final = 0.02
# A wake or a check that takes longer goes on by itself, so that a peer which hangs holds up no other.
_PATIENCE_S: Final = 2.0


class PostOffice:
    _send: Send

    def __init__(
        self, catalog: Catalog, options: Options, tasks: Tasks, is_live: Callable[[str], bool], room: int
    ) -> None:
        self._catalog, self._options, self._tasks, self._is_live = catalog, options, tasks, is_live
        self._switchboard = Switchboard(self._hand)
        self.errands = Errands(tasks, self._deliver, self._wake)
        self._wakes = asyncio.Semaphore(max(1, min(_WAKES_AT_ONCE, room // 2)))
        self._posts = asyncio.Semaphore(MAX_POSTS_AT_ONCE)
        self._callers: set[str] = set()  # The index hears of a run's calls only when it parks.
        self._checks: dict[str, asyncio.Task[None]] = {}

    def open(self, send: Send, recovered: Awaitable[None]) -> None:
        self._send = send
        self._tasks.start(self._check_calls(recovered))

    async def inquire(self, name: str, letter: Json) -> Mapping[str, object]:
        """Answer for a run of ours from its store."""
        caller, id, max_bytes = letter["from"], letter["id"], self._options.max_body

        def look(reads: Reads, restored: Cause | None) -> letters.Standing | None:
            return None if restored else letters.standing(reads, name, caller, id, max_bytes)

        async def read() -> letters.Standing | None:
            try:
                return await asyncio.to_thread(read_judged, self._catalog.root.run(name), look)
            except PiddError as error:
                raise UnavailableError(f"The run cannot be read. {error.message}") from None

        if (found := await read()) is None:  # A copy tells the truth only once it has been opened.
            await self._wake(name)
            found = await read()
        return found or {}

    async def last_letters(self, name: str) -> list[tuple[str, Json]]:
        """What a run that is about to be deleted still owes to others."""
        with contextlib.suppress(PiddError):
            return await self._read(name, lambda reads: letters.at_deletion(reads, name)) or []
        return []

    def send_once(self, addressed: Sequence[tuple[str, Json]]) -> None:
        """With no store behind them these can be lost. A caller then hears at the next check of its calls."""

        async def send(to: str) -> None:
            for run, letter in addressed:
                if run == to:
                    await self._hand(run, letter)

        for run in {run for run, _ in addressed}:
            self._tasks.start(send(run))

    @functools.cached_property
    def _poster(self) -> Poster:
        from pidd_serve.door.outbox.posting import Poster

        return Poster(self._options, self._tasks)

    async def _deliver(self, name: str, parcel: Parcel) -> Receipt:
        if parcel.channel == WEBHOOKS:
            async with self._posts:
                return await self._poster.post(parcel)
        if parcel.channel.startswith(INPUTS):
            self._callers.add(name)
        return await self._switchboard.deliver(parcel)

    async def _hand(self, name: str, letter: Json) -> tuple[int, Json]:
        wakes = letter["type"] in letters.INPUT_TYPES and not self._is_live(name)
        while True:
            async with self._wakes if wakes else contextlib.nullcontext():
                sending = self._tasks.start(self._send(name, "POST", letters.ROUTE, letter))
                await finish_within(_PATIENCE_S, [sending])
            status, reply = await sending
            if reply.get("error") != OpeningError.code:  # That says only that the wait for room has been long.
                return status, reply

    async def _wake(self, name: str) -> None:
        await self._send(name, "GET", "/status", None)

    async def _read(self, name: str, query: Callable[[Reads], T]) -> T | None:
        return await asyncio.to_thread(read_store, self._catalog.root.run(name), query)

    async def _check_calls(self, recovered: Awaitable[None]) -> None:
        """A callee reports by itself. But one that was restored from before the call, say, does not know to."""
        await asyncio.shield(recovered)
        while True:
            with contextlib.suppress(PiddError), self._catalog.writing():
                self._callers.update(self._catalog.index.callers())
            for name in sorted(self._callers):
                with contextlib.suppress(PiddError):
                    await self._check_caller(name)
            await asyncio.sleep(CALL_CHECK_S)

    async def _check_caller(self, name: str) -> None:
        self._callers.discard(name)
        for call in await self._read(name, letters.delivered_calls) or ():
            self._callers.add(name)
            await finish_within(_PATIENCE_S, [self._checks.get(call.id) or self._start_check(name, call)])
            await asyncio.sleep(_CHECK_PAUSE_S)
        if await self._read(name, calls.any_open):
            self._callers.add(name)

    def _start_check(self, name: str, call: calls.Call) -> asyncio.Task[None]:
        check = self._checks[call.id] = self._tasks.start(self._switchboard.look_into(name, call.run, call.id))
        check.add_done_callback(lambda _: self._checks.pop(call.id))
        return check
