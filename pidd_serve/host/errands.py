"""The front delivers its runs' webhooks and letters, so that a slow receiver or a busy callee costs no instance.

It stores nothing. A message stays in its run's outbox until that run has had the receipt.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Final

from pidd_serve.process.hosted.line import Line
from pidd_serve.protocol.codec import describe
from pidd_serve.protocol.parcels import Parcel, Receipt
from pidd_serve.util import logs
from pidd_serve.util.tasks import Tasks

# A run that has parked comes for its receipt long before this. If not, the message is delivered again.
_RECEIPT_KEPT_S: Final = 60.0


class _Errand:
    def __init__(self, line: Line) -> None:
        self.line = line  # To the instance that last asked for it.
        self.receipt: Receipt | None = None
        self.urgent = False


class Errands:
    def __init__(
        self,
        tasks: Tasks,
        deliver: Callable[[str, Parcel], Awaitable[Receipt]],
        wake: Callable[[str], Coroutine[Any, Any, None]],
    ) -> None:
        self._tasks, self._deliver, self._wake = tasks, deliver, wake
        self._errands: dict[tuple[str, str], _Errand] = {}

    def serve(self, name: str, line: Line) -> None:
        """Take the orders of an instance."""
        line.deliver_to(_Orders(self, name, line))

    def carry(self, name: str, line: Line, parcel: Parcel) -> None:
        errand = self._errands.get((name, parcel.key))
        if errand is None:
            errand = self._errands[name, parcel.key] = _Errand(line)
            self._tasks.start(self._run(name, parcel, errand))
        errand.line = line
        if errand.receipt:
            line.send("receipt", parcel.key, *errand.receipt)

    def expedite(self, name: str, key: str) -> None:
        if errand := self._errands.get((name, key)):
            errand.urgent = True
            if errand.receipt:
                self._tasks.start(self._wake(name))

    async def _run(self, name: str, parcel: Parcel, errand: _Errand) -> None:
        try:
            receipt = await self._deliver(name, parcel)
        except Exception as error:
            logs.error("errand failed", error, run=name)
            receipt = Receipt("failed", describe(error))
        errand.receipt = receipt
        errand.line.send("receipt", parcel.key, *receipt)
        asyncio.get_running_loop().call_later(_RECEIPT_KEPT_S, self._errands.pop, (name, parcel.key))
        # The news that all went well can wait for the run's own deadline. Runs with work need the room more.
        if errand.urgent or (receipt.outcome != "delivered" and errand.line.ended.done()):
            await self._wake(name)


class _Orders:
    def __init__(self, errands: Errands, name: str, line: Line) -> None:
        self._errands, self._name, self._line = errands, name, line

    def on_carry(self, *parcel: Any) -> None:
        self._errands.carry(self._name, self._line, Parcel(*parcel))

    def on_expedite(self, key: str) -> None:
        self._errands.expedite(self._name, key)
