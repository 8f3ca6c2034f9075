"""Copies and moves a host's whole directory: its token, its known and deleted names, and each of its runs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable

from pidd_serve.errors import BadStoreError, PiddError
from pidd_serve.host import registry
from pidd_serve.host.names import encode_names
from pidd_serve.host.outside import logged_names
from pidd_serve.host.peers.membership import read_membership, write_membership
from pidd_serve.options import StrPath
from pidd_serve.run import creation, moving
from pidd_serve.run.arrival import Arrival
from pidd_serve.run.backups import back_up_run, back_up_wreck, of_the_place
from pidd_serve.run.layout import Layout
from pidd_serve.run.lock import DirectoryLock
from pidd_serve.run.moved import Moved
from pidd_serve.run.root import Root, is_name
from pidd_serve.run.trees import TreeCopier
from pidd_serve.run.witness import mark_restored
from pidd_serve.util import system


def is_root(dir: StrPath) -> bool:
    """Also for one that has nothing but its runs' stores, as a tool that copies only those leaves it."""
    root = Root(dir)
    return root.exists() or (not Layout(dir).store.exists() and bool(_runs_in(root)))


def back_up_root(source: Root, target: Root, copier: TreeCopier) -> list[PiddError]:
    """Each run is one committed state of it. Runs may be created and deleted meanwhile, so the names are read last."""
    Layout(source.dir).check_in_place()
    _copy_frame(source, target, copier)
    tried: dict[str, PiddError | None] = {}
    for name in _runs_in(source):
        tried[name] = _back_up(source.run(name), target.run(name), copier)
    deleted = _names(source)
    for name in {name for name, gone in deleted.items() if not gone} - {*_runs_in(target)}:
        tried[name] = _back_up(source.run(name), target.run(name), copier)
    for name in _runs_in(target):
        if deleted.get(name):
            creation.remove(target.runs / name)
    _write_names(target, deleted, source, copier)
    _write_unconfirmed_set(source, target)
    system.sync_path(target.runs)
    return list(filter(None, tried.values()))


def _back_up(source: Layout, target: Layout, copier: TreeCopier) -> PiddError | None:
    """One bad run must not keep the others from being saved."""

    def attempt(copy: Callable[[Layout, Layout, TreeCopier], None]) -> PiddError | None:
        target.dir.mkdir(0o700)
        try:
            copy(source, target, copier)
        except (PiddError, FileNotFoundError) as error:
            creation.remove(target.dir)
            if source.store.exists():  # Or it was deleted meanwhile.
                if isinstance(error, PiddError):
                    return error
                raise
        return None

    if (error := attempt(back_up_run)) is None:
        return None
    attempt(back_up_wreck)
    return BadStoreError(f"The files of {source.dir} were copied as they are. {error.message}")


def _write_unconfirmed_set(source: Root, target: Root) -> None:
    """A copy must remember that other hosts may hold runs, but not their confirmations: the set may have changed."""
    if membership := read_membership(source):
        write_membership(target, membership._replace(confirmed=frozenset()))


def mark_root(root: Root) -> None:
    with root.claim():
        for cache in root.index_files():
            cache.unlink(missing_ok=True)
        _write_unconfirmed_set(root, root)
        for layout in map(root.run, _runs_in(root)):
            lock = DirectoryLock(layout)
            try:
                mark_restored(layout)
            finally:
                lock.release()
        system.sync_path(root.dir)


def move_root(source: Root, dest: StrPath, on_copied: Callable[[int], object]) -> list[PiddError]:
    """The note comes first, and keeps a host from starting in the old directory. Then the runs move one by one.

    A host that is started in the new one too early knows their names, and answers 503 for those that have yet to come.
    """
    old, arrival, new = Layout(source.dir), Arrival(source.dir, dest), Root(dest)
    with source.take_lock():
        begun = old.moved.exists()
        if not begun or (moving.check_destination(old, arrival).staging and not arrival.has_landed):
            with arrival.building() as staging:
                copier = TreeCopier(on_copied, arrival.owner())
                _copy_frame(source, Root(staging.dir), copier)
                _write_names(Root(staging.dir), _names(source), source, copier)
                if membership := read_membership(source):  # Unlike a copy, it is still the same host of its set.
                    write_membership(Root(staging.dir), membership)
            Moved(str(arrival.place.dir), str(staging.dir)).write(old.moved)
        note = moving.check_destination(old, arrival)
        if note.staging:
            arrival.land()
            problems = _move_runs(source, new, on_copied)
            deleted = _names(new)
            registry.tell(new, {name: False for name in _runs_in(new) if not deleted.get(name)})
            if problems:
                return problems
            with contextlib.suppress(OSError):  # What is no run stays where it is.
                source.runs.rmdir()
            moving.clear(old, note, spare=lambda path: path == source.runs)
        arrival.finish()
    return []


def _move_runs(source: Root, target: Root, on_copied: Callable[[int], object]) -> list[PiddError]:
    problems: list[PiddError] = []
    for name in filter(is_name, sorted(os.listdir(source.runs)) if source.runs.exists() else ()):
        layout = source.run(name)
        try:
            if layout.store.exists() or layout.moved.exists():
                moving.move_run(layout.dir, target.runs / name, on_copied).finish()
                creation.remove(layout.dir)
            elif layout.work.exists():  # It has lost its store, and its files must not go with the old directory.
                layout.has_run()
        except PiddError as error:
            problems.append(BadStoreError(f"{layout.dir} has not moved. {error.message} Then repeat the move."))
    return problems


def _copy_frame(source: Root, target: Root, copier: TreeCopier) -> None:
    """All but the runs, their names, their index and the record of the set."""
    own = source.runs, source.names, source.lock, source.trash, source.transit, source.address, source.peers
    left_out = {path.name for path in (*own, *source.index_files(), *of_the_place(Layout(source.dir)))}
    target.runs.mkdir(0o700)
    target.lock.touch(0o600)
    copier.copy(source.dir, target.dir, lambda name: name.removesuffix(".new") in left_out)
    for path in (target.runs, target.lock, target.dir):
        copier.give(path, source.dir.stat())


def _runs_in(root: Root) -> list[str]:
    names = os.listdir(root.runs) if root.runs.is_dir() else []
    return sorted(name for name in names if is_name(name) and root.run(name).store.exists())


def _names(root: Root) -> dict[str, bool]:
    """For each name, whether it is deleted. A run that is in the trash is, though the log may not say so yet."""
    trashed = filter(is_name, os.listdir(root.trash)) if root.trash.is_dir() else ()
    return {**logged_names(root), **dict.fromkeys(trashed, True)}


def _write_names(target: Root, deleted: dict[str, bool], source: Root, copier: TreeCopier) -> None:
    target.names.touch(0o600)
    target.names.write_bytes(encode_names(deleted))
    copier.give(target.names, source.dir.stat())
    system.sync_path(target.names)
