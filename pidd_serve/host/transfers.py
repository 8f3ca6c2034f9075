"""`backup`, `restore` and `move`, for a run by itself, a run under a host, or a host's whole directory."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

from pidd_serve.errors import BadStoreError, PiddError, UsageError
from pidd_serve.host import registry
from pidd_serve.host.outside import missing_run
from pidd_serve.host.peers.membership import note_if_emptied
from pidd_serve.host.root_copies import back_up_root, is_root, mark_root, move_root
from pidd_serve.options import StrPath
from pidd_serve.run import creation
from pidd_serve.run.arrival import Arrival
from pidd_serve.run.backups import back_up_run
from pidd_serve.run.layout import Layout
from pidd_serve.run.lock import DirectoryLock
from pidd_serve.run.moving import move_run
from pidd_serve.run.root import Root
from pidd_serve.run.trees import TreeCopier
from pidd_serve.run.witness import mark_restored

OnCopied: TypeAlias = Callable[[int], object]


def copy(source: StrPath, dest: StrPath, on_copied: OnCopied) -> list[PiddError]:
    """A backup, or its restore: either way the copy opens as restored. Returns what is wrong with a host's runs."""
    problems: list[PiddError] = []
    with _explained(f"copy {source} to {dest}"):
        arrival, whole_host = Arrival(source, dest), is_root(source)
        if not (whole_host or arrival.source.has_run()):
            raise missing_run(os.fspath(source))
        host = _host_of(dest, for_a_host=whole_host)
        if not arrival.has_landed:
            with arrival.building() as staging:
                copier = TreeCopier(on_copied, arrival.owner())
                if whole_host:
                    problems = back_up_root(Root(source), Root(staging.dir), copier)
                else:
                    back_up_run(arrival.source, staging, copier)
        arrival.land()
        _tell(host, dest, gone=False)
        arrival.finish()
    return problems


def mark(dir: StrPath) -> None:
    """Have a run, or all of a host's, open as restored, after a return to a snapshot of the file system."""
    with _explained(f"mark {dir}"):
        if is_root(dir):
            return mark_root(Root(dir))
        layout = Layout(dir)
        if not layout.has_run():
            raise missing_run(os.fspath(dir))
        host, lock = _host_of(dir), DirectoryLock(layout)
        try:
            mark_restored(layout)
            os.utime(layout.store)  # A live host or supervisor reads a store again when it has changed.
        finally:
            lock.release()
        _tell(host, dir, gone=False)


def move(source: StrPath, dest: StrPath, on_copied: OnCopied) -> list[PiddError]:
    """Returns what has kept some of a host's runs from moving."""
    with _explained(f"move {source} to {dest}"):
        new_host = _host_of(dest, for_a_host=is_root(source))
        if is_root(source):
            return move_root(Root(source), dest, on_copied)
        old_host, husk = _host_of(source), _named(source)
        arrival = move_run(source, dest, on_copied)
        _tell(new_host, dest, gone=False)
        _tell(old_host, husk, gone=True)
        if old_host and os.path.lexists(husk) and not arrival.source.store.exists():
            creation.remove(husk)  # The host itself refuses the name now.
        if old_host and new_host:
            note_if_emptied(old_host, new_host)
        arrival.finish()
    return []


def _host_of(dir: StrPath, *, for_a_host: bool = False) -> Root | None:
    if root := Root.of_run(_named(dir)):
        if for_a_host:
            raise UsageError(f"{dir} is the place of one run of a host. A whole host needs a directory of its own.")
        registry.check_can_tell(root, _named(dir).name)
    return root


def _tell(root: Root | None, dir: StrPath, *, gone: bool) -> None:
    if root:
        registry.tell(root, {_named(dir).name: gone})


def _named(dir: StrPath) -> Path:
    """A run may be linked into a host's directory, or be reached there through a link."""
    return Layout(dir).dir if Root.of_run(dir) else Path(os.path.realpath(dir))


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise BadStoreError(f"Cannot {what}: {error}. Fix that, and repeat the command.") from None
