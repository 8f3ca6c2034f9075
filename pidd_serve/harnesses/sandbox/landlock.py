"""Landlock, by which an unprivileged thread limits itself and all that it starts. See landlock(7)."""

from __future__ import annotations

import os
import stat
import struct
import weakref
from typing import Final

from pidd_serve.harnesses.sandbox.syscalls import call
from pidd_serve.util import system

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # The same on every architecture.
_ASK_FOR_VERSION: Final = 1
_PATH_BENEATH: Final = 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_MAKE_DEVICES: Final = 1 << 6 | 1 << 11
_REFER, _TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 15, 1 << 16
_ABSTRACT_SOCKETS_AND_SIGNALS: Final = 0b11

# The rights that each version of the interface added.
_RIGHTS_SINCE: Final = {1: (1 << 13) - 1, 2: _REFER, 3: _TRUNCATE, 5: _IOCTL_DEV, 9: _RESOLVE_UNIX}
_FILE_RIGHTS: Final = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX
IN_LINUX_5_19: Final = 2
TRUNCATE_SINCE: Final = 3
SCOPES_SINCE: Final = 6
UNIX_SOCKETS_SINCE: Final = 9

# What a rule may allow.
LIST: Final = _READ_DIR
LIST_ALONE: Final = 0  # A directory, but none beneath it. Landlock has no such right, so `opens.py` sees to it.
READ: Final = _EXECUTE | _READ_FILE | _READ_DIR
CONNECT: Final = READ | _RESOLVE_UNIX
WRITE: Final = sum(_RIGHTS_SINCE.values()) & ~_MAKE_DEVICES


def version() -> int:
    """The version of the kernel's interface. Raises `OSError` if there is none, or we may not use it."""
    if not system.LINUX:
        raise OSError(0, "it is not Linux")
    return call("syscall", _CREATE_RULESET, None, 0, _ASK_FOR_VERSION)


def gaps(version: int) -> list[str]:
    """What a confined child can still do under this version."""
    closed_since = {
        "signal other processes and use their abstract sockets (needs Linux 6.12)": SCOPES_SINCE,
        "connect to Unix sockets outside (needs Linux 7.1)": UNIX_SOCKETS_SINCE,
    }
    return [gap for gap, since in closed_since.items() if version < since]


class Ruleset:
    """Forbids all that the kernel can forbid about files, signals and Unix sockets, but for what `allow` names."""

    def __init__(self, version: int) -> None:
        self._handled = sum(rights for since, rights in _RIGHTS_SINCE.items() if since <= version)
        scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if version >= SCOPES_SINCE else 0
        attributes = struct.pack("QQQ", self._handled, 0, scopes)
        self._fd = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
        weakref.finalize(self, os.close, self._fd)

    def allow(self, path: str, rights: int) -> None:
        """Allow a file, or a directory and all beneath it. A link, or a path that we cannot reach, is passed over."""
        try:
            # Closing any other kind of descriptor would drop the locks that this process has on the file.
            fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return
        try:
            mode = os.fstat(fd).st_mode
            rights &= self._handled if stat.S_ISDIR(mode) else self._handled & _FILE_RIGHTS
            if rights and not stat.S_ISLNK(mode):
                call("syscall", _ADD_RULE, self._fd, _PATH_BENEATH, struct.pack("=Qi", rights, fd), 0)
        finally:
            os.close(fd)

    def restrict_this_thread(self) -> None:
        """For good. The thread must have `no_new_privs`."""
        call("syscall", _RESTRICT_SELF, self._fd, 0)
