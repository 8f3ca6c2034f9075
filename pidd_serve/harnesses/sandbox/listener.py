"""Answers the system calls that the seccomp filter hands to us, from a thread of ours. See seccomp_unotify(2)."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import select
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from queue import SimpleQueue
from typing import Final, TypeAlias

from pidd_serve.harnesses.sandbox import seccomp
from pidd_serve.harnesses.sandbox.syscalls import drop_capabilities

AT_FDCWD: Final = -100

_RECEIVE, _REPLY, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_IS_VALID: Final = 0x40082102
_WAKE_ON_THIS_CPU: Final = 1
_CONTINUE: Final = 1
_REQUEST: Final = struct.Struct("QIIiIQ6Q")
_RESPONSE: Final = struct.Struct("QqiI")
_NEW_DESCRIPTOR: Final = struct.Struct("QIIII")
_MAX_PATH_BYTES: Final = 4096


class Caller:
    """A confined thread that waits in a system call."""

    def __init__(self, listener: int, call_id: int, thread: int) -> None:
        self._listener, self._call_id = listener, call_id
        self.proc = b"/proc/%d" % thread

    def text(self, address: int) -> bytes:
        text, end, _ = self._memory(address, _MAX_PATH_BYTES).partition(b"\0")
        if not end:
            raise OSError(errno.ENAMETOOLONG, "too long")
        return text

    def data(self, address: int, size: int) -> bytes:
        if len(data := self._memory(address, size) if size else b"") < size:
            raise OSError(errno.EFAULT, "not all mapped")
        return data

    def give(self, fd: int, flags: int) -> int:
        """Move a descriptor of ours into the caller, which opened it with `flags`. Returns its number there."""
        request = _NEW_DESCRIPTOR.pack(self._call_id, 0, fd, 0, flags & os.O_CLOEXEC)
        try:
            return int(fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, bytearray(request)))
        finally:
            os.close(fd)

    def confirm(self) -> None:
        """Raise if it waits no longer. What was read through `proc` may then be stale, or another process's."""
        fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", self._call_id))

    def _memory(self, address: int, most: int) -> bytes:
        fd = os.open(self.proc + b"/mem", os.O_RDONLY)
        try:
            data = os.pread(fd, most, address)
        except (OSError, OverflowError):
            raise OSError(errno.EFAULT, "not mapped") from None
        finally:
            os.close(fd)
        self.confirm()
        return data


# Given a call's arguments, it returns the call's result or raises its error. None leaves the call to the kernel.
Handler: TypeAlias = Callable[[Caller, Sequence[int]], int | None]


def as_int(argument: int) -> int:
    """An argument of C's type `int`, which comes in the low half of a register."""
    return (argument + (1 << 31)) % (1 << 32) - (1 << 31)


def may_read_children() -> bool:
    """Whether we may read a child's memory, where the arguments are. Yama's two strictest settings forbid it."""
    try:
        with open("/proc/sys/kernel/yama/ptrace_scope") as setting:
            return int(setting.read()) < 2
    except OSError:
        return True


def start(
    handlers: Mapping[str, Handler], lifetime: contextlib.AbstractContextManager[None]
) -> SimpleQueue[int | None]:
    """Start a thread for one filter. Put the filter's listener in the queue, or None if it could not be made.

    The thread closes the listener, and leaves `lifetime`, once the last process under that filter has ended.
    """
    handed: SimpleQueue[int | None] = SimpleQueue()
    threading.Thread(target=_serve, args=(handed, handlers, lifetime), name="pidd-sandbox", daemon=True).start()
    return handed


def _serve(
    handed: SimpleQueue[int | None], handlers: Mapping[str, Handler], lifetime: contextlib.AbstractContextManager[None]
) -> None:
    if (listener := handed.get()) is None:
        return
    try:
        drop_capabilities()  # We act for the child, so we must be able to do no more than it could.
        by_number = {number: handlers[name] for name, number in seccomp.numbers().items() if name in handlers}
        with contextlib.suppress(OSError):  # It only saves time, and is new in Linux 6.6.
            fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CPU)
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        with lifetime:
            # POLLERR only means that a signal came while the kernel was looking.
            while (events := waiting.poll()[0][1]) & (select.POLLIN | select.POLLERR):
                with contextlib.suppress(FileNotFoundError, InterruptedError):  # A signal has cut the call short.
                    if events & select.POLLIN:
                        _answer_one(listener, by_number)
    finally:
        os.close(listener)


def _answer_one(listener: int, handlers: Mapping[int, Handler]) -> None:
    request = bytearray(_REQUEST.size)
    fcntl.ioctl(listener, _RECEIVE, request)
    call_id, thread, _, number, _, _, *arguments = _REQUEST.unpack(request)
    try:
        result = handlers[number](Caller(listener, call_id, thread), arguments)
    except OSError as error:
        response = _RESPONSE.pack(call_id, 0, -(error.errno or errno.EACCES), 0)
    else:
        response = _RESPONSE.pack(call_id, result or 0, 0, _CONTINUE if result is None else 0)
    fcntl.ioctl(listener, _REPLY, response)
