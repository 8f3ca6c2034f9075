"""What a pass writes about its turn: rows and waits."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

from pidd_serve.door.context import InstanceContext
from pidd_serve.store.rows import Request, Step
from pidd_serve.store.tx import Tx

# A quick turn is spared a sync for a row that nothing rests on yet. A slow one must find it after a crash.
SAVE_SOON_S: Final = 0.02


class Recorder:
    def __init__(self, context: InstanceContext, turn: Request) -> None:
        self._context, self._turn = context, turn
        self.ended = False  # The pass's ending is stored, so nothing of it may follow.
        self.unsaved: dict[str, Step] = {}
        self._asks_to_close: set[str] = set()

    def save(self, tx: Tx, step: Step) -> Step:
        """Store a row at the end of the order. Returns it with its position."""
        self.unsaved.pop(step.name, None)
        if step.has_result and self._turn.notes.pop("crashes", 0):
            tx.save(self._turn)
        return tx.save_step(self._turn, step)

    def note(self, step: Step, *, closes_ask: bool = False) -> None:
        """Store a row with the next commit, whoever makes that. An existing row only takes its `cancelled`."""
        if not self.unsaved:
            self._context.store.defer(self.flush)
        self.unsaved[step.name] = step
        if closes_ask:
            self._asks_to_close.add(step.name)

    def save_soon(self) -> None:
        def save() -> None:
            if self.unsaved and not self.ended:
                self._context.store.post(self.flush)

        self._context.loop.call_later(SAVE_SOON_S, save)

    @property
    def has_asks_to_close(self) -> bool:
        return bool(self._asks_to_close)

    def flush(self, tx: Tx) -> None:
        unsaved, asks, self.unsaved, self._asks_to_close = self.unsaved, self._asks_to_close, {}, set()
        if self.ended:
            return
        if asks:
            tx.close_asks(self._turn, lambda ask: ask.name in asks)
        for step in unsaved.values():
            tx.note_step(self._turn, step)

    def forget_cancellations(self) -> None:
        """What a function cancels on its way out, it has not given up on: a retry finds those asks open."""
        self.unsaved = {name: step for name, step in self.unsaved.items() if not step.cancelled}
        self._asks_to_close = set()

    def forget_cancellations_of(self, names: Iterable[str]) -> None:
        """The same for the verbs inside a step that has failed, except that its asks are still closed."""
        for name in self.unsaved.keys() & names:
            self.unsaved[name] = self.unsaved[name]._replace(cancelled=None)

    def shows(self, wake_at: int | None, signals: list[str] | None, working: bool) -> bool:
        """Whether the store has this wait already."""
        turn = self._turn
        stored = turn.state, turn.turn.get("wakeAt"), turn.turn.get("signals"), turn.notes.get("working", False)
        return stored == ("waiting", wake_at, signals, working)

    def record_wait(self, tx: Tx, wake_at: int | None, signals: list[str] | None, working: bool) -> None:
        """`working`: some code runs that a crash would cut, though clients see the turn as waiting."""
        turn = self._turn
        if (turn.state, turn.turn.get("wakeAt"), turn.turn.get("signals")) != ("waiting", wake_at, signals):
            self._context.partial.save(tx)
            if wake_at is None:
                tx.move_turn(turn, "waiting", signals=signals)
            else:
                tx.move_turn(turn, "waiting", wakeAt=wake_at, signals=signals)
        if turn.notes.get("working", False) != working:
            turn.notes["working"] = working
            tx.save(turn)
