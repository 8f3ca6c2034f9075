"""Keeps a live store marked as in use, whatever else its process does with the files.

SQLite marks it with POSIX locks, and a process loses those by closing any descriptor of the file: an app need only
copy or search its own run's directory. The next outside reader then takes the store for abandoned and truncates its
shared memory, which kills the instance with SIGBUS, and an outside writer deletes its log.

So the marks are repeated as locks of the open file description, which no other descriptor can drop. They are set
on SQLite's own descriptors, since closing one of ours would do the same harm to this process's other connections.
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
# By a file's suffix, the first byte and the length that every connection keeps a read lock on.
_IN_USE: Final = {"": (2**30 + 2, 510), "-shm": (128, 1)}


class InUse:
    def __init__(self, path: Path) -> None:
        """Call it once a connection has read the store. Where the system has no such locks, it does nothing."""
        self._marks: list[tuple[int, int, int]] = []
        if not system.LINUX:
            return
        with contextlib.suppress(OSError):
            real = os.path.realpath(path) if os.path.islink(path) else path
            files = [(os.stat(f"{real}{suffix}"), span) for suffix, span in _IN_USE.items()]
            for fd in map(int, os.listdir("/proc/self/fd")):
                with contextlib.suppress(OSError):  # The listing's own descriptor, for one, is closed by now.
                    found = os.fstat(fd)
                    self._marks += [(fd, *span) for file, span in files if os.path.samestat(file, found)]
        self._set(fcntl.F_RDLCK)

    def end(self) -> None:
        """Call it before closing, or SQLite takes the marks for another program's and leaves its log behind."""
        self._set(fcntl.F_UNLCK)
        self._marks = []

    def _set(self, kind: int) -> None:
        for fd, start, length in self._marks:
            with contextlib.suppress(OSError):
                fcntl.fcntl(fd, _F_OFD_SETLK, struct.pack("hhqqi0q", kind, os.SEEK_SET, start, length, 0))
