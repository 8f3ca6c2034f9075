"""What a run's directory last saw of its store, so that an older store cannot be put in its place unnoticed.

It is one line in a file outside store/, rewritten after each commit and never synced. It may lag behind the store or
be lost, and is then no evidence. It is never ahead of it.

The line also holds the file's own birth. Each open and each release make a new file, and so does a commit that comes
after the file may have been copied. So when a whole backup is copied over the directory, which keeps every inode, the
line that it brings names another file.
"""

from __future__ import annotations

import binascii
import contextlib
import os
import struct
import time
from typing import Final, NamedTuple

from pidd_serve.run.layout import Layout
from pidd_serve.util import system
from pidd_serve.util.births import Birth, birth_of

_FIELDS: Final = struct.Struct(">QQ?QqI")
_MAX_LINE_BYTES: Final = 128
_MARK: Final = Birth(0, 0)  # No file's.
# A copy shows in the file's time of access, except under `noatime`. For that case, no file is used longer than this.
_RENEW_AFTER_S: Final = 10.0


class Progress(NamedTuple):
    """How far a store has come. It only ever rises."""

    generation: int = 0
    newest_entry: int = 0
    released: bool = False


class Seen(NamedTuple):
    progress: Progress = Progress()
    is_copy: bool = False  # The line was written into another file.
    is_marked: bool = False  # Somebody has said that the run is restored.


def last_seen(layout: Layout) -> Seen:
    try:
        with open(layout.seen, "rb", buffering=0) as file:
            line, own = file.read(_MAX_LINE_BYTES), birth_of(file.fileno())
        generation, newest_entry, released, *born = _FIELDS.unpack(bytes.fromhex(line.partition(b" ")[0].decode()))
    except (FileNotFoundError, NotADirectoryError, ValueError, struct.error):
        return Seen()
    progress, birth = Progress(generation, newest_entry, released), Birth(*born)
    if line != _line(progress, birth):  # Torn, by a power cut or by a write at this moment.
        return Seen()
    return Seen(progress, not birth.same_file(own), birth == _MARK)


def mark_restored(layout: Layout) -> None:
    """Make the next open a restore. The caller holds the run."""
    os.close(_replace(layout, last_seen(layout).progress, _MARK, sync=True))


class Witness:
    """The writing side, for the process that holds the run."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._fd: int | None = None

    def renew(self, progress: Progress, *, sync: bool = False) -> None:
        fd = _replace(self._layout, progress, None, sync=sync)
        self.close()
        self._fd, self._progress, self._birth = fd, progress, birth_of(fd)
        self._renew_at = time.monotonic() + _RENEW_AFTER_S
        with contextlib.suppress(OSError):
            os.utime(fd, (0, time.time()))  # So that any read moves the time of access, even under `relatime`.
        self._accessed_ns = os.fstat(fd).st_atime_ns

    def advance(self, newest_entry: int) -> None:
        """Call it once that entry is on disk."""
        if self._fd is not None and newest_entry != self._progress.newest_entry:
            self._progress = Progress(self._progress.generation, newest_entry)
            with contextlib.suppress(OSError):
                os.pwrite(self._fd, _line(self._progress, self._birth), 0)
                if os.fstat(self._fd).st_atime_ns != self._accessed_ns or time.monotonic() > self._renew_at:
                    self.renew(self._progress)

    def close(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            os.close(fd)


def _replace(layout: Layout, progress: Progress, birth: Birth | None, *, sync: bool) -> int:
    """Returns the new file's descriptor."""
    draft = f"{layout.seen}.new"
    with contextlib.suppress(FileNotFoundError):
        os.unlink(draft)
    fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        os.fchmod(fd, 0o644)  # Root may mark a run that is another user's.
        if os.write(fd, line := _line(progress, birth or birth_of(fd))) < len(line):
            raise OSError(f"{draft} was cut short")
        if sync:
            os.fsync(fd)
        os.rename(draft, layout.seen)
        if sync:
            system.sync_path(layout.dir)
    except OSError:
        os.close(fd)
        raise
    return fd


def _line(progress: Progress, birth: Birth) -> bytes:
    fields = _FIELDS.pack(*progress, *birth)
    return b"%s %08x\n" % (binascii.hexlify(fields), binascii.crc32(fields))
