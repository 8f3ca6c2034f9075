"""All that depends on the operating system. Linux reads /proc. The fallbacks are for development on macOS."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

LINUX: Final = sys.platform.startswith("linux")
_MAX_SOCKET_PATH_BYTES: Final = 107
# The manager's queue can be full, as when a boot opens hundreds of runs, and a lost READY=1 fails the start.
_NOTIFY_WAIT_S: Final = 5.0
_PR_SET_PDEATHSIG: Final = 1
_PR_SET_DUMPABLE: Final = 4
_PR_SET_NO_NEW_PRIVS: Final = 38
# `env_start` and `env_end` of proc_pid_stat(5), counted from the field after the command's name.
_ENVIRONMENT_BOUNDS: Final = slice(47, 49)


class Process(NamedTuple):
    pid: int
    group: int
    started: str  # With the pid and the boot id, this never names another process.
    zombie: bool


@functools.cache
def boot_id() -> str:
    if LINUX:
        return _read("/proc/sys/kernel/random/boot_id").decode().strip()
    return _output("sysctl", "-n", "kern.bootsessionuuid").strip()


def process(pid: int) -> Process | None:
    if not LINUX:
        return next(_listed_by_ps("-p", str(pid)), None)
    # The command's name comes in brackets, and may itself hold brackets and spaces.
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if not fields:
        return None
    # A main thread that has exited shows as a zombie while the other threads still run.
    zombie = fields[0] in b"ZX" and int(fields[17]) <= 1
    return Process(pid, int(fields[2]), fields[19].decode(), zombie)


def live_processes() -> list[Process]:
    found = (process(int(name)) for name in os.listdir("/proc") if name.isdigit()) if LINUX else _listed_by_ps("-A")
    return [each for each in found if each and not each.zombie]


def session_stamp(pid: int) -> str:
    """Tells a process's session from any other since boot. Empty where the kernel keeps no such number."""
    return _read(f"/proc/{pid}/autogroup").decode().partition(" ")[0]


def environment(pid: int) -> list[bytes]:
    """The `NAME=value` pairs that a process was started with, where we may read them."""
    return _read(f"/proc/{pid}/environ").split(b"\0")


def hide_from_children() -> None:
    """Keep processes of the same user out of our /proc entry, where keys and the token can be read."""
    _prctl(_PR_SET_DUMPABLE, 0)


def blank_in_proc(is_secret: Callable[[str, str], bool]) -> None:
    """Erase some variables' values from /proc/PID/environ, which shows the memory in which we were given them.

    `is_secret` is given a name and a value. Our own code, and children that inherit our environment, keep them all.
    """
    if not LINUX:
        return
    import ctypes

    start, end = map(int, _read("/proc/self/stat").rpartition(b")")[2].split()[_ENVIRONMENT_BOUNDS])
    for pair in ctypes.string_at(start, end - start).split(b"\0"):
        name, _, value = pair.partition(b"=")
        if value and is_secret(os.fsdecode(name), os.fsdecode(value)):
            if name in os.environb:
                os.putenv(name, os.environb[name])  # The C library now points at a copy.
            ctypes.memset(start + len(name) + 1, 0, len(value))
        start += len(pair) + 1


def die_with_parent(wanted: bool) -> None:
    """Have the kernel kill us when the thread that started us ends. Our own children do not inherit this."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL if wanted else 0)


def forbid_new_privileges() -> None:
    """For the calling thread and whatever it starts: set-uid programs gain nothing."""
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)


@contextlib.contextmanager
def socket_path(path: str) -> Iterator[str]:
    """A name for a Unix socket that fits `sockaddr_un`, however deep its directory is."""
    if not LINUX or len(os.fsencode(path)) <= _MAX_SOCKET_PATH_BYTES:
        yield path
        return
    directory, name = os.path.split(os.path.abspath(path))
    fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{fd}/{name}"
    finally:
        os.close(fd)


def notify_host(address: str | None, state: str) -> None:
    """Send one sd_notify datagram. A host that has gone is no reason to stop."""
    if address:
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.settimeout(_NOTIFY_WAIT_S)
            # Only a connected socket can wait for room.
            channel.connect("\0" + address[1:] if address[0] == "@" else address)
            channel.send(state.encode())


def sync_path(path: str | os.PathLike[str]) -> None:
    """Flush a file, or a directory's names, to the disk."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def _prctl(option: int, value: int) -> None:
    if LINUX:
        import ctypes

        if ctypes.CDLL(None, use_errno=True).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
            raise OSError(ctypes.get_errno(), "prctl failed")


def _output(*command: str) -> str:
    import subprocess

    return subprocess.run(command, capture_output=True, text=True, env={"PATH": "/bin:/usr/bin:/usr/sbin"}).stdout


def _listed_by_ps(*selection: str) -> Iterator[Process]:
    for line in _output("ps", *selection, "-o", "pid=", "-o", "pgid=", "-o", "state=", "-o", "lstart=").splitlines():
        pid, group, state, started = line.split(maxsplit=3)
        yield Process(int(pid), int(group), started.strip(), state.startswith("Z"))
