"""Keeps the replica of a store whole, where Litestream makes one.

Litestream copies the log, and then checkpoints it. In 0.5.10, a commit that lands between the two is left out of the
replica, which can then not be restored. The same can follow from a checkpoint of ours. So the log of such a store is
folded in only once it has been left alone for longer than Litestream needs to copy it.
"""

from __future__ import annotations

import asyncio
import time
from typing import Final

from pidd_serve.limits import MIB
from pidd_serve.store.locks import ByteLock

IS_REPLICATED: Final = "EXISTS (SELECT 1 FROM sqlite_master WHERE name = '_litestream_seq')"

_QUIET_S: Final = 1.0
# A run that never goes quiet is paused each time its log has grown by this much. Litestream looks once a second.
_PAUSE_EVERY_BYTES: Final = 64 * MIB
_PAUSE_S: Final = _QUIET_S + 1.5


class CheckpointGate:
    """Keeps other programs' checkpoints out: during each transaction, and for a while after a replicated commit."""

    def __init__(self, lock: ByteLock) -> None:
        self._lock = lock
        self._opening: asyncio.TimerHandle | None = None
        self._quiet_at = 0.0
        self._paused_at_bytes = 0

    def shut(self) -> bool:
        """False if a checkpoint has begun."""
        if self._opening:
            self._opening.cancel()
            self._opening = None
        return self._lock.take()

    def reopen(self) -> None:
        if (left := self._quiet_at - time.monotonic()) > 0:
            self._opening = asyncio.get_running_loop().call_later(left, self._lock.drop)
        else:
            self._lock.drop()

    def note_replicated_commit(self) -> None:
        self._quiet_at = time.monotonic() + _QUIET_S

    async def until_quiet(self) -> None:
        """For a store that is about to close, which opens the gate."""
        if (left := self._quiet_at - time.monotonic()) > 0:
            await asyncio.sleep(left)

    async def pause_if_due(self, log_bytes: int) -> bool:
        """Returns whether it has paused. The log's file keeps its size when Litestream starts it again."""
        self._paused_at_bytes = min(self._paused_at_bytes, log_bytes)
        if log_bytes < self._paused_at_bytes + _PAUSE_EVERY_BYTES:
            return False
        self._paused_at_bytes = log_bytes
        await asyncio.sleep(_PAUSE_S)
        return True
