"""The types of what is stored about a turn, and of what clients send and are sent."""

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

from pidd_serve.protocol.states import TurnState
from pidd_serve.protocol.wire import Content, Json, WhenBusy

RequestStatus: TypeAlias = Literal["ADMITTED", "ACCEPTED", "REJECTED_BUSY", "FAILED", "UNKNOWN"]
Lane: TypeAlias = Literal["server_restart", "transient_failure"]


class Submit(TypedDict):
    """The body of `POST /submit`, once `wire.SUBMIT` has checked it."""

    requestId: str
    content: Content
    data: NotRequired[Any]
    at: NotRequired[float]
    whenBusy: NotRequired[WhenBusy]
    wait: NotRequired[bool]
    answers: NotRequired[bool]
    asks: NotRequired[list[str]]
    parks: NotRequired[list[str]]


class TurnFields(TypedDict, total=False):
    """What clients see of a turn beside its state. A field that is None is left out."""

    reason: str | None
    message: str | None
    lane: Lane | None
    wakeAt: int
    signals: list[str] | None  # The names of those that it waits for.
    processLoss: Json | None
    accepted: list[str] | None  # The stored effects and asks that this resume has let stand.
    traceback: str | None  # In the journal's entry alone.
    serverRestarts: int
    serverRestartWindowStartedAt: int | None
    failureRetries: int


class ShownTurn(TurnFields):
    state: TurnState


class NamedTurn(ShownTurn):
    requestId: str


class Difference(TypedDict, total=False):
    """How a replay contradicted the stored past: it left some rows unmet, or one verb was changed."""

    unmet: list[str]
    changed: str
    digest: str  # Of the changed verb, as the replay brought it.
    rehearsal: bool  # A test's own replay found it, with no change of code.


class Acceptance(TypedDict):
    digest: str | None  # None covers any.
    seen: bool  # A replay has come to the verb since.


class TurnNotes(TypedDict, total=False):
    """What only the runner needs to know of a turn. All but `late_files` is dropped once it is done or aborted."""

    said: bool  # Its input is in the conversation, as the user's message.
    quota: tuple[str, int]  # A chat token sent it: the token's subject, and the input's size.
    at: int  # Its input is for this time, which had not come when it was last queued.
    steps: bool  # It has rows in the steps table.
    attached: list[str]  # The files that its answer is to have.
    late_files: list[str]  # The same, if it had appended that answer itself. They are then in a later message.
    caller: str  # The run whose `t.call` waits for it.
    calls: bool  # It has called other runs.
    cycle: str  # It is withdrawn for closing a cycle of calls, which this describes.
    steers: list[int]  # The requests that it has read as steers.
    replay: bool  # Its last pass may be replayed.
    working: bool  # It shows as waiting, but has code running that a crash would cut.
    crashes: int  # In a row, with no step finished between them.
    kept: int | list[int]  # The spans of the partial answer that no replay will stream again.
    cut: list[list[Any]]  # For each cut answer that had such spans: its entry, and those.
    heard: int  # The position of the newest result whose streamed consequences are among those characters.
    unprompted: bool  # Something other than a result has led its code to call or cancel a verb.
    failures: int  # The retries of the turn function itself, which has a budget apart from its steps'.
    step_retry: bool  # The retry that it waits for is a step's, which holds up no other branch.
    failed_steps: list[str]  # The steps whose failure ended it.
    difference: Difference  # Why it is held, if its replay diverged.
    unmet_accepted: list[str]  # Stored effects and asks that a replay need not reach.
    changes_accepted: dict[str, Acceptance]  # By the verb's name.


class Question(TypedDict):
    question: Any
    choices: NotRequired[list[Any]]
    of: NotRequired[Literal["user"]]  # Without it, the ask is an approval.
    expiresAt: NotRequired[int]


class ShownAsk(Question):
    id: str
    requestId: str


class ShownCall(TypedDict):
    requestId: str
    name: str
    run: str
    id: str  # The `requestId` of the turn in that run.
    held: NotRequired[Json]  # The `reason` and the `message`, while that turn is held.


class Answer(TypedDict):
    entry: int
    text: str
    files: NotRequired[list[str]]
    data: NotRequired[Any]


class RequestRecord(TypedDict):
    """The reply to a submit, and to `GET /request`."""

    run: str
    generation: int
    requestId: str
    status: RequestStatus
    turn: NotRequired[ShownTurn]
    answer: NotRequired[Answer]
    pruned: NotRequired[bool]  # Its entries, and so its answer, have been dropped.
    error: NotRequired[str]
    message: NotRequired[str]


class Busy(TypedDict):
    kind: Literal["busy", "idle"]


class Status(TypedDict):
    """The reply to `GET /status`."""

    run: str
    generation: int
    status: str
    harness: str
    busy: Busy
    queued: int
    asks: list[ShownAsk]
    held: list[NamedTurn]
    wakeAt: int | None
    turn: NotRequired[NamedTurn]
    cost: NotRequired[float]
    later: NotRequired[int]  # How many inputs wait for their `at`.
    calls: NotRequired[list[ShownCall]]
    called: NotRequired[list[str]]


class StoredHolder(TypedDict):
    """The process that holds a run. The three together never name another."""

    pid: int
    boot: str
    started: str | None
