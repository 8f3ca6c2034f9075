"""Which entries a turn still needs. Pruning keeps them, and redaction refuses to change them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final, NamedTuple

from pidd_serve.protocol.codec import decode, quote
from pidd_serve.protocol.states import END_STATES, OPEN_STATES
from pidd_serve.store.reads import Reads
from pidd_serve.store.rows import KEPT_HISTORY, Request, parse_history
from pidd_serve.store.schema import MESSAGE

TURN_ENTRY: Final = quote("door.turn")


class HistoryRead(NamedTuple):
    """The messages that a turn has read: the newest `limit` up to the entry `last`, or with no limit all."""

    request: int
    last: int
    limit: int | None
    replayed: bool

    def first(self, reads: Reads) -> int:
        if self.limit is None:
            return 0
        query = f"SELECT id FROM entries WHERE family = {MESSAGE} AND id <= ? ORDER BY id DESC LIMIT 1 OFFSET ?"
        found = reads.select(query, self.last, self.limit - 1).fetchone() if self.limit else (self.last + 1,)
        return int(found[0]) if found else 0


def history_reads(reads: Reads, active_after: int | None = None) -> Iterator[HistoryRead]:
    """Of all turns that can go on, or only of the one under way and those that have entries after an id."""
    query, values = "SELECT request, name, value FROM steps WHERE kind = 'history'", []
    if active_after is not None:
        values.append(active_after)
        query += """ AND request IN (
            SELECT request FROM entries WHERE id > ? UNION SELECT seq FROM requests WHERE open AND state != 'queued'
        )"""
    for request, name, value in reads.select(query, *values).fetchall():
        yield HistoryRead(request, *parse_history(value), not decode(name).startswith(KEPT_HISTORY))


def can_go_on(reads: Reads, request: Request) -> bool:
    """Whether it is open, or waits for a person to resume or dismiss it. A plain hook's failed turn does neither."""
    if request.status == "ADMITTED" or request.state in (*OPEN_STATES, "held"):
        return True
    return request.state == "failed" and _is_journaled(reads, request)


class UnderWay:
    """Messages and apps' entries name no request: they belong to the turns that are under way as they are written.

    It is shown some requests' entries in order, and knows which of those are under way at that point.
    """

    def __init__(self) -> None:
        self.turns: set[int] = set()

    def meet(self, reads: Reads, request: Request) -> None:
        """Call it at a request's first entry. A plain hook's turn has no entry for its start."""
        if request.state == "running" and not _is_journaled(reads, request):
            self.turns.add(request.seq)

    def take(self, seq: int, kind: str, text: str) -> None:
        if kind == TURN_ENTRY:
            state = decode(text)["data"]["state"]
            if state == "running":
                self.turns.add(seq)
            elif state in END_STATES:
                self.turns.discard(seq)


def _is_journaled(reads: Reads, request: Request) -> bool:
    query = "SELECT 1 FROM entries WHERE request = ? AND kind = ? LIMIT 1"
    return reads.select(query, request.seq, TURN_ENTRY).fetchone() is not None
