"""What a host's directory records of its set, and the runs in it that belong to other hosts."""

from __future__ import annotations

import json
import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pidd_serve.errors import UsageError
from pidd_serve.host.peers.placement import PeerSet, checked_urls
from pidd_serve.host.survey import store_stamp
from pidd_serve.protocol.wire import Json
from pidd_serve.run.layout import Layout
from pidd_serve.run.root import Root, is_name
from pidd_serve.util import system


class Membership(NamedTuple):
    """A host is known by its directory's id, since its index may pass to another. The methods give a changed copy."""

    peers: PeerSet
    confirmed: frozenset[int]  # The hosts of that set, ours included, that have said they hold no run of another's.
    seats: Mapping[int, str]  # The id that last answered at each of its indexes.
    holders: Mapping[str, int]  # The other hosts that may hold runs, each with the index at which it was last seen.
    emptied: frozenset[str]  # The hosts that left with no runs. One that comes back takes a new id.
    released: frozenset[int]  # Indexes for which we were given a log of names, and may yet find a host that has left.

    @classmethod
    def joining(cls, peers: PeerSet, id: str, before: Membership | None) -> Membership:
        known = before or cls(peers, frozenset(), {}, {}, frozenset(), frozenset())
        if (len(known.peers.urls), known.peers.own) != (len(peers.urls), peers.own):
            known = known._replace(confirmed=frozenset(), seats={})
        return known._replace(peers=peers).seating(peers.own, id)

    def awaited(self) -> dict[str, int]:
        """The holders that have left the set: their index is gone, or is another host's."""
        size, seated = len(self.peers.urls), set(self.seats.values())
        return {id: at for id, at in self.holders.items() if id not in seated and (at >= size or at in self.seats)}

    def seating(self, index: int, id: str) -> Membership:
        holders = {**self.holders, id: index} if id in self.holders else self.holders
        return self._replace(seats={**self.seats, index: id}, holders=holders).knowing()

    def knowing(
        self, holders: Mapping[str, int] | None = None, emptied: Iterable[str] = (), released: Iterable[int] = ()
    ) -> Membership:
        """With what a peer remembers, or an operator has said."""
        ours, gone = self.seats[self.peers.own], self.emptied.union(emptied)
        merged = self._replace(holders={**(holders or {}), **self.holders}, released=self.released.union(released))
        gone |= {id for id, at in merged.awaited().items() if at in merged.released}
        left = {id: at for id, at in merged.holders.items() if id != ours and id not in gone}
        return merged._replace(holders=left, emptied=gone)

    def settled(self) -> bool:
        return len(self.confirmed) == len(self.peers.urls) and not self.awaited()


def read_membership(root: Root) -> Membership | None:
    """None if the directory was in no set, or the record is damaged. All peers are then asked again."""
    try:
        record = json.loads(root.peers.read_bytes())
        membership = Membership(
            PeerSet(tuple(map(str, record["peers"])), int(record["index"])),
            frozenset(map(int, record["confirmed"])),
            {int(index): str(id) for index, id in record["seats"].items()},
            {str(id): int(index) for id, index in record["holders"].items()},
            frozenset(map(str, record["emptied"])),
            frozenset(map(int, record["released"])),
        )
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None
    return membership if membership.peers.urls else None


def write_membership(root: Root, membership: Membership) -> None:
    record = membership._asdict() | {"peers": membership.peers.urls, "index": membership.peers.own}
    _replace(root.peers, f"{json.dumps(record, default=sorted)}\n".encode())


def read_id(root: Root) -> str | None:
    """It has a file of its own, since it outlasts the set: the others may remember a host that has stood alone."""
    try:
        return root.id.read_bytes().decode("ascii").strip() or None
    except (FileNotFoundError, ValueError):
        return None


def renew_id(root: Root) -> str:
    _replace(root.id, f"{(id := secrets.token_hex(8))}\n".encode())
    return id


def note_if_emptied(source: Root, dest: Root) -> None:
    """After a move between two hosts. One that leaves its set cannot be asked, so its last move says it is empty."""
    old, new, id = read_membership(source), read_membership(dest), read_id(source)
    if not (old and new and id) or holds_any(source) or source.announced().alive:
        return
    if id in new.awaited() or new.peers.urls[new.peers.own] in old.peers.urls:
        # Should it be started again in the old set, it must not create runs on the strength of old answers.
        write_membership(source, old._replace(confirmed=frozenset()))
        index = new.holders.get(id, old.peers.own)
        # It must not speak for the host whose index it has taken.
        if id in new.awaited() or all(other == id for other, at in new.holders.items() if at == index):
            _replace(dest.names_from(index), source.names.read_bytes())


def how_to_release(awaited: Iterable[int]) -> str:
    first, *_ = indexes = sorted(set(awaited))
    return (
        f"Host {' and host '.join(map(str, indexes))} of the earlier set may still hold runs. Move them with "
        f"`pidd-serve move`. If the old host {first} has none, copy its names.log to ROOT/names.from-{first} on a host "
        "that stays, or if its disk is lost, make that file empty."
    )


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{path.name}.new")
    draft.write_bytes(content)
    draft.chmod(0o644)  # A move may be made by another user than the host's. The directory keeps strangers out.
    system.sync_path(draft)
    draft.replace(path)
    system.sync_path(path.parent)


def holds_run(root: Root, name: str) -> bool:
    return bool(store_stamp(root.runs / name))


def has_yet_to_leave(root: Root, name: str) -> bool:
    """A run whose move was cut has no store here, and is not at its destination either until the move is repeated."""
    return holds_run(root, name) or root.run(name).moved.exists()


def holds_any(root: Root) -> bool:
    return any(has_yet_to_leave(root, name) for name in filter(is_name, os.listdir(root.runs)))


def misplaced_runs(root: Root, peers: PeerSet) -> list[str]:
    names = filter(is_name, os.listdir(root.runs))
    return sorted(name for name in names if not peers.owns(name) and has_yet_to_leave(root, name))


class Placement:
    """Where the runs of hosts' directories belong: in the set that is given, or else in the one that each last had.

    An index past the set's end is that of a host which is to leave it.
    """

    def __init__(self, urls: Sequence[str] | None, index: int | None) -> None:
        self._urls, self._index = checked_urls(urls or ()), index
        self._sets: dict[Path, PeerSet | None] = {}

    def elsewhere(self, dir: str) -> Json | None:
        """The host that the run in this directory belongs to, if that is another."""
        root, name = Root.of_run(dir), Layout(dir).dir.name
        if root and (peers := self._set_of(root)) and not peers.owns(name) and has_yet_to_leave(root, name):
            return _shown_owner(peers, name)
        return None

    def misplaced(self, root: Root) -> dict[str, Json]:
        """The same for all of a host's runs, by name. It opens no store."""
        peers = self._set_of(root)
        return {name: _shown_owner(peers, name) for name in misplaced_runs(root, peers)} if peers else {}

    def _set_of(self, root: Root) -> PeerSet | None:
        if root.dir not in self._sets:
            self._sets[root.dir] = self._choose_set(root)
        return self._sets[root.dir]

    def _choose_set(self, root: Root) -> PeerSet | None:
        stored = read_membership(root)
        urls = self._urls or (stored and stored.peers.urls)
        index = stored.peers.own if stored and self._index is None else self._index
        if urls and index is not None:
            return PeerSet(urls, index)
        if urls or index is not None:
            raise UsageError(f"{root.dir} has not been in a set. Give both --peers and --index.")
        return None


def _shown_owner(peers: PeerSet, name: str) -> Json:
    return {"index": (owner := peers.owner(name)), "url": peers.urls[owner]}
