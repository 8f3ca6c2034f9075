"""An open run, as apps see it."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast
from weakref import WeakSet

from pidd_serve.errors import BadValueError, UsageError
from pidd_serve.protocol.codec import decode, encode, encode_value
from pidd_serve.protocol.records import Submit
from pidd_serve.protocol.values import jsonable, submit_body
from pidd_serve.protocol.wire import RUN_STATUSES, SUBMIT, Content, Json, encode_message
from pidd_serve.run.partial_answer import author
from pidd_serve.run.state import OpenRun
from pidd_serve.store.schema import APP_TIMER, RETRY_TIMER
from pidd_serve.store.tx import Tx
from pidd_serve.util import clock

T = TypeVar("T")


class Holder(Protocol):
    """Something that keeps connections or children open for a run."""

    async def close_for(self, run: Run) -> None: ...


class Run:
    """A run that this process holds, with its `id`, `generation` and the paths `dir`, `work` and `tmp`. Every write
    returns once it is on disk.

    Its methods may be awaited from another thread's event loop. Never open the files in `store/`.
    """

    def __init__(
        self,
        state: OpenRun,
        release: Callable[[], Awaitable[None]] | None = None,
        submit: Callable[[Submit], Awaitable[None]] | None = None,
        *,
        tokenless: bool = False,
    ) -> None:
        self._state, self._store, self._release, self._submit = state, state.store, release, submit
        self.id, self.generation = state.id, state.generation
        self.dir: Path = state.layout.dir
        self.work: Path = state.layout.work
        self.tmp: Path = state.layout.tmp
        self.tokenless = tokenless  # For harnesses: it is served by a door that asks for no token.
        # For harnesses: closed when the instance stops. Weak, so that agents made in each turn do not pile up.
        self.holders: WeakSet[Holder] = WeakSet()
        self._singles: dict[type, Any] = {}

    def single(self, kind: type[T], make: Callable[[], T]) -> T:
        """For harnesses: this instance's one object of a kind, which is made at the first call."""
        if kind not in self._singles:
            self._singles[kind] = make()
        return cast(T, self._singles[kind])

    @property
    def wake_at(self) -> int | None:
        """The deadline that `set_wake` stored."""
        return self._state.deadlines.get(APP_TIMER)

    async def append(self, kind: str, data: Any) -> Json:
        """Append an entry, and return it. Kinds that start with `door.` or `pi.` are reserved."""
        if not isinstance(kind, str) or not kind or kind.startswith(("door.", "pi.")):
            raise BadValueError(
                f"{kind!r} cannot be an entry's kind. Use a name that does not start with 'door.' or 'pi.'."
            )
        encoded = encode_value(data, f"The data of the {kind!r} entry")
        entry: Json = decode(await self._use(self._store.commit, lambda tx: tx.append(kind, encoded)))
        return entry

    async def append_message(self, message: Json) -> Json:
        """Append a `user`, `assistant` or `toolResult` message, and return its entry."""
        kind, encoded = encode_message(message)
        partial, caller = self._state.partial, author.get()

        def append(tx: Tx) -> str:
            if partial.author in (None, caller):
                return partial.append_message(tx, kind, encoded)
            return partial.append_beside(tx, kind, encoded)

        entry: Json = decode(await self._use(self._store.commit, append))
        return entry

    async def entries(
        self,
        after: int | None = None,
        before: int | None = None,
        limit: int | None = None,
        *,
        kind: str | None = None,
        messages: bool = False,
    ) -> list[Json]:
        """Entries between two ids, oldest first. With a `limit` and no `after`, the newest ones."""
        for name, value in (("after", after), ("before", before), ("limit", limit)):
            check_count(name, value)
        return await self._use(self._store.view, lambda reads: reads.entries(after, before, limit, kind, messages))

    async def remember(self, key: str, value: Any) -> None:
        """Keep a JSON value that clients do not see."""
        key, encoded = str(key), encode_value(value, f"The value for {key!r}")
        await self._use(self._store.commit, lambda tx: tx.save_note(key, encoded))

    async def recall(self, key: str) -> Any:
        """The value last remembered under a key, or None."""
        return await self._use(self._store.view, lambda reads: reads.note(str(key)))

    async def count(self, amounts: Mapping[str, float]) -> None:
        """Add to remembered numbers, in one commit.

        A key that has none starts at 0. Tasks may do so side by side.
        """
        if not all(type(amount) in (int, float) and abs(amount) < 2**63 for amount in amounts.values()):
            raise BadValueError(f"Each amount must be a number, not {amounts!r}.")
        added = {str(key): amount for key, amount in amounts.items()}

        def add(tx: Tx) -> None:
            for key, amount in added.items():
                before = tx.note(key)
                tx.save_note(key, encode(amount + (before if type(before) in (int, float) else 0)))

        await self._use(self._store.commit, add)

    async def set_status(self, status: str, detail: Any = None) -> None:
        """Set the record's status. `paused`, `done` and `failed` last through parks and restarts."""
        if status not in RUN_STATUSES:
            raise BadValueError(f"{status!r} is not a run's status. Use one of {', '.join(RUN_STATUSES)}.")
        detail = decode(encode_value(detail, "The detail"))
        await self._use(self._store.commit, lambda tx: tx.update_run(status=status, detail=detail))

    async def set_wake(self, at: float | datetime | None) -> None:
        """Ask for an instance at a time, given as epoch milliseconds or a datetime. None withdraws it."""
        if isinstance(at, datetime):
            at = at.timestamp() * 1000
        if at is not None and not clock.is_epoch_ms(at):
            raise BadValueError(f"A wake time must be epoch milliseconds, a datetime or None, not {at!r}.")
        deadline = None if at is None else int(at)

        def store(tx: Tx) -> None:
            tx.set_timer(APP_TIMER, deadline)
            if deadline is None:
                tx.set_timer(RETRY_TIMER, None)

        await self._use(self._store.commit, store)

    async def submit(
        self, content: Content, request_id: str, *, at: float | datetime | None = None, data: Any = None
    ) -> str:
        """Send this run an input, now or for the time `at`.

        Returns its `request_id` once it is stored. An id is taken once, so a replay or a later open may make the same
        call again.
        """
        if self._submit is None:
            raise UsageError("run.submit needs a run that is served. Call it from on_open, on_wake or a turn.")
        body = submit_body(jsonable(content, "content"), request_id, data, at)
        await self._use(functools.partial(self._submit, cast(Submit, SUBMIT.check(body))))
        return request_id

    async def release(self) -> None:
        """Stop the instance, which exits 0. A running turn gets a second to end."""
        if self._release:
            await self._use(self._release)

    async def _use(self, call: Callable[..., Awaitable[object]], *args: Callable[[Tx], T]) -> T:
        """Make a call on the run's own event loop. A hook may keep its engine on another, in a thread."""
        if asyncio.get_running_loop() is self._state.loop or self._store.closed:
            return cast(T, await call(*args))
        if not self._state.loop.is_running():
            raise UsageError("The event loop that opened this run is not running. Open and use a run on one loop.")
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._use(call, *args), self._state.loop))


def check_count(name: str, value: object) -> None:
    if value is not None and (type(value) is not int or not 0 <= value < 2**63):
        raise BadValueError(f"{name} must be a whole number, 0 or more, not {value!r}.")
