"""What a host's directory records of its set, and the runs in it that belong to other hosts."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from pidd_serve.errors import UsageError
from pidd_serve.host.peers.placement import PeerSet, checked_urls
from pidd_serve.host.survey import store_stamp
from pidd_serve.protocol.wire import Json
from pidd_serve.run.layout import Layout
from pidd_serve.run.root import Root, is_name
from pidd_serve.util import system


class Membership(NamedTuple):
    peers: PeerSet
    confirmed: frozenset[int]  # The hosts of that set, ours included, that have said they hold no run of another's.
    holders: frozenset[int]  # The other hosts that may hold runs. Those past the set's end are of a larger, older set.
    emptied: frozenset[int]  # The hosts past the set's end whose runs have all been moved away.

    def awaited(self) -> frozenset[int]:
        """The hosts that have left the set, and may have taken runs with them."""
        return frozenset(index for index in self.holders if index >= len(self.peers.urls))


_SETS: Final = ("confirmed", "holders", "emptied")


def read_membership(root: Root) -> Membership | None:
    """None if the directory was in no set, or the record is damaged. All peers are then asked again."""
    try:
        record = json.loads(root.peers.read_bytes())
        peers = PeerSet(tuple(map(str, record["peers"])), int(record["index"]))
        return Membership(peers, *(frozenset(map(int, record[name])) for name in _SETS)) if peers.urls else None
    except (OSError, ValueError, TypeError, KeyError):
        return None


def write_membership(root: Root, membership: Membership) -> None:
    sets = {name: sorted(getattr(membership, name)) for name in _SETS}
    record = {"peers": membership.peers.urls, "index": membership.peers.own, **sets}
    _replace(root.peers, f"{json.dumps(record)}\n".encode())


def note_if_emptied(source: Root, dest: Root) -> None:
    """After a move between two hosts. One that leaves its set cannot be asked, so its last move says it is empty."""
    old, new = read_membership(source), read_membership(dest)
    if not (old and new) or holds_any(source) or source.announced().alive:
        return
    if old.peers.own in new.awaited() or new.peers.urls[new.peers.own] in old.peers.urls:
        # Should it be started again in the old set, it must not create runs on the strength of old answers.
        write_membership(source, old._replace(confirmed=frozenset()))
        _replace(dest.names_from(old.peers.own), source.names.read_bytes())


def how_to_release(awaited: Iterable[int]) -> str:
    first, *_ = indexes = sorted(awaited)
    return (
        f"Host {' and host '.join(map(str, indexes))} of the earlier set may still hold runs. Move them with "
        f"`pidd-serve move`. If host {first} has none, copy its names.log to ROOT/names.from-{first} on a host that "
        "stays, or if its disk is lost, make that file empty."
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
