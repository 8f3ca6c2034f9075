"""Parks an instance that has nothing to do but wait."""

from __future__ import annotations

import asyncio
import math
import time
from typing import TYPE_CHECKING, Final, Protocol

from pidd_serve.http.app import DoorApp

if TYPE_CHECKING:
    from pidd_serve.process.server import Server

# A client that has just heard of a wait often follows up at once, and a wake costs more than this pause.
_FOLLOW_UP_S: Final = 0.25


class Entrance(Protocol):
    """The way by which requests reach an instance."""

    inherited: bool  # Somebody else holds it, and starts an instance for the next request.

    def close_for_park(self) -> bool:
        """Take no more requests, unless one is open that a park would cut. Returns whether it has closed."""

    async def until_disengaged(self) -> None:
        """Return once `close_for_park` may succeed."""

    def stay(self) -> None:
        """No park is due after all."""


class SocketEntrance:
    def __init__(self, server: Server) -> None:
        self._server, self.inherited = server, server.inherited

    def close_for_park(self) -> bool:
        server = self._server
        server.prepare_to_leave()
        server.accept_waiting()
        if server.engaged():
            return False
        server.close_idle()
        server.stop_accepting()
        return True

    async def until_disengaged(self) -> None:
        await self._server.until_disengaged()

    def stay(self) -> None:
        self._server.stay()


async def park_when_due(http: DoorApp, entrance: Entrance, idle_s: float | None, threshold_s: float | None) -> None:
    instance, opened_at = http.instance, time.monotonic()
    follow_up_s = min(period for period in (_FOLLOW_UP_S, idle_s, threshold_s) if period is not None)

    def time_left_s() -> float:
        """Until the park is due, if nothing happens meanwhile."""
        activity = instance.activity()
        if activity.working:
            return math.inf
        last_active = max(http.active_at, instance.context.worked_at)
        woken_by_scrape = entrance.inherited and http.scraped and not last_active
        quiet_s = math.inf if woken_by_scrape else time.monotonic() - max(last_active, opened_at)
        if not activity.turn_waits and idle_s is not None:
            return idle_s - quiet_s
        if activity.due_in_s is not None and threshold_s is not None and activity.due_in_s > threshold_s:
            return follow_up_s - quiet_s
        return math.inf

    while instance.serving:
        if (left_s := time_left_s()) > 0:
            entrance.stay()
            await instance.changes.wait(left_s)
            # No park can follow a change sooner, and a busy run is spared a look at each commit.
            await asyncio.sleep(max(min(follow_up_s / 2, time_left_s()), 0))
        elif entrance.close_for_park():
            # Nothing can slip in between the closing and the stop, since neither gives up the event loop.
            instance.stop("park")
        else:
            await entrance.until_disengaged()
