"""What all clients together may hold: memory for their requests, and descriptors while they wait."""

from __future__ import annotations

import resource
import sys

from pidd_serve.errors import OverloadedError, QuotaError, TooManyWaitersError
from pidd_serve.limits import (
    MAX_CHAT_UPLOADS_AT_ONCE,
    MIB,
    MIN_ALL_BODIES_BYTES,
    RESERVED_DESCRIPTORS,
    SMALL_REQUEST_BYTES,
)


class MemoryBudget:
    """A bound on the bytes that many holders have together.

    A holder must leave as much free as it takes. So the largest are refused first, and smaller ones still fit.
    """

    def __init__(self, limit: int, contents: str) -> None:
        self.limit, self._contents = limit, contents
        self._shares: dict[object, int] = {}
        self._used = 0

    def hold(self, holder: object, size: int, expected: int = 0) -> None:
        """Set a holder's share. Raises if it has no room to grow to `size`, or to the size that is `expected`."""
        needed = max(size, expected)
        if needed <= SMALL_REQUEST_BYTES:
            return self.release(holder)
        held = self.held_by(holder)
        if needed > held and self._used - held + 2 * needed > self.limit:
            raise OverloadedError(
                f"{self._contents} share {self.limit // MIB} MiB of memory, and too little of it is free for this "
                "request. Send it again in a moment."
            )
        self._shares[holder] = size
        self._used += size - held

    def held_by(self, holder: object) -> int:
        return self._shares.get(holder, 0)

    def release(self, holder: object) -> None:
        self._used -= self._shares.pop(holder, 0)


class Capacity:
    """The limits that the calls of one app share."""

    def __init__(self, max_body: int, other_descriptors: int = 0) -> None:
        """`other_descriptors` is how many the app may need for itself, which waiters must leave free too."""
        self.max_body, self._other_descriptors = max_body, other_descriptors
        self.bodies = MemoryBudget(max(MIN_ALL_BODIES_BYTES, 4 * int(max_body)), "The bodies of all open requests")
        self._waiters: dict[object, int] = {}  # With the size of each one's body.
        self._waiting_bytes = 0
        self._chat_uploads: dict[object, object] = {}  # With the uploader of each.

    def add_waiter(self, call: object) -> None:
        """Count a call that may stay open for days. Waiters must leave room for the answer that they wait for."""
        most = _less_reserve(max_connections())
        most -= min(self._other_descriptors, most // 2)
        if len(self._waiters) >= most:
            raise TooManyWaitersError(
                f"{most:,} streams and waiting requests are open, which is all that the limit on open files allows. "
                "Try again later, submit without wait, or raise that limit (ulimit -n)."
            )
        size, most_bytes = self.bodies.held_by(call), self.bodies.limit // 2
        if self._waiting_bytes + size > most_bytes:
            raise TooManyWaitersError(
                f"The bodies of waiting requests may take {most_bytes // MIB} MiB together, and this one does not "
                "fit. Try again later, or submit without wait."
            )
        self._waiters[call] = size
        self._waiting_bytes += size

    def add_chat_upload(self, call: object, uploader: object) -> None:
        """An upload takes disk space before it counts against its uploader's quota."""
        if sum(each == uploader for each in self._chat_uploads.values()) >= MAX_CHAT_UPLOADS_AT_ONCE:
            raise QuotaError(f"A chat token may send {MAX_CHAT_UPLOADS_AT_ONCE} files at a time. Wait for one to end.")
        self._chat_uploads[call] = uploader

    def release(self, call: object) -> None:
        self._chat_uploads.pop(call, None)
        self.bodies.release(call)
        self._waiting_bytes -= self._waiters.pop(call, 0)


def max_connections() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else _less_reserve(limit)


def _less_reserve(descriptors: int) -> int:
    return descriptors - min(RESERVED_DESCRIPTORS, descriptors // 2)
