"""The ASGI app: guards a request, waits for the run, routes, and turns errors into replies."""

from __future__ import annotations

import time

from pidd_serve.access.grants import EVERY_RUN, Grant
from pidd_serve.access.view import view_of
from pidd_serve.door.instance import Instance
from pidd_serve.errors import FencedError, PiddError, ReleasedError
from pidd_serve.http.aim import check_aim
from pidd_serve.http.call import HungUp, Message, Receive, Send
from pidd_serve.http.capacity import Capacity
from pidd_serve.http.cors import check_origin
from pidd_serve.http.door_call import DoorCall
from pidd_serve.http.guard import Guard
from pidd_serve.http.routes import Route, checked_route, find_route
from pidd_serve.util import logs


class DoorApp:
    def __init__(self, instance: Instance, guard: Guard) -> None:
        self.instance, self._guard = instance, guard
        self._capacity = Capacity(instance.options.max_body)
        self.active_at = 0.0  # When the last request that counts as activity ended, on the monotonic clock.
        self.scraped = False  # There has been a request that does not count.

    async def __call__(self, scope: Message, receive: Receive, send: Send, grant: Grant | None = None) -> None:
        """A trusted front that has checked the request's token and origin, and does its CORS, gives the `grant`.

        Its scopes, run and expiry are enforced here all the same.
        """
        call = DoorCall(self.instance, self._capacity, scope, receive, send)
        path = scope["path"]
        # Servers differ on whether the path of a mounted app still holds its prefix.
        route, call.parameter = find_route(path.removeprefix(scope.get("root_path", "")) or "/", scope["method"])
        if route is None:
            route, call.parameter = find_route(path, scope["method"])
        try:
            await self._handle(call, route, grant)
        except HungUp:
            pass
        except PiddError as error:
            # A reply that a stop cuts short is left unfinished, which makes the server drop the connection.
            if not call.started:
                await call.refuse(ReleasedError(error.message) if isinstance(error, FencedError) else error)
        except Exception as error:
            if call.started:
                raise
            logs.error("request failed", error, path=path)
            await call.refuse(PiddError("The door failed while handling this request. Its log has the cause."))
        finally:
            call.close()
            if route is None or route.activity:
                self.active_at = time.monotonic()
            else:
                self.scraped = True
                self.instance.changes.notify()

    async def _handle(self, call: DoorCall, route: Route | None, grant: Grant | None) -> None:
        if grant is None and check_origin(call, self._guard, b"GET, POST, PUT, DELETE"):
            return await call.reply({})
        if not (route and route.public and route.takes(call.scope["method"])):
            call.grant = grant or self._guard.verify(call.headers.get(b"authorization"))
        route = checked_route(call, route)
        if not route.public:
            await self._let_in(call, route)
        return await route.handler(call)

    async def _let_in(self, call: DoorCall, route: Route) -> None:
        grant, instance = call.grant, self.instance
        grant.require(route.scopes, "use this route")
        if not instance.serving:
            # A run that cannot open has no id to compare, so only a token for every run is told the cause.
            if grant.run == EVERY_RUN:
                call.view = view_of(grant)
            await instance.ready()
        grant.require_unexpired()
        grant.require_run(instance.context.run.id)
        call.view = view_of(grant)
        await check_aim(call)
