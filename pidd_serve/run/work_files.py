"""Opening what a client or a model names, without leaving `work/`. Every function here may block.

They run in a process that no sandbox confines, while commands may be changing `work/`.
"""

from __future__ import annotations

import contextlib
import errno
import heapq
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Final, NamedTuple

from pidd_serve.errors import BadRequestError, ConflictError, DiskFullError, ForbiddenError, NotFoundError, PiddError
from pidd_serve.protocol.wire import Json
from pidd_serve.run.layout import Layout
from pidd_serve.util import system

DIRECTORY: Final = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

_TYPES: Final = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "link"}
_REFUSALS: Final[dict[int | None, type[PiddError]]] = {
    **dict.fromkeys((errno.ENOENT, errno.ENOTDIR), NotFoundError),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.ELOOP, errno.EROFS), ForbiddenError),
    **dict.fromkeys((errno.EEXIST, errno.EISDIR, errno.ENOTEMPTY, errno.EBUSY), ConflictError),
    **dict.fromkeys((errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL), BadRequestError),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), DiskFullError),
}


class Entry(NamedTuple):
    """A name in a directory that is held open. Open it only relative to that directory, and with `O_NOFOLLOW`."""

    directory: int
    name: str
    work: Path
    path: Path  # Where it is in `work`, with no link on the way.
    shown: str  # The path as it was given, quoted for a message.

    def status(self) -> os.stat_result:
        return os.stat(self.name, dir_fd=self.directory, follow_symlinks=False)


def resolved(work: Path, path: str | Path) -> Path | None:
    """Where a path leads at this moment, relative to `work`. None if that is outside."""
    root = os.path.realpath(work)
    target = Path(os.path.realpath(os.path.join(root, path)))
    return target.relative_to(root) if target.is_relative_to(root) else None


@contextlib.contextmanager
def walked(work: Path, target: Path, shown: str, *, make_parents: bool = False) -> Iterator[Entry]:
    """Open the way to `target` a directory at a time, following no link. One that appears meanwhile fails the call."""
    *parents, name = target.parts or (".",)
    directory = os.open(os.path.realpath(work), DIRECTORY)
    try:
        for parent in parents:
            if make_parents:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(parent, dir_fd=directory)
                os.fsync(directory)  # Whoever else made it may not have synced its name.
            outer, directory = directory, os.open(parent, DIRECTORY, dir_fd=directory)
            os.close(outer)
        yield Entry(directory, name, work, target, shown)
    finally:
        os.close(directory)


@contextlib.contextmanager
def refusing(path: str) -> Iterator[None]:
    """Turn an `OSError` into the refusal that a client gets."""
    try:
        yield
    except OSError as error:
        raise _REFUSALS.get(error.errno, PiddError)(f"{path!r} in work/: {error.strerror}.") from None


@contextlib.contextmanager
def found(work: Path, path: str, *, links: bool = True, make_parents: bool = False) -> Iterator[Entry]:
    """The entry that a checked path names. With `links`, those that stay inside `work/` are followed."""
    with refusing(path):
        target = target_of(work, path) if links else Path(path)
        try:
            with walked(work, target, repr(path), make_parents=make_parents) as entry:
                yield entry
        except NotADirectoryError:
            if make_parents:
                raise blocked_error(path) from None
            raise


def open_regular(entry: Entry) -> int:
    """A descriptor to read a file by. The caller closes it."""
    check_regular(entry, entry.status())
    # The name may have been swapped since. Linux gives a handle that opens nothing, so even then no device is opened.
    flags = os.O_PATH if system.LINUX else os.O_RDONLY | os.O_NONBLOCK
    handle = os.open(entry.name, flags | os.O_NOFOLLOW, dir_fd=entry.directory)
    try:
        check_regular(entry, os.fstat(handle))
        return os.open(f"/proc/self/fd/{handle}", os.O_RDONLY) if system.LINUX else os.dup(handle)
    finally:
        os.close(handle)


def check_regular(entry: Entry, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise ForbiddenError(f"{entry.shown} is not a regular file.")
    if status.st_nlink > 1:
        # Closing a hard link to the store would drop SQLite's locks, which belong to the whole process.
        layout = Layout(entry.work.parent)
        for path in (*layout.store.parent.glob("*"), layout.token, layout.token_link):
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(status, path.stat()):
                    raise ForbiddenError(f"{entry.shown} is a link to the run's own store or token.")


def size_of(work: Path, path: str, *, links: bool = True) -> int | None:
    """None unless it is a file that could be served."""
    with contextlib.suppress(PiddError), found(work, path, links=links) as entry:
        check_regular(entry, status := entry.status())
        return status.st_size
    return None


def listing(entry: Entry, after: str, limit: int) -> Json:
    """One page of a directory, by name."""
    directory, files = os.open(entry.name, DIRECTORY, dir_fd=entry.directory), []
    try:
        with os.scandir(directory) as scan:
            names = heapq.nsmallest(limit + 1, (each.name for each in scan if _cursor(each.name) > after), _cursor)
        for name in names[:limit]:
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(name, dir_fd=directory, follow_symlinks=False)
                type_, modified = _TYPES.get(stat.S_IFMT(status.st_mode), "other"), status.st_mtime_ns // 1_000_000
                size = status.st_size if type_ == "file" else 0
                files.append({"name": name, "type": type_, "bytes": size, "modifiedAt": modified})
    finally:
        os.close(directory)
    return {"files": files, "next": _cursor(names[limit - 1]) if len(names) > limit else None}


def _cursor(name: str) -> str:
    """A command can make a name that is not UTF-8, which no client could send back."""
    return os.fsencode(name).decode(errors="backslashreplace")


def delete(work: Path, path: str) -> None:
    """Remove a file or an empty directory. A link is removed itself, wherever it leads."""
    parent, _, name = path.rpartition("/")
    with refusing(path), walked(work, target_of(work, parent) / name, repr(path)) as entry:
        remove = os.rmdir if stat.S_ISDIR(entry.status().st_mode) else os.unlink
        remove(entry.name, dir_fd=entry.directory)
        os.fsync(entry.directory)


def blocked_error(path: str) -> ConflictError:
    return ConflictError(f"{path!r} cannot be made, as a part of it is not a directory.")


def target_of(work: Path, path: str) -> Path:
    if (target := resolved(work, path)) is None:
        raise ForbiddenError(f"{path!r} leads out of work/.")
    return target
