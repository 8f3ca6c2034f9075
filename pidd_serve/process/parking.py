"""Decides when an instance has nothing to do but wait, and parks it."""

from __future__ import annotations

import asyncio
import time
from typing import Final

from pidd_serve.http.app import DoorApp
from pidd_serve.process.server import Server
from pidd_serve.util import clock

_SHORTEST_TICK_S: Final = 0.005
_LONGEST_TICK_S: Final = 0.1
# A client that has just heard of a wait often follows up at once, and a wake costs more than this pause.
_FOLLOW_UP_S: Final = 0.25


async def park_when_due(http: DoorApp, server: Server, idle_s: float | None, threshold_s: float | None) -> None:
    """A plain hook gives no notice of going idle, so this looks at intervals. Each look is a few comparisons."""
    door = http.door
    stage, driver = door.stage, door.driver
    opened_at = time.monotonic()
    periods = [period for period in (idle_s, threshold_s) if period is not None]
    tick = min(max(min(periods) / 4, _SHORTEST_TICK_S), _LONGEST_TICK_S)

    def due() -> bool:
        now, wake_at = time.monotonic(), stage.run.wake_at
        deadline = driver.resting_until()
        if door.waking or (deadline is None and driver.working()):
            stage.worked_at = now
            return False
        if wake_at is not None and wake_at <= clock.now_ms():
            return False
        last_active = max(http.active_at, stage.worked_at)
        woken_by_scrape = server.inherited and http.scraped and not last_active
        quiet_s = float("inf") if woken_by_scrape else now - max(last_active, opened_at)
        if deadline is None and idle_s is not None:
            return quiet_s >= idle_s
        deadline = min((at for at in (deadline, wake_at) if at is not None), default=None)
        if deadline is None or threshold_s is None:
            return False
        return deadline - clock.now_ms() > threshold_s * 1000 and quiet_s >= min(_FOLLOW_UP_S, *periods)

    while door.serving:
        if due():
            server.call_last()
            server.accept_waiting()
            # Nothing can slip in between this look and the stop, since neither gives up the event loop.
            if not server.engaged():
                server.close_idle()
                server.stop_accepting()
                door.stop("park")
        else:
            server.stay()
        await asyncio.sleep(tick)
