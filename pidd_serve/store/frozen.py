"""A store that can be read as an instance reads it, and that is never written to."""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self, TypeVar

from pidd_serve.store import outside, schema
from pidd_serve.store.counters import Counters
from pidd_serve.store.reads import Reads
from pidd_serve.store.tx import Tx
from pidd_serve.store.writer import Store
from pidd_serve.util.clock import Clock

T = TypeVar("T")


class FrozenStore(Store):
    """Reads see one committed state of the real store. Writes go to an empty one in memory, and are lost."""

    def __init__(self, db: sqlite3.Connection, scratch: sqlite3.Connection, path: Path) -> None:
        self._reads, self._scratch, self._path = Reads(db), scratch, path
        self._syncing = self.closed = False
        self.fence, self.clock, self.counters, self.subscribers = None, Clock(), Counters(), []
        self.last_id = self._scratch_id = self._reads.newest_id()

    @classmethod
    @contextlib.contextmanager
    def of(cls, path: Path) -> Iterator[Self]:
        with outside.reading(path) as db, contextlib.closing(sqlite3.connect(":memory:")) as scratch:
            scratch.executescript(schema.TABLES)
            store = cls(db, scratch, path)
            try:
                yield store
            finally:
                store.closed = True

    def read_now(self, read: Callable[[Reads], T]) -> T:
        if self.closed:
            raise self._refusal()
        return read(self._reads)

    def commit(self, job: Callable[[Tx], T]) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if self.closed:
            raise self._refusal()
        tx = Tx(self._scratch, self._scratch_id, self.counters, self.clock.now_ms())
        future.set_result(job(tx))
        self._scratch_id = tx.last_id
        return future

    def post(self, job: Callable[[Tx], object], *, writes: bool = True) -> None:
        pass

    def defer(self, job: Callable[[Tx], object]) -> None:
        pass
