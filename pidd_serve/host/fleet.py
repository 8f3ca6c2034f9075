"""All the runs of a host: finds the object for a name, wakes runs at their deadlines, and recovers after a crash."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Final

from pidd_serve.access.grants import ROOT
from pidd_serve.errors import ConflictError, ParkingError, PiddError, UnavailableError, UsageError
from pidd_serve.host.catalog import Catalog
from pidd_serve.host.code import Code
from pidd_serve.host.fork_launch import ForkLaunch, Request
from pidd_serve.host.hosted_run import HostedRun, Shared
from pidd_serve.host.post_office import PostOffice
from pidd_serve.host.room import Room
from pidd_serve.host.supervisor import clear_up
from pidd_serve.host.survey import is_held, store_stamp
from pidd_serve.host.totals import Totals
from pidd_serve.options import Options
from pidd_serve.run.fork import fork_run
from pidd_serve.run.root import Root
from pidd_serve.util import clock, logs
from pidd_serve.util.tasks import Tasks, resolve
from pidd_serve.util.timers import Timers

# When many deadlines fall together, only so many of their runs queue for an instance ahead of a client's.
_DUE_AT_ONCE: Final = 16
_RETRY_S: Final = 1.0
# Nothing announces the exit of a process that is not our child.
_ORPHAN_LOOK_S: Final = 0.2
_STATUS: Final = Request("GET", "/status", b"", [], b"", tuple(ROOT))


class Fleet:
    def __init__(self, root: Root, options: Options, tokens: tuple[str, ...], code: Code, max_live: int) -> None:
        self._runs: dict[str, HostedRun] = {}
        self.options = options
        self.catalog = Catalog(root, self, self._look_at_deadlines)
        self.room, self.totals, self.tasks = Room(max_live), Totals(), Tasks()
        self.post_office = PostOffice(self.catalog, options, self.tasks, self.__contains__, max_live)
        self._shared = Shared(options, tokens, self.catalog, code, self.room, self.totals, self.tasks, self.post_office)
        self._supervised: set[HostedRun] = set()
        self._woken: set[HostedRun] = set()  # By a deadline, and still without an instance.
        self._timers = Timers(clock.Clock())
        self._serving = False
        # Done once the index has been checked against the stores that a crash may have left ahead of it.
        self.recovered: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def __contains__(self, name: object) -> bool:
        """Whether a supervisor is seeing to that run."""
        run = self._runs.get(str(name))
        return run is not None and run.life is not None

    def start(self) -> None:
        self._serving = True
        self.tasks.start(self._recover())
        self._look_at_deadlines()

    def stop(self) -> None:
        """Drain every instance and start no other. A second call skips the wait."""
        self._serving = False
        self._timers.clear()
        resolve(self.recovered, None)
        for run in list(self._runs.values()):
            run.stop()

    async def close(self) -> None:
        """Call it after `stop`."""
        await asyncio.gather(*(run.life for run in self._runs.values() if run.life), return_exceptions=True)
        for run in list(self._runs.values()):
            run.mirror.end("parking")

    def hold(self, name: str) -> HostedRun:
        """The one object for that run. The caller must `release` it."""
        if not self._serving:
            raise ParkingError("The host is stopping. Send the same request again; the next one will answer it.")
        run = self._runs.get(name)
        if run is None:
            run = self._runs[name] = HostedRun(name, self._shared, self._on_progress)
        run.users += 1
        return run

    def release(self, run: HostedRun) -> None:
        run.users -= 1
        self._drop_if_unused(run)

    @contextlib.contextmanager
    def holding(self, name: str) -> Iterator[HostedRun]:
        run = self.hold(name)
        try:
            yield run
        finally:
            self.release(run)

    def instances(self) -> Iterator[tuple[HostedRun, ForkLaunch]]:
        return ((run, run.live) for run in list(self._supervised) if run.live and run.live.started)

    def problem(self) -> str | None:
        """Why no run could be opened now."""
        return self.catalog.problem() if self._serving else "it is stopping"

    def streams(self) -> int:
        return sum(run.mirror.readers for run in self._runs.values())

    # Making and removing runs

    async def create(self, name: str, source: str | None) -> None:
        """It does nothing to a run that exists."""
        with self.holding(name) as run:
            if self.catalog.index.standing(name) == "known":
                return
            if source is None:
                (await run.send(_STATUS)).close()  # An instance creates it, since the app's seed has to run.
                if self.catalog.index.standing(name) != "known":
                    raise UnavailableError("The run is still being created. Send the request again.")
                return
            self.catalog.require(source)
            await self.create_as_copy(name, functools.partial(self.fork, source))

    async def create_as_copy(self, name: str, copy_to: Callable[[Path], Awaitable[None]]) -> None:
        with self.holding(name) as run:
            if self.catalog.index.standing(name) == "known":
                return
            async with run.paused(cut=False):
                if not store_stamp(self.catalog.root.runs / name):
                    await copy_to(self.catalog.root.runs / name)
                await self.catalog.adopt([name])

    async def delete(self, name: str) -> None:
        self.catalog.require(name)
        with self.holding(name) as run:
            await run.delete()
        logs.info("run deleted", run=name)

    async def fork(self, source: str, target: Path) -> None:
        with self.holding(source) as original:
            async with original.paused(cut=False):
                self.catalog.require(source)
                await forked(self.catalog.root.runs / source, target)

    # Deadlines. The index keeps them in order, so one timer serves all runs.

    def _look_at_deadlines(self) -> None:
        self._timers.clear()
        if not self._serving:
            return
        try:
            with self.catalog.writing():
                room = _DUE_AT_ONCE - len(self._woken)
                for name, due in self.catalog.index.deadlines(room):
                    if due > clock.now_ms():
                        self._timers.add(due, self._look_at_deadlines)
                        return
                    self.catalog.index.mark(name)
                    self._wake(name)
                    self._timers.add(due, self._look_at_deadlines)
        except PiddError as error:
            logs.warning("deadlines wait", cause=error.message)
            self._timers.add(clock.after_ms(clock.now_ms(), _RETRY_S), self._look_at_deadlines)

    def _wake(self, name: str) -> None:
        with self.holding(name) as run:
            if run.life is None:
                self._woken.add(run)
            run.wake()

    def _on_progress(self, run: HostedRun) -> None:
        self._supervised.add(run) if run.life else self._supervised.discard(run)
        self._drop_if_unused(run)
        if run in self._woken:
            self._woken.remove(run)
            self._look_at_deadlines()

    def _drop_if_unused(self, run: HostedRun) -> None:
        if not (run.users or run.life):
            del self._runs[run.name]

    # The start

    async def _recover(self) -> None:
        """Read the stores of the runs that were live when the last host ended. Those with work then fall due."""
        marked = self.catalog.index.marked()
        while self._serving:
            try:
                marked = await self._settle_free(marked)
                await self.catalog.compare_directory()
                pause = _ORPHAN_LOOK_S
            except PiddError as error:
                logs.warning("recovery waits", cause=error.message)
                pause = _RETRY_S
            resolve(self.recovered, None)
            if not marked and pause == _ORPHAN_LOOK_S:
                return
            await asyncio.sleep(pause)

    async def _settle_free(self, names: list[str]) -> list[str]:
        """Returns the runs that are still held, by instances that are draining after their host was killed."""
        catalog, root = self.catalog, self.catalog.root

        def look() -> tuple[set[str], list[str]]:
            held = {name for name in names if name not in self and is_held(root.run(name))}
            return held, [name for name in names if name not in held and root.run(name).children.exists()]

        held, with_children = await asyncio.to_thread(look)
        free = [name for name in names if name not in held and name not in self]
        await catalog.settle(free)
        for name in with_children:
            if name not in self:
                await clear_up(root.run(name))
        return list(held)


async def forked(source: Path, target: Path) -> None:
    """Fork a run that has no instance. What goes wrong is raised as a request's refusal."""
    try:
        await asyncio.to_thread(fork_run, source, target)
    except PiddError as error:
        raise (ConflictError if isinstance(error, UsageError) else UnavailableError)(error.message) from None
