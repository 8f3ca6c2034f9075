"""Every write. Each keeps the journal and the tables that summarise it in step."""

from __future__ import annotations

import math
import os
import sqlite3
from collections.abc import Callable
from typing import Any, Final, TypeAlias, Unpack

from pidd_serve.protocol.codec import canonical, decode, encode, quote
from pidd_serve.protocol.process_loss import validated
from pidd_serve.protocol.records import Question, RequestStatus, ShownAsk, TurnFields
from pidd_serve.protocol.states import FINAL_STATES, OPEN_STATES, TurnKind, TurnState, may_move
from pidd_serve.protocol.wire import Json, WhenBusy
from pidd_serve.store.counters import Counters
from pidd_serve.store.files import FileWrites
from pidd_serve.store.reads import Reads
from pidd_serve.store.rows import ACTS, REQUEST_COLUMNS, WAITS, Ask, Request, Step
from pidd_serve.store.schema import APP, DOOR, MESSAGE
from pidd_serve.util import logs

COUNTERS: Final = ("serverRestarts", "serverRestartWindowStartedAt", "failureRetries")

_INSERT_ENTRY: Final = "INSERT INTO entries VALUES (?, ?, ?, ?, ?)"
_ROW: Final = [*REQUEST_COLUMNS.split(", "), "open"]
_SAVE_REQUEST: Final = f"""
    INSERT INTO requests ({", ".join(_ROW)}) VALUES ({", ".join("?" * len(_ROW))})
    ON CONFLICT (seq) DO UPDATE SET {", ".join(f"{column} = excluded.{column}" for column in _ROW[2:])}
"""
_SAVE_STEP: Final = "REPLACE INTO steps VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)"
_NOTE_STEP: Final = """
    INSERT INTO steps VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (request, name) DO UPDATE SET cancelled = coalesce(excluded.cancelled, cancelled)
"""
_TO_THE_END: Final = "position = (SELECT max(position) + 1 FROM steps)"
_JSON_COLUMNS: Final = ("name", "detail", "holder", "address", "identity")

# What parties outside the run may be told of: an ask that has opened, or a turn that has ended or is held no longer.
News: TypeAlias = ShownAsk | Request


