"""Notices when a live store's files are deleted, replaced or overwritten. SQLite would go on committing to them."""

from __future__ import annotations

import os
from pathlib import Path

from pidd_serve.errors import PiddError
from pidd_serve.store import outside, schema


class Lost(Exception):
    """The claim or the store is no longer ours."""


class FileWatch:
    def __init__(self, path: Path, lock_file: Path) -> None:
        self._database, self._log, self._lock_file = map(_identify, (path, schema.log_of(path), lock_file))
        found = path.stat()
        self._path, self._last_stamp = path, (found.st_mtime_ns, found.st_size)

    def is_database(self, found: os.stat_result) -> bool:
        return (found.st_dev, found.st_ino) == self._database[1:]

    def check_all(self, *, after_our_write: bool = False) -> int:
        """Raises `Lost`, or returns the size of the log."""
        log_bytes = self.check_store(after_our_write=after_our_write)
        _stat_unless_replaced(*self._lock_file)
        return log_bytes

    def check_store(self, *, after_our_write: bool = False) -> int:
        """The same, but for the lock file."""
        found = _stat_unless_replaced(*self._database)
        log = _stat_unless_replaced(*self._log)
        # Another writer may be a tool that folded the log in, which is harmless, or `cp`, which our cache and our log
        # would hide from us.
        stamp = found.st_mtime_ns, found.st_size
        if stamp != self._last_stamp and not after_our_write:
            try:
                outside.check(self._path)
            except PiddError:
                raise Lost(f"{self._path} was overwritten") from None
        self._last_stamp = stamp
        return log.st_size


def _identify(path: Path) -> tuple[str, int, int]:
    """A file's name, and the two numbers that tell which file has that name now."""
    try:
        found = path.stat()
    except OSError:
        return str(path), -1, -1
    return str(path), found.st_dev, found.st_ino


def _stat_unless_replaced(path: str, device: int, inode: int) -> os.stat_result:
    try:
        found = os.stat(path)
        if found.st_ino == inode and found.st_dev == device:
            return found
    except OSError:
        pass
    raise Lost(f"{path} was deleted or replaced")
