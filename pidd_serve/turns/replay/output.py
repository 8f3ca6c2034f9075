"""What a pass streams. A replay is silent wherever an earlier pass was heard."""

from __future__ import annotations

import functools
from collections.abc import Callable

from pidd_serve.door.context import InstanceContext
from pidd_serve.store.rows import Request, Step
from pidd_serve.store.tx import Tx
from pidd_serve.turns import answers, spans
from pidd_serve.turns.replay.recorder import Recorder
from pidd_serve.turns.replay.scope import Scope


class Output:
    def __init__(self, context: InstanceContext, turn: Request, stored: list[Step], recorder: Recorder) -> None:
        self._context, self._turn, self._recorder = context, turn, recorder
        # The code's reaction to each result up to this position has been heard. The start of the code is position 0.
        # Format 1 kept no note of that, so there all but the newest count as heard.
        newest = max((step.position for step in stored if step.is_ordered and not step.cancelled), default=0)
        self._heard = turn.notes.setdefault("heard", newest - 1)
        self._live = self._heard < 0
        self._streaming: set[Scope] = set()  # Those that have streamed something that a replay would stream again.
        self._unkept: dict[Scope, list[int]] = {}  # Where that is in the partial answer. Only jobs change this.
        self._last_answer = context.partial.last_answer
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
            if scope not in self._streaming:
                self._streaming.add(scope)
                for each in scope.outwards():
                    each.streamed = True
            self._context.post(functools.partial(self._add, job, scope), writes=False)

    def _add(self, job: Callable[[Tx], None], scope: Scope, tx: Tx) -> None:
        partial = self._context.partial
        if not self._recorder.ended:
            self._notice_appended()
            start = partial.chars
            job(tx)
            if partial.chars > start:
                spans.extend(self._unkept.setdefault(scope, []), (start, partial.chars))

    def _notice_appended(self) -> None:
        """An assistant's message, however the turn appends it, takes the place of all that was streamed."""
        if self._last_answer != self._context.partial.last_answer:
            self._last_answer, self._unkept = self._context.partial.last_answer, {}
            if answers.forget_streamed(self._turn):
                self._context.store.defer(lambda tx: None if self._recorder.ended else tx.save(self._turn))

    def keep(self, heard: int | None = None) -> None:
        """What the steps that will not run again have streamed stands.

        With `heard`, so does what the turn function has. It must be blocked, after the result at that position.
        """
        self._notice_appended()
        if standing := [scope for scope in list(self._streaming) if _stands(scope, heard)]:
            self._streaming.difference_update(standing)
            self._context.store.post(
                functools.partial(self._store_kept, heard=None if heard is None else max(heard, self._heard))
            )

    def _store_kept(self, tx: Tx, heard: int | None) -> None:
        if not self._recorder.ended:
            self._notice_appended()
            self._unkept = {scope: bounds for scope, bounds in self._unkept.items() if not _stands(scope, heard)}
            if heard is not None:
                self._turn.notes["heard"] = heard
            gaps = (span for bounds in self._unkept.values() for span in spans.paired(bounds))
            answers.keep(tx, self._context.partial, self._turn, gaps)

    def cut_failed_try(self, tx: Tx) -> None:
        """Start the answer anew. What the code that goes on has streamed, and is not kept yet, is its beginning."""
        context = self._context
        self._store_kept(tx, None)
        unkept, self._unkept, pieces = self._unkept, {}, answers.pieces(tx, context.partial)
        answers.cut(tx, context.partial, self._turn)
        owners = {span: scope for scope in unkept if not scope.is_void() for span in spans.paired(unkept[scope])}
        for span in sorted(owners):
            for block, type_, text in pieces.within(span):
                delta = functools.partial(context.provisional.add_delta, type_=type_, text=text, index=block)
                self._add(delta, owners[span], tx)


def _stands(scope: Scope, heard: int | None) -> bool:
    return heard is not None if scope.parent is None else scope.is_settled()
