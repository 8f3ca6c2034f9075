"""Every query. None scans the journal."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from typing import Any, Final

from pidd_serve.limits import CHUNK_BYTES, INLINE_RESULT_CHARS
from pidd_serve.protocol.aliases import alias_of
from pidd_serve.protocol.codec import decode, encode, quote
from pidd_serve.protocol.process_loss import validated
from pidd_serve.protocol.wire import Json
from pidd_serve.store.files import FileReads
from pidd_serve.store.rows import REQUEST_COLUMNS, Ask, Request, RunRow, Step
from pidd_serve.store.schema import APP, MESSAGE

_REQUESTS: Final = f"SELECT {REQUEST_COLUMNS} FROM requests"
# Keys of the notes table. An app's keys are quoted, so none can be one of these.
NEWEST_PRUNED_TURN: Final = "newest pruned turn"
HAS_REDACTED_IDS: Final = "has redacted ids"
# One statement, since every submit runs it. A `seq` of 0 is a pruned request, and -1 says to try the id's alias too.
_BY_REQUEST_ID: Final = f"""
    {_REQUESTS} WHERE request_id = ?1
    UNION ALL SELECT 0, request_id, 0, digest, 'followUp', status, NULL, state, 0, NULL, NULL, NULL, NULL
        FROM pruned_requests WHERE request_id = ?1
    UNION ALL SELECT -1{", NULL" * REQUEST_COLUMNS.count(",")} FROM notes WHERE key = '{HAS_REDACTED_IDS}'
    LIMIT 1
"""
_ASKS: Final = "SELECT id, request, name, state, shown, answer FROM asks"
_STEPS: Final = f"""
    SELECT name, kind, state, inside,
        CASE WHEN kind IN ('ask', 'steers') OR length(value) <= {INLINE_RESULT_CHARS} THEN value END,
        digest, cancelled, position
    FROM steps
