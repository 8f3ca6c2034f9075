"""The fenced group commit: the only way to write to a store.

Work is handed in as jobs, which are plain functions of a `Tx`. All the jobs that arrived during the last sync run in
one transaction, on the event loop, where they only touch SQLite's page cache (a batch of several megabytes spills
from it into the log). The commit and its sync then run on aiosqlite's thread. So a job may look and then write with
no lock, and may change state in memory as it goes: if its commit fails the instance is fenced, and that state is
never used again.

A job must refuse before it writes. One that raises after a write fences the instance.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import itertools
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Final, TypeAlias, TypeVar

import aiosqlite

from pidd_serve.errors import FencedError, PiddError, ReleasedError, UnavailableError
from pidd_serve.limits import WRITE_LOCK_WAIT_S
from pidd_serve.protocol.codec import describe
from pidd_serve.store import migrations, schema
from pidd_serve.store.counters import Counters
from pidd_serve.store.file_watch import FileWatch, Lost
from pidd_serve.store.litestream import IS_REPLICATED, CheckpointGate
from pidd_serve.store.locks import StoreLocks
from pidd_serve.store.reads import Reads
from pidd_serve.store.tx import News, Tx
from pidd_serve.util import logs
from pidd_serve.util.clock import Clock
from pidd_serve.util.tasks import poll_until, reject, resolve

T = TypeVar("T")
_Job: TypeAlias = tuple[Callable[[Tx], Any], "asyncio.Future[Any] | None"]

# A log that has grown past this is folded into the database. The next commit then starts it again, at this size.
_LOG_BYTES: Final = 4 * 1024 * 1024
# `fullfsync` matters on macOS alone. `store/locks.py` says why SQLite must not checkpoint by itself.
_PRAGMAS: Final = f"""
    PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA wal_autocheckpoint = 0;
    PRAGMA journal_size_limit = {_LOG_BYTES}; PRAGMA secure_delete = OFF; PRAGMA temp_store = MEMORY;
