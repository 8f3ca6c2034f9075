"""The verbs that a pass's code is awaiting, by stage."""

from __future__ import annotations

from pidd_serve.turns.replay.verb import Stage, Verb


class Pending:
    def __init__(self) -> None:
        self.by_name: dict[str, Verb] = {}
        # Dicts, to keep the order of the calls.
        self.new: dict[Verb, None] = {}
        self.active: dict[Verb, None] = {}
        self.waiting: dict[Verb, None] = {}

    def add(self, verb: Verb) -> None:
        self.by_name[verb.name] = verb

    def remove(self, verb: Verb) -> None:
        self.move(verb, None)
        if self.by_name.get(verb.name) is verb:
            del self.by_name[verb.name]

    def move(self, verb: Verb, stage: Stage | None) -> None:
        if (old := self._group(verb.stage)) is not None:
            del old[verb]
        verb.stage = stage
        if (new := self._group(stage)) is not None:
            new[verb] = None

    def _group(self, stage: Stage | None) -> dict[Verb, None] | None:
        if stage is Stage.NEW:
            return self.new
        return self.active if stage is Stage.ACTIVE else self.waiting if stage is Stage.WAITING else None

    def tasks(self) -> set[object]:
        return {verb.task for verb in self.by_name.values()}

    def inside(self, name: str) -> list[Verb]:
        """Those that a step's function has called, at any depth."""
        return [verb for verb in self.by_name.values() if any(each.name == name for each in verb.scope.outwards())]

    def any_working(self) -> bool:
        """Whether an active verb will end by itself, and is not just a step that awaits verbs of its own."""
        if not self.active:
            return False
        awaiting = {verb.scope.name for verb in self.by_name.values()}
        return any(verb.name not in awaiting for verb in self.active)

    def wake_at(self) -> int | None:
        return min((verb.deadline for verb in self.waiting if verb.deadline is not None), default=None)
