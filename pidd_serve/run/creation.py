"""Creating a run, all or nothing: until the store has its real name, the next open starts over."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from pidd_serve.protocol.codec import decode, encode
from pidd_serve.run.layout import Layout
from pidd_serve.run.lock import DirectoryLock
from pidd_serve.run.syncs import Syncs
from pidd_serve.store.schema import log_of
from pidd_serve.util import logs, system


def begin(claim: DirectoryLock) -> None:
    """Lay out the directory, and undo whatever an earlier try wrote."""
    layout = claim.layout
    layout.store.parent.mkdir(0o700, exist_ok=True)
    if not _clean_slate(layout, lambda path: _set_aside(layout, path)):
        # Files that were here before we came are not the seed's, so no clean slate may remove them.
        found = (*_strays(layout), *_walk(layout.work, layout.tmp, layout.home))
        _mark(layout, [os.path.relpath(path, layout.dir) for path in found])
    claim.lock_owner_file()
    layout.seen.unlink(missing_ok=True)  # Of an earlier run in this directory.
    layout.work.mkdir(exist_ok=True)
    layout.tmp.mkdir(exist_ok=True)
    layout.home.mkdir(0o700, exist_ok=True)


def finish(layout: Layout) -> None:
    """Sync the files and the draft store, then make them a run."""
    # Closing the draft folds its log in, and says nothing if that fails. The rename would lose the log's commits.
    if log_of(layout.draft).exists():
        raise OSError("the new store's log could not be written into it")
    keep = _kept(layout) or set()
    added = [path for path in _strays(layout) if path.name not in keep and not path.is_symlink()]
    with Syncs() as syncs:
        for path in itertools.chain(added, _walk(layout.work, layout.home, layout.tmp, *added)):
            if not path.is_symlink() and (path.is_file() or path.is_dir()):
                syncs.add(path)
    for path in (layout.work, layout.tmp, layout.home, layout.draft, layout.dir):
        system.sync_path(path)
    # Whoever made the directory may not have synced its name. A parent that we may not read is not ours to sync.
    with contextlib.suppress(PermissionError):
        system.sync_path(layout.dir.resolve().parent)
    layout.draft.rename(layout.store)
    system.sync_path(layout.store.parent)


def undo(layout: Layout) -> None:
    """Clear up after a try that failed, at once: what is put into the directory from now on is the user's."""
    _clean_slate(layout, remove)
    _mark(layout, None)


def _mark(layout: Layout, keep: list[str] | None) -> None:
    draft = layout.creating.with_suffix(".new")
    draft.write_text(encode(keep))
    system.sync_path(draft)
    draft.replace(layout.creating)
    system.sync_path(layout.store.parent)


def _kept(layout: Layout) -> set[str] | None:
    """What was here before the try that is under way or was killed. None if there is no such try."""
    listed = decode(layout.creating.read_bytes()) if layout.creating.exists() else None
    return None if listed is None else set(listed)


def _clean_slate(layout: Layout, discard_stray: Callable[[Path], None]) -> bool:
    """Remove what an unfinished try has written. Returns whether there was one."""
    for path in layout.store.parent.glob(layout.draft.name + "*"):
        path.unlink()
    keep = _kept(layout)
    if keep is None:
        return False
    for path in _walk(layout.work, layout.tmp, layout.home):
        if os.path.relpath(path, layout.dir) not in keep:
            remove(path)
    # In a directory that has other uses too, a project's say, a new file is as likely to be somebody else's.
    if all(os.sep in name for name in keep):
        for path in _strays(layout):
            discard_stray(path)
    return True


def _strays(layout: Layout) -> list[Path]:
    """The files, links and directories at the top of the run's directory that are not ours."""
    ours = {layout.work, layout.tmp, layout.home, layout.private_home, layout.store.parent}
    ours |= {layout.lock, layout.supervisor_lock, layout.token, layout.token_link}
    ours.add(layout.seen)
    return [path for path in layout.dir.iterdir() if path not in ours and not path.is_socket()]


def _set_aside(layout: Layout, path: Path) -> None:
    """It may be the killed seed's, or the user may have put it there since."""
    aside = path.rename(layout.store.with_name(f"set-aside-{os.urandom(4).hex()}"))
    logs.warning("file set aside for a clean slate", file=path, to=aside)


def remove(path: Path) -> None:
    """Remove a file or a tree, read-only directories included."""
    if path.is_symlink() or not path.is_dir():
        path.unlink()
        return
    path.chmod(0o700)
    for inner in _walk(path):
        if not inner.is_symlink() and inner.is_dir():
            inner.chmod(0o700)
    shutil.rmtree(path)


def _walk(*roots: Path) -> Iterator[Path]:
    """Every path below the roots, parents first."""
    for root in roots:
        for parent, directories, files in os.walk(root):
            yield from (Path(parent, name) for name in directories + files)