"""
_STANDING: Final = f"SELECT generation, {IS_REPLICATED} FROM run"
# Handing a commit to the thread and back can cost more than the commit. While syncs are this quick, and there is so
# little work that none could overlap with them, a store that `may_block` commits on the event loop.
_QUICK_COMMIT_S: Final = 0.002
_SMALL_BATCH: Final = 4
# A close waits this long for a reader of an earlier state to finish.
_LAST_CHECKPOINT_TRIES: Final = 5
_LAST_CHECKPOINT_PAUSE_S: Final = 0.01


class Store:
    def __init__(
        self, thread: aiosqlite.Connection, db: sqlite3.Connection, path: Path, lock_file: Path, clock: Clock
    ) -> None:
        self._thread, self._db, self.clock = thread, db, clock
        self._context = contextvars.Context()  # The writer must not inherit that of whoever began its batch.
        self._loop = asyncio.get_running_loop()
        self._reads = Reads(db)
        self._path, self._files = path, FileWatch(path, lock_file)
        self._jobs: list[_Job] = []
        self._deferred: list[_Job] = []
        self._chores: list[tuple[str, asyncio.Future[None]]] = []
        self._may_write = False
        self._views: list[tuple[Callable[[Reads], Any], asyncio.Future[Any]]] = []
        self._writer: asyncio.Task[None] | None = None
        self._syncing = self._confirmed = False
        self._last_commit_s = 0.0
        self.may_block = False  # The event loop serves this run alone.
        self.closed = False
        self.generation = self._reads.run().generation
        self.last_id = self._reads.newest_id()  # The newest entry that is on disk and published.
        self.fence: FencedError | None = None
        self.counters = Counters()
        self.subscribers: list[Callable[[Tx], object]] = []  # Told of each batch once it is on disk. They only read.
        self.listeners: list[Callable[[Tx, News], object]] = []  # Told at the end of each job. They may write.
        self.on_fence: list[Callable[[], object]] = []
        self._locks = StoreLocks(path)
        self._gate = CheckpointGate(self._locks.no_checkpoints)

    @classmethod
    async def open(cls, path: Path, lock_file: Path, clock: Clock) -> Store:
        """Open a store that the caller has claimed and checked, and migrate it if it is of an earlier format."""
        for tries_left in reversed(range(schema.OPEN_TRIES)):
            try:
                return await cls._connect(path, lock_file, clock)
            except sqlite3.OperationalError as error:
                cause = str(error)
                if not (tries_left and schema.may_pass(path, error)):
                    break
            except sqlite3.Error as error:
                raise schema.damaged(path, error) from None
            await asyncio.sleep(schema.OPEN_PAUSE_S)
        raise FencedError(f"Cannot open {path} for writing: {cause}. Check the disk and the owner.")

    @classmethod
    async def _connect(cls, path: Path, lock_file: Path, clock: Clock) -> Store:
        uri, wait = f"{path.as_uri()}?mode=rw", WRITE_LOCK_WAIT_S
        db = sqlite3.connect(uri, timeout=wait, isolation_level=None, check_same_thread=False, uri=True)
        thread = aiosqlite.Connection(lambda: db, iter_chunk_size=1)
        # Or a door that nobody closes would keep the interpreter from exiting. aiosqlite has no setting for it.
        thread._thread.daemon = True  # noqa: SLF001
        # If its start were cancelled, the thread would report to an event loop that may have closed by then.
        starting = asyncio.ensure_future(thread)
        try:
            await asyncio.shield(starting)
            await thread.executescript(_PRAGMAS)
            if upgrade := migrations.upgrade_script(schema.check_format(db, path)):
                await thread.executescript(upgrade)
            db.execute("PRAGMA busy_timeout = 0")
            return cls(thread, db, path, lock_file, clock)
        except BaseException:
            await asyncio.wait([starting])
            await thread.close()
            raise

    def commit(self, job: Callable[[Tx], T]) -> asyncio.Future[T]:
        """Queue a job. Its result, or its refusal, comes after its batch is on disk. Cancelling undoes nothing."""
        future: asyncio.Future[T] = self._loop.create_future()
        if self.closed:
            reject(future, self._refusal())
        else:
            self._may_write = True
            self._queue(job, future)
        return future

    def post(self, job: Callable[[Tx], object], *, writes: bool = True) -> None:
        """Queue a job that nobody waits for. One that only adds events needs no lock and costs no sync."""
        if not self.closed:
            self._may_write |= writes
            self._queue(job, None)

    def defer(self, job: Callable[[Tx], object]) -> None:
        """Queue a job that is worth no sync of its own. It runs first in the next batch that writes."""
        self._deferred.append((job, None))

    def maintain(self, script: str) -> asyncio.Future[None]:
        """Queue SQL that changes no row and cannot be part of a transaction. It runs between two batches."""
        future: asyncio.Future[None] = self._loop.create_future()
        if self.closed:
            reject(future, self._refusal())
        else:
            self._chores.append((script, future))
            self._queue(lambda tx: None, None)
        return future

    def empty_log(self) -> asyncio.Future[None]:
        """Follows `maintain`, which folds the log in. The next write starts it again, and cuts it to the limit."""
        write = f"PRAGMA user_version = {schema.FORMAT}"
        return self.maintain(f"PRAGMA journal_size_limit = 0; {write}; PRAGMA journal_size_limit = {_LOG_BYTES}")

    def is_file(self, found: os.stat_result) -> bool:
        """Whether that is the database which this store opened."""
        return self._files.is_database(found)

    @property
    def between_syncs(self) -> bool:
        """Whether `read_now` may be called."""
        return not self._syncing

    async def view(self, read: Callable[[Reads], T]) -> T:
        """Read between two batches, when the store, the streams and what jobs keep in memory all agree."""
        if not self._syncing:
            return self.read_now(read)
        future: asyncio.Future[T] = self._loop.create_future()
        self._views.append((read, future))
        return await future

    def read_now(self, read: Callable[[Reads], T]) -> T:
        if self.closed:
            raise self._refusal()
        try:
            return read(self._reads)
        except sqlite3.Error as error:
            self.raise_fence(f"The store cannot be read ({error})")
            raise self._refusal() from None

    def confirm(self) -> None:
        """Fence and refuse if the store has lost its name. For an acknowledgement that rests on a read alone."""
        if self._confirmed:
            return
        try:
            self._files.check_store(after_our_write=self._syncing)
        except Lost as error:
            self.raise_fence(str(error))
            raise self._refusal() from None
        # Requests that are ready to run already had come before this look, so it serves them too.
        self._confirmed = True
        self._loop.call_soon(setattr, self, "_confirmed", False)

    async def close(self) -> None:
        """Commit what is queued, then close."""
        self.closed = True
        if self._writer:
            await asyncio.wait([self._writer])
        if self.generation and not self.fence:  # A store that is being built has no readers.
            await self._settle_log()
        self._locks.end()
        try:
            await self._thread.close()
        except sqlite3.Error as error:
            logs.warning("store close failed", cause=error)

    async def _settle_log(self) -> None:
        """A close folds the log in only if nobody else has the store open, and `status` or a host may be reading it."""
        with contextlib.suppress(sqlite3.Error):
            if self._db.execute(f"SELECT {IS_REPLICATED}").fetchone()[0]:
                return await self._gate.until_quiet()
            for _ in range(_LAST_CHECKPOINT_TRIES):
                if await self._checkpoint():
                    return
                await asyncio.sleep(_LAST_CHECKPOINT_PAUSE_S)

    def _queue(self, job: Callable[[Tx], Any], future: asyncio.Future[Any] | None) -> None:
        self._jobs.append((job, future))
        if self._writer is None:
            self._writer = self._loop.create_task(self._write(), context=self._context)

    async def _write(self) -> None:
        batch: list[_Job] = []
        try:
            while self._jobs and not self.fence:
                if self._may_write and not self._begin() and not await poll_until(self._begin, WRITE_LOCK_WAIT_S):
                    raise Lost(f"Another program held the store's write lock for {WRITE_LOCK_WAIT_S:g} s")
                if self._deferred and self._may_write:
                    self._jobs[:0], self._deferred = self._deferred, []
                batch, self._jobs, self._may_write = self._jobs, [], False
                tx = Tx(self._db, self.last_id, self.counters, self.clock.now_ms())
                outcomes = [self._run(job, future, tx) for job, future in batch]
                await self._land(tx, len(batch))
                self._publish(tx, batch, outcomes)
                batch = []
                while self._chores:
                    await self._do_chore()
                if self._jobs:
                    await asyncio.sleep(0)  # The callers that were just resolved may have jobs for this batch.
        except (sqlite3.Error, Lost) as error:
            with contextlib.suppress(sqlite3.Error):  # A failed transaction may stay open, and keep the write lock.
                self._db.rollback()
            self.raise_fence(str(error) if isinstance(error, Lost) else f"A commit failed ({error})", batch)
        except asyncio.CancelledError:
            self.raise_fence("The event loop is shutting down", batch)
        except Exception as error:
            logs.error("commit failed", error)
            self.raise_fence(f"A commit failed ({describe(error)})", batch)
        finally:
            self._writer = None
            if self.fence:
                self._locks.no_checkpoints.drop()

    async def _do_chore(self) -> None:
        """One that fails, as on a full disk, has changed nothing. So it fences nothing."""
        if not await poll_until(self._gate.shut, WRITE_LOCK_WAIT_S):
            raise Lost(f"Another program held the store's checkpoint lock for {WRITE_LOCK_WAIT_S:g} s")
        self._files.check_all()
        script, future = self._chores[0]
        self._syncing, failure = True, None
        try:
            await self._thread.executescript(script)
        except sqlite3.OperationalError as error:
            failure = UnavailableError(
                f"Cannot give back the free space in {self._path}: {error}. That needs room for a copy of what is "
                "kept, beside it and in TMPDIR. Nothing was lost: make room, and try again."
            )
        if replicated := self._db.execute(_STANDING).fetchone()[1]:
            self._gate.note_replicated_commit()
        self._gate.reopen()
        if not replicated:
            await self._checkpoint()
        self._files.check_all(after_our_write=True)
        self._syncing, self._chores = False, self._chores[1:]
        reject(future, failure) if failure else resolve(future, None)
        self._serve_views()

    def _begin(self) -> bool:
        if not self._gate.shut():
            return False
        try:
            self._db.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            self._gate.reopen()
            if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                return False
            raise
        return True

    def _run(self, job: Callable[[Tx], Any], future: object, tx: Tx) -> tuple[Any, PiddError | None]:
        writes = tx.writes
        try:
            result = job(tx)
            if tx.news:
                news, tx.news = tx.news, []
                for each, listener in itertools.product(news, self.listeners):
                    listener(tx, each)
            return result, None
        except PiddError as refusal:
            if tx.writes != writes or future is None:
                raise
            return None, refusal

    async def _land(self, tx: Tx, size: int) -> None:
        if not tx.writes:
            if self._db.in_transaction:  # Its callers may acknowledge what they found.
                self._files.check_store()
                self._db.rollback()
                self._gate.reopen()
            return
        started = time.monotonic()
        self._files.check_all()
        generation, replicated = self._db.execute(_STANDING).fetchone() or (None, False)
        if generation != self.generation:
            raise Lost("The store's generation is no longer this instance's")
        tx.flush()
        self._syncing = True
        try:
            if self.may_block and size <= _SMALL_BATCH and self._last_commit_s < _QUICK_COMMIT_S:
                self._db.commit()
            else:
                await self._thread.commit()
        except sqlite3.Error as error:
            # The frame that commits is written last, so a commit that could not write does not turn up later.
            self._syncing = getattr(error, "sqlite_errorname", "") not in ("SQLITE_FULL", "SQLITE_IOERR_WRITE")
            raise
        if replicated:
            self._gate.note_replicated_commit()
        self._gate.reopen()
        log_bytes = self._files.check_all(after_our_write=True)
        if await self._gate.pause_if_due(log_bytes) if replicated else log_bytes > _LOG_BYTES:
            await self._checkpoint()
            self._files.check_all(after_our_write=True)
        self._syncing = False
        self._last_commit_s = time.monotonic() - started
        self.counters.commit_seconds.observe(self._last_commit_s)
        self.counters.batch_size.observe(size)

    async def _checkpoint(self) -> bool:
        """Returns whether the database now has every commit. If not, the log keeps them for the next try."""
        if not self._locks.no_commits.take():
            return False
        try:
            ((busy, frames, folded),) = await self._thread.execute_fetchall("PRAGMA wal_checkpoint(PASSIVE)")
        except sqlite3.Error:
            return False
        finally:
            self._locks.no_commits.drop()
        return not busy and folded == frames

    def _publish(self, tx: Tx, batch: list[_Job], outcomes: list[tuple[Any, PiddError | None]]) -> None:
        self.last_id = tx.last_id
        for callback in tx.after:
            callback()
        for subscriber in self.subscribers:
            subscriber(tx)
        for (_, future), (result, refusal) in zip(batch, outcomes, strict=True):
            if future is not None:
                reject(future, refusal) if refusal else resolve(future, result)
        self._serve_views()

    def _serve_views(self) -> None:
        views, self._views = self._views, []
        for read, future in views:
            try:
                if not future.done():
                    future.set_result(self.read_now(read))
            except Exception as error:
                reject(future, error)

    def raise_fence(self, cause: str, batch: Sequence[_Job] = ()) -> None:
        """Write nothing more, and refuse every job that has not been answered."""
        if self.fence:
            return
        self.fence = FencedError(
            f"{cause}, so this instance stopped writing. Fix the cause and start the run again: "
            "everything that was acknowledged is in the store.",
            in_doubt=self._syncing,  # A commit that reports a failure can still be there at the next open.
        )
        self.closed, self._syncing = True, False
        for _, future in (*batch, *self._jobs, *self._chores):
            if future is not None:
                reject(future, self._refusal())
        self._jobs = []
        self._serve_views()
        for callback in self.on_fence:
            self._loop.call_soon(callback)

    def _refusal(self) -> PiddError:
        if self.fence:
            return FencedError(self.fence.message)
        return ReleasedError("The run has been released. Open it again, or send the request to its next instance.")
