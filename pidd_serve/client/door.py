"""`DoorClient`: the door's routes as async methods."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncGenerator, Sequence
from datetime import datetime
from typing import Any

from pidd_serve.client.events import StreamPosition, read_events
from pidd_serve.client.files import FileMethods
from pidd_serve.client.turn import TurnStream, submit_and_wait
from pidd_serve.errors import UsageError
from pidd_serve.protocol.curl import curl_command
from pidd_serve.protocol.schedules import checked_id
from pidd_serve.protocol.values import jsonable, submit_body
from pidd_serve.protocol.wire import Content, Json, WhenBusy


class DoorClient(FileMethods):
    """An async client for one run. Replies are the wire's JSON, as dicts.

    Refusals are raised as typed `PiddError`s.

    `target` is a URL, `unix:PATH`, or a served directory, which also supplies the token. While the door is away a call
    is sent again unchanged, for `retry_for` seconds, or for `connect_for` if the door has never answered. `on_retry` is
    given each error that leads to another try.
    """

    async def submit(
        self,
        content: Content,
        request_id: str | None = None,
        *,
        data: Any = None,
        at: float | datetime | None = None,
        wait: bool = False,
        when_busy: WhenBusy | None = None,
        answers: bool | None = None,
        asks: Sequence[str] | None = None,
        parks: Sequence[str] | None = None,
    ) -> Json:
        """Send an input, by default under a random id. With `wait`, return when its turn has ended.

        That may be in any state. Give your own `request_id` to be safe from a crash of your own process too.
        """
        body = _body(
            content, request_id, data, at, wait=wait, whenBusy=when_busy, answers=answers, asks=asks, parks=parks
        )
        return await (submit_and_wait(self._transport, body) if wait else self._transport.call("/submit", body))

    def stream(
        self, content: Content, request_id: str | None = None, *, data: Any = None, when_busy: WhenBusy | None = None
    ) -> TurnStream:
        """Send an input, and give its `TurnStream`.

        The input is sent once the loop over that begins.
        """
        body = _body(content, request_id, data, whenBusy=when_busy)
        return TurnStream(self._transport, body["requestId"], body)

    def follow(self, request_id: str) -> TurnStream:
        """The `TurnStream` of an earlier input."""
        return TurnStream(self._transport, request_id, None)

    async def wait(self, request_id: str) -> Json:
        """An earlier input's record, once its turn has ended."""
        return await self.follow(request_id).wait()

    async def abort(self, request_id: str | None = None) -> Json:
        """`POST /abort`.

        Stop one turn, or dismiss a held or failed one. With no id, stop the running one and the whole queue.
        """
        if request_id is None:
            # Sent twice, it could stop a turn that came in between.
            return await self._transport.call("/abort", {}, once=True)
        return await self._transport.call("/abort", {"requestId": request_id})

    async def answer(self, id: str, answer: Any) -> Json:
        """`POST /answer`."""
        return await self._transport.call("/answer", {"id": id, "answer": answer})

    async def resume(self, request_id: str, *, accept: bool = False) -> Json:
        """`POST /resume`.

        Queue a held or failed turn again. With `accept`, it goes on past the difference that held it.
        """
        # Sent twice, it could run a turn that had failed again in between.
        return await self._transport.call("/resume", {"requestId": request_id, "accept": accept}, once=True)

    async def signal(self, name: str, data: Any = None, *, id: str | None = None) -> Json:
        """`POST /signal`.

        Store a signal for `t.receive`. Give an `id` to be safe from a crash of your own process too.
        """
        body = {"id": os.urandom(12).hex() if id is None else id, "name": name, "data": jsonable(data, "data")}
        return await self._transport.call("/signal", body)

    async def prune(self, before: float) -> Json:
        """`POST /prune`.

        Drop the entries that are older than so many seconds. The reply counts the `entries` and `requests`.
        """
        return await self._transport.call("/prune", {"before": before}, waits=True)

    async def put_schedule(
        self,
        id: str,
        content: Content,
        *,
        cron: str | None = None,
        tz: str | None = None,
        every: float | None = None,
        data: Any = None,
    ) -> Json:
        """`PUT /schedules/ID`.

        Send `content` as an input at each tick of `cron` in the zone `tz`, or else `every` so many seconds.
        """
        given = {"content": content, "cron": cron, "tz": tz, "every": every, "data": jsonable(data, "data")}
        body = {name: value for name, value in given.items() if value is not None}
        return await self._transport.call(f"/schedules/{checked_id(id)}", body, method="PUT")

    async def delete_schedule(self, id: str) -> Json:
        """`DELETE /schedules/ID`."""
        return await self._transport.call(f"/schedules/{checked_id(id)}", method="DELETE")

    async def schedules(self) -> list[Json]:
        """`GET /schedules`."""
        schedules: list[Json] = (await self._transport.call("/schedules"))["schedules"]
        return schedules

    async def status(self) -> Json:
        """`GET /status`."""
        return await self._transport.call("/status")

    async def request(self, request_id: str) -> Json:
        """`GET /request`.

        A request's record, whatever its status.
        """
        return await self._transport.call("/request", query={"id": request_id})

    async def entries(
        self,
        after: int | None = None,
        before: int | None = None,
        limit: int | None = None,
        *,
        q: str | None = None,
        input: str | None = None,
    ) -> list[Json]:
        """`GET /entries`, as a list.

        A page of the journal, oldest first. With no cursor, the newest page. With `q`, the messages that hold it.
        With `input`, the `door.input` of that request id.
        """
        query = {"after": after, "before": before, "limit": limit, "q": q, "input": input}
        page = await self._transport.call("/entries", query=query)
        entries: list[Json] = page["entries"]
        return entries

    async def events(self, *, tail: int | None = None, after: int | None = None) -> AsyncGenerator[Json]:
        """One snapshot, then every later event, through parks and restarts.

        No entry is missed or repeated.

        The snapshot has the whole history, or its newest `tail` entries, or those `after` an id. If entries were pruned
        before they could be read, it has `pruned`, or later there comes an event of that type.
        """
        if tail is not None and after is not None:
            raise UsageError("Give tail or after, not both.")
        position = StreamPosition(tail, after)
        async with contextlib.aclosing(read_events(self._transport, position)) as frames:
            async for _ in frames:
                while position.pending:
                    yield position.pending.popleft()

    def curl(self, route: str, body: Json) -> str:
        """For the commands: the curl command that would POST a body. It names the token's file, never the token."""
        return curl_command(self._transport.address, self._transport.token_file, route, body)


def _body(
    content: Content, request_id: str | None, data: object, at: float | datetime | None = None, **fields: Any
) -> Json:
    given = {name: value for name, value in fields.items() if value is not None}
    return {**submit_body(content, os.urandom(12).hex() if request_id is None else request_id, data, at), **given}
