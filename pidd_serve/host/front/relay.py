"""`/runs/NAME/...`: the door's routes. What can be refused here wakes and creates nothing."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Final

from pidd_serve.access.view import view_of
from pidd_serve.door.outbox import letters
from pidd_serve.errors import NotFoundError
from pidd_serve.host.fleet import Fleet
from pidd_serve.host.fork_launch import Request
from pidd_serve.host.hosted_run import HostedRun
from pidd_serve.http import console, files, streams
from pidd_serve.http.agui import inputs
from pidd_serve.http.call import Call
from pidd_serve.http.guard import Guard
from pidd_serve.http.openapi.host import describe_run
from pidd_serve.http.routes import ROUTES, checked_route, find_route
from pidd_serve.protocol import wire
from pidd_serve.run.root import checked_name

# The routes that create a run, each with a check of its body that says whether this request does.
_CREATES: Final[Mapping[str, Callable[[bytes], object]]] = {
    "/submit": wire.SUBMIT.parse,
    letters.ROUTE: lambda body: letters.parse(body)["type"] in letters.INPUT_TYPES,
    "/ag-ui": lambda body: inputs.parse(body).submit,
}
# Inside a JSON string the quotes would be escaped, so this finds the field without parsing the body twice.
_asks_to_wait: Final = re.compile(rb'"wait"\s*:\s*true').search
_FILE_TRANSFERS: Final = [route for route in ROUTES["/files/{path}"].methods() if route.method != "DELETE"]
# An instance has no use for a client's credentials.
_KEPT_BACK: Final = (b"authorization", b"cookie")


class Relay:
    def __init__(self, fleet: Fleet, guard: Guard) -> None:
        self._fleet, self._guard = fleet, guard

    async def serve(self, call: Call, name: str, path: str) -> None:
        if path == "/" and call.scope["method"] in ("GET", "HEAD"):
            checked_name(name)
            return await console.serve(call, "hosted")
        grant = call.grant = self._guard.verify(call.headers.get(b"authorization"))
        grant.require_run(checked_name(name))
        route, call.parameter = find_route(path, call.scope["method"])
        grant.require(checked_route(call, route).scopes, "use this route")
        if route in _FILE_TRANSFERS:
            return await self._transfer(call, name, path)
        body = await call.body()
        grant.require_unexpired()
        run = self._fleet.hold(name)
        try:
            if not (run.serving or self._fleet.catalog.exists(name) or (path in _CREATES and _CREATES[path](body))):
                raise self._fleet.catalog.unknown_error(name)
            if path == "/openapi.json":
                return await call.reply(describe_run(name))
            if path == letters.ROUTE and (letter := letters.parse(body))["type"] == "inquiry":
                return await call.reply(await self._fleet.post_office.inquire(name, letter))
            if path == "/events":
                return await streams.serve_events(call, run.mirror, view_of(grant))
            if may_wait(path, body):
                call.count_as_waiter()
            await _pass_on(call, run, path, body)
        finally:
            self._fleet.release(run)

    async def _transfer(self, call: Call, name: str, path: str) -> None:
        """The front moves a file's bytes itself. An instance only creates the run, and puts an upload in its place."""
        fleet = self._fleet
        upload = files.Upload(call, fleet.options.max_upload) if call.scope["method"] == "PUT" else None
        with fleet.holding(name) as run:
            run_files = files.RunFiles(name, fleet.catalog.root.run(name), run.mirror.view)
            if upload is None:
                fleet.catalog.require(name)
                await run.mirror.newest_id()  # A run whose directory has gone is 503, and not a file that is missing.
                return await files.download(call, run_files)
            if not fleet.catalog.exists(name):
                await fleet.create(name, None)
            await run.mirror.newest_id()
            try:
                async with upload.received(run_files) as received:
                    fleet.catalog.require(name)  # It may have been deleted meanwhile, and must stay so.
                    await _pass_on(call, run, path, received.encode())
            except NotFoundError:
                fleet.catalog.require(name)
                raise


def may_wait(path: str, body: bytes) -> bool:
    """Whether the reply may be as long in coming as a turn's end."""
    return path == "/ag-ui" or (path == "/submit" and bool(_asks_to_wait(body)))


async def _pass_on(call: Call, run: HostedRun, path: str, body: bytes) -> None:
    scope = call.scope
    headers = [header for header in scope["headers"] if header[0] not in _KEPT_BACK]
    request = Request(scope["method"], path, scope["query_string"], headers, body, tuple(call.grant))
    exchange = await call.unless_hung_up(run.send(request))
    try:
        if exchange.body is None:
            await call.stream(exchange.headers, exchange.pieces(), exchange.status)
        else:
            await call.reply_whole(exchange.status, exchange.headers, exchange.body)
    finally:
        exchange.close()
