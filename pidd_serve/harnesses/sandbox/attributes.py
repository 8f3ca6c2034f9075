"""Keeps a confined child from changing the mode, owner, times or extended attributes of a file outside.

Landlock has no rights for those, so root's child could `chmod` /etc/shadow, and anybody's the run's store. A seccomp
filter hands each such call to a thread of ours, which opens the file, checks where it is, and makes the change on
that descriptor. The call itself never goes on, so the child gains nothing by swapping the path meanwhile.
See seccomp_unotify(2).
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import re
import select
import stat
import struct
import threading
from collections.abc import Collection, Sequence
from typing import Final, Literal, NamedTuple

from pidd_serve.harnesses.sandbox import seccomp
from pidd_serve.harnesses.sandbox.paths import is_within_any
from pidd_serve.harnesses.sandbox.syscalls import call, drop_capabilities

_RECEIVE, _REPLY, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_WAKE_ON_THIS_CPU: Final = 1
_REQUEST: Final = struct.Struct("QIIiIQ6Q")
_RESPONSE: Final = struct.Struct("QqiI")

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_MAX_PATH_BYTES, _MAX_ATTRIBUTE_BYTES = 4096, 65536
_ITS_OWN_DESCRIPTOR: Final = re.compile(rb"^/(?:proc/self|proc/thread-self|dev)/fd/")
_PR_SET_DUMPABLE: Final = 4
_CHATTR_REQUESTS: Final = (0x40086602, 0x401C5820, 0x40806685)  # SETFLAGS, FSSETXATTR and ENABLE_VERITY.


class _Form(NamedTuple):
    """A system call: the change that it makes, and how its first arguments name the file."""

    change: str
    file: Literal["path", "link", "descriptor", "at"]
    flags_at: int | None = None


_FORMS: Final = {
    "chmod": _Form("chmod", "path"),
    "fchmod": _Form("chmod", "descriptor"),
    "fchmodat": _Form("chmod", "at"),
    "fchmodat2": _Form("chmod", "at", 3),
    "chown": _Form("chown", "path"),
    "lchown": _Form("chown", "link"),
    "fchown": _Form("chown", "descriptor"),
    "fchownat": _Form("chown", "at", 4),
    "utime": _Form("utime", "path"),
    "utimes": _Form("utimes", "path"),
    "futimesat": _Form("utimes", "at"),
    "utimensat": _Form("utimensat", "at", 3),
    "setxattr": _Form("setxattr", "path"),
    "lsetxattr": _Form("setxattr", "link"),
    "fsetxattr": _Form("setxattr", "descriptor"),
    "removexattr": _Form("removexattr", "path"),
    "lremovexattr": _Form("removexattr", "link"),
    "fremovexattr": _Form("removexattr", "descriptor"),
}

RULES: Final = (
    *(seccomp.Rule(name, seccomp.ASK_US) for name in _FORMS),
    # Programs fall back from these to the older calls above.
    *(seccomp.Rule(name, seccomp.fail_with(errno.ENOSYS)) for name in ("setxattrat", "removexattrat", "file_setattr")),
    seccomp.Rule("ioctl", seccomp.ALLOW, 1, [(each, seccomp.fail_with(errno.ENOTTY)) for each in _CHATTR_REQUESTS]),
    # We could not read the arguments of a process that has made itself undumpable, so that succeeds with no effect.
    seccomp.Rule("prctl", seccomp.ALLOW, 0, [(_PR_SET_DUMPABLE, seccomp.fail_with(0))]),
)


def may_read_children() -> bool:
    """Whether we may read a child's memory, where the arguments are. Yama's two strictest settings forbid it."""
    try:
        with open("/proc/sys/kernel/yama/ptrace_scope") as setting:
            return int(setting.read()) < 2
    except OSError:
        return True


def answer_calls(listener: int, writable: Collection[str]) -> None:
    """Answer for the processes under one filter, from a new thread. It closes `listener` when the last has ended."""
    threading.Thread(target=_serve, args=(listener, writable), name="pidd-sandbox", daemon=True).start()


def _serve(listener: int, writable: Collection[str]) -> None:
    try:
        drop_capabilities()  # We act for the child, so we must be able to do no more than it could.
        forms = {number: _FORMS[name] for name, number in seccomp.numbers().items() if name in _FORMS}
        with contextlib.suppress(OSError):  # It only saves time, and is new in Linux 6.6.
            fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CPU)
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        while waiting.poll()[0][1] & select.POLLIN:
            with contextlib.suppress(FileNotFoundError, InterruptedError):  # A signal has cut the call short.
                request = bytearray(_REQUEST.size)
                fcntl.ioctl(listener, _RECEIVE, request)
                call_id, thread, _, number, _, _, *arguments = _REQUEST.unpack(request)
                failure = _Caller(thread).attempt(forms[number], arguments, writable)
                fcntl.ioctl(listener, _REPLY, _RESPONSE.pack(call_id, 0, -failure, 0))
    finally:
        os.close(listener)


class _Caller:
    """A confined thread that waits in a system call."""

    def __init__(self, thread: int) -> None:
        self._proc = b"/proc/%d" % thread

    def attempt(self, form: _Form, arguments: Sequence[int], writable: Collection[str]) -> int:
        """Make the change, if it is allowed. Returns the call's `errno`, or 0."""
        try:
            fd = self._open(form, arguments)
            try:
                file = f"/proc/self/fd/{fd}"
                found = os.fstat(fd)
                if is_within_any(os.readlink(file), writable) or not found.st_nlink:  # The second: a memfd, say.
                    self._change(form.change, file.encode(), arguments[2 if form.file == "at" else 1 :])
                elif stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode) or not form.change.startswith("utime"):
                    return errno.EACCES
                # What is left is the likes of `touch /dev/null`, which succeeds with no effect.
            finally:
                os.close(fd)
        except OSError as error:
            return error.errno or errno.EACCES
        return 0

    def _open(self, form: _Form, arguments: Sequence[int]) -> int:
        """The file that a call names. With O_PATH, since closing any other descriptor drops our locks on the store."""
        flags = 0 if form.flags_at is None else arguments[form.flags_at]
        start = _as_int(arguments[0]) if form.file in ("descriptor", "at") else _AT_FDCWD
        base = self._proc + (b"/cwd" if start == _AT_FDCWD else b"/fd/%d" % start)
        address = arguments[1 if form.file == "at" else 0]
        if form.file == "descriptor" or (not address and start != _AT_FDCWD):
            return os.open(base, os.O_PATH)
        path = self._text(address)
        if not path:
            return os.open(base if flags & _AT_EMPTY_PATH else b"", os.O_PATH)
        if path.startswith(b"/"):
            path, own = _ITS_OWN_DESCRIPTOR.subn(b"", path)
            base = self._proc + (b"/fd" if own else b"/root")
        follow = form.file != "link" and not flags & _AT_SYMLINK_NOFOLLOW
        return os.open(base + b"/" + path, os.O_PATH if follow else os.O_PATH | os.O_NOFOLLOW)

    def _change(self, change: str, file: bytes, values: Sequence[int]) -> None:
        if change == "chmod":
            os.chmod(file, values[0] & 0o7777)
        elif change == "chown":
            call("chown", file, _as_int(values[0]), _as_int(values[1]))
        elif change == "removexattr":
            os.removexattr(file, self._text(values[0]))
        elif change == "setxattr":
            if values[2] > _MAX_ATTRIBUTE_BYTES:
                raise OSError(errno.E2BIG, "too large")
            os.setxattr(file, self._text(values[0]), self._bytes(values[1], values[2]), _as_int(values[3]))
        else:
            times = self._bytes(values[0], 16 if change == "utime" else 32) if values[0] else None
            call(change, *((_AT_FDCWD, file, times, 0) if change == "utimensat" else (file, times)))

    def _text(self, address: int) -> bytes:
        text, end, _ = self._memory(address, _MAX_PATH_BYTES).partition(b"\0")
        if not end:
            raise OSError(errno.ENAMETOOLONG, "too long")
        return text

    def _bytes(self, address: int, size: int) -> bytes:
        if len(data := self._memory(address, size) if size else b"") < size:
            raise OSError(errno.EFAULT, "not all mapped")
        return data

    def _memory(self, address: int, most: int) -> bytes:
        fd = os.open(self._proc + b"/mem", os.O_RDONLY)
        try:
            return os.pread(fd, most, address)
        except (OSError, OverflowError):
            raise OSError(errno.EFAULT, "not mapped") from None
        finally:
            os.close(fd)


def _as_int(argument: int) -> int:
    """An argument of C's type `int`, which comes in the low half of a register."""
    return (argument + (1 << 31)) % (1 << 32) - (1 << 31)
