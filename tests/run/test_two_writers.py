"""A program such as Litestream commits and checkpoints beside us. SQLite can lose a commit if the two overlap."""

import asyncio
import fcntl
import sqlite3
import sys
import time
from contextlib import ExitStack, closing

import pytest

from pidd_serve import open_run
from pidd_serve.run.layout import Layout
from pidd_serve.store.locks import ByteLock
from pidd_serve.store.schema import log_of
from tests.support import HANG_S

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs locks of the open file description")
MIB = 1024 * 1024


def outsider(dir):
    return closing(sqlite3.connect(Layout(dir).store, timeout=0, isolation_level=None))


def checkpoint_is_refused(db):
    return db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()[0] == 1


async def test_no_checkpoint_can_begin_during_a_commit(tmp_path):
    async with open_run(tmp_path) as run:
        with outsider(tmp_path) as other:
            assert not checkpoint_is_refused(other)
            assert await run._store.commit(lambda tx: checkpoint_is_refused(other))
            assert not checkpoint_is_refused(other)
            await run.append("note", 1)
            assert not checkpoint_is_refused(other)


async def test_a_commit_waits_for_a_checkpoint_that_has_begun(tmp_path):
    async with open_run(tmp_path) as run:
        with open(f"{Layout(tmp_path).store}-shm", "r+b") as memory:
            fcntl.lockf(memory, fcntl.LOCK_EX, 1, 121)  # What SQLite holds for the length of a checkpoint.
            commit = run._store.commit(lambda tx: "ran")
            await asyncio.wait([commit], timeout=0.1)  # No event marks a commit that has not happened.
            assert not commit.done()
        assert await commit == "ran"


async def test_no_commit_can_begin_during_our_checkpoint_and_the_log_stays_small(tmp_path, monkeypatch):
    refusals, drop = [], ByteLock.drop

    async with open_run(tmp_path) as run:
        with outsider(tmp_path) as other:

            def try_to_write_then_drop(lock):
                if lock is run._store._locks.no_commits:
                    with pytest.raises(sqlite3.OperationalError, match="locked"):
                        other.execute("BEGIN IMMEDIATE")
                    refusals.append(1)
                drop(lock)

            with monkeypatch.context() as patch:
                patch.setattr(ByteLock, "drop", try_to_write_then_drop)
                for _ in range(14):
                    await run.append("note", "x" * MIB)
                    assert log_of(Layout(tmp_path).store).stat().st_size < 6 * MIB
    assert len(refusals) == 3


async def test_a_replicated_store_is_checkpointed_only_once_it_has_been_quiet(tmp_path):
    async with open_run(tmp_path) as run:
        with outsider(tmp_path) as other:
            other.execute("CREATE TABLE _litestream_seq (id, seq)")
            for _ in range(8):
                await run.append("note", "x" * MIB)
            began = time.monotonic()
            await run.append("note", 1)
            assert log_of(Layout(tmp_path).store).stat().st_size > 8 * MIB
            async with asyncio.timeout(HANG_S):
                while checkpoint_is_refused(other):
                    await run._store.commit(lambda tx: None)
                    await asyncio.sleep(0.02)
            assert time.monotonic() - began >= 1


async def test_a_replicated_store_stays_open_until_its_last_commit_has_been_quiet(tmp_path):
    async with open_run(tmp_path) as run:
        with outsider(tmp_path) as other:
            other.execute("CREATE TABLE _litestream_seq (id, seq)")
        await run.append("note", 1)
        began = time.monotonic()
    assert time.monotonic() - began >= 1


async def test_a_reader_at_the_close_leaves_no_commit_in_the_log_alone(tmp_path):
    store = Layout(tmp_path).store
    with ExitStack() as readers:
        async with open_run(tmp_path) as run:
            await run.append("note", 1)
            reader = readers.enter_context(closing(sqlite3.connect(f"{store.as_uri()}?mode=ro", uri=True)))
            reader.execute("SELECT * FROM run").fetchall()
    with closing(sqlite3.connect(f"{store.as_uri()}?immutable=1", uri=True)) as without_log:
        assert without_log.execute("SELECT holder, count(*) FROM run, entries").fetchone() == ("null", 1)
