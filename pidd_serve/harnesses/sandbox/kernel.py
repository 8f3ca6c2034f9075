"""What this kernel can enforce, and starting a process under it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import get_native_id
from typing import TypeVar

from pidd_serve.errors import UsageError
from pidd_serve.harnesses.sandbox import attributes, landlock, seccomp
from pidd_serve.harnesses.sandbox.syscalls import drop_capabilities
from pidd_serve.util import system

T = TypeVar("T")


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
        rules = list(seccomp.BASIC_RULES)
        if not network:
            # Where Landlock cannot tell the child's own sockets from a proxy's outside, it gets none.
            rules.append(seccomp.no_network(unix_sockets=self.landlock_version >= landlock.UNIX_SOCKETS_SINCE))
        # A process can be under only one filter that has a listener, and some container runtimes use theirs.
        self._filter = _tried([*rules, *attributes.RULES], listen=True) if attributes.may_read_children() else None
        self._listens = self._filter is not None
        if not self._listens:
            self.gaps.append("change the modes and times of files outside (needs a seccomp listener)")
            self._filter = _tried(rules, listen=False)
        if self._filter is None:
            if not network:
                raise UsageError(
                    "--network off needs seccomp, which is not available here. "
                    "Allow the seccomp system call, or give --network on."
                )
            self.gaps.append("use the kernel's keyrings and lower other processes' limits (needs seccomp)")

    def confined(self, spawn: Callable[[], T], ruleset: landlock.Ruleset, writable: Collection[str]) -> T:
        """Call `spawn`, so that the process which it starts is confined."""
        listeners: list[int] = []

        def confine_and_spawn() -> T:
            drop_capabilities()
            ruleset.restrict_this_thread()
            if self._filter and (listener := seccomp.filter_this_thread(self._filter, listen=self._listens)):
                listeners.append(listener)
            return spawn()

        try:
            return without_new_privileges(confine_and_spawn)
        finally:
            for listener in listeners:
                attributes.answer_calls(listener, writable)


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


def _tried(rules: Sequence[seccomp.Rule], *, listen: bool) -> bytes | None:
    """The filter for these rules, if the kernel takes it."""
    try:
        program = seccomp.compiled(rules)
        listener = without_new_privileges(lambda: seccomp.filter_this_thread(program, listen=listen))
    except OSError:
        return None
    if listen:
        os.close(listener)
    return program
