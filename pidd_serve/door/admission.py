"""A submit, from its checked body to its reply."""

from __future__ import annotations

import asyncio
import math
from hashlib import blake2b
from typing import TypeAlias

from pidd_serve.door.context import InstanceContext
from pidd_serve.door.driver import Driver, busy_error
from pidd_serve.door.inputs import DoorInput
from pidd_serve.door.quota import Quota
from pidd_serve.door.views import answer_of
from pidd_serve.errors import (
    BadRequestError,
    BadValueError,
    ConflictError,
    FencedError,
    HookFailedError,
    MismatchError,
    PiddError,
    TooLargeError,
    UnknownOutcomeError,
    WaitingError,
)
from pidd_serve.protocol.attachments import files_of
from pidd_serve.protocol.codec import canonical, encode, encode_value, quote
from pidd_serve.protocol.records import RequestRecord, Submit
from pidd_serve.protocol.states import OPEN_STATES
from pidd_serve.store.reads import Reads
from pidd_serve.store.rows import Request
from pidd_serve.store.tx import Tx
from pidd_serve.util.tasks import reject, resolve

# A reply, the error that stands for one, or a promise of either.
_Outcome: TypeAlias = "RequestRecord | PiddError | asyncio.Future[RequestRecord]"


class Admission:
    def __init__(self, context: InstanceContext, driver: Driver) -> None:
        self._context, self._driver = context, driver
        # For each input, who waits for it: for the status of this record, or with None for its turn's end.
        self._waiters: dict[int, dict[asyncio.Future[RequestRecord], Request | None]] = {}
        self._dismissed = False
        self._quota = Quota(driver.inbox)

    async def submit(
        self,
        body: Submit,
        by: str | None = None,
        *,
        limited: bool = False,
        inside: bool = False,
        caller: str | None = None,
    ) -> RequestRecord:
        """An input from `inside` is queued even during a stop, since its sender cannot go to the next instance."""
        context, request_id, wait = self._context, body["requestId"], body.get("wait", False)
        answers = body.get("answers", True)
        when_busy = body.get("whenBusy", "followUp") if answers else "reject"
        at = math.ceil(body["at"]) if "at" in body else None
        if at is not None and when_busy == "reject":
            raise BadRequestError(
                "An input with at waits for its turn, so it cannot have whenBusy: reject or answers: false."
            )
        input = DoorInput(request_id, body["content"], when_busy, by, body.get("data"))
        try:
            content = encode_value(input.content, "content")
            data = None if input.data is None else encode_value(input.data, "data")
        except BadValueError as error:
            raise TooLargeError(error.message) from None
        digest, size = _digest(input, content), len(content) + len(data or "")

        def admit(tx: Tx) -> _Outcome:
            if context.stop.reason and not (inside and self._driver.has_queue):
                raise context.stopping_error()
            # Every admission appends an entry, so with none since the first look there is no need for a second.
            # Pruning appends none, and may have dropped a rejected record.
            known = first_look if tx.last_id == looked_at and not first_look else tx.request(request_id)
            if known and known.taken:
                return self._repeat(tx, known, digest, wait)
            if not answers:
                _check_not_waiting(tx, body)
            if at is not None and at > tx.at and not self._driver.has_queue:
                raise ConflictError(
                    "This run's hook keeps its own turns, so the door has no queue for at. That needs Turns."
                )
            self._driver.check_room(input.when_busy == "reject")
            if limited:
                self._quota.take(by or "", size)
            self._attach(tx, input, (by or "") if limited else None)
            request = tx.admit(request_id, content, digest, input.when_busy, known.seq if known else None, by, data, at)
            if limited:
                request.notes["quota"] = by or "", size
            if caller:
                request.notes["caller"] = caller
            self._driver.take(tx, request, input, content)
            if _has_news(request, wait):
                return self._reply(tx, request, wait)
            return self._wait_for(request, wait)

        # Between syncs a duplicate needs no transaction, so not even an outside lock on the store holds it up.
        looked_at = context.store.last_id if context.store.between_syncs else None
        known = first_look = (
            None if looked_at is None else context.store.read_now(lambda reads: reads.request(request_id))
        )
        if known and known.taken:
            context.store.confirm()
            outcome = context.store.read_now(lambda reads: self._repeat(reads, known, digest, wait))
        else:
            outcome = await context.store.commit(admit)
        if isinstance(outcome, PiddError):
            raise outcome
        if isinstance(outcome, dict):
            return outcome
        reply = await outcome
        if wait:
            await self._driver.linger()
        return reply

    def take(self, tx: Tx, input: DoorInput) -> None:
        """Admit an input of the door's own, whose id is new, as a part of another job."""
        self._driver.check_room(reject_if_busy=False)
        self._attach(tx, input, None)
        content, data = encode(input.content), None if input.data is None else encode(input.data)
        request = tx.admit(input.request_id, content, _digest(input, content), input.when_busy, None, input.by, data)
        self._driver.take(tx, request, input, content)

    def _attach(self, tx: Tx, input: DoorInput, uploader: str | None) -> None:
        """The last check of an admission, since it writes."""
        if files := files_of(input.content):
            from pidd_serve.door.files import check_attachments

            check_attachments(tx, self._context.state.layout.work, files, uploader)
            tx.note_attached(input.content)

    def record(self, reads: Reads, request: Request) -> RequestRecord:
        """What `GET /request` shows."""
        record = self._describe(reads, request, with_turn=request.state is not None)
        if error := _error_of(request):
            record["error"], record["message"] = error.code, error.message
        return record

    def on_commit(self, tx: Tx) -> None:
        for input, request in tx.saved.items() if self._waiters else ():
            for future, dispatched in list(self._waiters.get(input, {}).items()):
                wait = dispatched is None
                if _has_news(request, wait):
                    self._forget(input, future)
                    reply = self._reply(tx, request, wait)
                    reject(future, reply) if isinstance(reply, PiddError) else resolve(future, reply)

    def turn_waiters(self) -> int:
        waiters = (waiter for each in self._waiters.values() for waiter in each.items())
        return sum(dispatched is None and not future.done() for future, dispatched in waiters)

    def dismiss_waiters(self, *, all: bool) -> None:
        """Send those who wait for a turn to the next instance. With `all`, those who wait for a status too."""
        self._dismissed = True
        fence = self._context.store.fence
        for input, waiters in list(self._waiters.items()):
            for future, dispatched in list(waiters.items()):
                if dispatched is None or all:
                    self._forget(input, future)
                    # Unless its outcome was in a commit that may have landed, the next open can only call it UNKNOWN.
                    lost = fence and dispatched and (dispatched.status in ("ADMITTED", "UNKNOWN") or not fence.in_doubt)
                    reject(future, _fenced_in_dispatch(fence) if fence and lost else self._context.stopping_error())

    def _repeat(self, reads: Reads, known: Request, digest: bytes, wait: bool) -> _Outcome:
        if known.digest != digest:
            return MismatchError(
                f"requestId {quote(known.request_id)} was already used with other content or data. "
                "Send the same content to read its record, or choose a new requestId.",
                status=known.status,
            )
        return self._wait_for(known, wait) if wait and not _has_news(known, wait) else self._reply(reads, known, wait)

    def _wait_for(self, request: Request, wait: bool) -> _Outcome:
        if self._dismissed:
            return self._context.stopping_error()
        future: asyncio.Future[RequestRecord] = self._context.loop.create_future()
        # Clients that hang up and retry must not pile up behind a turn that waits for days.
        others = self._waiters.get(request.input, {})
        self._waiters[request.input] = {other: how for other, how in others.items() if not other.done()}
        self._waiters[request.input][future] = None if wait else request
        self._context.changes.notify()
        return future

    def _forget(self, input: int, future: asyncio.Future[RequestRecord]) -> None:
        del self._waiters[input][future]
        if not self._waiters[input]:
            del self._waiters[input]

    def _reply(self, reads: Reads, request: Request, wait: bool) -> RequestRecord | PiddError:
        return _error_of(request) or self._describe(reads, request, with_turn=wait)

    def _describe(self, reads: Reads, request: Request, *, with_turn: bool) -> RequestRecord:
        run = self._context.run
        reply: RequestRecord = {
            "run": run.id,
            "generation": run.generation,
            "requestId": request.request_id,
            "status": request.status,
        }
        if request.pruned:
            reply["pruned"] = True
        if with_turn:
            reply["turn"] = request.shown_turn()
            if answer := answer_of(reads, request):
                reply["answer"] = answer
        return reply


