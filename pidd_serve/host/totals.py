"""What a host has counted since it started. Unlike an instance's counters, these outlast a park."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping


class Totals:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()  # By "FAMILY LABEL", as `Counters.totals` gives them.

    def count(self, family: str, label: str) -> None:
        self._counts[f"{family} {label}"] += 1

    def add(self, counts: Mapping[str, int], earlier: Mapping[str, int]) -> None:
        """Add what an instance has counted since its earlier report."""
        self._counts.update({key: count - earlier.get(key, 0) for key, count in counts.items()})

    def of(self, family: str) -> dict[str, int]:
        return {key.partition(" ")[2]: count for key, count in self._counts.items() if key.startswith(f"{family} ")}
