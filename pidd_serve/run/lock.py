"""The claim that makes one process a run's only writer."""

from __future__ import annotations

import fcntl
import os
from pathlib import Path
from typing import Final

from pidd_serve.errors import HeldError, UsageError
from pidd_serve.run.layout import Layout
from pidd_serve.store.schema import MAX_PATH_BYTES
from pidd_serve.util import system

_held: Final[set[DirectoryLock]] = set()


class DirectoryLock:
    """Locks the directory itself, which cannot be deleted from under a run as `owner.lock` can.

    The kernel drops the lock with the process, so there is no lease to wait out. A `shared` claim is for copying:
    it keeps instances out, and lets other copies in.
    """

    def __init__(self, layout: Layout, *, shared: bool = False) -> None:
        self.layout = layout
        self._kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        self._fds: list[int] = []
        if (excess := len(os.fsencode(os.path.realpath(layout.draft))) - MAX_PATH_BYTES) > 0:
            raise UsageError(f"The path {layout.dir} is {excess} bytes too long for SQLite. Choose a shorter one.")
        try:
            make_directories(layout.dir, 0o700)
            self._lock(layout.dir, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise UsageError(
                f"Cannot use {layout.dir} as a run's directory: {error.strerror}. Choose another path."
            ) from None

    def lock_owner_file(self) -> None:
        """Also lock `owner.lock`, for tools that look at it. Deleting that file fences the instance."""
        self._lock(self.layout.lock, os.O_RDWR | os.O_CREAT)

    def release(self) -> None:
        # Closing is not enough while a child that is just being started still has a copy of the descriptor.
        for fd in reversed(self._fds):
            fcntl.flock(fd, fcntl.LOCK_UN)
        self.close_descriptors()

    def close_descriptors(self) -> None:
        _held.discard(self)
        while self._fds:
            os.close(self._fds.pop())

    def _lock(self, path: Path, flags: int) -> None:
        self._fds.append(os.open(path, flags, 0o600))
        _held.add(self)
        try:
            fcntl.flock(self._fds[-1], self._kind | fcntl.LOCK_NB)
        except BlockingIOError:
            self.release()
            raise HeldError(
                f"The run in {self.layout.dir} is held by another process. "
                "Use that instance or stop it first; `pidd-serve status` names it."
            ) from None


def make_directories(path: Path, mode: int) -> None:
    if not path.exists():
        make_directories(path.parent, 0o777)
        path.mkdir(mode, exist_ok=True)
        system.sync_path(path.parent)


def _drop_in_child() -> None:
    """A forked child shares our locks, and would keep them after we die."""
    for claim in list(_held):
        claim.close_descriptors()


os.register_at_fork(after_in_child=_drop_in_child)
