"""The store's rows, as Python objects."""

from __future__ import annotations

from typing import Any, Final, Literal, NamedTuple, TypeAlias

from pidd_serve.protocol.codec import decode, encode
from pidd_serve.protocol.process_loss import validated
from pidd_serve.protocol.records import (
    NamedTurn,
    RequestStatus,
    ShownAsk,
    ShownTurn,
    StoredHolder,
    TurnFields,
    TurnNotes,
)
from pidd_serve.protocol.states import FINAL_STATES, OPEN_STATES, TurnState
from pidd_serve.protocol.wire import WhenBusy

StepKind: TypeAlias = Literal[
    "step", "effect", "sleep", "ask", "receive", "message", "history", "steers", "hold_if_cut", "call", "send"
]
StepState: TypeAlias = Literal["started", "done", "failed"]
# The kinds that wait for word from outside. Their row is `failed` if their time ran out.
WAITS: Final = ("ask", "receive")
# The kinds that act on the world. Their row has a digest of what they were given.
ACTS: Final = ("effect", "call", "send")

# The start of the name of a `history` row that no replay reads. It only keeps messages from being pruned.
KEPT_HISTORY: Final = "\0kept\0"

REQUEST_COLUMNS: Final = (
    "seq, request_id, input, digest, when_busy, status, message, state, position, parent, answer, turn, notes"
)


class Request:
    """A `requestId`'s record, and its turn if it has one."""

    __slots__ = (
        "answer", "digest", "input", "message", "notes", "parent", "position",
        "request_id", "seq", "state", "status", "turn", "when_busy",
    )  # fmt: skip

    def __init__(
        self,
        seq: int,
        request_id: str,
        input: int,
        digest: bytes,
        when_busy: WhenBusy,
        status: RequestStatus = "ADMITTED",
        message: str | None = None,
        state: TurnState | None = None,
        position: int = 0,
        parent: int | None = None,
        answer: int | None = None,
        turn: str | None = None,
        notes: str | None = None,
    ) -> None:
        self.seq, self.request_id, self.input, self.digest = seq, request_id, input, digest
        self.when_busy, self.status, self.state = when_busy, status, state
        self.position, self.parent, self.answer = position or input, parent, answer
        self.message: str | None = decode(message) if message else None
        self.turn: TurnFields = validated(decode(turn)) if turn else {}
        self.notes: TurnNotes = decode(notes) if notes else {}

    def row(self) -> tuple[Any, ...]:
        notes = self.notes
        if self.state in FINAL_STATES:
            notes = {"late_files": notes["late_files"]} if "late_files" in notes else {}
        return (
            self.seq, self.request_id, self.input, self.digest, self.when_busy, self.status,
            encode(self.message) if self.message else None,
            self.state, self.position, self.parent, self.answer,
            encode(self.turn) if self.turn else None,
            encode(notes) if notes else None,
            1 if self.status == "ADMITTED" or self.state in OPEN_STATES else 0,
        )  # fmt: skip

    @property
    def pruned(self) -> bool:
        """Only its id, digest, status and state are left. It has no row to save, and no entries."""
        return self.seq == 0

    @property
    def taken(self) -> bool:
        return self.status != "REJECTED_BUSY"

    @property
    def is_later(self) -> bool:
        """Its input's `at` has not come, so it is not in the queue yet."""
        return self.state == "queued" and "wakeAt" in self.turn

    def shown_turn(self) -> ShownTurn:
        """A plain hook that was idle as soon as it had taken the input has no turn on record."""
        return {"state": self.state or "done", **self.turn}

    def named_turn(self) -> NamedTurn:
        return {"requestId": self.request_id, **self.shown_turn()}


class Step(NamedTuple):
    """Something that a turn must find again on a replay."""

    name: str
    kind: StepKind
    state: StepState
    inside: str | None = None
    value: str | None = "null"  # JSON. None stands for a large result, which `Reads.step_value` gives.
    digest: bytes | None = None  # Of an effect's arguments.
    # If the turn's code cancelled it: the position of the last result that the code had, and the age of the pass.
    cancelled: tuple[int, float] | None = None
    position: int = 0  # Rises in the order in which rows were last stored.

    @property
    def has_result(self) -> bool:
        return self.state != "started"

    @property
    def is_placeholder(self) -> bool:
        """Nothing came of it that a verb must honour: a step that was cut or is to be retried, or a closed ask."""
        return self.state == "started" and (self.kind == "step" or (self.kind in WAITS and self.value == "null"))

    @property
    def is_ordered(self) -> bool:
        return self.kind not in ("history", "steers")


def parse_history(value: str) -> tuple[int, int | None]:
    """A `history` row's newest entry and its limit. A row of format 1 has no limit, so all before it is kept."""
    stored = decode(value)
    return (stored, None) if isinstance(stored, int) else (stored[0], stored[1])


class Ask(NamedTuple):
    id: str
    request: int
    name: str
    state: Literal["open", "answered", "closed"]
    shown: ShownAsk
    answer: str | None  # Canonical JSON


class RunRow(NamedTuple):
    name: str | None
    generation: int
    status: str
    detail: Any
    holder: StoredHolder | None
    address: str | None
    changed_at: int
