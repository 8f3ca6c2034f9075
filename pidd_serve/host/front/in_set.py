"""The front of a host that is one of a set. A host that stands alone never loads this."""

from __future__ import annotations

import asyncio
import functools
import os
from typing import Final

from starlette.routing import Route

from pidd_serve.errors import UnavailableError
from pidd_serve.host.code import Code
from pidd_serve.host.deploys import Deploys
from pidd_serve.host.fleet import Fleet
from pidd_serve.host.front.forward import forward
from pidd_serve.host.front.routes import Endpoint, HostRoutes, Lists
from pidd_serve.host.listing import Listing
from pidd_serve.host.peers.agreement import Agreement
from pidd_serve.host.peers.forks import Forks, pieces_of
from pidd_serve.host.peers.holdings import Holdings, is_served_here
from pidd_serve.host.peers.link import FROM_PEER, Link
from pidd_serve.host.peers.lists import MergedLists
from pidd_serve.host.peers.placement import PeerSet
from pidd_serve.http.call import Call, Receive
from pidd_serve.http.capacity import Capacity
from pidd_serve.http.guard import Guard
from pidd_serve.http.openapi.host import describe_host
from pidd_serve.http.openapi.peers import HANDED_NAMES, with_peers
from pidd_serve.run.root import checked_name

_TAR: Final = (b"content-type", b"application/x-tar")


class SetRoutes(HostRoutes):
    def __init__(
        self,
        guard: Guard,
        fleet: Fleet,
        code: Code,
        listing: Listing,
        deploys: Deploys,
        peers: PeerSet,
        capacity: Capacity,
    ) -> None:
        super().__init__(guard, fleet, code, listing, deploys)
        self._peers, self._capacity = peers, capacity
        self._links = [Link(index, url, guard.tokens[0]) for index, url in enumerate(peers.urls)]
        self._holdings = Holdings(peers, fleet.catalog)
        self._agreement = Agreement(peers, self._links, fleet.catalog, self._holdings, fleet.tasks)
        self._merged = MergedLists(listing, [link for link in self._links if link.index != peers.own])
        self._forks = Forks(fleet)

    async def start(self) -> None:
        await self._agreement.start()

    async def close(self) -> None:
        await asyncio.gather(*(link.close() for link in self._links))

    def table(self) -> list[Route]:
        return [
            *super().table(),
            Route("/peers", Endpoint(GET=self._standing)),
            Route("/peers/confirm", Endpoint(POST=self._confirm)),
            Route("/peers/names", Endpoint(POST=self._take_names)),
            Route("/peers/forks/{name}", Endpoint(POST=self._send_fork)),
        ]

    async def pass_on(self, call: Call, receive: Receive, name: str, route: str) -> bool:
        if not self._admit_to_run(call, name, route):
            return False
        owner = self._peers.owner(name)
        if owner == self._peers.own:
            await self._require_settled(name)
            return False
        if FROM_PEER in call.headers:
            raise UnavailableError(
                f"The hosts disagree on who owns {name!r}. Host {self._peers.own} of {len(self._links)} was sent the "
                f"request, and takes it for host {owner}'s. Give every host the same --peers."
            )
        await forward(call, receive, route, self._links[owner], self._capacity)
        return True

    async def _require_settled(self, name: str) -> None:
        """While the set is unconfirmed, even a 404 or a 410 could be false."""
        if not (self._agreement.complete or is_served_here(self._fleet.catalog, name)):
            await self._agreement.require(name)

    def _lists(self, call: Call) -> Lists:
        return self._listing if FROM_PEER in call.headers else self._merged

    async def _create(self, name: str, source: str | None) -> None:
        if source is not None and not self._peers.owns(source):
            link = self._links[self._peers.owner(source)]
            return await self._fleet.create_as_copy(name, functools.partial(self._forks.fetch, link, source))
        if source is not None and self._fleet.catalog.index.standing(name) != "known":
            await self._require_settled(source)
        await super()._create(name, source)

    async def _openapi(self, call: Call) -> None:
        self._allow(call, "read")
        await call.reply(with_peers(describe_host()))

    async def _standing(self, call: Call) -> None:
        self._allow(call, "monitor", "read")
        await call.reply(await self._agreement.standing())

    async def _confirm(self, call: Call) -> None:
        self._allow(call)
        await self._agreement.ask_all()
        await call.reply({"result": "asked"})

    async def _take_names(self, call: Call) -> None:
        self._allow(call)
        names = HANDED_NAMES.parse(await call.body())["names"]
        await self._to_the_end(lambda: self._holdings.take_over(names))
        await call.reply({"result": "taken"})

    async def _send_fork(self, call: Call, name: str) -> None:
        self._allow(call)
        await self._require_settled(checked_name(name))
        with await self._to_the_end(lambda: self._forks.pack(name)) as archive:
            length = (b"content-length", b"%d" % os.fstat(archive.fileno()).st_size)
            await call.stream([_TAR, length], pieces_of(archive))
