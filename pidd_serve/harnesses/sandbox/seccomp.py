"""The seccomp filter, for what Landlock does not cover. See seccomp(2)."""

from __future__ import annotations

import ctypes
import errno
import itertools
import os
import socket
import struct
from collections.abc import Sequence
from typing import Final, NamedTuple

from pidd_serve.harnesses.sandbox.syscalls import call


class _Machine(NamedTuple):
    audit_arch: int
    numbers: dict[str, int]


# System calls since Linux 5.1 have the same number everywhere.
_COMMON: Final = {
    "io_uring_setup": 425, "openat2": 437, "fchmodat2": 452, "setxattrat": 463, "removexattrat": 466,
    "file_setattr": 469,
}  # fmt: skip
_X86_64: Final = _COMMON | {
    "ioctl": 16, "socket": 41, "chmod": 90, "fchmod": 91, "chown": 92, "fchown": 93, "lchown": 94, "utime": 132,
    "prctl": 157, "setxattr": 188, "lsetxattr": 189, "fsetxattr": 190, "removexattr": 197, "lremovexattr": 198,
    "fremovexattr": 199, "utimes": 235, "add_key": 248, "request_key": 249, "keyctl": 250, "fchownat": 260,
    "futimesat": 261, "fchmodat": 268, "utimensat": 280, "prlimit64": 302, "seccomp": 317,
    "open": 2, "link": 86, "unlink": 87, "openat": 257, "socketpair": 53, "truncate": 76,
    "shmget": 29, "shmat": 30, "shmctl": 31, "semget": 64, "semop": 65, "semctl": 66, "msgget": 68, "msgsnd": 69,
    "msgrcv": 70, "msgctl": 71, "semtimedop": 220, "mq_open": 240, "mq_unlink": 241,
}  # fmt: skip
_GENERIC: Final = _COMMON | {
    "setxattr": 5, "lsetxattr": 6, "fsetxattr": 7, "removexattr": 14, "lremovexattr": 15, "fremovexattr": 16,
    "ioctl": 29, "fchmod": 52, "fchmodat": 53, "fchownat": 54, "fchown": 55, "utimensat": 88, "prctl": 167,
    "socket": 198, "add_key": 217, "request_key": 218, "keyctl": 219, "prlimit64": 261, "seccomp": 277,
    "unlinkat": 35, "linkat": 37, "openat": 56, "socketpair": 199, "truncate": 45,
    "mq_open": 180, "mq_unlink": 181, "msgget": 186, "msgctl": 187, "msgrcv": 188, "msgsnd": 189, "semget": 190,
    "semctl": 191, "semtimedop": 192, "semop": 193, "shmget": 194, "shmctl": 195, "shmat": 196,
}  # fmt: skip
_MACHINES: Final = {
    "x86_64": _Machine(0xC000003E, _X86_64),
    "aarch64": _Machine(0xC00000B7, _GENERIC),
    "riscv64": _Machine(0xC00000F3, _GENERIC),
}

ALLOW: Final = 0x7FFF0000
ASK_US: Final = 0x7FC00000  # The call waits until the holder of the filter's listener has answered for it.
_ERRNO: Final = 0x00050000
_SET_MODE_FILTER: Final = 1
NEW_LISTENER: Final = 1 << 3
# Once we have taken a call, no signal makes the child repeat what we may already have done. New in Linux 5.19.
WAIT_KILLABLE: Final = 1 << 5

# Classic BPF: the operations, and where the fields of `struct seccomp_data` are.
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_AT, _ARCH_AT, _ARGUMENTS_AT = 0, 4, 16
_X32_CALLS: Final = 0x40000000
_SOCKET_TYPE_MASK: Final = 0xF


def fail_with(number: int) -> int:
    return _ERRNO | number


class Rule(NamedTuple):
    """What becomes of a system call. The first rule that applies decides, and with none the call is allowed.

    With `values`, the rule applies only if that `argument` is one of them, once `mask` has been laid over it.
    """

    name: str
    action: int
    argument: int = 0
    values: Sequence[int] = ()
    mask: int = 0xFFFFFFFF


BASIC_RULES: Final = (
    # The kernel's keyrings hold the user's credentials.
    *(Rule(name, fail_with(errno.ENOSYS)) for name in ("add_key", "request_key", "keyctl")),
    # A ring opens sockets and changes files with no system call for this filter to see.
    Rule("io_uring_setup", fail_with(errno.ENOSYS)),
    # Landlock refuses to open a POSIX message queue, but only once it is made, and lets any be removed.
    *(Rule(name, fail_with(errno.EACCES)) for name in ("mq_open", "mq_unlink")),
    # Lowering another process's limits would kill it as surely as a signal.
    Rule("prlimit64", ALLOW, 0, [0]),
    Rule("prlimit64", fail_with(errno.EPERM)),
)


def no_network(*, unix_sockets: bool) -> list[Rule]:
    refuse = fail_with(errno.EACCES)
    if unix_sockets:
        first = Rule("socket", ALLOW, 0, [socket.AF_UNIX])
    else:  # One of a pair of datagram sockets can still send to any address. A raw one is the same thing.
        first = Rule("socketpair", refuse, 1, [socket.SOCK_DGRAM, socket.SOCK_RAW], _SOCKET_TYPE_MASK)
    return [first, Rule("socket", refuse), Rule("socketpair", ALLOW, 0, [socket.AF_UNIX]), Rule("socketpair", refuse)]


def numbers() -> dict[str, int]:
    """This machine's numbers for the system calls that a rule may name."""
    return _machine().numbers


def compiled(rules: Sequence[Rule]) -> bytes:
    """Raises `OSError` on a machine whose system calls we do not know."""
    machine = _machine()
    # A program for another architecture, such as a 32-bit one, has other numbers and would slip past every rule.
    foreign = _step(_RETURN, fail_with(errno.ENOSYS))
    steps = [_step(_LOAD, _ARCH_AT), _step(_IF_EQUAL, machine.audit_arch, skip_if_so=1), foreign]
    steps += [_step(_LOAD, _NUMBER_AT), _step(_IF_AT_LEAST, _X32_CALLS, skip_if_not=1), foreign]
    for rule in (each for each in rules if each.name in machine.numbers):
        body = [_step(_RETURN, rule.action)]
        if rule.values:
            tests = [[_step(_IF_EQUAL, value, skip_if_not=1), *body] for value in rule.values]
            argument = [_step(_LOAD, _ARGUMENTS_AT + 8 * rule.argument), _step(_AND, rule.mask)]
            body = [*argument, *itertools.chain(*tests), _step(_LOAD, _NUMBER_AT)]
        steps += [_step(_IF_EQUAL, machine.numbers[rule.name], skip_if_not=len(body)), *body]
    return b"".join([*steps, _step(_RETURN, ALLOW)])


def filter_this_thread(program: bytes, flags: int = 0) -> int:
    """For good. The thread must have `no_new_privs`. With `NEW_LISTENER`, returns the listener's descriptor."""
    steps = ctypes.create_string_buffer(program, len(program))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(steps))
    return call("syscall", numbers()["seccomp"], _SET_MODE_FILTER, flags, header)


def _machine() -> _Machine:
    name = os.uname().machine
    if name not in _MACHINES or struct.calcsize("P") != 8:
        raise OSError(errno.ENOSYS, f"there is no filter for this Python on {name}")
    return _MACHINES[name]


def _step(operation: int, value: int, *, skip_if_so: int = 0, skip_if_not: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_so, skip_if_not, value)