class Tx(Reads, FileWrites):
    """One open transaction. Entries and requests are gathered, and reach SQLite in one call each."""

    def __init__(self, db: sqlite3.Connection, last_id: int, counters: Counters, at: int) -> None:
        self._db = db
        self._counters = counters
        self._entries: list[tuple[int, int, str, int | None, str]] = []
        self._unwritten: dict[str, Request] = {}
        self.at = at
        self.last_id = last_id
        self.writes = 0
        self.timers_changed = False
        self.saved: dict[int, Request] = {}  # By the id of the door.input, as a rejected id can be admitted again.
        self.events: list[str] = []  # Encoded; published once the transaction is on disk.
        self.news: list[News] = []  # Of the job that is running.
        self.after: list[Callable[[], object]] = []  # Called once it is on disk.

    def flush(self) -> None:
        if self._entries:
            self._db.executemany(_INSERT_ENTRY, self._entries)
            self._entries = []
        if self._unwritten:
            self._db.executemany(_SAVE_REQUEST, [request.row() for request in self._unwritten.values()])
            self._unwritten = {}

    def _rows(self, sql: str, *values: object) -> sqlite3.Cursor:
        self.flush()
        return self._db.execute(sql, values)

    def _write(self, sql: str, *values: object) -> sqlite3.Cursor:
        self.writes += 1
        return self._db.execute(sql, values)

    def change(self, sql: str, *values: object) -> sqlite3.Cursor:
        """For this package's other modules, which have SQL of their own. So is `value`."""
        return self._write(sql, *values)

    def value(self, sql: str, *values: object) -> Any:
        return self._one(sql, *values)

    def request(self, request_id: str) -> Request | None:
        return self._unwritten.get(request_id) or super().request(request_id)

    # The run

    def update_run(self, **columns: Any) -> None:
        values = [encode(value) if name in _JSON_COLUMNS else value for name, value in columns.items()]
        self._write(f"UPDATE run SET {' = ?, '.join(columns)} = ?, changed_at = ?", *values, self.at)

    def save_note(self, key: str, value: str) -> None:
        self._write("REPLACE INTO notes VALUES (?, ?)", quote(key), value)

    def set_timer(self, key: str, due: int | None, data: object = None) -> None:
        """Store a deadline under a key. None withdraws it."""
        self.timers_changed = True
        if due is None:
            self._write("DELETE FROM timers WHERE key = ?", key)
        else:
            self._write("REPLACE INTO timers VALUES (?, ?, ?)", key, due, encode(data))

    # The journal. Payloads come encoded, so that a value that cannot be stored fails before any write.

    def _append(self, family: int, kind: str, request: int | None, payload: str) -> str:
        self.writes += 1
        self.last_id += 1
        entry = f'{{"id":{self.last_id},"kind":{kind},"at":{self.at},{payload}}}'
        self._entries.append((self.last_id, family, kind, request, entry))
        return entry

    def _append_data(self, family: int, kind: str, request: int | None, data: str) -> str:
        entry = self._append(family, kind, request, f'"data":{data}')
        self.events.append(f'{{"type":"entry_appended","entry":{entry}}}')
        return entry

    def _append_about(self, request: Request, kind: str, fields: str) -> None:
        self._append_data(DOOR, kind, request.seq, f'{{"requestId":{quote(request.request_id)},{fields}}}')

    def append_about_turn(self, request: Request, kind: str, data: Json) -> None:
        self._append_about(request, quote(kind), encode(data)[1:-1])

    def append_about_run(self, kind: str, data: Json) -> None:
        """Append a `door.*` entry that belongs to no request."""
        self._append_data(DOOR, quote(kind), None, encode(data))

    def append(self, kind: str, data: str) -> str:
        """Append an app's entry, and return it encoded."""
        entry = self._append_data(APP, quote(kind), None, data)
        if '"phase":"re' in data:
            self._index_park(kind, decode(data))
        return entry

    def append_message(self, kind: str, message: str, *, announced: bool = False) -> str:
        """`announced` says that streams have had this message's start already."""
        entry = self._append(MESSAGE, quote(kind), None, f'"model":[{message}]')
        if '"type":"file"' in message and kind != "pi.tool-result" and not (said := decode(message)).get("internal"):
            self.note_attached(said["content"])
        if not announced:
            self.events.append(f'{{"type":"message_start","message":{message}}}')
        self.events.append(f'{{"type":"message_end","entry":{entry}}}')
        return entry

    def _index_park(self, kind: str, data: object) -> None:
        if isinstance(data, dict) and "id" in data and (phase := data.get("phase")) in ("requested", "resolved"):
            self._write(
                "INSERT INTO parks VALUES (?, ?, ?, ?)"
                f" ON CONFLICT (id, kind) DO UPDATE SET {phase} = excluded.{phase}",
                quote(kind),
                canonical(data["id"]),
                self.last_id if phase == "requested" else 0,
                self.last_id if phase == "resolved" else 0,
            )

    # Requests and turns

    def save(self, request: Request) -> None:
        self.writes += 1
        self.saved[request.input] = self._unwritten[request.request_id] = request

    def admit(
        self,
        request_id: str,
        content: str,
        digest: bytes,
        when_busy: WhenBusy,
        seq: int | None,
        by: str | None = None,
        data: str | None = None,
        at: int | None = None,
    ) -> Request:
        """`seq` is that of the id's earlier, rejected record, if it has one."""
        input = self.last_id + 1
        request = Request(seq or input, request_id, input, digest, when_busy)
        fields = f'"content":{content},"whenBusy":"{when_busy}","status":"ADMITTED"'
        if data is not None:
            fields += f',"data":{data}'
        if at is not None:
            fields += f',"at":{at}'
            if at > self.at:
                request.notes["at"] = at
        self._append_about(request, '"door.input"', f'{fields},"by":{quote(by)}' if by else fields)
        self.save(request)
        return request

    def settle(self, request: Request, status: RequestStatus, message: str | None = None) -> None:
        request.status, request.message = status, message
        explained = f',"message":{quote(message)}' if message else ""
        self._append_about(request, '"door.status"', f'"status":"{status}"{explained}')
        self.save(request)

    def move_turn(self, request: Request, state: TurnState, **fields: Unpack[TurnFields]) -> None:
        """Journal a turn's next state. Its counters carry over, and its other fields do not."""
        self.set_state(request, state, "turn" if request.parent is None else "steer")
        self._journal_turn(request, fields)

    def end_turn(self, request: Request, state: TurnState, **fields: Unpack[TurnFields]) -> None:
        """End a turn, close its asks, and drop the steps that nothing can replay."""
        if request.notes.get("steps"):
            self.close_asks(request)
            if state in FINAL_STATES:
                self._write("DELETE FROM steps WHERE request = ?", request.seq)
        self.move_turn(request, state, **fields)

    def set_state(self, request: Request, state: TurnState, kind: TurnKind) -> None:
        """The one place where a turn's state changes. By itself it appends no entry, as for a plain hook's turns."""
        if not may_move(request.state, state, kind):
            raise AssertionError(f"the {kind} {request.request_id!r} cannot go from {request.state} to {state}")
        if state not in OPEN_STATES or request.state == "held":
            self.news.append(request)
        request.state = state
        self._counters.turns[state] += 1
        self.save(request)

    def _journal_turn(self, request: Request, fields: TurnFields) -> None:
        shown = f'"state":"{request.state}"'
        if fields or request.turn:
            traceback = fields.pop("traceback", None)
            merged = {name: value for name, value in request.turn.items() if name in COUNTERS} | dict(fields)
            request.turn = validated({name: value for name, value in merged.items() if value is not None})
            shown = encode(request.shown_turn())[1:-1] + (f',"traceback":{quote(traceback)}' if traceback else "")
            if lane := request.turn.get("lane"):
                self._counters.retries[lane] += 1
            if request.state == "held":
                about = {"requestId": request.request_id, "reason": fields.get("reason")}
                self.after.append(lambda: logs.warning("turn held", **about, message=fields.get("message") or ""))
        self._append_about(request, '"door.turn"', shown)

    def settle_leftovers(self) -> list[Request]:
        """Record what a dead instance left half done, and return the turns that it left open."""
        for seq, name in self.running_effects():
            self.mark_effect(self.request_at(seq), name, "interrupted")
        requests = self.open_requests()
        for request in requests:
            if request.status == "ADMITTED":
                self.settle(request, "UNKNOWN", "Its instance died while the hook had the input.")
        return [request for request in requests if request.state in OPEN_STATES]

    # Steps, effects and asks

    def save_step(self, request: Request, step: Step) -> Step:
        """Store a row at the end of the order, in place of any other of its name. Returns it with its position."""
        return Step(*step[:-1], position=self._write_step(request, step, _SAVE_STEP))

    def note_step(self, request: Request, step: Step) -> None:
        """Store a row, unless there is one of its name. That one only takes its `cancelled`."""
        self._write_step(request, step, _NOTE_STEP)

    def _write_step(self, request: Request, step: Step, statement: str) -> int:
        if not request.notes.get("steps"):
            request.notes["steps"] = True
            self.save(request)
        inside, cancelled = (
            "null" if step.inside is None else quote(step.inside),
            step.cancelled and encode(step.cancelled),
        )
        values = request.seq, quote(step.name), step.kind, step.state, inside, step.digest, cancelled, step.value
        return self._write(statement, *values).lastrowid or 0

    def restore_step(self, request: Request, name: str) -> Step:
        """Take back a row's cancellation, and move it to the end of the order."""
        update = f"UPDATE steps SET {_TO_THE_END}, cancelled = NULL WHERE request = ? AND name = ?"
        self._write(update, request.seq, quote(name))
        return self.step(request.seq, name)

    def forget_failures(self, request: Request, named: list[str]) -> None:
        """Forget the failures of these steps, and of those since the last effect and the last answered ask.

        The rows stay as placeholders. What the code cancelled after such a failure counts as not cancelled, and so
        does a step that it cancelled since that effect or ask, as a time-out does.
        """
        steps = self.steps(request)
        acts = (step for step in steps if step.kind in ACTS or (step.kind in WAITS and step.state == "done"))
        last_act = max((step.position for step in acts), default=0)
        failed = [step for step in steps if (step.kind, step.state) == ("step", "failed")]
        forgotten = {step.position for step in failed if step.position > last_act or step.name in named}
        timed_out = (step for step in steps if step.kind in WAITS and step.state == "failed")
        forgotten.update(step.position for step in timed_out if step.name in named)
        first = min(forgotten, default=math.inf)
        for step in steps:
            if step.position in forgotten or (step.is_placeholder and step.value != "null"):  # Or its count of retries.
                self._write("UPDATE steps SET state = 'started', value = 'null' WHERE position = ?", step.position)
            since = min(first, last_act) if step.kind == "step" else first
            if step.cancelled and step.cancelled[0] >= since:
                self._write("UPDATE steps SET cancelled = NULL WHERE position = ?", step.position)

    def mark_effect(self, request: Request, name: str, phase: str) -> None:
        if phase == "started":
            self._write("INSERT INTO running_effects VALUES (?, ?)", request.seq, quote(name))
        else:
            self._write("DELETE FROM running_effects WHERE request = ? AND name = ?", request.seq, quote(name))
        self._append_about(request, '"door.effect"', f'"name":{quote(name)},"phase":"{phase}"')

    def open_ask(self, request: Request, name: str, asked: Question) -> str:
        """`asked` holds the question and any choices. Returns the ask's id."""
        # The random part keeps a restored copy of the run from giving another question the same id.
        id = f"ask-{self.last_id + 1}-{os.urandom(6).hex()}"
        shown: ShownAsk = {"id": id, "requestId": request.request_id, **asked}
        self.news.append(shown)
        self._write(
            "INSERT INTO asks VALUES (?, ?, ?, 'open', ?, NULL)", quote(id), request.seq, quote(name), encode(shown)
        )
        self._append_ask(request.seq, {"phase": "requested", **shown})
        return id

    def answer_ask(self, ask: Ask, answer: Any, by: str | None = None) -> None:
        self._write("UPDATE asks SET state = 'answered', answer = ? WHERE id = ?", canonical(answer), quote(ask.id))
        self._write(
            f"UPDATE steps SET {_TO_THE_END}, state = 'done', value = ? WHERE request = ? AND name = ?",
            encode({**ask.shown, "answer": answer}),
            ask.request,
            quote(ask.name),
        )
        self._resolve_ask(ask, {"answer": answer, "by": by} if by else {"answer": answer})

    def close_asks(self, request: Request, which: Callable[[Ask], bool] = lambda ask: True) -> None:
        """Close open asks unanswered. A later pass would ask them anew."""
        for ask in self.open_asks():
            if ask.request == request.seq and which(ask):
                self._write("UPDATE asks SET state = 'closed' WHERE id = ?", quote(ask.id))
                self._write(
                    "UPDATE steps SET value = 'null' WHERE request = ? AND name = ?", ask.request, quote(ask.name)
                )
                self._resolve_ask(ask, {"closed": True})

    def time_out_ask(self, ask: Ask) -> None:
        self._write("UPDATE asks SET state = 'closed' WHERE id = ?", quote(ask.id))
        self._resolve_ask(ask, {"closed": True, "timedOut": True})

    def _resolve_ask(self, ask: Ask, outcome: Json) -> None:
        """The entry repeats `of`, which decides who may see it."""
        of = {"of": ask.shown["of"]} if "of" in ask.shown else {}
        self._append_ask(ask.request, {"phase": "resolved", "id": ask.id, **of, **outcome})

    def _append_ask(self, seq: int, data: Json) -> None:
        self._append_data(DOOR, '"door.ask"', seq, encode(data))
        self._index_park("door.ask", data)

    # The partial answer

    def add_partial_pieces(self, pieces: list[Any]) -> None:
        self._write("INSERT INTO half (at, pieces) VALUES (?, ?)", self.at, encode(pieces))

    def clear_partial(self) -> None:
        self._write("DELETE FROM half")


def park_of(entry: Json) -> tuple[str, str, str] | None:
    """The row of the parks table that an entry belongs to, and its phase."""
    data = entry.get("data")
    if isinstance(data, dict) and "id" in data and data.get("phase") in ("requested", "resolved"):
        return quote(entry["kind"]), canonical(data["id"]), data["phase"]
    return None
