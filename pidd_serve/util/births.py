"""What tells a file from a copy of it: its inode number, and the time at which it was made."""

from __future__ import annotations

import functools
import os
import struct
from typing import Any, Final, NamedTuple

from pidd_serve.util import system

_AT_FDCWD: Final = -100
_AT_EMPTY_PATH: Final = 0x1000
_STATX_BTIME: Final = 0x800
_STATX: Final = struct.Struct("=I76xqI164x")  # Of `struct statx`, the mask and the birth time.


class Birth(NamedTuple):
    """A rename, a `chown`, a remount and a reboot keep it. It has no device number, since a reboot can change that."""

    inode: int
    at_ns: int  # 0 where the file system keeps no birth time.

    def same_file(self, other: Birth) -> bool:
        """The time is the better witness: a copy may get a freed inode number, and some mounts renumber their files."""
        return self.at_ns == other.at_ns if self.at_ns and other.at_ns else self.inode == other.inode


def birth_of(file: str | os.PathLike[str] | int) -> Birth:
    """Of a path, whose links are followed, or of a descriptor."""
    return Birth(os.stat(file).st_ino, _birth_time_ns(file))


def _birth_time_ns(file: str | os.PathLike[str] | int) -> int:
    """Only Linux's is used. On macOS a copy can be given its original's, and inode numbers are not reused."""
    if (statx := _statx()) is None:
        return 0
    import ctypes

    found = ctypes.create_string_buffer(_STATX.size)
    where = (file, b"", _AT_EMPTY_PATH) if isinstance(file, int) else (_AT_FDCWD, os.fsencode(file), 0)
    if statx(*where, _STATX_BTIME, found):
        return 0
    mask, seconds, nanoseconds = _STATX.unpack(found.raw)
    return int(seconds * 10**9 + nanoseconds) if mask & _STATX_BTIME else 0


@functools.cache
def _statx() -> Any:
    if not system.LINUX:
        return None
    import ctypes

    return getattr(ctypes.CDLL(None), "statx", None)
