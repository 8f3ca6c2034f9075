"""The routes, and who may use each. Those that stream load on first use, so that a wake does not pay for them."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Awaitable, Callable
from typing import Final, NamedTuple, TypeAlias, cast

from pidd_serve.access.grants import Grant, Scope
from pidd_serve.errors import BadRequestError, MethodNotAllowedError, NotFoundError
from pidd_serve.http.aim import store_tag
from pidd_serve.http.call import Call
from pidd_serve.http.door_call import DoorCall
from pidd_serve.protocol import wire
from pidd_serve.protocol.records import RequestRecord, Submit
from pidd_serve.store.rows import Ask

Handler: TypeAlias = Callable[[DoorCall], Awaitable[None]]


class Route(NamedTuple):
    method: str
    handler: Handler
    scopes: tuple[Scope, ...] = ()  # Any one of them will do. With none, it needs the root token.
    public: bool = False  # It needs no token, and no open run.
    activity: bool = True  # It restarts the idle time.
    also: tuple[Route, ...] = ()  # The path's other methods.

    def methods(self) -> tuple[Route, ...]:
        return (self, *self.also)

    def takes(self, method: str) -> bool:
        return method == self.method or (method, self.method) == ("HEAD", "GET")


def find_route(path: str, method: str) -> tuple[Route | None, str]:
    """The route, and the text that stands for its `{parameter}`. For a method that the path lacks, its first route."""
    route, parameter = ROUTES.get(path), ""
    if route is None or path.endswith("}"):
        first, _, parameter = path[1:].partition("/")
        route = next((each for key, each in ROUTES.items() if key.startswith(f"/{first}/{{")), None)
    if route and route.also:
        route = next((each for each in route.also if each.takes(method)), route)
    return route, parameter


def checked_route(call: Call, route: Route | None) -> Route:
    if route is None:
        raise NotFoundError(f"There is no route {call.scope['path'][:200]!r}. The routes are {' '.join(ROUTES)}.")
    if not route.takes(method := call.scope["method"]):
        methods = [each.method for each in route.methods()]
        call.reply_headers.append((b"allow", ", ".join(methods).replace("GET", "GET, HEAD").encode()))
        raise MethodNotAllowedError(f"This route takes {' or '.join(methods)}, not {method}.")
    return route


async def submit(call: DoorCall) -> None:
    body = cast(Submit, wire.SUBMIT.parse(await call.body()))
    if not call.instance.serving:
        await call.instance.ready(new_work=True)
    reply = await submitted(call, body)
    await call.reply(call.view.record(reply), 202 if reply["status"] == "ADMITTED" else 200)


def submitted(call: DoorCall, body: Submit) -> Awaitable[RequestRecord]:
    """Submit a checked body. A wait for the turn's end lasts no longer than the client and its token do."""
    grant, wait = call.grant, body.get("wait")
    if wait:
        call.count_as_waiter()
    work = call.instance.submit(body, grant.subject, limited=not grant.root)
    if not wait:
        return work
    return call.unless_hung_up(work)


async def abort(call: DoorCall) -> None:
    request_id = wire.ABORT.parse(await call.body()).get("requestId")
    await call.reply(await call.instance.abort(request_id, call.grant))


async def answer(call: DoorCall) -> None:
    body = wire.ANSWER.parse(await call.body())
    if not call.grant.has("approve"):
        ask = await call.instance.view(lambda reads: reads.ask(body["id"]))
        if ask is None:  # It is refused here, since an approval with that id could open before the answer is stored.
            raise NotFoundError(f"There is no ask with the id {body['id'][:80]!r}. GET /status lists the open ones.")
        check_may_answer(call.grant, ask)
    await call.reply(await call.instance.answer(body["id"], body["answer"], call.grant.subject))


def check_may_answer(grant: Grant, ask: Ask) -> None:
    if ask.shown.get("of") != "user":
        grant.require(["approve"], "answer an ask that is not for the user")


async def resume(call: DoorCall) -> None:
    body = wire.RESUME.parse(await call.body())
    record = await call.instance.resume(body["requestId"], accept=body.get("accept", False))
    await call.reply(call.view.record(record))


async def signal(call: DoorCall) -> None:
    await call.reply(await call.instance.signal(wire.SIGNAL.parse(await call.body()), call.grant.subject))


async def prune(call: DoorCall) -> None:
    body = wire.PRUNE.parse(await call.body())
    await call.reply(await call.instance.prune(body["before"]))


async def status(call: DoorCall) -> None:
    call.reply_headers.append((b"pidd-store", await store_tag(call)))
    await call.reply(call.view.status(await call.instance.status()))


async def request(call: DoorCall) -> None:
    # An id has no spaces, so a space can only be a "+" that was typed without escaping.
    request_id = (call.query("id") or "").replace(" ", "+")
    if not wire.REQUEST_ID.accepts(request_id):
        raise BadRequestError(f"id must be {wire.REQUEST_ID.expected}: GET /request?id=REQUEST_ID.")
    await call.reply(call.view.record(await call.instance.request(request_id)))


def lazy(module: str, name: str) -> Handler:
    @functools.cache
    def load() -> Handler:
        handler: Handler = getattr(importlib.import_module(f"pidd_serve.http.{module}"), name)
        return handler

    return lambda call: load()(call)


# A route that takes `chat` must pass all that it shows of the run through `call.view`.
ROUTES: Final = {
    "/submit": Route("POST", submit, ("chat",)),
    "/abort": Route("POST", abort, ("chat", "approve")),
    "/answer": Route("POST", answer, ("chat", "approve")),
    "/resume": Route("POST", resume, ("approve",)),
    "/signal": Route("POST", signal, ("signal",)),
    "/prune": Route("POST", prune),
    "/schedules": Route("GET", lazy("schedules", "index"), ("read",)),
    "/schedules/{id}": Route("PUT", lazy("schedules", "put"), also=(Route("DELETE", lazy("schedules", "delete")),)),
    "/status": Route("GET", status, ("chat", "read")),
    "/request": Route("GET", request, ("chat", "read")),
    "/entries": Route("GET", lazy("streams", "entries"), ("chat", "read")),
    "/events": Route("GET", lazy("streams", "events"), ("chat", "read")),
    "/ag-ui": Route("POST", lazy("agui", "serve"), ("chat",)),
    "/files/{path}": Route(
        "GET",
        lazy("files", "get"),
        ("chat", "read"),
        also=(Route("PUT", lazy("files", "put"), ("chat",)), Route("DELETE", lazy("files", "delete"))),
    ),
    "/letters": Route("POST", lazy("letters", "serve")),
    "/openapi.json": Route("GET", lazy("openapi", "serve"), ("read",)),
    "/metrics": Route("GET", lazy("metrics", "serve"), ("monitor", "read"), activity=False),
    "/": Route("GET", lazy("console", "serve"), public=True),
}
