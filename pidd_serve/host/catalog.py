"""Which runs a host has: keeps the index and the log of names true to the directories."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import sqlite3
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Final

from pidd_serve.errors import GoneError, NotFoundError, UnavailableError
from pidd_serve.host.index import Index
from pidd_serve.host.names import NameLog
from pidd_serve.host.survey import Survey, store_stamp, survey
from pidd_serve.limits import KIB
from pidd_serve.run import creation
from pidd_serve.run.root import Root, is_name
from pidd_serve.util import clock, logs, system

# Many stores are read in batches this large, so that the read of a run that has just parked is not kept waiting.
_BATCH: Final = 32
# What a new run takes, with its log.
_LEAST_FREE_BYTES: Final = 256 * KIB


class Catalog:
    def __init__(self, root: Root, attended: Container[str], on_saved: Callable[[], object]) -> None:
        """`attended` has the runs that an instance, or the wait for one, is seeing to."""
        self.root, self._attended, self._on_saved = root, attended, on_saved
        # One thread, so that surveys are saved in the order in which they were made.
        self._reader = ThreadPoolExecutor(1, "pidd-survey")
        self._logging = asyncio.Lock()
        self._unlogged: dict[str, bool] = {}
        self._listed_at: int | None = None
        with self.writing():
            self.index, self._names = Index(root.index), NameLog(root.names)

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)
        self.index.close()
        self._names.close()

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            raise UnavailableError(f"Cannot write to {self.root.dir}: {cause}. Check the disk and the owner.") from None

    # Names

    def exists(self, name: str) -> bool:
        """Raises for a deleted run. A run that somebody has put into the directory counts."""
        standing = self.index.standing(name)
        if standing == "deleted":
            raise deleted_error(name)
        return standing == "known" or bool(store_stamp(self.root.runs / name))

    def require(self, name: str) -> None:
        if not self.exists(name):
            raise self.unknown_error(name)

    def unknown_error(self, name: str) -> NotFoundError:
        return NotFoundError(f"There is no run {name!r}. A submit creates one, and so does PUT /runs/{name}.")

    def problem(self) -> str | None:
        """Why no run could be opened now, in words that anybody may read."""
        try:
            disk = os.statvfs(self.root.runs)
            if disk.f_blocks and (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize < _LEAST_FREE_BYTES:
                return "its disk is full"
            self.check_writable()
        except (OSError, UnavailableError):
            return "it cannot write to its directory"
        return None

    def check_writable(self) -> None:
        with self.writing():
            self.index.restore_files()
            self.index.touch()

    async def mark(self, name: str) -> None:
        """Write down that an instance is about to start, so that a crash cannot lose the work that it takes."""
        with self.writing():
            self.index.restore_files()
            await self.index.mark_durably(name)

    async def log(self, deleted: Mapping[str, bool]) -> None:
        """Record runs as deleted or as created. Those that come during one sync share the next."""
        self._unlogged |= deleted
        async with self._logging:
            # Ours have gone with an earlier batch, unless that failed.
            wanted = {name: "deleted" if gone else "known" for name, gone in deleted.items()}
            if all(self.index.standing(name) == standing for name, standing in wanted.items()):
                for name in deleted:
                    self._unlogged.pop(name, None)
                return
            batch, self._unlogged = {**self._unlogged, **deleted}, {}
            with self.writing():
                await self._names.add(batch)
                self.index.take_names(batch, self._names.size)

    async def forget(self, names: Iterable[str]) -> None:
        """For names that a peer has taken over."""
        async with self._logging:
            with self.writing():
                await self._names.add(batch := dict.fromkeys(names))
                self.index.take_names(batch, self._names.size)

    async def remove(self, name: str) -> None:
        """Delete a run that has no instance. Once it is in the trash, the next start would finish the job."""
        doomed = self.root.trash / name

        def discard() -> None:
            self.root.trash.mkdir(0o700, exist_ok=True)
            if os.path.lexists(self.root.runs / name):
                if os.path.lexists(doomed):
                    creation.remove(doomed)
                os.rename(self.root.runs / name, doomed)
                system.sync_path(self.root.trash)
                system.sync_path(self.root.runs)
            # Emptied first, since on a full disk the log needs the space.
            for each in doomed.iterdir() if doomed.is_dir() and not doomed.is_symlink() else ():
                creation.remove(each)

        def finish() -> None:
            if os.path.lexists(doomed):
                creation.remove(doomed)
                system.sync_path(self.root.trash)

        with self.writing():
            await asyncio.to_thread(discard)
            await self.log({name: True})
            await asyncio.to_thread(finish)

    async def catch_up(self) -> None:
        """At the start: bring the index level with the log of names, and finish the deletions that were cut."""
        with self.writing():
            read = self.index.names_read()
            if read > self._names.size:  # The log has been lost, and the index remembers it.
                self._names.read(0)
                standings = self.index.standings().items()
                await self._names.add({name: each == "deleted" for name, each in standings})
                read = self._names.size
            self.index.take_names(self._names.read(read), self._names.size)
            for name in filter(is_name, os.listdir(self.root.trash)):
                await self.remove(name)

    # Surveys

    async def read(self, names: Iterable[str], *, live: bool = False) -> dict[str, Survey]:
        """Save the result before the next `await`, to keep the order."""

        def work() -> dict[str, Survey]:
            return {name: survey(self.root.run(name), attended=live) for name in names}

        return await asyncio.get_running_loop().run_in_executor(self._reader, work)

    async def until_read(self) -> None:
        """Wait for the surveys that have begun."""
        await self.read([])

    def save(self, surveys: Mapping[str, Survey], unmark: Iterable[str] = ()) -> None:
        with self.writing():
            self.index.save(surveys, unmark)
        self._on_saved()

    async def refresh(self, names: Iterable[str], *, live: bool = False) -> bool:
        """Returns whether all was saved. On a full disk an older list is of more use than none."""
        try:
            for batch in _batches(names):
                self.save(await self.read(batch, live=live))
        except UnavailableError as error:
            logs.warning("index not updated", cause=error.message)
            return False
        return True

    async def settle(self, names: Iterable[str]) -> None:
        """Survey marked runs that no process holds, and clear their marks."""
        for batch in _batches(names):
            found = {name: with_doubt(each) for name, each in (await self.read(batch)).items()}
            found = {name: each for name, each in found.items() if name not in self._attended}
            self.save(found, found)

    async def compare_directory(self) -> None:
        """Notice the runs that were put into the directory, or taken out, behind our back."""
        try:
            changed_at = os.stat(self.root.runs).st_mtime_ns
            if changed_at == self._listed_at:
                return
            present = set(await asyncio.to_thread(os.listdir, self.root.runs))
        except FileNotFoundError:
            changed_at, present = None, set()
        stamps = self.index.stamps()
        strangers = [name for name in present - stamps.keys() if is_name(name) and name not in self._attended]
        await self.adopt(name for name in strangers if self.index.standing(name) != "deleted")
        if await self.refresh([name for name, stamp in stamps.items() if bool(stamp) != (name in present)]):
            self._listed_at = changed_at

    async def adopt(self, names: Iterable[str]) -> None:
        """Make runs known, if they have a store."""
        if found := [name for name in names if store_stamp(self.root.runs / name)]:
            await self.log(dict.fromkeys(found, False))
            await self.settle(found)


def with_doubt(found: Survey) -> Survey:
    """A store that is there but cannot be read may have work, so it is tried until it opens."""
    return found._replace(wake_at=clock.now_ms()) if found.stamp and found.updated_at is None else found


def deleted_error(name: str) -> GoneError:
    return GoneError(f"The run {name!r} was deleted. PUT /runs/{name} makes a new one of that name.")


def _batches(names: Iterable[str]) -> Iterator[list[str]]:
    rest = iter(names)
    return iter(lambda: list(itertools.islice(rest, _BATCH)), [])
