"""Copies trees of files that may be changing, and syncs what it writes."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final, NamedTuple

from pidd_serve.limits import MIB
from pidd_serve.run.syncs import Syncs

_CHUNK_BYTES: Final = MIB
_HOLE: Final = bytes(_CHUNK_BYTES)
# Whatever is in a tree may be swapped for a link or a pipe while we copy, by a child that must not read outside it.
_UNTRUSTED: Final = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_CHANGED: Final = (errno.ENOENT, errno.ELOOP, errno.ENOTDIR, errno.ENXIO, errno.EINVAL)


class Owner(NamedTuple):
    uid: int
    gid: int


class TreeCopier(NamedTuple):
    """Sockets, pipes and devices are left out: they mean nothing without the processes behind them."""

    on_copied: Callable[[int], object]  # It is given a number of bytes.
    owner: Owner | None = None  # Whom root gives the copies to. Without one, each goes to its original's.
    link: bool = False  # The originals are about to go, so on the same disk a second name will do.

    def copy(self, source: Path, target: Path, skip: Callable[[str], bool] = lambda name: False) -> None:
        """Copy what is in a directory into one that exists. `skip` is asked about the names at the top."""
        with _opened(source, os.O_RDONLY | os.O_DIRECTORY) as fd, Syncs() as syncs:
            try:
                self._fill(fd, source, target, syncs, skip)
            except RecursionError:
                raise OSError(errno.ENAMETOOLONG, "Directories are nested too deep", str(source)) from None

    def give(self, path: Path, original: os.stat_result) -> None:
        """Set the owner of a copy."""
        if os.geteuid() == 0:
            with contextlib.suppress(PermissionError):  # The disk has no owners, or takes root for nobody.
                os.lchown(path, *(self.owner or (original.st_uid, original.st_gid)))

    def _fill(
        self, fd: int, source: Path, target: Path, syncs: Syncs, skip: Callable[[str], bool] = lambda name: False
    ) -> None:
        for name in os.listdir(fd):
            try:
                if not skip(name):
                    self._copy_one(fd, name, source / name, target / name, syncs)
            except OSError as error:
                if error.filename != name:
                    raise
                if error.errno not in _CHANGED:
                    raise OSError(error.errno, error.strerror, str(source / name)) from None
        syncs.add(target)

    def _copy_one(self, parent: int, name: str, source: Path, target: Path, syncs: Syncs) -> None:
        found = os.lstat(name, dir_fd=parent)
        if stat.S_ISLNK(found.st_mode):
            os.symlink(os.readlink(name, dir_fd=parent), target)
            self.give(target, found)
        elif stat.S_ISDIR(found.st_mode):
            with _opened(name, _UNTRUSTED | os.O_DIRECTORY, parent) as fd:
                target.mkdir(0o700)
                self._fill(fd, source, target, syncs)
            self._set_attributes(target, found, stat.S_IMODE(found.st_mode))
        elif stat.S_ISREG(found.st_mode) and not self._linked(parent, name, target, found):
            with _opened(name, _UNTRUSTED, parent) as fd:
                if stat.S_ISREG((found := os.fstat(fd)).st_mode):
                    self._copy_file(fd, target, found, syncs)

    def _linked(self, parent: int, name: str, target: Path, found: os.stat_result) -> bool:
        if self.link and (self.owner is None or self.owner.uid == found.st_uid):
            with contextlib.suppress(OSError):
                os.link(name, target, src_dir_fd=parent, follow_symlinks=False)
                self.on_copied(found.st_size)
                return True
        return False

    def _copy_file(self, fd: int, target: Path, found: os.stat_result, syncs: Syncs) -> None:
        """As far as the file went when it was opened, since it may grow for ever."""
        with open(target, "xb") as copy:
            while chunk := os.read(fd, min(found.st_size - copy.tell(), _CHUNK_BYTES)):
                copy.seek(len(chunk), os.SEEK_CUR) if chunk == _HOLE else copy.write(chunk)
                self.on_copied(len(chunk))
            copy.truncate()
            self._set_attributes(target, found, found.st_mode & 0o777)
            syncs.add(copy.fileno())

    def _set_attributes(self, path: Path, original: os.stat_result, mode: int) -> None:
        with contextlib.suppress(PermissionError):  # Some disks have no modes.
            os.chmod(path, mode)
            os.utime(path, ns=(original.st_atime_ns, original.st_mtime_ns))
        self.give(path, original)


@contextlib.contextmanager
def _opened(path: Path | str, flags: int, parent: int | None = None) -> Iterator[int]:
    fd = os.open(path, flags, dir_fd=parent)
    try:
        yield fd
    finally:
        os.close(fd)
