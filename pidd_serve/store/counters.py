"""What an instance counts as it works. Cheap enough to be always on; `/metrics` reads it."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict


class Histogram:
    def __init__(self, *bounds: float) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)  # Not cumulative. The last is for values over every bound.
        self.total = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class Counters:
    def __init__(self) -> None:
        self.submits: defaultdict[str, int] = defaultdict(int)  # By the reply's status, or its error code.
        self.turns: defaultdict[str, int] = defaultdict(int)  # By the state that a turn entered.
        self.retries: defaultdict[str, int] = defaultdict(int)  # By lane.
        self.commit_seconds = Histogram(0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 1, 10)
        self.batch_size = Histogram(1, 2, 4, 8, 16, 32, 64, 256, 1024)

    def totals(self) -> dict[str, int]:
        """The plain counts, each under its family and label with a space between them."""
        families = {"submits": self.submits, "turns": self.turns, "retries": self.retries}
        return {f"{name} {label}": count for name, counts in families.items() for label, count in counts.items()}
