"""What `POST /resume` changes in a held or failed turn: the failures that it forgets, and the difference it accepts."""

from __future__ import annotations

from pidd_serve.door.context import InstanceContext
from pidd_serve.store.rows import Request
from pidd_serve.store.tx import Tx
from pidd_serve.turns.endings import Ended


def queue_again(tx: Tx, turn: Request, *, accept: bool) -> None:
    notes = turn.notes
    tx.forget_failures(turn, notes.pop("failed_steps") if "failed_steps" in notes else _named_in_message(tx, turn))
    difference, accepted = notes.pop("difference", None), None
    if accept and difference and "unmet" in difference:
        accepted = difference["unmet"]
        notes["unmet_accepted"] = [*notes.get("unmet_accepted", ()), *accepted]
    elif accept and difference:
        accepted = [difference["changed"]]
        notes.setdefault("changes_accepted", {})[difference["changed"]] = {
            "digest": difference["digest"],
            "seen": False,
        }
    for budget in ("crashes", "failures"):
        notes.pop(budget, None)  # type: ignore[misc]
    turn.turn, turn.position, turn.parent, turn.when_busy = {}, tx.last_id + 1, None, "followUp"
    if notes.get("at", 0) > tx.at:  # A restore held it before its time.
        tx.move_turn(turn, "queued", wakeAt=notes["at"])
    else:
        notes.pop("at", None)
        tx.move_turn(turn, "queued", accepted=accepted)


def is_accepted(context: InstanceContext, turn: Request, held: Ended) -> bool:
    """Whether a person has accepted this difference in a verb.

    That covers the arguments that were reported. If the very next replay brings yet others, they change by
    themselves, as the time does, and then it covers any.
    """
    difference = held.difference or {}
    acceptance = turn.notes.get("changes_accepted", {}).get(difference.get("changed", ""))
    if acceptance is None:
        return False
    if not acceptance["seen"]:
        acceptance["seen"] = True
        if acceptance["digest"] != difference["digest"]:
            acceptance["digest"] = None
        context.store.defer(lambda tx: tx.save(turn) if turn.state in ("running", "waiting") else None)
    return acceptance["digest"] in (None, difference["digest"])


def _named_in_message(tx: Tx, turn: Request) -> list[str]:
    """Format 1 kept no note of the step whose failure ended a turn."""
    message = turn.turn.get("message") or ""
    return [step.name for step in tx.steps(turn) if message.startswith(f"StepFailed: {step.name!r} failed with ")]
