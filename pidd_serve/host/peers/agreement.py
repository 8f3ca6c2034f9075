"""Keeps a run from being created on its owner while another host still holds it.

A host *confirms* by saying that it is in a set of our size, at the index where we look for it, and holds nothing of
another's. We create no run until every host has. Confirmations are stored, so that later a peer may be down. But a
peer's newer answer always replaces its older one: the set may have changed, and changed back, while we were stopped.

A host that has left the set cannot be asked. We tell each other of all who may hold runs, and create none while one of
those is missing, until one of us has been given that host's log of names.
"""

from __future__ import annotations

import asyncio
import contextlib
import secrets
from collections.abc import Awaitable, Iterable, Sequence
from typing import Final, NamedTuple

from pidd_serve.errors import PiddError, UnavailableError
from pidd_serve.host.catalog import Catalog
from pidd_serve.host.peers.holdings import Holdings, inherit
from pidd_serve.host.peers.link import Link
from pidd_serve.host.peers.membership import (
    Membership,
    how_to_release,
    read_id,
    read_membership,
    renew_id,
    write_membership,
)
from pidd_serve.host.peers.placement import PeerSet
from pidd_serve.protocol.wire import Json
from pidd_serve.util import logs
from pidd_serve.util.tasks import Tasks, finish_within

# Nothing announces that an operator has moved a run, or that a peer's address now resolves.
_ASK_AGAIN_S: Final = 1.0
# A peer that is down must not hold up our start, or a client's refusal.
_ROUND_WAIT_S: Final = 3.0


class _Answer(NamedTuple):
    confirms: bool | None  # None if the host did not say.
    why_not: str = ""


