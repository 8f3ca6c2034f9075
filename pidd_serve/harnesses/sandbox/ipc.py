"""Gives a run's confined children System V shared memory, semaphores and message queues of their own.

Landlock does not cover these, and a namespace needs privileges. Refusing them all would stop PostgreSQL. So we make
each object for the child, with no key, and keep the keys ourselves. Every other call names its object by an id, which
is in a register and cannot change once we have looked, so it goes on to the kernel if that id is one of ours.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import os
import struct
import threading
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from pidd_serve.harnesses.sandbox import seccomp
from pidd_serve.harnesses.sandbox.listener import Caller, Handler, as_int
from pidd_serve.harnesses.sandbox.syscalls import call

_IPC_PRIVATE: Final = 0
_IPC_CREAT, _IPC_EXCL = 0o1000, 0o2000
_IPC_RMID, _IPC_STAT = 0, 2
# Of `struct shmid64_ds`, only the process that made the segment.
_SEGMENT: Final = struct.Struct("80xi28x")


class _Kind(NamedTuple):
    """The system calls for one kind of object."""

    get: str
    sized: bool  # `get` takes a size between the key and the flags.
    uses: tuple[str, ...]
    control: str
    command_at: int
    by_index: tuple[int, ...]  # Commands that take a place in the machine's table, where the others take an id.
    about_none: tuple[int, ...]  # Commands that give only the machine's limits and totals.


_MEMORY: Final = _Kind("shmget", True, ("shmat",), "shmctl", 1, (13, 15), (3, 14))
_KINDS: Final = (
    _MEMORY,
    _Kind("semget", True, ("semop", "semtimedop"), "semctl", 2, (18, 20), (3, 19)),
    _Kind("msgget", False, ("msgsnd", "msgrcv"), "msgctl", 1, (11, 13), (3, 12)),
)

RULES: Final = tuple(
    seccomp.Rule(name, seccomp.ASK_US) for kind in _KINDS for name in (kind.get, *kind.uses, kind.control)
)


class Namespace:
    """As in the kernel's own namespaces, the objects go when the last process does, and others seem not to exist."""

    def __init__(self) -> None:
        self._tables = [_Table(kind) for kind in _KINDS]
        self._lock, self._children = threading.Lock(), 0

    def handlers(self) -> dict[str, Handler]:
        found: dict[str, Handler] = {}
        for table in self._tables:
            kind = table.kind
            found |= {kind.get: table.get, kind.control: table.control, **dict.fromkeys(kind.uses, table.use)}
        return {name: functools.partial(self._locked, handler) for name, handler in found.items()}

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """For as long as one child, or anything that it started, is alive."""
        with self._lock:
            self._children += 1
        try:
            yield
        finally:
            with self._lock:
                self._children -= 1
                for table in () if self._children else self._tables:
                    table.clear()

    def _locked(self, handler: Handler, caller: Caller, arguments: Sequence[int]) -> int | None:
        with self._lock:
            return handler(caller, arguments)


class _Table:
    def __init__(self, kind: _Kind) -> None:
        self.kind = kind
        self._ids: dict[int, int] = {}  # By key.
        self._objects: dict[int, tuple[int, int]] = {}  # For each id, its key and size.
        # A removed segment can be attached for as long as somebody has it. Browsers and X servers count on that.
        self._removed: set[int] = set()

    def get(self, _: Caller, arguments: Sequence[int]) -> int:
        key, sizes = as_int(arguments[0]), arguments[1 : 1 + self.kind.sized]
        flags, size = as_int(arguments[1 + len(sizes)]), sum(sizes if self.kind is _MEMORY else map(as_int, sizes))
        if (id := self._ids.get(key)) is not None:
            if flags & _IPC_CREAT and flags & _IPC_EXCL:
                raise OSError(errno.EEXIST, "the key is taken")
            if size > self._objects[id][1]:
                raise OSError(errno.EINVAL, "it is smaller than that")
            return id
        if key != _IPC_PRIVATE and not flags & _IPC_CREAT:
            raise OSError(errno.ENOENT, "no such key")
        id = _system_call(self.kind.get, _IPC_PRIVATE, *sizes, flags)
        self._objects[id] = key, size
        if key != _IPC_PRIVATE:
            self._ids[key] = id
        return id

    def use(self, _: Caller, arguments: Sequence[int]) -> None:
        id = as_int(arguments[0])
        if id not in self._objects and not (id in self._removed and _is_our_segment(id)):
            raise OSError(errno.EINVAL, "no such id")

    def control(self, caller: Caller, arguments: Sequence[int]) -> int | None:
        id, command = as_int(arguments[0]), as_int(arguments[self.kind.command_at])
        if command in self.kind.by_index:
            raise OSError(errno.EINVAL, "nothing is there")
        if command == _IPC_RMID and id in self._objects:
            self._remove(id)
            return 0
        if command not in self.kind.about_none:
            self.use(caller, arguments)
        return None

    def clear(self) -> None:
        for id in list(self._objects):
            self._remove(id)
        self._removed.clear()

    def _remove(self, id: int) -> None:
        self._ids.pop(self._objects.pop(id)[0], None)
        with contextlib.suppress(OSError):  # Somebody outside has removed it.
            _system_call(self.kind.control, id, _IPC_RMID, _IPC_RMID, 0)
        if self.kind is _MEMORY:
            self._removed = set(filter(_is_our_segment, [*self._removed, id]))


def _is_our_segment(id: int) -> bool:
    """Once a segment has gone, its id can pass to somebody else's."""
    status = ctypes.create_string_buffer(_SEGMENT.size)
    try:
        call("syscall", seccomp.numbers()["shmctl"], id, _IPC_STAT, status)
    except OSError:
        return False
    return _SEGMENT.unpack(status.raw) == (os.getpid(),)


def _system_call(name: str, *arguments: int) -> int:
    return call("syscall", seccomp.numbers()[name], *arguments)
