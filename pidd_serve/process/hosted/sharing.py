"""Finds what an app's import has left behind that its forks would share, or would lack."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import io
import os
import stat
import threading
from pathlib import Path

from pidd_serve.util import system


class Baseline:
    """The process as it was before the import."""

    def __init__(self) -> None:
        self._descriptors, self._mappings = _descriptors(), _shared_mappings()

    def hazard(self) -> str | None:
        """Why forks of this process would not be sound, if they would not."""
        gc.collect()
        if others := [each.name for each in threading.enumerate() if each is not threading.main_thread()]:
            return f"its import leaves the thread {others[0]!r} running"
        for fd, identity in _descriptors().items():
            if self._descriptors.get(fd) != identity and (what := _describe(fd)):
                return f"its import leaves {what} open"
        if _shared_mappings() - self._mappings:
            return "its import leaves shared memory, such as a lock or a value from multiprocessing"
        if _native_threads():
            return "its import leaves a library's threads running"
        return None


def flush_files() -> None:
    """What the import has left in the buffer of a log would be written once by every fork."""
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter):
            with contextlib.suppress(OSError, ValueError):
                each.flush()


def _descriptors() -> dict[int, tuple[int, int]]:
    found = {}
    for fd in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # The listing's own descriptor is closed by now.
            status = os.fstat(fd)
            found[fd] = status.st_dev, status.st_ino
    return found


def _describe(fd: int) -> str | None:
    """None for what forks can share: a device, a directory, the standard output, or a log that is appended to."""
    status, flags = os.fstat(fd), fcntl.fcntl(fd, fcntl.F_GETFL)
    appends = flags & os.O_APPEND and flags & os.O_ACCMODE == os.O_WRONLY
    if stat.S_ISCHR(status.st_mode) or stat.S_ISDIR(status.st_mode) or appends:
        return None
    if any(os.path.samestat(status, os.fstat(standard)) for standard in (1, 2)):
        return None
    if stat.S_ISSOCK(status.st_mode):
        return "a connection"
    return os.readlink(f"/proc/self/fd/{fd}") if system.LINUX else "a file"


def _shared_mappings() -> set[bytes]:
    lines = Path("/proc/self/maps").read_bytes().splitlines() if system.LINUX else []
    return {line for line in lines if line.split()[1] == b"rw-s"}


def _native_threads() -> bool:
    if not system.LINUX or len(os.listdir("/proc/self/task")) == 1:
        return False
    # A library that is made for forks, as OpenBLAS is, ends its threads before one and starts them again on demand.
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    return len(os.listdir("/proc/self/task")) > 1
