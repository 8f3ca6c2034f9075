"""A door to mount in another ASGI server."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator
from typing import Any, Final, Self

import anyio

from pidd_serve.access.token_files import tokens_for
from pidd_serve.door.app import App
from pidd_serve.door.instance import Instance
from pidd_serve.door.outgoing import check_webhook_secret
from pidd_serve.door.spec import RunSpec
from pidd_serve.errors import PiddError, UsageError
from pidd_serve.http.access import check_sandbox, guard_commands
from pidd_serve.http.app import DoorApp
from pidd_serve.http.call import Message, Receive, Send
from pidd_serve.http.guard import Guard
from pidd_serve.options import Options, StrPath, checked_options
from pidd_serve.run.opening import RunClaim
from pidd_serve.util import logs
from pidd_serve.util.tasks import Changes, finish_within

_SERVER_CHECK_S: Final = 0.1
_CLIENT_CLOSED: Final = 499  # What nginx logs for this.


def create_asgi_app(dir: StrPath, app: App, **options: Any) -> MountedDoor:
    """The door as an ASGI app. It takes `serve_run`'s options, but neither parks nor handles signals."""
    if not isinstance(app, App):
        raise UsageError(f"create_asgi_app needs an App, not {type(app).__name__}. Write App(hook=...).")
    return MountedDoor(dir, app, checked_options(**options))


class MountedDoor:
    """What `create_asgi_app` returns. It opens at lifespan start-up, on entering `async with`, or else at its first
    request.

    Frameworks send no lifespan events to a mounted app. Give them `lifespan=door.lifespan`, so that the run is drained
    when the server stops. Without that it is cut and released as the event loop ends.
    """

    def __init__(self, dir: StrPath, app: App, options: Options) -> None:
        self._dir, self._app, self._options = dir, app, options
        self._guard = Guard(tokens_for(options.token_file), options.allow_origin)
        self._http: DoorApp | None = None
        self._life: asyncio.Task[None] | None = None
        self._open_requests, self._requests_changed = 0, Changes()
        self._left_by_server = False  # The door was stopped by the end of its server or loop, and not by its owner.

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._run_lifespan(receive, send)
        elif scope["type"] == "http":
            await self._handle(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    async def __aenter__(self) -> Self:
        if self._life and self._life.done():
            self._http = None
        instance = self._start().instance
        await asyncio.shield(instance.opened)
        if instance.failure:
            await self.aclose()
            raise instance.failure
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    @contextlib.asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Give this to the outer app, so that its shutdown drains the run."""
        async with self:
            yield

    async def aclose(self) -> None:
        """Drain the run and release it."""
        self._left_by_server = False
        if self._http and self._life and not self._life.done():
            self._http.instance.stop("drain")
            with anyio.CancelScope(shield=True):
                await asyncio.wait([self._life])

    async def _handle(self, scope: Message, receive: Receive, send: Send) -> None:
        replied = False

        async def noting(message: Message) -> None:
            nonlocal replied
            replied = True
            await send(message)

        self._open_requests += 1
        self._requests_changed.notify()
        try:
            await self._start()(scope, receive, noting)
        finally:
            self._open_requests -= 1
        if not replied:
            # The client has hung up, but Starlette's middleware raises if an app returns with no response.
            with contextlib.suppress(OSError):
                await send({"type": "http.response.start", "status": _CLIENT_CLOSED, "headers": []})
                await send({"type": "http.response.body"})

    def _start(self) -> DoorApp:
        # No host would restart a door whose open failed, or whose server has gone, so the next request does.
        ended = self._life is not None and self._life.done()
        if self._http is None or (ended and (self._http.instance.failure or self._left_by_server)):
            spec = RunSpec(os.fspath(self._dir), self._options)
            try:
                check_webhook_secret(self._options)
                if sandbox := check_sandbox(self._dir, self._app, self._options):
                    logs.info("sandbox", **sandbox)
                claim = RunClaim(self._dir)
                self._guard = self._guard_for_commands(claim)
            except PiddError as error:
                instance = Instance(spec)
                instance.fail(error)
                return DoorApp(instance, self._guard)
            instance = Instance(spec._replace(tokens=self._guard.tokens, tokenless=not self._guard.tokens), claim)
            self._life = asyncio.create_task(self._live(instance))
            self._http, self._left_by_server = DoorApp(instance, self._guard), False
        return self._http

    def _guard_for_commands(self, claim: RunClaim) -> Guard:
        """The server around us may be on TCP, where a harness that runs commands always has a token."""
        try:
            guard, token_file = guard_commands(self._guard, self._dir, self._app, self._options, shared=True)
        except UsageError:
            claim.abandon()
            raise
        if token_file != self._options.token_file:
            note = "this harness runs commands, so send the file's token as 'Authorization: Bearer TOKEN'"
            logs.info("token required", file=token_file, note=note)
        return guard

    async def _live(self, instance: Instance) -> None:
        watcher = asyncio.create_task(self._stop_with_server(instance))
        try:
            await instance.serve(self._app)
        except asyncio.CancelledError:
            self._left_by_server = True  # Starlette's TestClient, for one, gives each request a loop of its own.
            raise
        except PiddError as error:
            logs.error("door stopped", error.__cause__, dir=self._dir, cause=error.message)
        finally:
            watcher.cancel()

    async def _stop_with_server(self, instance: Instance) -> None:
        """uvicorn ends the lifespan only once every request has, and one with `wait: true` may last for days."""
        while await self._requests_changed.until(lambda: self._open_requests):
            if await finish_within(_SERVER_CHECK_S, [instance.stop_asked]):
                return
            # ASGI has no notice of a shutdown's start, but uvicorn's signal handler is a method of its server.
            if getattr(getattr(signal.getsignal(signal.SIGTERM), "__self__", None), "should_exit", False):
                self._left_by_server = True
                instance.stop("drain")

    async def _run_lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        try:
            async with self:
                await send({"type": "lifespan.startup.complete"})
                await receive()
        except PiddError as error:
            await send({"type": "lifespan.startup.failed", "message": error.message})
        else:
            await send({"type": "lifespan.shutdown.complete"})
