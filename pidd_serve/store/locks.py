"""Locks that make a live store safe beside other users of its files. They are SQLite's own, on the same bytes.

**In use.** SQLite marks a store as in use with POSIX locks, and a process loses those by closing any descriptor of the
file: an app need only copy or search its own run's directory. The next outside reader then takes the store for
abandoned and truncates its shared memory, which kills the instance with SIGBUS, and an outside writer deletes its log.

**Two writers.** Before 3.51.3, SQLite can lose a commit that restarts the log just as another connection begins a
checkpoint (the WAL-reset bug). Litestream both commits and checkpoints, with a SQLite of its own. So we keep all
checkpoints out while we commit, and all commits while we checkpoint, whichever versions are in use.

These are locks of the open file description, which no other descriptor can drop. They are set on SQLite's own
descriptors, since closing one of ours would drop the POSIX locks of this process's other connections.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import struct
from pathlib import Path
from typing import Final

from pidd_serve.util import system

_F_OFD_SETLK: Final = 37  # Python names it only if it was built against recent headers.
# The bytes that SQLite locks: in its shared memory to write, to checkpoint and to show that it is attached, and in the
# database (a start and a length) to read.
_WRITE_BYTE: Final = 120
_CHECKPOINT_BYTE: Final = 121
_ATTACHED_BYTE: Final = 128
_READ_RANGE: Final = (2**30 + 2, 510)


class ByteLock:
    """A shared lock on some bytes of a file that is open. With no descriptor, it is always granted."""

    def __init__(self, fds: list[int], start: int, length: int = 1) -> None:
        self._fds = fds
        self._take, self._drop = (
            struct.pack("hhqqi0q", kind, os.SEEK_SET, start, length, 0) for kind in (fcntl.F_RDLCK, fcntl.F_UNLCK)
        )

    def take(self) -> bool:
        """False if a connection has these bytes for itself."""
        return self._set(self._take)

    def drop(self) -> None:
        self._set(self._drop)

    def _set(self, request: bytes) -> bool:
        for fd in self._fds:
            try:
                fcntl.fcntl(fd, _F_OFD_SETLK, request)
            except BlockingIOError:
                return False
            except OSError:
                continue  # It was another connection's, which has closed.
        return True


class StoreLocks:
    def __init__(self, path: Path) -> None:
        """Call it once a connection has read the store. Where the system has no such locks, they do nothing."""
        database, memory = self._descriptors = _descriptors(path)
        self.no_commits, self.no_checkpoints = ByteLock(memory, _WRITE_BYTE), ByteLock(memory, _CHECKPOINT_BYTE)
        self._in_use = ByteLock(database, *_READ_RANGE), ByteLock(memory, _ATTACHED_BYTE)
        for lock in self._in_use:
            lock.take()

    def end(self) -> None:
        """Call it before closing, or SQLite takes the locks for another program's and leaves its log behind."""
        for lock in (self.no_commits, self.no_checkpoints, *self._in_use):
            lock.drop()
        for fds in self._descriptors:
            fds.clear()  # Their numbers will soon name other files.


def _descriptors(path: Path) -> tuple[list[int], list[int]]:
    """This process's descriptors of the database, and of its shared memory."""
    found: tuple[list[int], list[int]] = [], []
    if system.LINUX:
        with contextlib.suppress(OSError):
            real = os.path.realpath(path) if os.path.islink(path) else path
            files = [os.stat(f"{real}{suffix}") for suffix in ("", "-shm")]
            for fd in map(int, os.listdir("/proc/self/fd")):
                with contextlib.suppress(OSError):  # The listing's own descriptor, for one, is closed by now.
                    opened = os.fstat(fd)
                    for file, fds in zip(files, found, strict=True):
                        if os.path.samestat(file, opened):
                            fds.append(fd)
    return found