class Agreement:
    def __init__(
        self, peers: PeerSet, links: Sequence[Link], catalog: Catalog, holdings: Holdings, tasks: Tasks
    ) -> None:
        """`links` has one for each host, ours included."""
        self._peers, self._links, self._catalog, self._tasks = peers, links, catalog, tasks
        self._holdings = holdings
        self._process_id = secrets.token_hex(8)
        self._stored = read_membership(catalog.root)
        with catalog.writing():
            self._known = Membership.joining(peers, read_id(catalog.root) or renew_id(catalog.root), self._stored)
        self._why_not: dict[int, str] = {}
        self._round: asyncio.Task[None] | None = None
        self._next_round: asyncio.Task[None] | None = None
        self._asked = False  # A round has ended since the start.
        self._logged: list[str] = []
        self._store()

    @property
    def complete(self) -> bool:
        return self._asked and self._known.settled()

    async def start(self) -> None:
        """Ask the peers, and have them ask us. So a set is complete by the time its last host says that it serves."""

        async def prompt(link: Link) -> None:
            with contextlib.suppress(UnavailableError):
                await link.ask("POST", "/peers/confirm")

        prompts = [self._tasks.start(prompt(link)) for link in self._links if link.index != self._peers.own]
        await finish_within(_ROUND_WAIT_S, [self._fresh_round(), *prompts])
        if not self.complete:  # They have now handed over the names that are ours.
            await self.ask_all()

    async def ask_all(self) -> None:
        await finish_within(_ROUND_WAIT_S, [self._fresh_round()])

    async def require(self, name: str) -> None:
        """Call it before treating a name that we do not have as free."""
        if not self.complete:
            await self.ask_all()
        if not self.complete:
            raise UnavailableError(
                f"The run {name!r} is not on its host, and may still be on another. No run is created until every host "
                f"has confirmed that it holds none of another's. {' '.join(self._waiting_for())}".strip()
            )

    async def standing(self) -> Json:
        """What we tell a peer, or an operator."""
        known = self._known  # First, so that a host is not called empty without its names being counted.
        foreign = await self._holdings.foreign()
        return {
            "id": known.seats[self._peers.own],
            "index": self._peers.own,
            "peers": list(self._peers.urls),
            "process": self._process_id,
            "misplaced": foreign.runs,
            "foreignNames": len(foreign.names) + len(self._catalog.root.inherited_names()),
            "holdsRuns": foreign.any_run,
            "awaited": sorted(set(known.awaited().values())),
            "holders": known.holders,
            "emptied": sorted(known.emptied),
            "confirmed": self.complete,
            "waitingFor": self._waiting_for(),
        }

    # Rounds

    def _fresh_round(self) -> asyncio.Task[None]:
        """One that begins after this call. All who ask during one round share the next."""

        async def after_the_last() -> None:
            if self._round:
                await asyncio.wait([self._round])
            self._round, self._next_round = self._next_round, None
            await self._ask_each()
            if not self.complete:
                self._tasks.start(again(self._round))

        async def again(last: asyncio.Task[None] | None) -> None:
            await asyncio.sleep(_ASK_AGAIN_S)
            if self._round is last:
                self._fresh_round()

        self._next_round = self._next_round or self._tasks.start(after_the_last())
        return self._next_round

    async def _ask_each(self) -> None:
        try:
            await inherit(self._catalog, self._note_released)
            others = [link for link in self._links if link.index != self._peers.own]
            await asyncio.gather(*(self._note(link, self._ask_peer(link)) for link in others))
            await self._note(self._links[self._peers.own], self._ask_ourselves())
            if self._known.settled():  # From now on any of them may create runs.
                holders = {id: index for index, id in self._known.seats.items()}
                self._known = self._known._replace(released=frozenset()).knowing(holders)
            self._store()
            self._asked = True
        except PiddError as error:
            self._why_not[self._peers.own] = error.message
        if (waiting := self._waiting_for()) != self._logged:
            self._logged = waiting
            logs.warning("creating no runs", cause=" ".join(waiting)) if waiting else logs.info("all peers confirmed")

    async def _note(self, link: Link, asking: Awaitable[_Answer]) -> None:
        try:
            answer = await asking
        except UnavailableError as error:
            answer = _Answer(None, error.message)
        if answer.confirms is not None:
            others = self._known.confirmed - {link.index}
            self._known = self._known._replace(confirmed=others | {link.index} if answer.confirms else others)
        self._why_not[link.index] = answer.why_not

    async def _ask_peer(self, link: Link) -> _Answer:
        status, theirs = await link.ask("GET", "/peers")
        if status == 404:
            return _Answer(False, f"{link.name} was started without --peers.")
        if status == 401:
            return _Answer(None, f"{link.name} refuses our token. All hosts must share their root token.")
        if status != 200:
            return _Answer(None, f"{link.name} answered {status}. {theirs.get('message', '')}")
        size, index = len(theirs.get("peers", ())), theirs.get("index")
        if (size, index) != (len(self._links), link.index):
            advice = f"Give all {len(self._links)} hosts the same --peers, and each its own --index."
            return _Answer(False, f"{link.name} says that it is host {index} of {size}. {advice}")
        self._hear(link.index, theirs)
        await self._holdings.hand_over(link)
        if theirs["id"] in self._known.emptied:
            await link.ask("POST", "/peers/confirm")  # It then hears that from us.
            return _Answer(False, f"{link.name} had left the set, and has yet to take a new id.")
        return self._judged(link, theirs)

    async def _ask_ourselves(self) -> _Answer:
        """Some networks do not let a host reach its own address. But if another host answers there, we are a double."""
        link = self._links[self._peers.own]
        with contextlib.suppress(UnavailableError):
            status, reply = await link.ask("GET", "/peers")
            if status == 200 and reply.get("process") != self._process_id:
                return _Answer(False, f"{link.name} is not this host, which has that --index too.")
            if status == 200:
                return self._judged(link, reply)
        return self._judged(link, await self.standing())

    def _judged(self, link: Link, standing: Json) -> _Answer:
        if count := standing["misplaced"]:
            advice = "`pidd-serve status ROOT` lists them there, and `pidd-serve move` moves them."
            return _Answer(False, f"{link.name} has misplaced runs ({count}). {advice}")
        if standing["foreignNames"]:
            return _Answer(False, f"{link.name} has yet to hand over the names of deleted runs.")
        return _Answer(True)

    def _hear(self, index: int, theirs: Json) -> None:
        holders = theirs["holders"] | ({theirs["id"]: index} if theirs["holdsRuns"] else {})
        self._known = self._known.seating(index, theirs["id"]).knowing(holders, theirs["emptied"])
        if self._known.seats[self._peers.own] in self._known.emptied:  # Or nobody would miss us if we left again.
            with self._catalog.writing():
                self._known = self._known.seating(self._peers.own, renew_id(self._catalog.root))
        self._store()

    def _note_released(self, indexes: Iterable[int]) -> None:
        self._known = self._known.knowing(released=indexes)
        self._store()

    def _waiting_for(self) -> list[str]:
        unconfirmed = (link for link in self._links if link.index not in self._known.confirmed)
        causes = [self._why_not.get(link.index) or f"{link.name} has not answered yet." for link in unconfirmed]
        if awaited := self._known.awaited():
            causes.append(how_to_release(awaited.values()))
        return list(dict.fromkeys(causes))

    def _store(self) -> None:
        if self._known != self._stored:
            with self._catalog.writing():
                write_membership(self._catalog.root, self._known)
            self._stored = self._known
