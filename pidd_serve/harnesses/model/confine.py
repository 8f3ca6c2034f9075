"""Opening and reading what a model names, without leaving `work/`.

These functions run in the instance's own process, which no sandbox confines, while commands may be changing `work/`.
"""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Final, NamedTuple

from pidd_serve.harnesses.model.limits import MAX_FILE_BYTES
from pidd_serve.harnesses.model.tools import ToolError
from pidd_serve.limits import MIB
from pidd_serve.run.layout import Layout

DIRECTORY: Final = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Entry(NamedTuple):
    """A name in a directory that is held open. Open it only relative to that directory, and with `O_NOFOLLOW`."""

    directory: int
    name: str
    work: Path
    path: Path  # Where it is in `work`, with no link on the way.
    shown: str  # The path as the model wrote it, quoted for a message.

    def status(self) -> os.stat_result:
        return os.stat(self.name, dir_fd=self.directory, follow_symlinks=False)


def resolved(work: Path, path: str | Path) -> Path | None:
    """Where a path leads at this moment, relative to `work`. None if that is outside."""
    root = os.path.realpath(work)
    target = Path(os.path.realpath(os.path.join(root, path)))
    return target.relative_to(root) if target.is_relative_to(root) else None


@contextlib.contextmanager
def inside(work: Path, path: str, *, make_parents: bool = False) -> Iterator[Entry]:
    """The entry that `path` names. An `OSError`, in the `with` block too, becomes a `ToolError`.

    Links are resolved first, so those that stay inside `work/` are of use. The way to the result is then opened a
    directory at a time, following no link. One that appears meanwhile fails the call, wherever it leads.
    """
    try:
        target = resolved(work, path)
        if target is None:
            raise ToolError(f"{path!r} is outside the working directory. Use a path inside it.")
        *parents, name = target.parts or (".",)
        with contextlib.ExitStack() as opened:
            directory = os.open(os.path.realpath(work), DIRECTORY)
            opened.callback(os.close, directory)
            for parent in parents:
                if make_parents:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(parent, dir_fd=directory)
                        os.fsync(directory)
                directory = os.open(parent, DIRECTORY, dir_fd=directory)
                opened.callback(os.close, directory)
            yield Entry(directory, name, work, target, repr(path))
    except OSError as error:
        raise ToolError(f"{path!r}: {error.strerror}.") from None
    except ValueError:  # A NUL, or a lone surrogate.
        raise ToolError(f"{path!r} cannot be a file's name.") from None


@contextlib.contextmanager
def regular_file(entry: Entry) -> Iterator[int]:
    """A descriptor to read it by."""
    _check(entry, entry.status())
    # It may have been swapped since, and opening a pipe would wait for a writer.
    file = os.open(entry.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=entry.directory)
    try:
        _check(entry, os.fstat(file))
        yield file
    finally:
        os.close(file)


def load(entry: Entry) -> bytes:
    with regular_file(entry) as descriptor, open(descriptor, "rb", closefd=False) as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ToolError(f"{entry.shown} is over the limit of {MAX_FILE_BYTES // MIB} MiB.")
    return data


def _check(entry: Entry, found: os.stat_result) -> None:
    if not stat.S_ISREG(found.st_mode):
        raise ToolError(f"{entry.shown} is not a regular file. Use ls for a directory.")
    # Closing a hard link to the store would drop SQLite's locks, which belong to the whole process.
    store = Layout(entry.work.parent).store.parent.iterdir() if found.st_nlink > 1 else ()
    if any(os.path.samestat(found, path.stat()) for path in store):
        raise ToolError(f"{entry.shown} is a link to the run's own store.")
