"""Opening a claimed run as its next generation, and releasing it."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TypeAlias

from pidd_serve.errors import AppError, FencedError, HeldError
from pidd_serve.options import StrPath
from pidd_serve.protocol.codec import describe
from pidd_serve.run import creation
from pidd_serve.run.children import Children
from pidd_serve.run.copies import Cause, Evidence
from pidd_serve.run.layout import Layout
from pidd_serve.run.lock import DirectoryLock
from pidd_serve.run.record import this_holder
from pidd_serve.run.run import Run
from pidd_serve.run.state import OpenRun
from pidd_serve.run.witness import Progress, Witness, mark_restored
from pidd_serve.store import outside, schema
from pidd_serve.store.rows import Request
from pidd_serve.store.tx import Tx
from pidd_serve.store.writer import Store
from pidd_serve.util.clock import Clock

RunCallback: TypeAlias = Callable[[Run], Awaitable[object]]


class RunClaim:
    """One process's claim on a run, from locking its directory to releasing it."""

    def __init__(self, dir: StrPath) -> None:
        self._layout = Layout(dir)
        self._lock = DirectoryLock(self._layout)
        self._store: Store | None = None
        self._witness = Witness(self._layout)
        self._entered = False
        self.restored: Cause | None = None  # Why this open is a restore, if it is one.
        self.children: Children | None = None
        self.local_check = "not_checked"  # What was seen of the last instance's children, before they were killed.

    async def prepare(
        self, seed: RunCallback | None, id: str | None, from_dir: StrPath | None, clock: Clock
    ) -> OpenRun:
        """Create the run if it is new, clear up after its last instance, and connect to its store."""
        layout = self._layout
        with _writing_to(layout):
            evidence, self.restored = _examine(layout)
            children = self.children = await _without_orphans(layout)
            self.local_check = children.observe()
            await children.kill_and_wait()
            if layout.has_run():
                # SQLite would open it for reading, and leave a read-only log that outlasts the remedy.
                if not os.access(layout.store, os.W_OK):
                    raise PermissionError(f"{layout.store} is read-only for this user")
                self._lock.lock_owner_file()
                layout.work.mkdir(exist_ok=True)
                layout.tmp.mkdir(exist_ok=True)
            else:
                await self._create(children, seed, id, from_dir, clock)
            layout.creating.unlink(missing_ok=True)
            layout.moved.unlink(missing_ok=True)  # Of a move that was cut before the run had left.
            evidence = self._evidence = evidence or Evidence(layout)
            if self.restored:  # Opening the store wipes out some of the evidence, and we may die before we act on it.
                mark_restored(layout)
        store = self._store = await Store.open(layout.store, layout.lock, clock)
        self._name = id or store.read_now(lambda reads: reads.run().name)
        # Past all that the directory has seen, so that no later backup of the lost generations passes for the newest.
        generation = max(store.generation, evidence.seen.progress.generation) + 1
        self._run = OpenRun(layout, store, children, self._name or layout.dir.name, generation)
        return self._run

    def enter(self, tx: Tx, address: str | None = None) -> list[Request]:
        """The job that begins the generation. Returns the turns that earlier ones left open."""
        run, before = self._run, tx.run()
        run.store.generation = run.generation
        self._entered = True
        tx.update_run(
            name=self._name,
            generation=run.generation,
            status="running" if before.status == "sleeping" else before.status,
            holder=this_holder(),
            address=address or (None if self.restored else before.address),
            identity=self._evidence.identity,
        )
        tx.after.append(self._begin_witnessing)
        if self.restored:
            from pidd_serve.run.restoring import restore

            restore(tx, self.restored)
        return tx.settle_leftovers()

    def _begin_witnessing(self) -> None:
        store = self._run.store
        store.subscribers.append(lambda tx: self._witness.advance(tx.last_id))
        try:
            self._witness.renew(Progress(store.generation, store.last_id), sync=bool(self.restored))
        except OSError as error:
            if self.restored:  # The mark would make the next open a restore too, and hold the work that we take.
                store.raise_fence(f"Cannot write {self._layout.seen} ({error})")

    def abandon(self) -> None:
        """Let go of a run that was claimed and never prepared."""
        self._lock.release()

    async def release(self, *, keep_lock: bool = False) -> None:
        """Record the release, if that can still be done, and let go. Safe at any stage, and more than once."""
        store, self._store = self._store, None
        try:
            if self.children:
                await self.children.kill_and_wait()
                self.children.close()
            if store and self._entered and not store.fence:
                with contextlib.suppress(FencedError):  # It stays on the store, for the caller to raise.
                    await store.commit(_leave)
                    with contextlib.suppress(OSError):
                        self._witness.renew(Progress(store.generation, store.last_id, released=True))
        finally:
            self._witness.close()
            if store:
                await store.close()
            if not keep_lock:
                self._lock.release()

    async def _create(
        self, children: Children, seed: RunCallback | None, id: str | None, from_dir: StrPath | None, clock: Clock
    ) -> None:
        layout = self._layout
        if from_dir is None:
            creation.begin(self._lock)
            schema.create(layout.draft)
        else:
            from pidd_serve.run import fork

            fork.check_source(Layout(from_dir), layout)
            creation.begin(self._lock)
            try:
                await asyncio.to_thread(fork.copy_into, Layout(from_dir), layout)
            except Exception:
                creation.undo(layout)
                raise
        # A fork has what the seed wrote in its original, and the work since. Seeding again would overwrite that.
        if seed is not None and from_dir is None:
            store = await Store.open(layout.draft, layout.lock, clock)
            try:
                await call_app("seed", seed, Run(OpenRun(layout, store, children, id or layout.dir.name, 1)))
            except AppError:
                await store.close()
                await children.kill_and_wait()
                creation.undo(layout)
                raise
            finally:
                await store.close()
            if store.fence:
                raise store.fence
        creation.finish(layout)


