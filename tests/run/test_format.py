"""A store that cannot be trusted is refused, and left as it is."""

import asyncio
import resource
import shutil
import sqlite3
from contextlib import closing, nullcontext
from functools import partial

import pytest

from pidd_serve import BadStoreError, FencedError, NewerFormatError, PiddError, open_run, read_run_status
from pidd_serve.run.layout import Layout
from pidd_serve.store import schema
from pidd_serve.store.writer import Store
from pidd_serve.util.clock import Clock
from tests.support import cli
from tests.support.files import contents, sql


def overwrite(path, at, data):
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(data)


def foreign(store):
    store.unlink()
    sql(store.parents[1], "CREATE TABLE customers (name); PRAGMA user_version = 7")


DAMAGE = {
    "garbage": lambda store: store.write_bytes(b"not a database" * 500),
    "emptied": lambda store: store.write_bytes(b""),
    "truncated": lambda store: store.write_bytes(store.read_bytes()[: store.stat().st_size // 2]),
    "pages overwritten": lambda store: overwrite(store, 8192, b"\xff" * 8192),
    "a table dropped": lambda store: sql(store.parents[1], "DROP TABLE asks"),
    "the record deleted": lambda store: sql(store.parents[1], "DELETE FROM run"),
    "somebody else's": foreign,
    "missing": lambda store: store.unlink(),
    "its directory missing": lambda store: shutil.rmtree(store.parent),
    "missing with the lock": lambda store: (shutil.rmtree(store.parent), (store.parents[1] / "owner.lock").unlink()),
}


@pytest.fixture(params=[10, 1000], ids=["small", "large"])
async def dir(tmp_path, request):
    async with open_run(tmp_path / "run") as run:
        await asyncio.gather(*(run.append("note", "x" * 1000) for _ in range(request.param)))
    return run.dir


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_damaged_or_missing_store_is_refused_unchanged(dir, damage):
    DAMAGE[damage](dir / "store/run.sqlite")
    before = contents(dir)
    with pytest.raises(BadStoreError, match="backup"):
        async with open_run(dir):
            pass
    assert contents(dir) == before


async def test_a_newer_format_is_refused_unchanged(dir):
    sql(dir, f"PRAGMA user_version = {schema.FORMAT + 1}")
    before = contents(dir)
    with pytest.raises(NewerFormatError, match="Upgrade"):
        async with open_run(dir):
            pass
    with pytest.raises(NewerFormatError):
        read_run_status(dir)
    assert contents(dir) == before


def test_the_command_exits_70_or_65_and_leaves_a_crashed_stores_log_alone(runs):
    door = runs.start()
    door.turn("r1")
    sql(runs.dir, f"PRAGMA user_version = {schema.FORMAT + 1}")
    door.kill()
    for code in (70, 65):
        before = contents(runs.dir)
        assert before["store/run.sqlite-wal"]
        result = cli("run", runs.dir, "--listen", "127.0.0.1:0")
        assert (result.returncode, result.stderr.count("\n")) == (code, 1)
        assert contents(runs.dir) == before
        (runs.dir / "store/run.sqlite").write_bytes(b"")


async def test_reading_a_released_run_leaves_no_file_behind(dir):
    before = sorted(dir.rglob("*"))
    assert read_run_status(dir)["status"] == "sleeping"
    assert sorted(dir.rglob("*")) == before


async def test_a_store_that_is_a_link_is_read_with_its_log(dir):
    store = dir / "store/run.sqlite"
    store.symlink_to(store.rename(dir.parent / "elsewhere.sqlite"))
    async with open_run(dir):
        assert read_run_status(dir)["generation"] == 2


def test_a_full_disk_after_a_crash_is_not_called_damage(runs):
    door = runs.start()
    door.turn("r1")
    door.kill()
    no_room = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100, 100))
    full = cli("run", runs.dir, "--listen", "127.0.0.1:0", env={"PYTHONDONTWRITEBYTECODE": "1"}, preexec_fn=no_room)
    assert (full.returncode, "space" in full.stderr, "backup" in full.stderr) == (75, True, False)
    assert runs.data("door.input", "r1")


async def test_a_store_that_another_program_keeps_locked_is_not_called_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr("pidd_serve.store.outside.WRITE_LOCK_WAIT_S", 0.01)
    async with open_run(tmp_path):
        pass
    with closing(sqlite3.connect(tmp_path / "store/run.sqlite")) as outsider:
        outsider.executescript("PRAGMA locking_mode = EXCLUSIVE; UPDATE run SET changed_at = 1")
        with pytest.raises(FencedError, match="locked"):
            read_run_status(tmp_path)


@pytest.mark.parametrize("passes", [True, False])
async def test_a_log_that_cannot_be_opened_is_waited_for_within_a_bound(runs, monkeypatch, passes):
    """A directory stands in for a log that is still root's, since root could open any file."""
    async with open_run(runs.dir):
        pass
    layout, may_pass = Layout(runs.dir), schema.may_pass
    log = schema.log_of(layout.store)
    monkeypatch.setattr(schema, "OPEN_PAUSE_S", 0)
    if passes:
        monkeypatch.setattr(schema, "may_pass", lambda *args: may_pass(*args) and not log.rmdir())

    async def read():
        assert runs.record()["generation"] == 1

    async def write():
        await (await Store.open(layout.store, layout.lock, Clock())).close()

    for use in (read, write):
        log.mkdir(exist_ok=True)
        with nullcontext() if passes else pytest.raises(PiddError, match="Cannot open"):
            await use()
        assert log.exists() != passes
