"""A pass that ends after each new result, so that a test sees its turn replayed from every point."""

from __future__ import annotations

from typing import Final

from pidd_serve.turns.endings import Ended, Ending, Rehearsed, Returned
from pidd_serve.turns.replay.passes import Pass
from pidd_serve.turns.replay.verb import Verb

# A replay after every verb takes quadratic time. Past this many, the turn is replayed each time it grows by a tenth.
_EVERY_VERB_UP_TO: Final = 200


class RehearsalPass(Pass):
    _seen_before: frozenset[str] = frozenset()  # The results that the pass which this one repeats had come to.

    def follow(self, earlier: Pass | None) -> None:
        """`earlier` is the pass that has just ended in order to be repeated, if there is one."""
        self._newest = max((step.position for step in self.past.rows.values()), default=0)
        self._rows_at_start, self._repeats = len(self.past.rows), earlier is not None
        if earlier is not None:
            stored = (step.name for step in self.past.due(None) if step.has_result and step.is_ordered)
            self._seen_before = frozenset(stored).intersection(earlier.past.reached)
            self.output.continue_from(earlier.scheduler.handed)

    def before_result(self, position: int) -> bool:
        rows = len(self.past.rows)
        due = position > self._newest and (rows <= _EVERY_VERB_UP_TO or rows >= 1.1 * self._rows_at_start)
        # A step or an effect that is running would be cut, which is another test.
        quiet = not (self.scheduler.pending.active or self.scheduler.branches.work or self.context.stop.reason)
        if due and quiet and self.replayable:
            self.keep_streamed()
            self.close(Rehearsed())
            return False
        return super().before_result(position)

    def start(self, verbs: list[Verb]) -> None:
        if verbs and self.scheduler.line.first_expected() is None and (held := self._missed()):
            self.close(held)
        super().start(verbs)

    def close(self, ending: Ending | None) -> None:
        if isinstance(ending, Returned):
            ending = self._missed() or ending
        if isinstance(ending, Ended) and self._repeats and ending.reason in ("replay_diverged", "code_changed"):
            ending = ending._replace(difference={**(ending.difference or {}), "rehearsal": True})
        super().close(ending)

    def _missed(self) -> Ended | None:
        """Outside a test a step may go missing, as after a deploy. Here the code is the same, so that is a fault."""
        if missed := self._seen_before - self.past.reached:
            step = self.past.rows[min(missed)]
            return Ended("held", "replay_diverged", f"A replay did not come to the stored {step.kind} {step.name!r}.")
        return None
