"""A host's whole life: it takes its directory and its address, loads the app, serves, and drains."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pidd_serve.access.token_files import tokens_for
from pidd_serve.door.outgoing import check_webhook_secret
from pidd_serve.host.code import Code
from pidd_serve.host.deploys import Deploys
from pidd_serve.host.fleet import Fleet
from pidd_serve.host.front.app import FrontApp
from pidd_serve.host.front.courier import Courier
from pidd_serve.host.front.relay import Relay
from pidd_serve.host.front.routes import HostRoutes
from pidd_serve.host.launch import LaunchCommand
from pidd_serve.host.listing import Listing
from pidd_serve.host.peers.placement import PeerSet
from pidd_serve.host.room import default_size
from pidd_serve.http.capacity import Capacity
from pidd_serve.http.guard import Guard
from pidd_serve.options import Options
from pidd_serve.process.listen import Address, Listener
from pidd_serve.process.serve import point_to_token
from pidd_serve.process.server import Server
from pidd_serve.protocol.curl import curl_command
from pidd_serve.run.layout import Layout
from pidd_serve.run.root import Root
from pidd_serve.util import logs
from pidd_serve.util.tasks import resolve


class HostSettings(NamedTuple):
    max_live: int | None = None
    fork: bool = True  # Instances are forked from a process that has imported the app.
    reload: bool = False
    watched: Sequence[str] = ()  # Files that `reload` watches beside the app's own.
    peers: PeerSet | None = None


class Host:
    address: Address  # Once it is ready.

    def __init__(self, command: LaunchCommand, options: Options, settings: HostSettings) -> None:
        """`options` are those of the instances, as `host_options` gives them."""
        self._root, self._options, self._settings = Root(command.dir), options, settings
        self._code = Code(command, fork=settings.fork)
        self._stop_asked: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._held = contextlib.AsyncExitStack()
        self._fleet: Fleet | None = None
        self._deploys: Deploys | None = None
        self._deploy_asked = False

    async def serve(self, inherited: Listener | None = None, on_ready: Callable[[], object] = lambda: None) -> None:
        """Serve until `stop`. Raises what keeps it from starting."""
        root, options, code = self._root, self._options, self._code
        address = inherited.address if inherited else Address.parse(options.listen)
        async with self._held as held:
            check_webhook_secret(options)
            held.enter_context(root.claim())
            guard = Guard(
                tokens_for(options.token_file, create=options.token_file == str(root.token)), options.allow_origin
            )
            listener = inherited or Listener.bind(address)
            if not inherited:
                held.callback(listener.close)
            self.address = listener.address
            fleet = Fleet(root, options, guard.tokens, code, self._settings.max_live or default_size())
            held.callback(fleet.catalog.close)
            held.push_async_callback(code.close)
            await fleet.catalog.catch_up()
            if await self._load():
                await self._serve(fleet, guard, listener, on_ready)

    @property
    def stopping(self) -> bool:
        return self._stop_asked.done()

    def stop(self) -> None:
        """Drain all instances. A second call skips the wait."""
        resolve(self._stop_asked, None)
        if self._fleet:
            self._fleet.stop()

    def deploy(self) -> None:
        """Begin a deploy, whose outcome goes to the log. One that is asked for during the start begins after it."""
        self._deploy_asked = True
        if self._fleet and self._deploys and not self._stop_asked.done():
            self._fleet.tasks.start(self._deploys.deploy_and_log())

    async def _load(self) -> bool:
        """False if a stop came first."""
        loading = asyncio.ensure_future(self._code.load())
        self._stop_asked.add_done_callback(lambda _: loading.cancel())
        try:
            await asyncio.wait([loading])
        finally:
            loading.cancel()
            await asyncio.wait([loading])
        if not loading.cancelled():
            self._code.use(loading.result())
        return not self._stop_asked.done()

    async def _serve(self, fleet: Fleet, guard: Guard, listener: Listener, on_ready: Callable[[], object]) -> None:
        listing = Listing(fleet)
        deploys = Deploys(self._code, fleet, listing, self._options)
        capacity = Capacity(self._options.max_body, other_descriptors=fleet.room.size)
        if peers := self._settings.peers:
            from pidd_serve.host.front.in_set import SetRoutes

            routes: HostRoutes = SetRoutes(guard, fleet, self._code, listing, deploys, peers, capacity)
        elif self._root.peers.exists() or self._root.inherited_names():
            from pidd_serve.host.front.out_of_set import routes_alone

            routes = await routes_alone(guard, fleet, self._code, listing, deploys)
        else:
            routes = HostRoutes(guard, fleet, self._code, listing, deploys)
        self._fleet, self._deploys = fleet, deploys
        fleet.start()
        front = FrontApp(guard, capacity, Relay(fleet, guard), routes)
        fleet.post_office.open(Courier(front, guard.tokens[0]).send, fleet.recovered)
        server = Server(listener, front)
        if self._deploy_asked:  # The app's files may have changed since its import began.
            self.deploy()
        if self._settings.reload:
            deploys.reload_on_change(list(self._settings.watched))
        try:
            await routes.start()
            self._announce(fleet)
            on_ready()
            await asyncio.shield(self._stop_asked)
        finally:
            if not self._stop_asked.done():
                self.stop()
            if listener.inherited:  # Later connections queue for the next host.
                server.stop_accepting()
            await fleet.close()
            await routes.close()
            await server.close()
            await fleet.tasks.cancel_and_wait(self._options.abort_timeout)
        logs.info("stopped", reason="drain")

    def _announce(self, fleet: Fleet) -> None:
        root, token_file = self._root, self._options.token_file
        with contextlib.suppress(OSError):
            self._held.enter_context(root.announce(str(self.address)))
        point_to_token(Layout(root.dir), token_file)
        hello = {"requestId": "hello", "content": "hello", "wait": True}
        logs.info(
            "serving",
            root=root.dir,
            address=self.address,
            **self._code.current.about,
            maxLive=fleet.room.size,
            **({"index": peers.own, "peers": len(peers.urls)} if (peers := self._settings.peers) else {}),
            example=curl_command(str(self.address), token_file, "runs/demo/submit", hello),
        )
