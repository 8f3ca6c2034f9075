"""Adopted process groups, which must not outlive their instance."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from pathlib import Path
from typing import BinaryIO, Final, NamedTuple

from pidd_serve.limits import CHILD_DEATH_WAIT_S
from pidd_serve.protocol.codec import decode, encode
from pidd_serve.util import logs, system
from pidd_serve.util.tasks import poll_until

_FIRST_PRUNE_AT: Final = 16


class AdoptedChild(NamedTuple):
    pid: int
    started: str
    boot: str
    session: str
    mark: str | None  # A `NAME=value` pair that finds descendants which have left the group.
    orphaned: bool = False  # It was found alive after its instance had died.

    def members(self, processes: list[system.Process]) -> list[system.Process]:
        """Those of `processes` that descend from this child."""
        if self.boot != system.boot_id():
            return []
        leader = system.process(self.pid)
        group = [each for each in processes if each.group == self.pid]
        # A group outlives its leader, so its number alone could belong to a later group that did the same.
        if leader.started != self.started if leader else not any(map(self._in_session, group)):
            group = []
        if leader is None and _is_running_child(self.pid):
            # Under hidepid=, as the systemd units have it, /proc omits a process that has made itself undumpable.
            group.append(system.Process(self.pid, self.pid, self.started, False))
        if self.mark:
            mark = self.mark.encode()
            group += [each for each in processes if each.pid != os.getpid() and mark in system.environment(each.pid)]
        return group

    def _in_session(self, process: system.Process) -> bool:
        return not self.session or system.session_stamp(process.pid) == self.session


def _is_running_child(pid: int) -> bool:
    try:
        return system.LINUX and os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
    except ChildProcessError:
        return False


class Children:
    """Kept in a side file, unsynced: it has to survive `kill -9`, and no child survives a power cut."""

    def __init__(self, path: Path | None) -> None:
        """With no path, nothing can be adopted: it is killed at once."""
        self._path = path
        self._lock = threading.RLock()  # Steps adopt from threads, and the watchdog kills from one.
        self._prune_at = _FIRST_PRUNE_AT
        self._closed = path is None
        self._spare: BinaryIO | None = None  # Reading /proc takes a descriptor, and an app may leak all the others.
        try:
            self._children = [AdoptedChild(*fields) for fields in decode(path.read_bytes())] if path else []
        except (FileNotFoundError, ValueError):
            self._children = []

    def adopt(self, pid: int, mark: str | None = None) -> None:
        found = system.process(pid) if type(pid) is int and pid > 1 else None
        if found is None and type(pid) is int and pid > 1:
            # A child that is quick to exit may have been reaped already, and may have left its group behind.
            found = next((each._replace(started="") for each in system.live_processes() if each.group == pid), None)
        if found is None:
            raise ValueError(f"Cannot adopt {pid!r}: there is no such process.")
        if found.group != pid or pid == os.getpgrp():
            raise ValueError(
                f"Cannot adopt {pid}: it does not lead a process group of its own. "
                "Start it with start_new_session=True."
            )
        child = AdoptedChild(pid, found.started, system.boot_id(), system.session_stamp(found.pid), mark)
        with self._lock:
            if len(self._children) >= self._prune_at:
                processes = system.live_processes()
                self._children = [each for each in self._children if each.members(processes)]
                self._prune_at = max(_FIRST_PRUNE_AT, 2 * len(self._children))
            self._children.append(child)
            try:
                if not self._closed:
                    self._save()
                    self._keep_spare()
                    return
            except OSError:
                self.kill(pid)  # Unrecorded, it could outlive us.
                raise
            self.kill(pid)

    def observe(self, pid: int | None = None) -> str:
        """The `localCheck` of a `processLoss` diagnostic."""
        if not self._select(pid):
            return "no_identifiers"
        found = any(child.orphaned for child in self._select(pid)) or self._survivors(pid)
        return "found_alive" if found else "not_observed_alive"

    def kill(self, pid: int | None = None) -> list[int]:
        """Send SIGKILL to one child's descendants, or to all. Returns those that were still alive."""
        survivors = self._survivors(pid)
        leaders = {child.pid for child in self._select(pid)}
        for process in survivors:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                # Signalling the group also catches a member that was forked since we looked.
                os.kill(-process.group if process.group in leaders else process.pid, signal.SIGKILL)
        return [process.pid for process in survivors]

    async def kill_and_wait(self, pid: int | None = None) -> list[int]:
        """Kill, wait for the deaths and forget the dead. Returns the processes that would not die."""
        if not self._select(pid):
            return []
        if survivors := await self._kill_until_dead(pid):
            return survivors
        with self._lock:
            self._replace([each for each in self._children if pid not in (None, each.pid)])
        return []

    async def kill_orphans(self) -> list[int]:
        """Kill a dead instance's children, but keep them on record, with whether they were alive, for `observe`."""
        processes = system.live_processes() if self._children else []
        alive = [child for child in self._children if child.members(processes)]
        if not alive:
            return []
        self._replace([child._replace(orphaned=True) if child in alive else child for child in self._children])
        return await self._kill_until_dead(None)

    def close(self) -> None:
        """Kill all, and from now on kill whatever is adopted. The file may be a later instance's by then."""
        with self._lock:
            self._closed = True
            self.kill()

    async def _kill_until_dead(self, pid: int | None) -> list[int]:
        return [] if await poll_until(lambda: not self.kill(pid), CHILD_DEATH_WAIT_S) else self.kill(pid)

    def _replace(self, children: list[AdoptedChild]) -> None:
        self._children = children
        try:
            self._save()
        except OSError as error:
            logs.warning("children file not updated", cause=error.strerror)

    def _select(self, pid: int | None) -> list[AdoptedChild]:
        with self._lock:
            return [child for child in self._children if pid in (None, child.pid)]

    def _survivors(self, pid: int | None) -> list[system.Process]:
        with self._lock:
            children, spare, self._spare = self._select(pid), self._spare, None
            if spare:
                spare.close()
            processes = system.live_processes() if children else []
            members = [member for child in children for member in child.members(processes)]
            if spare and not self._closed:
                self._keep_spare()
            return members

    def _keep_spare(self) -> None:
        with contextlib.suppress(OSError):
            self._spare = self._spare or open(os.devnull, "rb", buffering=0)  # noqa: SIM115

    def _save(self) -> None:
        if self._closed or self._path is None:
            return
        if not self._children:
            self._path.unlink(missing_ok=True)
            return
        draft = self._path.with_suffix(".new")
        draft.write_text(encode(self._children))
        draft.replace(self._path)
