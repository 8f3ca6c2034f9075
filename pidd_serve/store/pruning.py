"""Drops old entries, oldest first, a slice at a time. Each slice is a job, and leaves a store that is whole.

A request goes as one: at its first entry its row becomes one of `pruned_requests`, and its other entries go as the
sweep comes to them. So a sweep that is cut leaves only entries that nothing refers to, and the next one drops them.
"""

from __future__ import annotations

import heapq
from contextlib import closing
from typing import Final, NamedTuple

from pidd_serve.protocol.codec import decode, encode, quote
from pidd_serve.protocol.parcels import REPORTS
from pidd_serve.store.reads import NEWEST_PRUNED_TURN, Reads
from pidd_serve.store.retention import HistoryRead, UnderWay, can_go_on, history_reads
from pidd_serve.store.rows import Request
from pidd_serve.store.schema import DOOR, MESSAGE
from pidd_serve.store.tx import Tx, park_of

_TOOL_RESULT: Final = quote("pi.tool-result")
_SIGNAL: Final = quote("door.signal")
# The notes that the model agent keeps for a turn. In a key the requestId comes next, and then any sub-agent's name.
_TURN_NOTES: Final = ("model.cost", "model.stopped")
# A job takes more than one slice while the run writes so much that the sweep would fall behind.
_MOST_SLICES_AT_ONCE: Final = 8
_LISTED: Final = "IN (SELECT value FROM json_each(?))"


class Slice(NamedTuple):
    """How much one job reads and drops."""

    entries: int
    bytes: int


