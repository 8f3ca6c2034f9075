"""Prunes the store of a live instance: when a client asks, and under `--retain` as the run goes."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable
from typing import Final, TypeVar

from pidd_serve.door.context import InstanceContext
from pidd_serve.errors import PiddError
from pidd_serve.limits import LIVE_PRUNE_SLICE, MAX_SWEEP_INTERVAL_S, MIN_SWEEP_INTERVAL_S
from pidd_serve.store import space
from pidd_serve.store.pruning import Slice, Sweep
from pidd_serve.util import logs
from pidd_serve.util.clock import after_ms

T = TypeVar("T")

# A steady run would soon take a smaller share of free pages again.
_SHRINK_AT_SHARE: Final = 0.25
# Of the time, for sweeps that drop nothing.
_MOST_IDLE_SHARE: Final = 0.05


class Retention:
    def __init__(self, context: InstanceContext, opened_after: int) -> None:
        """`opened_after` is the newest entry that earlier instances wrote."""
        self._context, self._opened_after = context, opened_after
        self._one_at_a_time = asyncio.Lock()
        self.sweeping = False

    async def prune(self, age_s: float, shrink_at_share: float = 0) -> Sweep:
        """Drop what is older than that now, and give the space back."""
        context, store = self._context, self._context.store
        sweep = Sweep(context.clock.now_ms() - round(age_s * 1000), Slice(*LIVE_PRUNE_SLICE), self._opened_after)
        async with self._one_at_a_time:
            self.sweeping = True
            try:
                while not sweep.done:
                    await self._paced(store.commit(sweep.step))
                if await space.free_share(store) > shrink_at_share:
                    while await self._paced(space.shrink_a_little(store)):
                        pass
            finally:
                self.sweeping = False
                context.changes.notify()
        return sweep

    def keep_only(self, age_s: float) -> None:
        """Sweep now, and then again and again while the instance lives."""
        self.sweeping = True  # A run that parks as soon as it has answered is swept too.
        self._context.tasks.start(self._sweep(age_s))

    async def _sweep(self, age_s: float) -> None:
        context, began_ms, began, dropped = self._context, self._context.clock.now_ms(), time.monotonic(), 0
        try:
            dropped = (await self.prune(age_s, _SHRINK_AT_SHARE)).entries
        except PiddError as error:
            if not (context.stop.reason or context.store.closed):
                logs.warning("pruning failed", cause=error.message)
        interval_s = min(max(age_s / 10, MIN_SWEEP_INTERVAL_S), MAX_SWEEP_INTERVAL_S)
        if not dropped:  # Walking over what must stay may take long, and must not keep the run from ever parking.
            interval_s = max(interval_s, (time.monotonic() - began) / _MOST_IDLE_SHARE)
        if not context.stop.reason:
            context.timers.add(after_ms(began_ms, interval_s), lambda: self.keep_only(age_s))

    async def _paced(self, work: Awaitable[T]) -> T:
        """Rest for as long as a slice took, so that turns have the store to themselves half of the time."""
        began = time.monotonic()
        result = await work
        await asyncio.sleep(time.monotonic() - began)
        if self._context.stop.reason:
            raise self._context.stopping_error()
        return result
