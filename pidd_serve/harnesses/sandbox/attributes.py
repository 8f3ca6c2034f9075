"""Keeps a confined child from changing the mode, owner, times or extended attributes of a file outside.

Landlock has no rights for those, so root's child could `chmod` /etc/shadow, and anybody's the run's store. A seccomp
filter hands each such call to a thread of ours, which opens the file, checks where it is, and makes the change on
that descriptor. The call itself never goes on, so the child gains nothing by swapping the path meanwhile.
"""

from __future__ import annotations

import errno
import functools
import os
import re
import stat
from collections.abc import Collection, Sequence
from typing import Final, Literal, NamedTuple

from pidd_serve.harnesses.sandbox import seccomp
from pidd_serve.harnesses.sandbox.listener import AT_FDCWD, Caller, Handler, as_int
from pidd_serve.harnesses.sandbox.paths import is_within_any
from pidd_serve.harnesses.sandbox.syscalls import call

_AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = 0x100, 0x1000
_MAX_ATTRIBUTE_BYTES: Final = 65536
_ITS_OWN_DESCRIPTOR: Final = re.compile(rb"^/(?:proc/self|proc/thread-self|dev)/fd/")
_PR_SET_DUMPABLE: Final = 4
_CHATTR_REQUESTS: Final = (0x40086602, 0x401C5820, 0x40806685)  # SETFLAGS, FSSETXATTR and ENABLE_VERITY.


class _Form(NamedTuple):
    """A system call: the change that it makes, and how its first arguments name the file."""

    change: str
    file: Literal["path", "link", "descriptor", "at"]
    flags_at: int | None = None


_FORMS: Final = {
    "truncate": _Form("truncate", "path"),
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
    *(seccomp.Rule(name, seccomp.ASK_US) for name in _FORMS if name != "truncate"),
    # Programs fall back from these to the older calls above.
    *(seccomp.Rule(name, seccomp.fail_with(errno.ENOSYS)) for name in ("setxattrat", "removexattrat", "file_setattr")),
    seccomp.Rule("ioctl", seccomp.fail_with(errno.ENOTTY), 1, _CHATTR_REQUESTS),
    # We could not read the arguments of a process that has made itself undumpable, so that succeeds with no effect.
    seccomp.Rule("prctl", seccomp.fail_with(0), 0, [_PR_SET_DUMPABLE]),
)
# For a Landlock that has no right to truncate. It judges an open by its access mode alone, whatever O_TRUNC says.
_EMPTIES_WITHOUT_WRITING: Final = (os.O_TRUNC | os.O_RDONLY, os.O_TRUNC | os.O_ACCMODE)
TRUNCATE_RULES: Final = (
    seccomp.Rule("truncate", seccomp.ASK_US),
    *(
        seccomp.Rule(name, seccomp.fail_with(errno.EACCES), at, _EMPTIES_WITHOUT_WRITING, os.O_TRUNC | os.O_ACCMODE)
        for name, at in (("open", 1), ("openat", 2))
    ),
    seccomp.Rule("openat2", seccomp.fail_with(errno.ENOSYS)),  # Its flags are in memory, where no filter sees them.
)


def handlers(writable: Collection[str]) -> dict[str, Handler]:
    return {name: functools.partial(_attempt, form, writable) for name, form in _FORMS.items()}


def _attempt(form: _Form, writable: Collection[str], caller: Caller, arguments: Sequence[int]) -> int:
    """Make the change, if it is allowed."""
    fd = _open(caller, form, arguments)
    try:
        caller.confirm()
        file = f"/proc/self/fd/{fd}"
        found = os.fstat(fd)
        if is_within_any(os.readlink(file), writable) or not found.st_nlink:  # The second: a memfd, say.
            _change(caller, form.change, file.encode(), arguments[2 if form.file == "at" else 1 :])
        elif stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode) or not form.change.startswith("utime"):
            raise OSError(errno.EACCES, "outside the sandbox")
        # What is left is the likes of `touch /dev/null`, which succeeds with no effect.
    finally:
        os.close(fd)
    return 0


def _open(caller: Caller, form: _Form, arguments: Sequence[int]) -> int:
    """The file that a call names. With O_PATH, since closing any other descriptor drops our locks on the store."""
    flags = 0 if form.flags_at is None else arguments[form.flags_at]
    start = as_int(arguments[0]) if form.file in ("descriptor", "at") else AT_FDCWD
    base = caller.proc + (b"/cwd" if start == AT_FDCWD else b"/fd/%d" % start)
    address = arguments[1 if form.file == "at" else 0]
    if form.file == "descriptor" or (not address and start != AT_FDCWD):
        return os.open(base, os.O_PATH)
    path = caller.text(address)
    if not path:
        return os.open(base if flags & _AT_EMPTY_PATH else b"", os.O_PATH)
    if path.startswith(b"/"):
        path, own = _ITS_OWN_DESCRIPTOR.subn(b"", path)
        base = caller.proc + (b"/fd" if own else b"/root")
    follow = form.file != "link" and not flags & _AT_SYMLINK_NOFOLLOW
    return os.open(base + b"/" + path, os.O_PATH if follow else os.O_PATH | os.O_NOFOLLOW)


def _change(caller: Caller, change: str, file: bytes, values: Sequence[int]) -> None:
    if change == "chmod":
        os.chmod(file, values[0] & 0o7777)
    elif change == "truncate":
        call("truncate", file, values[0])
    elif change == "chown":
        call("chown", file, as_int(values[0]), as_int(values[1]))
    elif change == "removexattr":
        os.removexattr(file, caller.text(values[0]))
    elif change == "setxattr":
        if values[2] > _MAX_ATTRIBUTE_BYTES:
            raise OSError(errno.E2BIG, "too large")
        os.setxattr(file, caller.text(values[0]), caller.data(values[1], values[2]), as_int(values[3]))
    else:
        times = caller.data(values[0], 16 if change == "utime" else 32) if values[0] else None
        call(change, *((AT_FDCWD, file, times, 0) if change == "utimensat" else (file, times)))
