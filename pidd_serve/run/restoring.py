"""The commit with which a copy opens. It takes from the run all that the original may have done since."""

from __future__ import annotations

from typing import Final

from pidd_serve.protocol.states import OPEN_STATES
from pidd_serve.run import schedules
from pidd_serve.run.copies import Cause
from pidd_serve.run.partial_answer import PartialAnswer
from pidd_serve.store import outbox
from pidd_serve.store.schema import LATER_TIMER
from pidd_serve.store.tx import Tx
from pidd_serve.util import logs

_MESSAGE: Final = (
    "This run is a copy, or was put back from a backup, so the original may have gone on with this turn. "
    "Check what it did. Resume the turn to go on from what is stored here, or abort it."
)


def restore(tx: Tx, cause: Cause) -> None:
    count = sum(request.state in OPEN_STATES for request in tx.open_requests())
    tx.append_about_run("door.restored", {"cause": cause, "turns": count})
    tx.after.append(lambda: logs.warning("run restored", cause=cause, turnsHeld=count))
    drop_due(tx)
    partial = PartialAnswer()
    partial.restore(tx)
    for turn in tx.settle_leftovers():
        if turn.state != "queued" and turn.parent is None:
            partial.cut_for(tx, turn)
        turn.notes.pop("working", None)
        tx.end_turn(turn, "held", reason="restored", message=_MESSAGE)


def drop_due(tx: Tx) -> None:
    """Drop what was due before this open. What the holding of the turns causes comes later, and stays."""
    schedules.drop_due(tx)
    tx.set_timer(LATER_TIMER, None)  # Those turns are held.
    outbox.abandon_all(tx, "The run was restored, and the original may have sent this.")
    for key, due in tx.timers().items():
        if due <= tx.at:
            tx.set_timer(key, None)
