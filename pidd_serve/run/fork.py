"""Forks: a copy of a run that never repeats what the original is about to do."""

from __future__ import annotations

import os
import shutil
import sqlite3
import stat
from pathlib import Path

from pidd_serve.errors import BadStoreError, UsageError
from pidd_serve.options import StrPath
from pidd_serve.run import creation
from pidd_serve.run.layout import Layout
from pidd_serve.run.lock import DirectoryLock
from pidd_serve.run.partial_answer import PartialAnswer
from pidd_serve.run.record import no_run
from pidd_serve.store import calls, outbox, outside, signals
from pidd_serve.store.tx import Tx
from pidd_serve.util import system


def fork_run(src: StrPath, dst: StrPath) -> None:
    """Copy the released run in `src` to the new directory `dst`, all or nothing."""
    source, target = Layout(src), Layout(dst)
    check_source(source, target)
    if _is_taken(target.dir):
        raise UsageError(f"{target.dir} already exists. Fork to a new directory.")
    # The name is fixed, so that the next try clears up after a fork that was killed.
    place = target.dir.resolve()
    claim = DirectoryLock(Layout(place.with_name(f".{place.name}.forking")))
    staging = claim.layout
    try:
        for leftover in staging.dir.iterdir():
            creation.remove(leftover)
        creation.begin(claim)
        copy_into(source, staging)
        creation.finish(staging)
        staging.creating.unlink()
        system.sync_path(staging.store.parent)
        staging.dir.rename(place)
        system.sync_path(place.parent)
    except (OSError, sqlite3.Error) as error:
        raise BadStoreError(f"Cannot fork {source.dir} to {target.dir}: {error}. Fix that and fork again.") from None
    finally:
        if staging.dir.exists():
            creation.remove(staging.dir)
        claim.release()


def check_source(source: Layout, target: Layout) -> None:
    if not source.has_run():
        raise no_run(source.dir)
    if target.dir.resolve().is_relative_to(source.dir.resolve()):
        raise UsageError(f"{target.dir} is inside the run that it would copy. Choose a directory outside it.")


def copy_into(source: Layout, target: Layout) -> None:
    """Fill a run that is being created. The source is claimed meanwhile, so that it cannot change."""
    claim = DirectoryLock(source, shared=True)
    try:
        outside.copy(source.store, target.draft, _disarm)
        for original, copy in ((source.work, target.work), (source.home, target.home)):
            if original.exists():
                shutil.copytree(original, copy, symlinks=True, copy_function=_copy_file, dirs_exist_ok=True)
    finally:
        claim.release()


def _is_taken(path: Path) -> bool:
    try:
        return any(path.iterdir())
    except OSError:
        return os.path.lexists(path)


def _disarm(tx: Tx) -> None:
    partial = PartialAnswer()
    partial.restore(tx)
    partial.cut(tx)
    for turn in (*tx.settle_leftovers(), *tx.resumable_turns()):
        tx.end_turn(turn, "aborted")
        calls.close(tx, turn)
    tx.update_run(name=None, generation=0, status="sleeping", detail=None, holder=None, address=None, identity=None)
    signals.drop_unreceived(tx)
    outbox.clear(tx)
    for key in tx.timers():
        tx.set_timer(key, None)


def _copy_file(source: str, target: str) -> None:
    """Sockets, pipes and devices mean nothing without the processes behind them."""
    if stat.S_ISREG(os.lstat(source).st_mode):
        shutil.copy2(source, target)
