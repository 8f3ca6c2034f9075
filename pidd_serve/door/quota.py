"""The share of the queue that one holder of chat tokens may fill."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Final

from pidd_serve.errors import QueueFullError
from pidd_serve.limits import MAX_CHAT_QUEUED_BYTES, MAX_CHAT_QUEUED_TURNS, MIB
from pidd_serve.store.rows import Request

# The totals of holders who have nothing queued any more are kept for at most so many inputs.
_RECOUNT_AFTER: Final = 1000


class Quota:
    """Its totals only grow, so they are upper bounds. The queue is counted afresh before an input is refused."""

    def __init__(self, queued: Callable[[], Iterable[Request]]) -> None:
        self._queued = queued
        self._totals: dict[str, tuple[int, int]] = {}  # For each holder, inputs and bytes.
        self._until_recount = 0

    def take(self, holder: str, size: int) -> None:
        """Count an input of `size` bytes, or refuse it. With nothing queued, any input that the door takes fits."""
        if not (self._until_recount and self._fits(holder, size)):
            self._recount()
            if not self._fits(holder, size):
                raise QueueFullError(
                    f"A chat token may have {MAX_CHAT_QUEUED_TURNS} inputs queued, of {MAX_CHAT_QUEUED_BYTES // MIB} "
                    "MiB in all. Wait for their turns, or withdraw some with POST /abort."
                )
        self._until_recount -= 1
        self._add(holder, size)

    def _fits(self, holder: str, size: int) -> bool:
        inputs, total = self._totals.get(holder, (0, 0))
        return not inputs or (inputs < MAX_CHAT_QUEUED_TURNS and total + size <= MAX_CHAT_QUEUED_BYTES)

    def _add(self, holder: str, size: int) -> None:
        inputs, total = self._totals.get(holder, (0, 0))
        self._totals[holder] = inputs + 1, total + size

    def _recount(self) -> None:
        self._totals, self._until_recount = {}, _RECOUNT_AFTER
        for turn in self._queued():
            if share := turn.notes.get("quota"):
                self._add(*share)
