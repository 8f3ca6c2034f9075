"""`POST /abort` on a turn that is held or failed."""

from __future__ import annotations

from pidd_serve.access.grants import Grant
from pidd_serve.store.tx import Tx


def dismiss(tx: Tx, request_id: str, grant: Grant) -> bool:
    """End such a turn for good, with the steers that it had read. Returns whether it was one."""
    turn = tx.request(request_id)
    if turn is None or turn.pruned or turn.state not in ("held", "failed"):
        return False
    grant.require(["approve"], f"dismiss a turn that is {turn.state}")
    steers = [steer for steer in map(tx.request_at, turn.notes.get("steers", ())) if steer.parent == turn.seq]
    turn.parent = None  # A steer leaves the turn that read it, or resuming that turn would take it up again.
    for each in (turn, *steers):
        if each.state in ("held", "failed"):
            tx.end_turn(each, "aborted")
    return True
