"""What a turn has stored, and which of it this pass has reached. No I/O."""

from __future__ import annotations

from collections.abc import Container, Iterator

from pidd_serve.errors import BadValueError
from pidd_serve.limits import INLINE_RESULT_CHARS
from pidd_serve.store.rows import ACTS, Step


class Past:
    def __init__(self, stored: list[Step], accepted: Container[str]) -> None:
        self._accepted = accepted  # The effects and asks that a person lets the turn go on without.
        self.rows: dict[str, Step] = {}
        self.reached: set[str] = set()
        self.unmet: dict[str, Step] = {}  # The effects and asks that the pass must reach before it may act.
        self._inside: dict[str | None, list[str]] = {}
        for step in stored:
            self.rows[step.name] = step
            self._inside.setdefault(step.inside, []).append(step.name)

    def due(self, inside: str | None) -> Iterator[Step]:
        """The rows that a run of this step's function, or with None of the turn function, must come to.

        What is inside a step that will not run again is left out.
        """
        # A step that was cut before it had stored anything of its own is known only by what is inside it.
        lost = [name for name in self._inside if name is not None and name not in self.rows] if inside is None else []
        for name in (*self._inside.get(inside, ()), *lost):
            step = self.rows.get(name)
            if step is not None:
                yield step
            if name in self._inside and (step is None or (step.is_placeholder and not step.cancelled)):
                yield from self.due(name)

    def require(self, step: Step) -> None:
        """The pass must come to this row before it may act, if it is an effect's or an ask's."""
        if self.is_binding(step):
            self.unmet[step.name] = step

    def is_binding(self, step: Step) -> bool:
        acts = step.kind in (*ACTS, "ask") or (step.kind, step.state) == ("receive", "done")
        return acts and not step.is_placeholder and step.name not in self._accepted

    def has_unmet_after(self, step: Step) -> bool:
        return any(later.position > step.position for later in self.unmet.values())

    def has_inside(self, name: str) -> bool:
        return name in self._inside

    def names_inside(self, outer: str) -> Iterator[str]:
        """Of the verbs that a step's function has called, at any depth."""
        for name in self._inside.get(outer, ()):
            yield name
            yield from self.names_inside(name)

    def forget_reached(self, inside: str) -> None:
        """A step's function is about to run again, and will use the same names."""
        self.reached.difference_update(self.names_inside(inside))

    def unmet_inside(self, name: str) -> list[Step]:
        return [step for step in self.due(name) if step.name in self.unmet] if self.unmet else []

    def reach(self, name: object, kind: str, inside: str | None) -> Step | None:
        """Claim a name for this pass, and return what is stored under it."""
        if not isinstance(name, str) or not name:
            raise BadValueError(f"The name of a {kind} must be a string that is not empty, not {name!r}.")
        if name in self.reached:
            raise BadValueError(
                f"The name {name!r} is used twice in one pass. Give each step its own, such as f'{{name}}-{{n}}'."
            )
        self.reached.add(name)
        self.unmet.pop(name, None)
        step = self.rows.get(name)
        if step is None:
            self._inside.setdefault(inside, []).append(name)
        return step

    def note(self, step: Step) -> None:
        """Keep up with a row that has just been stored. A large result stays in the store alone."""
        large = step.kind != "ask" and step.has_result and len(step.value or "") > INLINE_RESULT_CHARS
        self.rows[step.name] = step._replace(value=None) if large else step