"""
_NOT_LATER: Final = "(state != 'queued' OR json_extract(turn, '$.wakeAt') IS NULL)"
_LAST_ID: Final = 2**63 - 1


class Reads(FileReads):
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def _rows(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self._db.execute(sql, values)

    def _one(self, sql: str, *values: object) -> Any:
        row = self._rows(sql, *values).fetchone()
        return row and row[0]

    def select(self, sql: str, *values: object) -> sqlite3.Cursor:
        """For this package's other modules, which have SQL of their own."""
        return self._rows(sql, *values)

    # The run

    def run(self) -> RunRow:
        row = self._rows("SELECT name, generation, status, detail, holder, address, changed_at FROM run").fetchone()
        if row is None:
            raise sqlite3.DatabaseError("the run's record is gone")
        name, generation, status, detail, holder, address, changed_at = row
        return RunRow(decode(name), generation, status, decode(detail), decode(holder), decode(address), changed_at)

    def identity(self) -> list[list[int]] | None:
        """Of the files that the store was in when it was last opened."""
        identity: list[list[int]] | None = decode(self._one("SELECT identity FROM run"))
        return identity

    def note(self, key: str) -> Any:
        return decode(self._one("SELECT value FROM notes WHERE key = ?", quote(key)) or "null")

    def timers(self) -> dict[str, int]:
        """The stored deadlines, by key."""
        return dict(self._rows("SELECT key, due FROM timers"))

    def timer_data(self, key: str) -> Any:
        return decode(self._one("SELECT data FROM timers WHERE key = ?", key) or "null")

    # The journal. Only pruning leaves gaps in its ids.

    def newest_id(self) -> int:
        """Of the last entry that was written, even if that has been pruned."""
        return max(self._one("SELECT max(id) FROM entries") or 0, self.pruned_upto())

    def pruned_upto(self) -> int:
        """The newest entry that has been dropped, or 0."""
        return self._one("SELECT pruned_upto FROM run") or 0

    def start_of_newest(self, upto: int, count: int) -> int:
        """The id after which the newest `count` entries up to `upto` come."""
        if not count or (gaps_end := self.pruned_upto()) <= max(upto - count, 0):
            return max(upto - count, 0)
        query = "SELECT id - 1 FROM entries WHERE id <= ? ORDER BY id DESC LIMIT 1 OFFSET ?"
        return self._one(query, min(upto, gaps_end), min(count - max(upto - gaps_end, 0), upto) - 1) or 0

    def end_of_oldest(self, after: int, last: int, count: int) -> int:
        """The id up to which the oldest `count` entries after `after` go. It is at most `last`."""
        if after >= self.pruned_upto() or after + count >= last:
            return min(after + count, last)
        query = "SELECT id FROM entries WHERE id > ? AND id <= ? ORDER BY id LIMIT 1 OFFSET ?"
        return self._one(query, after, last, count - 1) or last

    def newest_entry_time(self) -> int:
        # The time is near the start of an entry, which may be megabytes long.
        head = self._one("SELECT substr(json, instr(json, ',\"at\":') + 6, 20) FROM entries ORDER BY id DESC LIMIT 1")
        return int(head.partition(",")[0]) if head else 0

    def entry(self, id: int) -> Json:
        return _decode_entry(self._one("SELECT json FROM entries WHERE id = ?", id))

    def page(self, after: int, upto: int) -> tuple[list[bytes], int]:
        """About one chunk of encoded entries, and the id that it reaches. Fewer entries than ids show pruning."""
        page: list[bytes] = []
        room = CHUNK_BYTES
        query = "SELECT id, CAST(json AS BLOB) FROM entries WHERE id > ? AND id <= ? ORDER BY id"
        with closing(self._rows(query, after, upto)) as rows:
            for id, entry in rows:
                page.append(entry)
                if (room := room - len(entry)) <= 0:
                    upto = id
                    break
        if b'"processLoss"' in b"".join(page):
            page = [encode(_decode_entry(entry)).encode() if b'"processLoss"' in entry else entry for entry in page]
        return page, upto

    def whole_page(self, after: int, upto: int) -> tuple[list[bytes], int] | None:
        """None if this is an older state of the store than the one that had the entry `upto`."""
        return self.page(after, upto) if upto <= self.newest_id() else None

    def entries(
        self,
        after: int | None = None,
        before: int | None = None,
        limit: int | None = None,
        kind: str | None = None,
        messages: bool = False,
    ) -> list[Json]:
        """Oldest first. With a limit and no `after`, the newest ones."""
        query = "SELECT json FROM entries WHERE id > ? AND id < ?"
        values: list[object] = [after or 0, _LAST_ID if before is None else before]
        if messages or (kind or "").startswith("pi."):
            query += f" AND family = {MESSAGE}"
        elif kind is not None and not kind.startswith("door."):
            query += f" AND family = {APP}"
        if kind is not None:
            query += " AND kind = ?"
            values.append(quote(kind))
        query += f" ORDER BY id {'DESC' if after is None else 'ASC'} LIMIT ?"
        found = [_decode_entry(text) for (text,) in self._rows(query, *values, -1 if limit is None else limit)]
        return found[::-1] if after is None else found

    def encoded_messages(self, after: int, upto: int, limit: int | None = None) -> str:
        """The newest ones between two entries, oldest first. They are cut out of those, and joined by commas."""
        query = f"SELECT json FROM entries WHERE family = {MESSAGE} AND id > ? AND id <= ? ORDER BY id DESC LIMIT ?"
        found = self._rows(query, after, upto, -1 if limit is None else limit).fetchall()
        return ",".join([entry[entry.index("[") + 1 : -2] for (entry,) in reversed(found)])

    def entries_of(self, request: Request) -> list[Json]:
        rows = self._rows("SELECT json FROM entries WHERE request = ? ORDER BY id", request.seq)
        return [_decode_entry(text) for (text,) in rows]

    def newest_id_of(self, request: Request) -> int:
        return int(self._one("SELECT max(id) FROM entries WHERE request = ?", request.seq))

    def has_open_park(self, kinds: Sequence[str]) -> bool:
        query = """
            WITH named AS (SELECT value FROM json_each(?))
            SELECT 1 FROM parks AS park INDEXED BY open_parks
            WHERE kind IN named AND requested > resolved AND NOT EXISTS (
                SELECT 1 FROM parks WHERE id = park.id AND +kind IN named AND resolved > park.requested
            ) LIMIT 1
        """
        return bool(self._one(query, encode([*map(quote, kinds)])))

    # Requests and turns

    def request(self, request_id: str) -> Request | None:
        """It also finds what is left of one that was pruned, or whose id was redacted."""
        row = self._db.execute(_BY_REQUEST_ID, (request_id,)).fetchone()
        if row and row[0] < 0:
            row = self._db.execute(_BY_REQUEST_ID, (alias_of(request_id),)).fetchone()
            found = Request(row[0], request_id, *row[2:]) if row[0] >= 0 else None
            return found if found and found.taken else None
        return row and Request(*row)

    def request_at(self, seq: int) -> Request:
        return Request(*self._rows(f"{_REQUESTS} WHERE seq = ?", seq).fetchone())

    def open_requests(self) -> list[Request]:
        return [Request(*row) for row in self._rows(f"{_REQUESTS} WHERE open ORDER BY position")]

    def held_turns(self, limit: int = -1) -> list[Request]:
        """The newest ones, oldest first."""
        rows = self._rows(f"{_REQUESTS} WHERE state = 'held' ORDER BY seq DESC LIMIT ?", limit)
        return [Request(*row) for row in rows][::-1]

    def resumable_turns(self) -> list[Request]:
        """This reads every request."""
        return [Request(*row) for row in self._rows(f"{_REQUESTS} WHERE state IN ('held', 'failed')")]

    def held_count(self) -> int:
        return int(self._one("SELECT count(*) FROM requests WHERE state = 'held'"))

    def queued_count(self) -> int:
        return int(self._one(f"SELECT count(*) FROM requests WHERE open AND state = 'queued' AND {_NOT_LATER}"))

    def newest_turn_state(self) -> str | None:
        """None if that turn has been pruned."""
        pruned = int(self._one("SELECT value FROM notes WHERE key = ?", NEWEST_PRUNED_TURN) or 0)
        query = "SELECT state FROM requests WHERE status = 'ACCEPTED' AND seq > ? ORDER BY seq DESC LIMIT 1"
        state: str | None = self._one(query, pruned)
        return state

    def leading_turn(self) -> Request | None:
        """The turn that runs or waits, or else one that is queued."""
        row = self._rows(
            f"{_REQUESTS} WHERE open AND state IS NOT NULL AND parent IS NULL AND {_NOT_LATER}"
            " ORDER BY state = 'queued' LIMIT 1"
        ).fetchone()
        return row and Request(*row)

    def steps(self, request: Request) -> list[Step]:
        """In the order in which they were last stored."""
        return [_step(*row) for row in self._rows(f"{_STEPS} WHERE request = ? ORDER BY position", request.seq)]

    def step(self, seq: int, name: str) -> Step:
        return _step(*self._rows(f"{_STEPS} WHERE request = ? AND name = ?", seq, quote(name)).fetchone())

    def step_value(self, position: int) -> str:
        value: str = self._one("SELECT value FROM steps WHERE position = ?", position)
        return value

    def running_effects(self) -> list[tuple[int, str]]:
        return [(seq, decode(name)) for seq, name in self._rows("SELECT request, name FROM running_effects")]

    def ask(self, id: str) -> Ask | None:
        row = self._rows(f"{_ASKS} WHERE id = ?", quote(id)).fetchone()
        return row and _ask(*row)

    def open_asks(self) -> list[Ask]:
        return [_ask(*row) for row in self._rows(f"{_ASKS} WHERE state = 'open' ORDER BY request, rowid")]

    # The partial answer

    def partial_pieces(self) -> list[Any]:
        return [piece for (pieces,) in self._rows("SELECT pieces FROM half ORDER BY seq") for piece in decode(pieces)]

    def partial_saved_at(self) -> int | None:
        saved_at: int | None = self._one("SELECT at FROM half ORDER BY seq DESC LIMIT 1")
        return saved_at


def _step(
    name: str,
    kind: Any,
    state: Any,
    inside: str,
    value: str | None,
    digest: bytes | None,
    cancelled: str | None,
    position: int,
) -> Step:
    parent = None if inside == "null" else decode(inside)
    plain = name[1:-1] if "\\" not in name else decode(name)
    return Step(plain, kind, state, parent, value, digest, tuple(decode(cancelled)) if cancelled else None, position)


def _ask(id: str, request: int, name: str, state: Any, shown: str, answer: str | None) -> Ask:
    return Ask(decode(id), request, decode(name), state, decode(shown), answer)


def _decode_entry(text: str | bytes) -> Json:
    entry: Json = decode(text)
    if entry["kind"] == "door.turn":
        entry["data"] = validated(entry["data"])
    return entry
