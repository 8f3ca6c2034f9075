"""What a `TestRun` has in place of a host: the other runs that it calls, and a receiver for webhooks."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import Final

from pidd_serve.door import letterbox
from pidd_serve.door.instance import Instance
from pidd_serve.door.outbox.switchboard import Switchboard
from pidd_serve.errors import FencedError, PiddError, UnavailableError
from pidd_serve.options import Options
from pidd_serve.protocol.codec import decode
from pidd_serve.protocol.parcels import WEBHOOKS, Parcel, Receipt
from pidd_serve.protocol.wire import Json
from pidd_serve.store.schema import OUTBOX_TIMERS
from pidd_serve.util.tasks import Tasks

# As the option `webhook`, it keeps the webhooks and posts none.
KEPT_WEBHOOKS: Final = "test:"


class Neighbourhood:
    """The carrier of all the runs of one test."""

    def __init__(self, options: Options, open: Callable[[str], Awaitable[object]], near_s: float) -> None:
        """`open` starts the first instance of a run. A deadline within `near_s` is sat out."""
        self._options, self._open, self._near_s = options, open, near_s
        self._instances: dict[str, Instance] = {}
        self._opening = asyncio.Lock()
        self._switchboard, self._tasks = Switchboard(self._hand), Tasks()
        self.webhooks: dict[str, Json] = {}  # By id, as a receiver keeps them.

    def join(self, instance: Instance) -> None:
        """It takes the place of its run's last instance."""
        self._instances[instance.context.run.id] = instance

    async def find(self, name: str) -> Instance:
        async with self._opening:
            if name not in self._instances:
                await self._open(name)
        return self._instances[name]

    def carry(self, parcel: Parcel, on_receipt: Callable[[Receipt], None]) -> None:
        async def deliver() -> None:
            on_receipt(await (self._post if parcel.channel == WEBHOOKS else self._switchboard.deliver)(parcel))

        self._tasks.start(deliver())

    def expedite(self, parcel: Parcel) -> None:
        """No run of a test parks."""

    def look_at_clock(self) -> None:
        for instance in self._instances.values():
            if instance.serving:
                instance.context.timers.rearm()

    async def settle(self, *, but: Instance | None = None) -> bool:
        """Wait until nothing is on its way. With `but`, also until all other runs only wait. False if that was so."""
        waited = False
        while busy := next((each for each in self._instances.values() if self._is_busy(each, but)), None):
            await busy.changes.wait()
            waited = True
        return waited

    async def close(self) -> None:
        await self._tasks.cancel_and_wait(self._options.abort_timeout)

    def _is_busy(self, instance: Instance, but: Instance | None) -> bool:
        if not instance.serving:
            return False
        context = instance.context
        near = context.clock.now_ms() + self._near_s * 1000
        if any(due <= near for key, due in context.state.deadlines.items() if key.startswith(OUTBOX_TIMERS)):
            return True
        if not context.store.between_syncs or but in (None, instance):
            return not context.store.between_syncs
        working, _, due_in_s = instance.activity()
        return working or (math.inf if due_in_s is None else due_in_s) <= self._near_s

    async def _post(self, parcel: Parcel) -> Receipt:
        if self._options.webhook != KEPT_WEBHOOKS:
            from pidd_serve.door.outbox.posting import post

            return await post(self._options, parcel)
        self.webhooks[parcel.id] = decode(parcel.body)
        return Receipt("delivered")

    async def _hand(self, name: str, letter: Json) -> tuple[int, Json]:
        try:
            return 200, await letterbox.receive(await self.find(name), letter)
        except PiddError as error:
            return (UnavailableError if isinstance(error, FencedError) else error).http_status, error.body()
