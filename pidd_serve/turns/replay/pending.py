"""The verbs that a pass's code is awaiting, by stage."""

from __future__ import annotations

import heapq
import itertools

from pidd_serve.limits import MAX_SIGNALS_SHOWN
from pidd_serve.turns.replay.verb import Stage, Verb


class Pending:
    def __init__(self) -> None:
        self.by_name: dict[str, Verb] = {}
        # Dicts, to keep the order of the calls.
        self.new: dict[Verb, None] = {}
        self.active: dict[Verb, None] = {}
        self.waiting: dict[Verb, None] = {}
        self.receiving: dict[str, dict[Verb, None]] = {}  # Those of the waiting that wait for each signal.
        self._deadlines: list[tuple[int, int, Verb]] = []  # A heap. It may still have some that wait no longer.
        self._waits = 0
        self._groups: dict[Stage | None, dict[Verb, None]] = {
            Stage.NEW: self.new,
            Stage.ACTIVE: self.active,
            Stage.WAITING: self.waiting,
        }

    def add(self, verb: Verb) -> None:
        self.by_name[verb.name] = verb

    def remove(self, verb: Verb) -> None:
        self.move(verb, None)
        if self.by_name.get(verb.name) is verb:
            del self.by_name[verb.name]

    def move(self, verb: Verb, stage: Stage | None) -> None:
        if verb.stage in self._groups:
            del self._groups[verb.stage][verb]
        if verb.stage is Stage.WAITING and verb.signal:
            del self.receiving[verb.signal][verb]
            if not self.receiving[verb.signal]:
                del self.receiving[verb.signal]
        verb.stage = stage
        if stage in self._groups:
            self._groups[stage][verb] = None
        if stage is Stage.WAITING:
            self._index_wait(verb)

    def _index_wait(self, verb: Verb) -> None:
        if verb.signal:
            self.receiving.setdefault(verb.signal, {})[verb] = None
        if verb.deadline is not None:
            if len(self._deadlines) > 2 * len(self.waiting):
                self._deadlines = sorted(filter(_is_awaited, self._deadlines))
            self._waits += 1
            heapq.heappush(self._deadlines, (verb.deadline, self._waits, verb))

    def tasks(self) -> set[object]:
        return {verb.task for verb in self.by_name.values()}

    def inside(self, name: str) -> list[Verb]:
        """Those that a step's function has called, at any depth."""
        return [verb for verb in self.by_name.values() if any(each.name == name for each in verb.scope.outwards())]

    def any_working(self) -> bool:
        """Whether an active verb will end by itself, and is not just a step that awaits verbs of its own."""
        if len(self.active) in (0, len(self.by_name)):
            return bool(self.active)
        awaiting = {verb.scope.name for verb in self.by_name.values()}
        return any(verb.name not in awaiting for verb in self.active)

    def signals(self) -> list[str] | None:
        """The names of the first few that are waited for."""
        return [*itertools.islice(self.receiving, MAX_SIGNALS_SHOWN)] or None

    def wake_at(self) -> int | None:
        deadlines = self._deadlines
        while deadlines and not _is_awaited(deadlines[0]):
            heapq.heappop(deadlines)
        return deadlines[0][0] if deadlines else None


def _is_awaited(wait: tuple[int, int, Verb]) -> bool:
    deadline, _, verb = wait
    return verb.stage is Stage.WAITING and verb.deadline == deadline
