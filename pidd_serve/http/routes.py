"""The routes, and who may use each. Those that stream load on first use, so that a wake does not pay for them."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Awaitable, Callable
from typing import Final, NamedTuple, TypeAlias, cast

from pidd_serve.access.grants import Scope
from pidd_serve.errors import BadRequestError
from pidd_serve.http.door_call import DoorCall
from pidd_serve.protocol import wire
from pidd_serve.protocol.records import RequestRecord, Submit

Handler: TypeAlias = Callable[[DoorCall], Awaitable[None]]


class Route(NamedTuple):
    method: str
    handler: Handler
    scopes: tuple[Scope, ...] = ()  # Any one of them will do. With none, it needs the root token.
    public: bool = False  # It needs no token, and no open run.
    activity: bool = True  # It restarts the idle time.


async def submit(call: DoorCall) -> None:
    body = cast(Submit, wire.SUBMIT.parse(await call.body()))
    if not call.instance.serving:
        await call.instance.ready(new_work=True)
    reply = await submitted(call, body)
    await call.reply(reply, 202 if reply["status"] == "ADMITTED" else 200)


def submitted(call: DoorCall, body: Submit) -> Awaitable[RequestRecord]:
    """Submit a checked body. A wait for the turn's end lasts no longer than the client does."""
    if not body.get("wait"):
        return call.instance.submit(body, call.grant.subject)
    call.count_as_waiter()
    return call.unless_hung_up(call.instance.submit(body, call.grant.subject))


async def abort(call: DoorCall) -> None:
    await call.reply(await call.instance.abort(wire.ABORT.parse(await call.body()).get("requestId")))


async def answer(call: DoorCall) -> None:
    body = wire.ANSWER.parse(await call.body())
    await call.reply(await call.instance.answer(body["id"], body["answer"], call.grant.subject))


async def resume(call: DoorCall) -> None:
    body = wire.RESUME.parse(await call.body())
    await call.reply(await call.instance.resume(body["requestId"], accept=body.get("accept", False)))


async def status(call: DoorCall) -> None:
    await call.reply(await call.instance.status())


async def request(call: DoorCall) -> None:
    # An id has no spaces, so a space can only be a "+" that was typed without escaping.
    request_id = (call.query("id") or "").replace(" ", "+")
    if not wire.REQUEST_ID.accepts(request_id):
        raise BadRequestError(f"id must be {wire.REQUEST_ID.expected}: GET /request?id=REQUEST_ID.")
    await call.reply(await call.instance.request(request_id))


def lazy(module: str, name: str) -> Handler:
    @functools.cache
    def load() -> Handler:
        handler: Handler = getattr(importlib.import_module(f"pidd_serve.http.{module}"), name)
        return handler

    return lambda call: load()(call)


ROUTES: Final = {
    "/submit": Route("POST", submit),
    "/abort": Route("POST", abort, ("approve",)),
    "/answer": Route("POST", answer, ("approve",)),
    "/resume": Route("POST", resume, ("approve",)),
    "/status": Route("GET", status, ("read",)),
    "/request": Route("GET", request, ("read",)),
    "/entries": Route("GET", lazy("streams", "entries"), ("read",)),
    "/events": Route("GET", lazy("streams", "events"), ("read",)),
    "/ag-ui": Route("POST", lazy("agui", "serve")),
    "/openapi.json": Route("GET", lazy("openapi", "serve"), ("read",)),
    "/metrics": Route("GET", lazy("metrics", "serve"), ("monitor", "read"), activity=False),
    "/": Route("GET", lazy("console", "serve"), public=True),
}
