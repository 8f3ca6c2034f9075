"""An upload on its way into `work/`. Every function here may block.

It is written in `incoming/`, where no confined child can reach it, and gets its name in `work/` when it is whole and
synced. Under a host the front writes it, and only that last step needs an instance.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from pidd_serve.errors import ConflictError, DiskFullError
from pidd_serve.limits import DISK_RESERVE_BYTES, MIB
from pidd_serve.run import work_files
from pidd_serve.run.layout import Layout
from pidd_serve.run.work_files import Entry
from pidd_serve.util import system

_NEW: Final = os.O_WRONLY | os.O_CREAT | os.O_EXCL
# A stalled upload is cut off long before this, so an older file is one that a crash has left.
_ABANDONED_AFTER_S: Final = 3600


class Incoming:
    """Whoever makes one must `discard` it, also after it has been placed."""

    def __init__(self, layout: Layout, expected_bytes: int) -> None:
        layout.incoming.mkdir(0o700, exist_ok=True)
        _sweep(layout.incoming)
        self.path = layout.incoming / os.urandom(12).hex()
        self._check_room(expected_bytes)
        unnamed = _open_unnamed(layout.incoming)
        self._named = unnamed is None
        self._file = open(os.open(self.path, _NEW, 0o666) if unnamed is None else unnamed, "wb")  # noqa: SIM115

    def write(self, data: bytes | bytearray) -> None:
        self._check_room(len(data))
        self._file.write(data)

    def finish(self) -> None:
        """Sync it. From now on it is at `path`."""
        self._file.flush()
        os.fsync(self._file.fileno())
        if not self._named:
            # Python follows the link only when it is given a directory, which an absolute path makes no use of.
            os.link(f"/proc/self/fd/{self._file.fileno()}", self.path, src_dir_fd=self._file.fileno())

    def discard(self) -> None:
        with contextlib.suppress(OSError):  # It flushes, which fails again on a full disk.
            self._file.close()
        self.path.unlink(missing_ok=True)

    def _check_room(self, size: int) -> None:
        if shutil.disk_usage(self.path.parent).free < size + DISK_RESERVE_BYTES:
            raise DiskFullError(
                f"The disk has no room for this file: uploads leave {DISK_RESERVE_BYTES // MIB} MiB free for the "
                "journal. Delete some files, or enlarge the disk."
            )


def check_target(work: Path, path: str, *, replace: bool) -> None:
    """Refuse early what `place` would refuse."""
    with work_files.refusing(path):
        target = work_files.target_of(work, path) if replace else Path(path)
        try:
            with work_files.walked(work, target, repr(path)) as entry:
                _replaced(entry, replace=replace)
        except FileNotFoundError:
            pass
        except NotADirectoryError:
            raise work_files.blocked_error(path) from None


def place(source: Path, work: Path, path: str, *, replace: bool) -> None:
    """Give a finished upload its name, in one step. Unless it may `replace` a file, it follows no link either."""
    with work_files.found(work, path, links=replace, make_parents=True) as entry:
        if old := _replaced(entry, replace=replace):
            source.chmod(old.st_mode & 0o777)
        give_name = os.rename if replace else os.link
        try:
            give_name(source, entry.name, dst_dir_fd=entry.directory)
        except OSError as error:
            if error.errno != errno.EXDEV:  # `work/` may be a volume of its own.
                raise
            with _copy_beside(source, entry) as copy:
                give_name(copy, entry.name, src_dir_fd=entry.directory, dst_dir_fd=entry.directory)
        os.fsync(entry.directory)


def _replaced(entry: Entry, *, replace: bool) -> os.stat_result | None:
    try:
        old = entry.status()
    except FileNotFoundError:
        return None
    if not replace:
        raise ConflictError(f"{entry.shown} exists, and a chat token may upload only new files. Choose another name.")
    if stat.S_ISDIR(old.st_mode):
        raise ConflictError(f"{entry.shown} is a directory. Name a file in it.")
    work_files.check_regular(entry, old)
    return old


@contextlib.contextmanager
def _copy_beside(source: Path, entry: Entry) -> Iterator[str]:
    name = f".upload-{source.name}"
    try:
        with source.open("rb") as original, open(os.open(name, _NEW, 0o600, dir_fd=entry.directory), "wb") as copy:
            shutil.copyfileobj(original, copy)
            copy.flush()
            os.fchmod(copy.fileno(), source.stat().st_mode & 0o777)
            os.fsync(copy.fileno())
        yield name
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=entry.directory)


def _open_unnamed(directory: Path) -> int | None:
    """A file that a crash leaves nothing of, where the system has such files."""
    with contextlib.suppress(OSError):
        return os.open(directory, os.O_WRONLY | os.O_TMPFILE, 0o666) if system.LINUX else None
    return None


def _sweep(directory: Path) -> None:
    for path in directory.iterdir():
        with contextlib.suppress(FileNotFoundError):
            if path.stat().st_ctime < time.time() - _ABANDONED_AFTER_S:
                path.unlink()