class Sweep:
    """One walk over the old part of the journal."""

    def __init__(self, cutoff: int, size: Slice, foreign_upto: int) -> None:
        """Entries written by `cutoff` are old. No hook can still settle an input up to the entry `foreign_upto`."""
        self._cutoff, self._size, self._foreign_upto = cutoff, size, foreign_upto
        self.entries = self.requests = 0  # Dropped so far.
        self.done = False
        self._cursor = 0
        self._end: int | None = None
        self._looked_upto: int | None = None  # The newest entry at the last slice.
        self._kept: set[int] = set()  # Requests, by `seq`.
        self._answers: set[int] = set()  # The entries that answer those.
        self._under_way = UnderWay()
        self._known_reads: set[HistoryRead] = set()
        self._read_ahead: list[tuple[int, int]] = []  # A heap of the ranges of messages that turns have read.
        self._read_upto = 0

    def step(self, tx: Tx) -> None:
        end = self._end = tx.last_id if self._end is None else self._end
        written = 0 if self._looked_upto is None else tx.last_id - self._looked_upto
        self._look_for_reads(tx)
        rows = self._next_rows(tx, end, min(1 + 2 * written // self._size.entries, _MOST_SLICES_AT_ONCE))
        uncollected = _uncollected(tx)
        doomed: set[int] = set()
        ended: list[Request] = []
        self.done = not rows
        for id, family, kind, seq, text in rows:
            if self._cutoff < (at := _time_of(text)) <= tx.at:
                self.done = True
                break
            self._cursor = id
            if seq is not None:
                if id == seq and (request := self._judge(tx, seq, uncollected)):
                    ended.append(request)
                if seq in self._kept:
                    self._under_way.take(seq, kind, text)
                elif id == seq or seq in doomed or self._has_gone(tx, seq):
                    doomed.add(id)
            # An entry that is dated in the future, by a clock that was wrong, stays and holds up no other.
            elif at <= self._cutoff and not self._is_needed(tx, id, family, kind, text):
                doomed.update(self._with_results(tx, id, text) if family == MESSAGE else [id])
            if id in doomed and (park := '"phase":"re' in text and park_of(decode(text))):
                _forget_park(tx, id, *park[:2])
        _leave_only_ids(tx, ended)
        self.requests += len(ended)
        if doomed:
            self.entries += tx.change(f"DELETE FROM entries WHERE id {_LISTED}", encode([*doomed])).rowcount
            tx.change("UPDATE run SET pruned_upto = max(pruned_upto, ?)", max(doomed))

    def _next_rows(self, tx: Tx, end: int, slices: int) -> list[tuple[int, int, str, int | None, str]]:
        query = "SELECT id, family, kind, request, json FROM entries WHERE id > ? AND id <= ? ORDER BY id LIMIT ?"
        rows, room = [], self._size.bytes * slices
        with closing(tx.select(query, self._cursor, end, self._size.entries * slices)) as found:
            for row in found:
                rows.append(row)
                if (room := room - len(row[-1])) <= 0:
                    break
        return rows

    # Requests

    def _judge(self, tx: Tx, seq: int, uncollected: set[str]) -> Request | None:
        """Returns the request if it is to go."""
        request = tx.request_at(seq)
        (newest,) = tx.select("SELECT max(id) FROM entries WHERE request = ?", seq).fetchone()
        if not (
            seq in self._kept
            or can_go_on(tx, request)
            or request.request_id in uncollected
            or (request.status == "UNKNOWN" and request.input > self._foreign_upto)
            or not self._is_old(tx, max(newest, request.answer or 0))
        ):
            return request
        self._kept.update([seq, *request.notes.get("steers", ())])
        self._answers.add(request.answer or 0)
        self._under_way.meet(tx, request)
        return None

    def _has_gone(self, tx: Tx, seq: int) -> bool:
        return tx.select("SELECT 1 FROM requests WHERE seq = ?", seq).fetchone() is None

    def _is_old(self, tx: Tx, id: int) -> bool:
        head = tx.select("SELECT substr(json, 1, 100) FROM entries WHERE id = ?", id).fetchone()
        return head is None or (id <= (self._end or 0) and _time_of(head[0]) <= self._cutoff)

    # Entries that belong to no request

    def _is_needed(self, tx: Tx, id: int, family: int, kind: str, text: str) -> bool:
        if family == DOOR:
            return kind == _SIGNAL and self._is_awaited(tx, id)
        if self._under_way.turns:
            return True
        if family == MESSAGE:
            return id in self._answers or self._was_read(id)
        return '"phase":"requested"' in text and _is_open_park(tx, id, text)

    def _is_awaited(self, tx: Tx, signal: int) -> bool:
        found = tx.select("SELECT received_by FROM signals WHERE entry = ?", signal).fetchone()
        if found is None or found[0] is None:
            return found is not None
        return not self._has_gone(tx, found[0]) and can_go_on(tx, tx.request_at(found[0]))

    def _look_for_reads(self, tx: Tx) -> None:
        for read in history_reads(tx, self._looked_upto):
            if read not in self._known_reads:
                self._known_reads.add(read)
                heapq.heappush(self._read_ahead, (read.first(tx), read.last))
        self._looked_upto = tx.last_id

    def _was_read(self, id: int) -> bool:
        while self._read_ahead and self._read_ahead[0][0] <= id:
            self._read_upto = max(self._read_upto, heapq.heappop(self._read_ahead)[1])
        return id <= self._read_upto

    def _with_results(self, tx: Tx, id: int, text: str) -> list[int]:
        """A message, with the tool results that follow it. If one of those must stay, all do."""
        group = [id]
        if '"toolCall"' in text:
            query = f"SELECT id, kind FROM entries WHERE family = {MESSAGE} AND id > ? ORDER BY id"
            with closing(tx.select(query, id)) as later:
                for result, kind in later:
                    if kind != _TOOL_RESULT:
                        break
                    group.append(result)
            if len(group) > 1 and (self._was_read(group[-1]) or not self._is_old(tx, group[-1])):
                self._read_upto = max(self._read_upto, group[-1])
                return []
        return group


def is_all_newer(reads: Reads, cutoff: int, now: int) -> bool:
    """Whether a sweep would stop at its first entry, or find none."""
    head = reads.select("SELECT substr(json, 1, 100) FROM entries ORDER BY id LIMIT 1").fetchone()
    return head is None or cutoff < _time_of(head[0]) <= now


def _time_of(entry: str) -> int:
    start = entry.index(',"at":') + 6
    return int(entry[start : entry.index(",", start)])


def _uncollected(tx: Tx) -> set[str]:
    """The requests whose outcome has yet to reach the run that called."""
    rows = tx.select("SELECT id FROM outbox WHERE channel BETWEEN ?1 AND ?1 || '~'", REPORTS)
    return {id.rpartition("/")[0] for (id,) in rows}


def _leave_only_ids(tx: Tx, requests: list[Request]) -> None:
    if not requests:
        return
    seqs = encode([request.seq for request in requests])
    tx.change(
        "INSERT INTO pruned_requests SELECT request_id, digest, status, state FROM requests"
        f" WHERE seq {_LISTED} AND status != 'REJECTED_BUSY'",
        seqs,
    )
    tx.change(f"DELETE FROM requests WHERE seq {_LISTED}", seqs)
    tx.change(
        "DELETE FROM asks WHERE id IN (SELECT json_quote(json_extract(json, '$.data.id')) FROM entries"
        f" WHERE request {_LISTED} AND kind = ?)",
        seqs,
        quote("door.ask"),
    )
    starts = [quote(f"{note} {request.request_id}")[:-1] for request in requests for note in _TURN_NOTES]
    tx.change(
        "DELETE FROM notes WHERE rowid IN (SELECT notes.rowid FROM json_each(?) AS start CROSS JOIN notes"
        " ON notes.key = start.value || '\"' OR notes.key BETWEEN start.value || ' ' AND start.value || '!')",
        encode(starts),
    )
    if turns := [request.seq for request in requests if request.status == "ACCEPTED"]:
        tx.change(
            "INSERT INTO notes VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = max(value + 0, ?2)",
            NEWEST_PRUNED_TURN,
            max(turns),
        )


def _is_open_park(tx: Tx, id: int, text: str) -> bool:
    """Whether the entry asks a person for something that no later entry, of any kind, has resolved."""
    if (park := park_of(decode(text))) is None:
        return False
    requested, resolved = tx.select("SELECT max(requested), max(resolved) FROM parks WHERE id = ?", park[1]).fetchone()
    return bool(requested and resolved < id)


def _forget_park(tx: Tx, entry: int, kind: str, id: str) -> None:
    """A row goes with its newest entry, unless it is all that closes the same id under another kind."""
    tx.change(
        "DELETE FROM parks WHERE kind = ?1 AND id = ?2 AND max(requested, resolved) <= ?3 AND NOT EXISTS ("
        " SELECT 1 FROM parks AS other WHERE id = ?2 AND kind != ?1 AND requested > resolved"
        " AND requested < parks.resolved)",
        kind,
        id,
        entry,
    )
