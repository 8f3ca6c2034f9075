"""`--max-live`: who gets to have an instance, and which idle one parks to make room."""

from __future__ import annotations

import asyncio
import contextlib
import os
import resource
from collections.abc import Callable
from pathlib import Path
from typing import Final

from pidd_serve.limits import MEMORY_PER_INSTANCE_BYTES
from pidd_serve.util.tasks import Changes

# An instance that does not reply in this time has a blocked event loop, and counts as busy.
_REPLY_WAIT_S: Final = 0.25
_MEMORY_LIMITS: Final = ("memory.max", "memory.limit_in_bytes")


class Seat:
    """One instance's place, from asking for it until `Room.leave`."""

    def __init__(self, changes: Changes) -> None:
        self.granted = False
        self.changes = changes  # Notified when it is granted.
        self.ask_to_park: Callable[[], object] = lambda: None


class Room:
    def __init__(self, size: int) -> None:
        self.size, self.taken = size, 0
        # Dicts stand for ordered sets here.
        self._waiting: dict[Seat, None] = {}
        self._maybe_idle: dict[Seat, None] = {}  # The one that was used longest ago comes first.
        self._leaving: dict[Seat, asyncio.TimerHandle] = {}

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def enter(self, seat: Seat) -> None:
        self._waiting[seat] = None
        self._balance()

    def leave(self, seat: Seat) -> None:
        self.taken -= seat.granted
        seat.granted = False
        self._waiting.pop(seat, None)
        self.note_busy(seat)

    def note_used(self, seat: Seat) -> None:
        if seat in self._maybe_idle:
            self._maybe_idle[seat] = self._maybe_idle.pop(seat)

    def note_maybe_idle(self, seat: Seat) -> None:
        if seat.granted and seat not in self._leaving:
            self._maybe_idle[seat] = None
            self._balance()

    def note_busy(self, seat: Seat) -> None:
        self._maybe_idle.pop(seat, None)
        if timer := self._leaving.pop(seat, None):
            timer.cancel()
        self._balance()

    def _balance(self) -> None:
        while self._waiting and self.taken < self.size:
            del self._waiting[seat := next(iter(self._waiting))]
            seat.granted = True
            self.taken += 1
            seat.changes.notify()
        while self._maybe_idle and len(self._leaving) < len(self._waiting):
            del self._maybe_idle[seat := next(iter(self._maybe_idle))]
            self._leaving[seat] = asyncio.get_running_loop().call_later(_REPLY_WAIT_S, self.note_busy, seat)
            seat.ask_to_park()


def default_size() -> int:
    """What fits in the machine's memory, or in its container's, and leaves most descriptors to clients."""
    memory = min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_limits()])
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(2, min(memory // MEMORY_PER_INSTANCE_BYTES, descriptors // 4 if descriptors > 0 else memory))


def _cgroup_limits() -> list[int]:
    limits = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for path in (Path(group), *Path(group).parents):
                for name in _MEMORY_LIMITS:
                    with contextlib.suppress(OSError, ValueError):
                        limits.append(int(Path(f"/sys/fs/cgroup/{controllers}{path}/{name}").read_text()))
    return limits
