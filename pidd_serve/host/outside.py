"""What a host's directory says of its runs, to a command that is not the host. Nothing here writes or wakes."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from pidd_serve.errors import BadStoreError, PiddError
from pidd_serve.host.names import parse_names
from pidd_serve.host.survey import gone_message
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import no_run
from pidd_serve.run.root import Root, is_name


def run_directories(given: str) -> list[str]:
    """A run's directory stands for itself, and a host's for all its runs, also those whose directories have gone."""
    if not (given and (root := Root(given)).exists()):
        return [given]
    Layout(given).check_in_place()
    moved_in = {each.name for each in root.runs.iterdir() if is_name(each.name) and Layout(each).store.exists()}
    return [os.path.join(given, "runs", name) for name in sorted(_known_names(root) | moved_in)]


def missing_run(dir: str) -> PiddError:
    """The error for a directory with no store, which is worse if a host knows of a run there."""
    layout, root = Layout(dir), Root.of_run(dir)
    return BadStoreError(gone_message(layout)) if root and layout.dir.name in _known_names(root) else no_run(dir)


def open_failures(dirs: Iterable[str]) -> dict[Path, str]:
    """Why live hosts cannot open runs, by directory. A run's own store does not show that its app fails."""
    roots = {root.dir: root for root in map(Root.of_run, filter(None, dirs)) if root}
    return dict(failure for root in roots.values() if root.announced().alive for failure in _open_failures(root))


def _open_failures(root: Root) -> Iterator[tuple[Path, str]]:
    query = "SELECT name, problem FROM runs WHERE standing = 'known' AND state = 'broken'"
    with (
        contextlib.suppress(sqlite3.Error),  # The index is a cache, and may have been deleted.
        contextlib.closing(sqlite3.connect(f"{root.index.as_uri()}?mode=ro", uri=True)) as index,
    ):
        yield from ((root.runs / name, problem) for name, problem in index.execute(query).fetchall())


def logged_names(root: Root) -> dict[str, bool]:
    """For each name that the host has known, whether it is deleted."""
    return parse_names(root.names.read_bytes().rpartition(b"\n")[0] if root.names.exists() else b"")


def _known_names(root: Root) -> set[str]:
    return {name for name, deleted in logged_names(root).items() if not deleted}
