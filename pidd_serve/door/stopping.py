"""An instance's stop: whether it has been asked for, why, and how urgently."""

from __future__ import annotations

import asyncio

from pidd_serve.door.inputs import StopReason
from pidd_serve.errors import FencedError
from pidd_serve.util.tasks import Changes, resolve


class Stop:
    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self.asked: asyncio.Future[StopReason] = asyncio.get_running_loop().create_future()  # With the first reason.
        self.reason: StopReason | None = None
        self.hurried = False  # The running turn is no longer waited for.
        self.stuck: FencedError | None = None  # Set when user code that we cancelled is still running.

    def ask(self, reason: StopReason) -> None:
        """The first reason stands, except that a fence overrides any other."""
        resolve(self.asked, reason)
        self.reason = reason if reason == "fence" else self.reason or reason
        self.hurried = self.hurried or reason == "fence"
        self._changes.notify()

    def hurry(self) -> None:
        self.hurried = True
        self._changes.notify()