async def kill_orphans(layout: Layout) -> None:
    """What an open begins with, for a caller that has yet to load the app: an import runs the hook's code too."""
    lock = DirectoryLock(layout)
    try:
        with _writing_to(layout):
            _examine(layout)
            await _without_orphans(layout)
    finally:
        lock.release()


def _examine(layout: Layout) -> tuple[Evidence | None, Cause | None]:
    """Check a claimed run, if there is one, and tell whether it is a copy."""
    if not layout.has_run():
        return None, None
    evidence = Evidence(layout)
    cause, holder = outside.checked_read(layout.store, lambda reads: (evidence.cause(reads), reads.run().holder))
    if cause and holder and outside.is_alive(holder):  # The children on record are the original's, and no orphans.
        layout.children.unlink(missing_ok=True)
    return evidence, cause


async def _without_orphans(layout: Layout) -> Children:
    """Kill the children that a claimed run's last instance left."""
    children = Children(layout.children)
    if survivors := await children.kill_orphans():
        raise HeldError(
            f"Process {survivors[0]}, a child of the run's last instance, would not die. "
            "End it, then start the run again."
        )
    return children


@contextlib.contextmanager
def _writing_to(layout: Layout) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise FencedError(f"Cannot write to {layout.dir}: {error}. Check the disk and the owner.") from None


def _leave(tx: Tx) -> None:
    status = tx.run().status
    tx.update_run(status="sleeping" if status == "running" else status, holder=None)


async def call_app(what: str, callback: Callable[..., Awaitable[object]], *args: object) -> None:
    """Call the app's code while opening. Whatever it raises becomes an `AppError`."""
    try:
        await callback(*args)
    except FencedError:
        raise
    except (Exception, SystemExit) as error:
        raise AppError(f"The app's {what} raised {describe(error)}. Fix it and start the run again.") from error


@contextlib.asynccontextmanager
async def open_run(dir: StrPath, seed: RunCallback | None = None) -> AsyncIterator[Run]:
    """Hold the run in `dir`, creating it if need be, for as long as the block lasts. No turn runs meanwhile."""
    import anyio

    claim = RunClaim(dir)
    try:
        state = await claim.prepare(seed, None, None, Clock())
        await state.store.commit(claim.enter)
        yield Run(state, claim.release)
    finally:
        with anyio.CancelScope(shield=True):
            await claim.release()
