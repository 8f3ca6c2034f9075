"""The host's ASGI app: guards a request, routes it, and turns errors into replies."""

from __future__ import annotations

from typing import Final
from urllib.parse import unquote

from starlette.exceptions import HTTPException
from starlette.routing import Router

from pidd_serve.access.grants import NOTHING
from pidd_serve.access.view import view_of
from pidd_serve.errors import MethodNotAllowedError, NotFoundError, PiddError
from pidd_serve.host.front.relay import Relay
from pidd_serve.host.front.routes import CALL, HostRoutes
from pidd_serve.http.call import Call, HungUp, Message, Receive, Send
from pidd_serve.http.capacity import Capacity
from pidd_serve.http.cors import check_origin
from pidd_serve.http.guard import Guard
from pidd_serve.util import logs

_METHODS: Final = b"GET, POST, PUT, DELETE"


class FrontApp:
    def __init__(self, guard: Guard, capacity: Capacity, relay: Relay, routes: HostRoutes) -> None:
        self._guard, self._capacity, self._relay, self._routes = guard, capacity, relay, routes
        self._router = Router(routes.table(), redirect_slashes=False)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        call = Call(self._capacity, scope, receive, send)
        # The path as it was sent, since a bad name may hold an escaped slash.
        path = scope["raw_path"].decode("latin-1")
        parts = path.split("/", 3)
        name = unquote(parts[2]) if len(parts) > 2 and parts[1] == "runs" else None
        route = "/" + unquote(parts[3]) if len(parts) == 4 else ""
        try:
            if check_origin(call, self._guard, _METHODS):
                await call.reply({})
            elif name is not None and await self._routes.pass_on(call, receive, name, route):
                pass
            elif name is not None and route:
                await self._relay.serve(call, name, route)
            else:
                await self._serve_own(call, path, receive, send)
        except HungUp:
            pass
        except PiddError as error:
            if not call.started:
                await call.refuse(error if call.grant is NOTHING else view_of(call.grant).error(error))
        except Exception as error:
            if call.started:
                raise
            logs.error("request failed", error, path=scope["path"])
            await call.refuse(PiddError("The host failed while handling this request. Its log has the cause."))
        finally:
            call.close()

    async def _serve_own(self, call: Call, path: str, receive: Receive, send: Send) -> None:
        try:
            await self._router({**call.scope, "path": path, "app": self, CALL: call}, receive, send)
        except HTTPException as refusal:
            self._guard.verify(call.headers.get(b"authorization"))
            if allowed := (refusal.headers or {}).get("Allow"):
                call.reply_headers.append((b"allow", allowed.encode()))
                raise MethodNotAllowedError(f"This route takes {allowed}, not {call.scope['method']}.") from None
            raise NotFoundError(
                f"There is no route {call.scope['path'][:200]!r}. A run's routes are under /runs/NAME/, "
                "and the host's own are /runs /asks /held /counts /metrics /health /deploy /openapi.json."
            ) from None
