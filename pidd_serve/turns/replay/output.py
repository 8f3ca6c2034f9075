"""What a pass streams. A replay is silent wherever an earlier pass was heard."""

from __future__ import annotations

from collections.abc import Callable

from pidd_serve.door.context import InstanceContext
from pidd_serve.store.rows import Request, Step
from pidd_serve.store.tx import Tx
from pidd_serve.turns.replay.recorder import Recorder
from pidd_serve.turns.replay.scope import Scope


class Output:
    def __init__(self, context: InstanceContext, turn: Request, stored: list[Step], recorder: Recorder) -> None:
        self._context, self._recorder = context, recorder
        # The code's reaction to each result up to this position has been heard. The start of the code is position 0.
        # Format 1 kept no note of that, so there all but the newest count as heard.
        newest = max((step.position for step in stored if step.is_ordered and not step.cancelled), default=0)
        self._heard = turn.notes.setdefault("heard", newest - 1)
        self._live = self._heard < 0
        self._unkept = False  # It has streamed something that a replay would stream again.
        self._streaming: set[Scope] = set()  # The steps and effects that had a part in that.
        self.at: int | None = None  # When it last streamed, or said that it was alive.

    def reach(self, position: int) -> None:
        self._live = position > self._heard

    def reach_at_latest(self, position: int) -> None:
        """The result at this position is one that no earlier pass has reacted to."""
        self._heard = min(self._heard, position - 1)

    def continue_from(self, position: int) -> None:
        """An earlier pass got as far as this result, and all that it streamed is still there."""
        self._heard, self._live = position, False

    def reach_new_work(self) -> None:
        self._live = True

    def publish(self, job: Callable[[Tx], None], scope: Scope) -> None:
        """From any thread. A step's function only ever runs as new work, so it is always heard."""
        if self._live or scope.parent:
            self._unkept = True
            for each in scope.outwards():
                each.streamed = True
                if each.parent:
                    self._streaming.add(each)
            self._context.post(lambda tx: None if self._recorder.ended else job(tx), writes=False)

    def keep(self, heard: int) -> None:
        """What was streamed so far stands, unless some of it is that of a step which could run again."""
        if self._unkept and all(scope.finished for scope in list(self._streaming)):
            self._unkept = False
            self._streaming.clear()
            self._recorder.keep_streamed(max(heard, self._heard))
