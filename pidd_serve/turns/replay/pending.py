"""The verbs that a pass's code is awaiting, by stage."""

from __future__ import annotations

from pidd_serve.limits import MAX_SIGNALS_SHOWN
from pidd_serve.turns.replay.verb import Stage, Verb


class Pending:
    def __init__(self) -> None:
        self.by_name: dict[str, Verb] = {}
        # Dicts, to keep the order of the calls.
        self.new: dict[Verb, None] = {}
        self.active: dict[Verb, None] = {}
        self.waiting: dict[Verb, None] = {}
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
        verb.stage = stage
        if stage in self._groups:
            self._groups[stage][verb] = None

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
        return [*dict.fromkeys(verb.signal for verb in self.waiting if verb.signal)][:MAX_SIGNALS_SHOWN] or None

    def wake_at(self) -> int | None:
        return min((verb.deadline for verb in self.waiting if verb.deadline is not None), default=None)
