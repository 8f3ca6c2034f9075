"""Syncs one file off the event loop, once for all who wait at the same time."""

from __future__ import annotations

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Final

from pidd_serve.util.tasks import reject, resolve

_sync_data: Final = getattr(os, "fdatasync", os.fsync)


class GroupSync:
    def __init__(self, fd: int) -> None:
        """It owns the descriptor."""
        self._fd, self._loop = fd, asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "pidd-sync")
        self._waiting: list[asyncio.Future[None]] = []
        self._busy = False

    def sync(self) -> asyncio.Future[None]:
        """Done once all that has been written so far is on disk."""
        self._waiting.append(done := self._loop.create_future())
        if not self._busy:
            self._begin()
        return done

    def close(self) -> None:
        self._thread.shutdown()
        for waiter in self._waiting:
            reject(waiter, OSError("the file was closed before it was synced"))
        self._waiting = []
        os.close(self._fd)

    def _begin(self) -> None:
        batch, self._waiting, self._busy = self._waiting, [], True
        self._thread.submit(self._sync, batch)

    def _sync(self, batch: list[asyncio.Future[None]]) -> None:
        failure = None
        try:
            _sync_data(self._fd)
        except OSError as error:
            failure = error
        self._loop.call_soon_threadsafe(self._end, batch, failure)

    def _end(self, batch: list[asyncio.Future[None]], failure: OSError | None) -> None:
        self._busy = False
        for waiter in batch:
            reject(waiter, failure) if failure else resolve(waiter, None)
        if self._waiting:
            self._begin()
