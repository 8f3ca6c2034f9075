"""What this kernel can enforce, and starting a process under it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from threading import get_native_id
from typing import NamedTuple, TypeVar

from pidd_serve.errors import UsageError
from pidd_serve.harnesses.sandbox import attributes, ipc, landlock, listener, opens, seccomp
from pidd_serve.harnesses.sandbox.syscalls import drop_capabilities
from pidd_serve.util import system

T = TypeVar("T")


class Limits(NamedTuple):
    """Where one child may go."""

    ruleset: landlock.Ruleset
    writable: Collection[str]
    tmp: str
    listed: Collection[str]  # Directories that it may list, although it may not list those beneath them.


class _Filters(NamedTuple):
    flags: int
    usual: bytes
    with_directories: bytes


class Kernel:
    """Raises `UsageError` if it has no sandbox. `gaps` lists what it cannot keep a confined child from doing."""

    def __init__(self, *, network: bool) -> None:
        try:
            self.landlock_version = landlock.version()
        except OSError as error:
            raise UsageError(
                f"Commands cannot be confined, because Landlock is not available here ({error.strerror}). Use Linux "
                "5.13 or later with Landlock on and its system calls allowed, or give --sandbox off."
            ) from None
        self.gaps = landlock.gaps(self.landlock_version)
        self._ipc = ipc.Namespace()
        rules = list(seccomp.BASIC_RULES)
        if not network:
            # Where Landlock cannot tell the child's own sockets from a proxy's outside, it gets none.
            rules += seccomp.no_network(unix_sockets=self.landlock_version >= landlock.UNIX_SOCKETS_SINCE)
        self._filters = _listening_filters(rules, self.landlock_version)
        if self._filters is None:
            self.gaps.append(
                "change the modes and times of files, and use System V IPC, outside (needs a seccomp listener)"
            )
            if self.landlock_version < landlock.TRUNCATE_SINCE:
                self.gaps.append("truncate files outside (needs that, or Linux 6.2)")
            self._filters = _tried(0, lambda _: rules)
        if self._filters is None:
            if not network:
                raise UsageError(
                    "--network off needs seccomp, which is not available here. "
                    "Allow the seccomp system call, or give --network on."
                )
            self.gaps.append("use the kernel's keyrings and lower other processes' limits (needs seccomp)")

    def confined(self, spawn: Callable[[], T], limits: Limits) -> T:
        """Call `spawn`, so that the process which it starts is confined."""
        filters = self._filters
        handlers = (
            attributes.handlers(limits.writable)
            | opens.Opens(limits.tmp, limits.writable, limits.listed).handlers()
            | self._ipc.handlers()
        )
        # Started first, since a thread that a confined one starts is confined too.
        handed = listener.start(handlers, self._ipc.entered()) if filters and filters.flags else SimpleQueue()

        def confine_and_spawn() -> T:
            drop_capabilities()
            limits.ruleset.restrict_this_thread()
            if filters:
                program = filters.with_directories if limits.listed else filters.usual
                handed.put(seccomp.filter_this_thread(program, filters.flags))
            return spawn()

        try:
            return without_new_privileges(confine_and_spawn)
        finally:
            handed.put(None)


def without_new_privileges(work: Callable[[], T]) -> T:
    """Limits stick to the thread that sets them and pass to what it starts, so `work` gets a thread of its own."""

    def restricted() -> tuple[T, int]:
        system.forbid_new_privileges()
        return work(), get_native_id()

    with ThreadPoolExecutor(1) as pool:
        result, thread = pool.submit(restricted).result()
    # The thread shares the child's sandbox, so the child could signal us through it. It outlives its join by a few
    # microseconds, and the kernel does not announce its end.
    while system.LINUX and os.path.exists(f"/proc/self/task/{thread}"):
        time.sleep(0)
    return result


def _listening_filters(rules: Sequence[seccomp.Rule], landlock_version: int) -> _Filters | None:
    """A process can be under only one filter that has a listener, and some container runtimes use theirs."""
    if not listener.may_read_children():
        return None
    flags = seccomp.NEW_LISTENER | (seccomp.WAIT_KILLABLE if landlock_version >= landlock.IN_LINUX_5_19 else 0)
    truncating = attributes.TRUNCATE_RULES if landlock_version < landlock.TRUNCATE_SINCE else ()
    return _tried(
        flags,
        lambda directories: [*rules, *attributes.RULES, *truncating, *ipc.RULES, *opens.rules(directories=directories)],
    )


def _tried(flags: int, rules: Callable[[bool], Sequence[seccomp.Rule]]) -> _Filters | None:
    """The filters for these rules, without and with directories, if the kernel takes them."""
    try:
        filters = _Filters(flags, seccomp.compiled(rules(False)), seccomp.compiled(rules(True)))
        fd = without_new_privileges(lambda: seccomp.filter_this_thread(filters.usual, flags))
    except OSError:
        return None
    if flags:
        os.close(fd)
    return filters
