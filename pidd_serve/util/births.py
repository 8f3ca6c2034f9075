"""What tells a file from a copy of it: its inode, and the time at which it was made."""

from __future__ import annotations

import functools
import os
import struct
import sys
from typing import Any, Final, NamedTuple

from pidd_serve.util import system

_AT_FDCWD: Final = -100
_AT_EMPTY_PATH: Final = 0x1000
_STATX_BTIME: Final = 0x800
_STATX: Final = struct.Struct("=I76xqI164x")  # Of `struct statx`, the mask and the birth time.
_STATFS: Final = struct.Struct("l256x")  # Of `struct statfs`, the type.
_HANDLE: Final = struct.Struct("=Ii16s")  # `struct file_handle`: a length, a type, and that many bytes.
_AT_SYMLINK_FOLLOW: Final = 0x400
# ext2 to ext4, and XFS. Their older layouts have no birth times, and both reuse inode numbers at once. They keep an
# inode's generation on the disk, where others make one up at each mount.
_KEEP_GENERATIONS: Final = (0xEF53, 0x58465342)


class Birth(NamedTuple):
    """A rename, a `chown`, a remount and a reboot keep it. It has no device number, since a reboot can change that."""

    inode: int
    at_ns: int  # 0 where the file system keeps no birth time.
    generation: int = 0  # Stands in for that: it changes whenever the inode's number is used again. 0 if unknown.

    def same_file(self, other: Birth) -> bool:
        """The time is the better witness: a copy may get a freed inode number, and some mounts renumber their files."""
        if self.at_ns and other.at_ns:
            return self.at_ns == other.at_ns
        if self.generation and other.generation and self.generation != other.generation:
            return False
        return self.inode == other.inode


def birth_of(file: str | os.PathLike[str] | int) -> Birth:
    """Of a path, whose links are followed, or of a descriptor."""
    inode, at_ns = os.stat(file).st_ino, _birth_time_ns(file)
    return Birth(inode, at_ns, 0 if at_ns else _generation(file))


def _birth_time_ns(file: str | os.PathLike[str] | int) -> int:
    """Only Linux's is used. On macOS a copy can be given its original's, and inode numbers are not reused."""
    if (statx := _libc("statx")) is None:
        return 0
    import ctypes

    found = ctypes.create_string_buffer(_STATX.size)
    where = (file, b"", _AT_EMPTY_PATH) if isinstance(file, int) else (_AT_FDCWD, os.fsencode(file), 0)
    if statx(*where, _STATX_BTIME, found):
        return 0
    mask, seconds, nanoseconds = _STATX.unpack(found.raw)
    return int(seconds * 10**9 + nanoseconds) if mask & _STATX_BTIME else 0


def _generation(file: str | os.PathLike[str] | int) -> int:
    """From the end of the file's handle. The usual `ioctl` needs the file open, and closing it drops SQLite's locks."""
    if (handle_of := _libc("name_to_handle_at")) is None:
        return 0
    import ctypes

    disk = ctypes.create_string_buffer(_STATFS.size)
    handle = ctypes.create_string_buffer(_HANDLE.pack(16, 0, b""))
    if isinstance(file, int):
        failed, where, flags = _libc("fstatfs")(file, disk), (file, b""), _AT_EMPTY_PATH
    else:
        path = os.fsencode(file)
        failed, where, flags = _libc("statfs")(path, disk), (_AT_FDCWD, path), _AT_SYMLINK_FOLLOW
    if failed or _STATFS.unpack(disk.raw)[0] not in _KEEP_GENERATIONS:
        return 0
    if handle_of(*where, handle, ctypes.byref(ctypes.c_int()), flags):
        return 0
    length, _, content = _HANDLE.unpack_from(handle.raw)
    return int.from_bytes(content[length - 4 : length], sys.byteorder)


@functools.cache
def _libc(function: str) -> Any:
    if not system.LINUX:
        return None
    import ctypes

    return getattr(ctypes.CDLL(None), function, None)
