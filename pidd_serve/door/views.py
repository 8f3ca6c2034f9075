"""What clients see of a run's present state. Each function runs in a view, between two batches."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple, Protocol, TypeVar

from pidd_serve.access.view import View
from pidd_serve.door.context import InstanceContext
from pidd_serve.door.driver import Driver
from pidd_serve.door.feed import Feed, Reader
from pidd_serve.errors import BadRequestError
from pidd_serve.limits import MAX_HELD_SHOWN
from pidd_serve.protocol.attachments import files_of
from pidd_serve.protocol.records import Answer, Status
from pidd_serve.protocol.wire import Json, text_of
from pidd_serve.run.partial_answer import PartialAnswer
from pidd_serve.run.record import wake_at
from pidd_serve.store.reads import Reads
from pidd_serve.store.rows import Request
from pidd_serve.store.schema import CALLED_NOTE, COST_NOTE

T = TypeVar("T")


class Snapshot(NamedTuple):
    """The start of a stream. Its entries are those after `after` up to `upto`, and the reader has the rest."""

    fields: Json
    after: int
    upto: int
    reader: Reader


class Journal(Protocol):
    """What a stream reads: an instance, or a host's stand-in for a run that may be parked."""

    @property
    def fenced(self) -> bool: ...

    async def newest_id(self) -> int: ...

    async def view(self, read: Callable[[Reads], T]) -> T: ...

    async def page(self, after: int, upto: int) -> tuple[list[bytes], int]: ...

    async def snapshot(self, tail: int | None, after: int | None, view: View) -> Snapshot: ...


class Activity(NamedTuple):
    working: bool  # Code is running, or about to, that a park would cut.
    turn_waits: bool
    due_in_s: float | None  # Until the next deadline: infinity for a turn that waits with none, else None for none.


def activity(context: InstanceContext, driver: Driver, entrusted: Container[str], *, waking: bool) -> Activity:
    """`entrusted` are the keys of timers that the host is seeing to."""
    resting_until = driver.resting_until()
    stored = (due for key, due in context.state.deadlines.items() if key not in entrusted)
    deadlines = [*stored, *([] if resting_until is None else [resting_until])]
    due_in_s = (min(deadlines) - context.clock.now_ms()) / 1000 if deadlines else None
    working = waking or (resting_until is None and driver.working()) or (due_in_s is not None and due_in_s <= 0)
    return Activity(working, resting_until is not None, due_in_s)


def status(reads: Reads, context: InstanceContext, driver: Driver) -> Status:
    run, turn = reads.run(), driver.current()
    shown: Status = {
        "run": context.run.id,
        "generation": context.run.generation,
        "status": run.status,
        "harness": context.harness,
        "busy": {"kind": "busy" if driver.busy() else "idle"},
        "queued": driver.queued(),
        "asks": [ask.shown for ask in reads.open_asks()],
        "held": [held.named_turn() for held in reads.held_turns(MAX_HELD_SHOWN)],
        "wakeAt": wake_at(run, context.state.deadlines, turn, attended=True),
    }
    if later := driver.later():
        shown["later"] = later
    if cost := reads.note(COST_NOTE):
        shown["cost"] = cost
    if called := reads.note(CALLED_NOTE):
        shown["called"] = called
    if turn and turn.notes.get("calls"):
        from pidd_serve.store import calls

        if awaited := calls.shown(reads, turn):
            shown["calls"] = awaited
    return {**shown, "turn": turn.named_turn()} if turn else shown


def answer_of(reads: Reads, request: Request) -> Answer | None:
    if request.answer is None or request.state != "done":
        return None
    message = reads.entry(request.answer)["model"][0]
    answer: Answer = {"entry": request.answer, "text": text_of(message["content"])}
    if files := [*files_of(message["content"]), *request.notes.get("late_files", ())]:
        answer["files"] = list(dict.fromkeys(files))
    if "data" in message:
        answer["data"] = message["data"]
    return answer


def present(reads: Reads, inbox: Sequence[Request], busy: bool, partial: PartialAnswer) -> Json:
    """What a snapshot has beside its entries."""
    fields: Json = {
        "inbox": [*map(_in_inbox, inbox)],
        "asks": [ask.shown for ask in reads.open_asks()],
    }
    if busy:
        fields["run"] = {"inputs": []}
    if partial.open:
        fields["generation"] = {"message": partial.message(reads)}
    return fields


def _in_inbox(turn: Request) -> Json:
    shown: Json = {"requestId": turn.request_id, "whenBusy": turn.when_busy}
    return {**shown, "at": turn.turn["wakeAt"]} if turn.is_later else shown


def stored_present(reads: Reads) -> Json:
    """The same for a run that has no instance."""
    queued = [turn for turn in reads.open_requests() if turn.state == "queued"]
    queued.sort(key=lambda turn: (turn.turn.get("wakeAt", 0), not turn.is_later and turn.when_busy != "steer"))
    partial = PartialAnswer()
    partial.restore(reads)
    return present(reads, queued, reads.leading_turn() is not None, partial)


def begin_stream(fields: Json, upto: int, tail: int | None, after: int | None, view: View, feed: Feed) -> Snapshot:
    """`fields` are the run's `present` as of the entry `upto`, and the feed's next events follow that entry."""
    if after is not None:
        if after > upto:
            raise BadRequestError(f"The cursor {after} is past the newest entry, {upto}. Is it from another run?")
        fields["after"] = after
    elif tail is not None:
        after = max(upto - tail, 0)
        fields["before"] = after + 1
    return Snapshot(view.snapshot(fields), after or 0, upto, feed.subscribe(upto, view))
