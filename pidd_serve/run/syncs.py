"""Syncs many files together. Synced one by one as they are written, each waits for a commit of the disk's journal."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Final, Self

# Well under any limit on descriptors. A file is kept open, since its mode may forbid opening it again.
_FILES_AT_ONCE: Final = 64


class Syncs:
    """Everything that was added is on disk once the block has ended without an error."""

    def __init__(self) -> None:
        self._fds: list[int] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._flush()
        finally:
            while self._fds:
                os.close(self._fds.pop())

    def add(self, file: int | os.PathLike[str]) -> None:
        """A file or a directory, by its path or by a descriptor that stays the caller's."""
        self._fds.append(os.dup(file) if isinstance(file, int) else os.open(file, os.O_RDONLY))
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # This starts the writing, and does not wait for it.
                os.posix_fadvise(self._fds[-1], 0, 0, os.POSIX_FADV_DONTNEED)
        if len(self._fds) == _FILES_AT_ONCE:
            self._flush()

    def _flush(self) -> None:
        for fd in self._fds:
            os.fsync(fd)
        while self._fds:
            os.close(self._fds.pop())
