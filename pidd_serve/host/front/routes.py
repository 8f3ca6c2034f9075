"""The host's own routes, and who may use each."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Final, Protocol, TypeAlias, TypeVar
from urllib.parse import unquote

from starlette.exceptions import HTTPException
from starlette.routing import Route

from pidd_serve.access.grants import EVERY_RUN, Scope
from pidd_serve.errors import BadRequestError, UnavailableError
from pidd_serve.host.code import Code
from pidd_serve.host.deploys import Deploys
from pidd_serve.host.fleet import Fleet
from pidd_serve.host.front import metrics
from pidd_serve.host.listing import Listing
from pidd_serve.http import console
from pidd_serve.http.call import Call, Message, Receive, Send
from pidd_serve.http.guard import Guard
from pidd_serve.http.openapi.host import describe_host
from pidd_serve.limits import DEFAULT_PAGE_RUNS, MAX_PAGE_RUNS
from pidd_serve.protocol import wire
from pidd_serve.run.root import checked_name, is_name
from pidd_serve.run.summary import RUN_STATES
from pidd_serve.util.tasks import caught

T = TypeVar("T")
Handler: TypeAlias = Callable[..., Awaitable[None]]

CALL: Final = "pidd.call"


class Lists(Protocol):
    async def runs(self, state: str | None, after: str, limit: int, part: str) -> wire.Json: ...

    async def asks(self, after: str, limit: int) -> wire.Json: ...

    async def held(self, after: str, limit: int) -> wire.Json: ...

    async def counts(self) -> wire.Json: ...


class Endpoint:
    """One path's handlers, by method. Each is given the call and the path's parameters."""

    def __init__(self, **handlers: Handler) -> None:
        self._handlers = {**handlers, "HEAD": handlers["GET"]} if "GET" in handlers else handlers

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["method"] not in self._handlers:
            raise HTTPException(405, headers={"Allow": ", ".join(self._handlers)})
        await self._handlers[scope["method"]](scope[CALL], *map(unquote, scope["path_params"].values()))


class HostRoutes:
    def __init__(self, guard: Guard, fleet: Fleet, code: Code, listing: Listing, deploys: Deploys) -> None:
        self._guard, self._fleet, self._code, self._listing, self._deploys = guard, fleet, code, listing, deploys

    def table(self) -> list[Route]:
        return [
            Route("/", Endpoint(GET=self._page)),
            Route("/health", Endpoint(GET=self._health)),
            Route("/metrics", Endpoint(GET=self._metrics)),
            Route("/openapi.json", Endpoint(GET=self._openapi)),
            Route("/asks", Endpoint(GET=self._asks)),
            Route("/held", Endpoint(GET=self._held)),
            Route("/counts", Endpoint(GET=self._counts)),
            Route("/deploy", Endpoint(POST=self._deploy)),
            Route("/runs", Endpoint(GET=self._runs)),
            Route("/runs/{name}", Endpoint(GET=self._run, PUT=self._put, DELETE=self._delete)),
        ]

    async def _page(self, call: Call) -> None:
        await console.serve(call, "host")

    async def _health(self, call: Call) -> None:
        # Anybody may ask, so the cause is named only in general.
        if problem := "it cannot load the app" if self._code.problem else self._fleet.problem():
            raise UnavailableError(f"The host cannot open runs: {problem}.")
        await call.reply({"status": "ok"})

    async def _metrics(self, call: Call) -> None:
        self._allow(call, "monitor", "read")
        await metrics.serve(call, self._fleet, self._listing)

    async def _openapi(self, call: Call) -> None:
        self._allow(call, "read")
        await call.reply(describe_host())

    async def _runs(self, call: Call) -> None:
        self._allow(call, "read")
        if (state := call.query("state") or None) not in (None, *RUN_STATES):
            raise BadRequestError(f"state must be one of {', '.join(RUN_STATES)}, not {str(state)[:40]!r}.")
        await call.reply(
            await self._lists(call).runs(state, call.query("after") or "", _limit(call), call.query("q") or "")
        )

    async def _asks(self, call: Call) -> None:
        self._allow(call, "read")
        await call.reply(await self._lists(call).asks(call.query("after") or "", _limit(call)))

    async def _held(self, call: Call) -> None:
        self._allow(call, "read")
        await call.reply(await self._lists(call).held(call.query("after") or "", _limit(call)))

    async def _counts(self, call: Call) -> None:
        self._allow(call, "read")
        await call.reply(await self._lists(call).counts())

    async def _run(self, call: Call, name: str) -> None:
        self._allow(call, "read", run=name)
        await call.reply(await self._listing.run(checked_name(name)))

    async def _put(self, call: Call, name: str) -> None:
        self._allow(call)
        checked_name(name)
        if (source := wire.PUT_RUN.parse(await call.body()).get("from")) is not None:
            checked_name(source)
        await self._to_the_end(lambda: self._create(name, source))
        if (run := await self._listing.run(name))["state"] == "broken":
            raise UnavailableError(f"The run cannot open. {run['message']}")
        await call.reply(run)

    async def _delete(self, call: Call, name: str) -> None:
        self._allow(call)
        await self._to_the_end(lambda: self._fleet.delete(checked_name(name)))
        await call.reply({"name": name, "result": "deleted"})

    async def _deploy(self, call: Call) -> None:
        self._allow(call)
        force = wire.DEPLOY.parse(await call.body()).get("force", False)
        await call.reply(await self._to_the_end(lambda: self._deploys.deploy(force=force)))

    # What a host that is one of a set does differently

    async def start(self) -> None:
        """Called once the server accepts."""

    async def close(self) -> None:
        """Called before the server closes."""

    async def pass_on(self, call: Call, receive: Receive, name: str, route: str) -> bool:
        """Answer a request about a run that is another host's. False if it is for us to answer."""
        return False

    def _lists(self, call: Call) -> Lists:
        return self._listing

    async def _create(self, name: str, source: str | None) -> None:
        await self._fleet.create(name, source)

    # Checks and tasks

    def _allow(self, call: Call, *scopes: Scope, run: str = EVERY_RUN) -> None:
        """With no scope named, it takes the root token."""
        grant = self._guard.verify(call.headers.get(b"authorization"))
        grant.require(scopes, "use this route")
        grant.require_run(run)

    def _admit_to_run(self, call: Call, name: str, route: str) -> bool:
        """Refuse a token that is not for this run. False for a bad name and the console's page, which need no run."""
        if not is_name(name) or (route == "/" and call.scope["method"] in ("GET", "HEAD")):
            return False
        call.grant = self._guard.verify(call.headers.get(b"authorization"))
        call.grant.require_run(name)
        return True

    async def _to_the_end(self, work: Callable[[], Awaitable[T]]) -> T:
        """In a task of its own, since a client that hangs up must leave nothing half done."""
        result: T
        result, error = await asyncio.shield(self._fleet.tasks.start(caught(work)))
        if error is not None:
            raise error
        return result


def _limit(call: Call) -> int:
    if (limit := call.number("limit")) == 0:
        raise BadRequestError("limit must be 1 or more.")
    return min(limit or DEFAULT_PAGE_RUNS, MAX_PAGE_RUNS)
