"""Copies a run, live or not, with all that it needs to be served elsewhere."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from pidd_serve.run.layout import Layout
from pidd_serve.run.trees import TreeCopier
from pidd_serve.run.witness import mark_restored
from pidd_serve.store import snapshots
from pidd_serve.util import system


def back_up_run(source: Layout, target: Layout, copier: TreeCopier) -> None:
    """`target` is an empty directory. Its first open will be a restore, wherever it is taken by then."""
    copy_run(source, target, copier)
    mark_restored(target)


def copy_run(source: Layout, target: Layout, copier: TreeCopier) -> None:
    """The store comes first, so the files are never older than the steps that wrote them."""
    target.store.parent.mkdir(0o700)
    snapshots.snapshot(source.store, target.store, copier.on_copied)
    copier.give(target.store, source.store.stat())
    system.sync_path(target.store)
    # With the database go its log, and what Litestream keeps about it.
    _copy_files(source, target, copier, lambda name: source.store.name in name or name == source.children.name)


def back_up_wreck(source: Layout, target: Layout, copier: TreeCopier) -> None:
    """For a run whose store cannot be read: its bytes as they are, for whoever tries to mend it."""
    target.store.parent.mkdir(0o700)
    _copy_files(source, target, copier, lambda name: name == source.children.name)
    mark_restored(target)


def _copy_files(source: Layout, target: Layout, copier: TreeCopier, skip_in_store: Callable[[str], bool]) -> None:
    copier.copy(source.store.parent, target.store.parent, skip_in_store)
    left_out = {path.name for path in (source.store.parent, *of_the_place(source))}
    copier.copy(source.dir, target.dir, lambda name: name.removesuffix(".new") in left_out)
    for copy in (target.store.parent, target.dir):
        copier.give(copy, source.dir.stat())


def of_the_place(layout: Layout) -> list[Path]:
    """What says something about a directory, and not about the run or the host that is in it."""
    notes = layout.lock, layout.supervisor_lock, layout.token_link, layout.seen, layout.moved, layout.receipt
    return [*notes, layout.arriving, layout.incoming, layout.dir / "lost+found"]
