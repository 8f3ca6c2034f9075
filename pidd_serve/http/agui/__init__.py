"""`POST /ag-ui`: the newest user message is a submit, and the reply is its turn, up to its end or the next ask."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import Any, cast

from starlette.responses import Response

from pidd_serve.access.grants import expired_error
from pidd_serve.door.views import Snapshot
from pidd_serve.errors import ConflictError, NotFoundError, PiddError, UnavailableError
from pidd_serve.http.agui import inputs
from pidd_serve.http.agui.translate import MAX_EVENT_CHARS, Translator, interrupt_for
from pidd_serve.http.door_call import DoorCall
from pidd_serve.http.routes import check_may_answer, submitted
from pidd_serve.http.streams import EXPIRED, PING, frames, send_events
from pidd_serve.protocol.codec import canonical, decode, encode
from pidd_serve.protocol.records import ShownAsk, Submit
from pidd_serve.protocol.states import OPEN_STATES
from pidd_serve.protocol.turn_filter import TurnScope, events_of, partial_events
from pidd_serve.protocol.wire import Json
from pidd_serve.store.reads import Reads
from pidd_serve.store.rows import Ask
from pidd_serve.util.tasks import caught


async def serve(call: DoorCall) -> None:
    instance, given = call.instance, inputs.parse(await call.body())
    if given.background:
        empty_run = _sse([_started(given), {"type": "RUN_FINISHED", **given.names}])
        return await call.respond(Response(empty_run, media_type="text/event-stream"))
    await instance.ready(new_work=True)
    # Taken first, so that none of the turn's provisional events is missed.
    snapshot = await instance.snapshot(0, None, call.view)
    try:
        asks = await instance.view(lambda reads: [reads.ask(each["interruptId"]) for each in given.resume])
        for ask in filter(None, asks):
            check_may_answer(call.grant, ask)
        notices = [await _resolve(call, ask, each) for ask, each in zip(asks, given.resume, strict=True)]
        call.count_as_waiter()  # After the answers, which must get in even when the door is full.
        submit = given.submit or await instance.view(lambda reads: _input_of(reads, asks))
        await submitted(call, submit)
        reply = _Reply(call, snapshot, given, submit)
        await send_events(call, snapshot.reader, reply.chunks([notice for notice in notices if notice]))
    finally:
        snapshot.reader.finish("closed")


def _input_of(reads: Reads, asks: list[Ask | None]) -> Submit:
    ask = next(filter(None, asks), None)
    if ask is None:
        raise NotFoundError("This run has no interrupt with that id. GET /status lists the open asks.")
    request = reads.request_at(ask.request)
    return {"requestId": request.request_id, "content": reads.entry(request.input)["data"]["content"]}


async def _resolve(call: DoorCall, ask: Ask | None, resume: Json) -> Json | None:
    """Answer an ask, or abort its turn. Returns an event to send if the answer cannot be used."""
    if ask is None:
        return _ignored(resume, "This run has no interrupt with that id.")
    if resume["status"] == "cancelled":
        if ask.state == "open":
            await call.instance.abort(ask.shown["requestId"], call.grant)
        return None
    answer = resume.get("payload")
    if isinstance(answer, dict) and canonical(ask.shown.get("choices")) in ("[true,false]", "[false,true]"):
        answer = answer.get("approved", answer)
    try:
        await call.instance.answer(ask.id, answer, call.grant.subject)
    except ConflictError as error:
        return _ignored(resume, error.message)
    return None


def _ignored(resume: Json, why: str) -> Json:
    """A frontend sends its answer with every run until one succeeds, so a refusal would lock it out for good."""
    return {"type": "CUSTOM", "name": "answer_ignored", "value": {"interruptId": resume["interruptId"], "message": why}}


class _Reply:
    def __init__(self, call: DoorCall, snapshot: Snapshot, given: inputs.RunInput, submit: Submit) -> None:
        self._instance, self._snapshot, self._given, self._submit = call.instance, snapshot, given, submit
        self._view = call.view
        self._scope = TurnScope(submit["requestId"])
        self._translator = Translator(submit["requestId"], given.messages)
        self._shown_upto = 0  # The newest of the turn's entries that has been translated.
        self._last: Json = {}

    async def chunks(self, notices: list[Json]) -> AsyncGenerator[bytes]:
        yield _sse([_started(self._given), *notices])
        try:
            async with contextlib.aclosing(self._follow()) as pauses:
                async for _ in pauses:
                    yield _sse(self._translator.drain()) or PING
        except PiddError as error:
            # A client takes a stream that just ends for a success.
            self._last = {"type": "RUN_ERROR", "message": self._view.error(error).message, "code": error.code}
        self._translator.close()
        yield _sse([*self._translator.drain(), self._last])

    async def _follow(self) -> AsyncGenerator[None]:
        """Translate the turn, and yield whenever it is time to send."""
        instance, snapshot, reader = self._instance, self._snapshot, self._snapshot.reader
        async for _ in self._replay(*await instance.view(self._past)):
            yield
        self._scope.begin(snapshot.fields)
        if "generation" in snapshot.fields:
            self._take(partial_events(snapshot.fields["generation"]["message"]))
        outcome = instance.context.tasks.start(caught(instance.turn_end, self._submit))
        outcome.add_done_callback(lambda _: reader.finish("ended"))
        try:
            if await self._interrupted():
                return
            yield
            async with contextlib.aclosing(cast(Any, frames(reader))) as batches:
                async for batch in batches:
                    for frame in batch:
                        self._take(decode(frame.events))
                    if await self._interrupted():
                        return
                    yield
            if reader.end == EXPIRED:
                raise expired_error()
            if not outcome.done() or outcome.cancelled():
                await instance.ready(new_work=True)
                raise UnavailableError(f"The stream ended early ({reader.end}). Run the same message again to go on.")
        finally:
            outcome.cancel()
        record, error = outcome.result()
        if error is not None:
            await instance.ready(new_work=True)
            raise error
        if (entry := record.get("answer", {}).get("entry", 0)) > self._shown_upto:
            self._scope.active = True
            async for _ in self._replay(entry - 1, entry, 0):
                yield
        self._last = self._ending(self._view.record(record))

    def _past(self, reads: Reads) -> tuple[int, int, int]:
        """The ids between which the turn wrote before the snapshot, and that of the newest ask that is resumed."""
        request, upto = reads.request(self._scope.request_id), self._snapshot.upto
        assert request is not None
        own = [] if request.input > upto else reads.entries_of(request)
        turns = [entry for entry in own if entry["kind"] == "door.turn"]
        if not turns:
            current = self._instance.current_turn()
            self._scope.active = bool(own and current and current.seq == request.seq)
            return request.input if self._scope.active else upto, upto, 0
        self._scope.journaled = True
        start = next((entry["id"] - 1 for entry in turns if entry["data"]["state"] == "running"), upto)
        resumed = {each["interruptId"] for each in self._given.resume}
        asked = [each["id"] for each in own if each["data"].get("id") in resumed and "question" in each["data"]]
        end = upto if request.state in OPEN_STATES else min(own[-1]["id"], upto)
        return min(start, end), end, max(asked, default=0)

    async def _replay(self, after: int, upto: int, seen: int) -> AsyncIterator[None]:
        earlier = await self._instance.view(lambda r: r.entries(before=after + 1, limit=1, kind="pi.assistant"))
        self._translator.start_after(after, earlier[0]["id"] if earlier else 0)
        while after < upto:
            page, after = await self._instance.page(after, upto)
            for entry in map(decode, self._view.entries(page)):
                self._translator.muted = entry["id"] < seen
                self._take(events_of(entry))
            self._translator.muted = False
            yield

    def _take(self, events: list[Json]) -> None:
        for event in events:
            owned = self._scope.owns(event)
            if owned:
                self._translator.take(event)
            if event["type"] == "message_end" and event["entry"]["kind"] == "pi.assistant":
                self._translator.previous = event["entry"]["id"]
                self._shown_upto = event["entry"]["id"] if owned else self._shown_upto

    async def _interrupted(self) -> bool:
        """End the run if the turn is held up by an ask: its own, or that of the turn which it is queued behind."""

        def still_open(reads: Reads) -> list[Json]:
            request = reads.request(self._scope.request_id)
            asks = reads.open_asks() if request and request.state in OPEN_STATES else []
            return [interrupt_for(cast(ShownAsk, shown)) for ask in asks if (shown := self._scope.asks.get(ask.id))]

        if self._scope.asks and (interrupts := await self._instance.view(still_open)):
            self._last = self._finished(outcome={"type": "interrupt", "interrupts": interrupts})
        return bool(self._last)

    def _ending(self, record: Mapping[str, Any]) -> Json:
        turn = record["turn"]
        if turn["state"] == "done":
            text = record.get("answer", {}).get("text")
            return self._finished() if text is None or len(text) > MAX_EVENT_CHARS else self._finished(result=text)
        if turn["state"] == "aborted":
            return self._finished(outcome={"type": "cancelled"})
        message = f"The turn is {turn['state']}. {turn.get('message', '')}".strip()
        return {"type": "RUN_ERROR", "message": message, "code": turn.get("reason", turn["state"])}

    def _finished(self, **fields: Any) -> Json:
        return {"type": "RUN_FINISHED", **self._given.names, **fields}


def _started(given: inputs.RunInput) -> Json:
    return {"type": "RUN_STARTED", "protocolVersion": "1.0", **given.names}


def _sse(events: list[Json]) -> bytes:
    return "".join(f"data: {encode(event)}\n\n" for event in events).encode()
