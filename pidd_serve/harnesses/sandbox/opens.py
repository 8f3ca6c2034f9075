"""Opens for a confined child what Landlock could allow only together with other people's files.

- Semaphores and shared memory, which the C library keeps in /dev/shm. The child's are kept in the run's `tmp/`.
- The other end of a pseudo-terminal that the child has made. /dev/pts also holds the user's own terminals.
- A directory of modules that holds a run. Python must list it, and Landlock's right to list covers all beneath.

The filter picks these calls by their flags. Any that turns out to be about another file goes on to the kernel, where
Landlock judges it, so the child gains nothing by swapping the path meanwhile.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection
from typing import Final

from pidd_serve.harnesses.sandbox import seccomp
from pidd_serve.harnesses.sandbox.listener import AT_FDCWD, Caller, Handler, as_int
from pidd_serve.harnesses.sandbox.paths import is_within_any

_SHARED_MEMORY: Final = re.compile(r"/dev/shm/([^/]+)")
_TERMINAL: Final = re.compile(r"/dev/pts/([0-9]+)")
_TERMINAL_INDEX: Final = re.compile(rb"^tty-index:\s*(\d+)$", re.MULTILINE)
_TIOCGPTPEER: Final = 0x5441

# sem_open, shm_open and openpty open for reading and writing, with at least one of these.
_TELLING_FLAGS: Final = (os.O_EXCL, os.O_NOFOLLOW, os.O_EXCL | os.O_NOFOLLOW, os.O_NOCTTY)
_FLAGS_MASK: Final = os.O_ACCMODE | os.O_DIRECTORY | os.O_EXCL | os.O_NOFOLLOW | os.O_NOCTTY


def rules(*, directories: bool) -> list[seccomp.Rule]:
    """With `directories`, every listing of one is handed to us too."""
    flags = [os.O_RDWR | each for each in _TELLING_FLAGS] + ([os.O_DIRECTORY] if directories else [])
    found = [
        seccomp.Rule("open", seccomp.ASK_US, 1, flags, _FLAGS_MASK),
        seccomp.Rule("openat", seccomp.ASK_US, 2, flags, _FLAGS_MASK),
        seccomp.Rule("ioctl", seccomp.ASK_US, 1, [_TIOCGPTPEER]),
    ]
    for name in ("link", "unlink"):
        # The C library uses the `at` form only on a machine that lacks the plain one.
        at_form = seccomp.Rule(f"{name}at", seccomp.ASK_US, 0, [AT_FDCWD % (1 << 32)])
        found.append(seccomp.Rule(name, seccomp.ASK_US) if name in seccomp.numbers() else at_form)
    return found


class Opens:
    def __init__(self, tmp: str, writable: Collection[str], directories: Collection[str]) -> None:
        self._tmp, self._writable, self._directories = tmp, writable, directories

    def handlers(self) -> dict[str, Handler]:
        return {
            "open": lambda caller, given: self._open(caller, given[0], as_int(given[1])),
            "openat": lambda caller, given: self._open(caller, given[1], as_int(given[2])),
            "link": lambda caller, given: self._link(caller, given[0], given[1]),
            "linkat": lambda caller, given: self._link(caller, given[1], given[3]),
            "unlink": lambda caller, given: self._unlink(caller, given[0]),
            "unlinkat": lambda caller, given: self._unlink(caller, given[1]),
            "ioctl": lambda caller, given: _open_peer(caller, as_int(given[0]), as_int(given[2])),
        }

    def _open(self, caller: Caller, address: int, flags: int) -> int | None:
        path = _path_at(caller, address)
        if flags & os.O_DIRECTORY:
            return caller.give(os.open(path, os.O_DIRECTORY), flags) if path in self._directories else None
        if terminal := _TERMINAL.fullmatch(path):
            masters = os.listdir(caller.proc + b"/fd")
            master = next((fd for fd in map(int, masters) if _terminal_of(caller, fd) == int(terminal[1])), None)
            return None if master is None else _open_peer(caller, master, flags)
        if file := self._in_tmp(path):
            # The child can put a link or a leased file there, so we neither follow nor wait.
            ours = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK | flags & (os.O_CREAT | os.O_EXCL | os.O_TRUNC)
            return caller.give(os.open(file, ours, 0o600), flags)
        return None

    def _link(self, caller: Caller, *addresses: int) -> int | None:
        old, new = (self._in_tmp(_path_at(caller, address)) for address in addresses)
        if not (old and new):
            return None
        os.link(old, new, follow_symlinks=False)
        return 0

    def _unlink(self, caller: Caller, address: int) -> int | None:
        if not (file := self._in_tmp(_path_at(caller, address))) or not os.path.lexists(file):
            return None
        os.unlink(file)
        return 0

    def _in_tmp(self, path: str) -> str | None:
        """The file that stands in for one in /dev/shm, unless `--allow-write` has opened the real one."""
        shared = _SHARED_MEMORY.fullmatch(path)
        return f"{self._tmp}/shm.{shared[1]}" if shared and not is_within_any(path, self._writable) else None


def _path_at(caller: Caller, address: int) -> str:
    """Empty if we cannot read it."""
    try:
        return os.fsdecode(caller.text(address))
    except OSError:
        return ""


def _open_peer(caller: Caller, master: int, flags: int) -> int | None:
    """The terminal whose master is that descriptor of the caller."""
    if (index := _terminal_of(caller, master)) is None:
        return None
    fd = os.open(f"/dev/pts/{index}", os.O_NOCTTY | flags & (os.O_ACCMODE | os.O_NONBLOCK))
    if _terminal_of(caller, master) == index:
        return caller.give(fd, flags)
    os.close(fd)  # The master was closed meanwhile, so the number may have passed to somebody else's terminal.
    return None


def _terminal_of(caller: Caller, master: int) -> int | None:
    with contextlib.suppress(OSError), open(caller.proc + b"/fdinfo/%d" % master, "rb") as info:
        if found := _TERMINAL_INDEX.search(info.read()):
            return int(found[1])
    return None