def _digest(input: DoorInput, content: str) -> bytes:
    """Of what makes an input the same as another. `content` is its JSON."""
    text = content if content[0] == '"' else canonical(input.content)
    return blake2b((text if input.data is None else text + canonical(input.data)).encode(), digest_size=16).digest()


def _has_news(request: Request, wait: bool) -> bool:
    if request.status == "ACCEPTED":
        return not wait or request.state not in OPEN_STATES
    return request.status != "ADMITTED"


def _error_of(request: Request) -> PiddError | None:
    message = "Its entries, with the cause, have been pruned." if request.pruned else request.message or ""
    if request.status == "REJECTED_BUSY":
        return busy_error()
    if request.status == "FAILED":
        return HookFailedError(message, status="FAILED")
    if request.status == "UNKNOWN":
        return UnknownOutcomeError(f"{message} It is not known whether it was acted on.", status="UNKNOWN")
    return None


def _fenced_in_dispatch(fence: FencedError) -> UnknownOutcomeError:
    return UnknownOutcomeError(f"The hook had the input when its instance was fenced. {fence}", status="UNKNOWN")


def _check_not_waiting(reads: Reads, body: Submit) -> None:
    newest = reads.entries(limit=1, messages=True) if body.get("asks") else []
    message = newest[0]["model"][0] if newest else {}
    asked = message.get("role") == "toolResult" and message.get("toolName") in body["asks"]
    if asked or (body.get("parks") and reads.has_open_park(body["parks"])):
        raise WaitingError(
            "The run is waiting for a person's answer, and this input has answers: false. Send it again later.",
            status="REJECTED_WAITING",
        )
