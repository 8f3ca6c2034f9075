"""What a host holds of other hosts'. An operator moves the runs. Deleted and missing runs have no directory to move,
so the hosts hand those names to each other."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Final, NamedTuple

from pidd_serve.errors import ConflictError, UnavailableError
from pidd_serve.host.catalog import Catalog
from pidd_serve.host.names import parse_names
from pidd_serve.host.peers.link import Link
from pidd_serve.host.peers.membership import has_yet_to_leave, holds_any, holds_run, misplaced_runs
from pidd_serve.host.peers.placement import PeerSet

_NAMES_AT_ONCE: Final = 200
# A look hashes every name, and all peers ask at once. Its result is reused for so many times as long as it took.
_REUSE_FACTOR: Final = 5


class Foreign(NamedTuple):
    runs: int
    names: dict[str, bool]  # Those that have no run here, with whether each is deleted.
    any_run: bool  # There is a run here, whoever owns it.


class Holdings:
    def __init__(self, peers: PeerSet, catalog: Catalog) -> None:
        self._peers, self._catalog = peers, catalog
        self._looking = asyncio.Lock()
        self._found, self._good_until, self._names_read = Foreign(0, {}, True), 0.0, 0

    async def foreign(self) -> Foreign:
        index = self._catalog.index
        async with self._looking:
            with self._catalog.writing():
                began, names_read = time.monotonic(), index.names_read()
                if began >= self._good_until or names_read != self._names_read:
                    self._found, self._names_read = await asyncio.to_thread(self._look, index.standings()), names_read
                    self._good_until = time.monotonic() + _REUSE_FACTOR * (time.monotonic() - began)
            return self._found

    async def hand_over(self, link: Link) -> None:
        """A name is forgotten here only once its owner has stored it."""
        names = (await self.foreign()).names
        theirs = await asyncio.to_thread(lambda: [name for name in names if self._peers.owner(name) == link.index])
        for start in range(0, len(theirs), _NAMES_AT_ONCE):
            batch = {name: names[name] for name in theirs[start : start + _NAMES_AT_ONCE]}
            status, reply = await link.ask("POST", "/peers/names", {"names": batch})
            if status != 200:
                raise UnavailableError(f"{link.name} did not take its names. {reply.get('message', '')}")
            await self._catalog.forget(batch)

    async def take_over(self, deleted: Mapping[str, bool]) -> None:
        if not all(map(self._peers.owns, deleted)):
            raise ConflictError("These names are not this host's. Give every host the same --peers.")
        await _learn(self._catalog, deleted)

    def _look(self, standings: Mapping[str, str]) -> Foreign:
        root, peers = self._catalog.root, self._peers
        names = (name for name in standings if not (peers.owns(name) or has_yet_to_leave(root, name)))
        deleted = {name: standings[name] == "deleted" for name in names}
        return Foreign(len(misplaced_runs(root, peers)), deleted, holds_any(root))


def is_served_here(catalog: Catalog, name: str) -> bool:
    return catalog.index.standing(name) != "deleted" and holds_run(catalog.root, name)


async def inherit(catalog: Catalog, note_emptied: Callable[[Iterable[int]], None]) -> None:
    """Take in the logs of hosts that have left. `note_emptied` must store their indexes, as the logs then go."""
    with catalog.writing():
        inherited = catalog.root.inherited_names()
        for path in inherited.values():
            await _learn(catalog, parse_names(path.read_bytes().rpartition(b"\n")[0]))
        note_emptied(inherited)
        for path in inherited.values():
            path.unlink()


async def _learn(catalog: Catalog, deleted: Mapping[str, bool]) -> None:
    """What we have of a name already is newer than what its earlier owner knows: a move counts as deleted there."""
    await catalog.adopt([name for name in deleted if not catalog.index.standing(name)])
    if new := {name: gone for name, gone in deleted.items() if not catalog.index.standing(name)}:
        await catalog.log(new)
        await catalog.settle([name for name, gone in new.items() if not gone])
