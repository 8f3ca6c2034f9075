"""One process holds a run, and each open is its next generation."""

import os
import signal
import stat

import pytest

from pidd_serve import HeldError, ReleasedError, UsageError, open_run, read_run_status
from pidd_serve.run.layout import Layout
from pidd_serve.run.lock import DirectoryLock
from pidd_serve.store.schema import MAX_PATH_BYTES
from tests.support import cli, is_alive
from tests.support.files import contents


async def test_a_new_run_is_a_private_directory_named_like_the_run(tmp_path):
    dir = tmp_path / "deep" / "alpha"
    assert read_run_status(dir) is None
    async with open_run(dir) as run:
        assert (run.id, run.dir, run.work, run.generation) == ("alpha", dir, dir / "work", 1)
    assert stat.S_IMODE(dir.stat().st_mode) == 0o700
    assert sorted(os.listdir(dir)) == ["home", "owner.lock", "store", "store.seen", "tmp", "work"]
    assert os.listdir(dir / "store") == ["run.sqlite"]


async def test_the_record_shows_the_holder_until_the_release(tmp_path):
    for generation in (1, 2):
        async with open_run(tmp_path):
            record = read_run_status(tmp_path)
            assert (record["status"], record["generation"]) == ("running", generation)
            assert (record["holder"]["pid"], record["holder"]["alive"]) == (os.getpid(), True)
    assert read_run_status(tmp_path) == {
        "run": tmp_path.name,
        "status": "sleeping",
        "generation": 2,
        "holder": None,
        "wakeAt": None,
        "detail": None,
    }


async def test_a_second_open_in_the_same_process_is_refused(tmp_path):
    async with open_run(tmp_path) as run:
        with pytest.raises(HeldError):
            async with open_run(tmp_path):
                pass
        await run.append("note", "still ours")


async def test_a_released_run_is_free_and_takes_no_more_writes(tmp_path):
    async with open_run(tmp_path) as run:
        await run.release()
        async with open_run(tmp_path) as second:
            assert second.generation == 2
            with pytest.raises(ReleasedError):
                await run.append("note", 1)
            assert await second.entries() == []


@pytest.mark.parametrize("lock_deleted", [False, True])
def test_a_second_process_is_refused_and_changes_nothing(runs, lock_deleted):
    door = runs.start()
    if lock_deleted:
        (runs.dir / "owner.lock").unlink()
    before = contents(runs.dir)
    second = cli("run", runs.dir, "--listen", door.address.removeprefix("http://"))
    assert (second.returncode, second.stderr.count("\n")) == (76, 1)
    assert "held by another process" in second.stderr
    assert contents(runs.dir) == before


def test_after_a_kill_the_run_opens_at_once_though_a_forked_child_lives(runs):
    runs.app("""
        async def turn(t):
            if (pid := os.fork()) == 0:
                time.sleep(60)
                os._exit(0)
            return str(pid)

        app = App(Turns(turn, replay=False))
    """)
    door = runs.start("--id", "named")
    child = int(door.turn("r1")["answer"]["text"])
    try:
        assert runs.record()["holder"]["address"] == door.address
        door.kill()
        holder = runs.record()["holder"]
        assert (holder["pid"], holder["alive"]) == (door.pid, False)
        status = runs.start().status()
        assert (status["run"], status["generation"]) == ("named", 2)
        assert is_alive(child)
    finally:
        os.kill(child, signal.SIGKILL)


async def test_a_run_can_be_reached_through_a_symlink_with_an_odd_name(tmp_path):
    real = tmp_path / "a b?c#d%41é"
    real.mkdir()
    (tmp_path / "link").symlink_to(real)
    async with open_run(tmp_path / "link") as run:
        assert run.id == "link"
    async with open_run(real) as run:
        assert (run.id, run.generation) == (real.name, 2)


def test_a_release_frees_the_run_though_a_starting_child_shares_the_descriptor(tmp_path):
    claim = DirectoryLock(Layout(tmp_path))
    inherited = os.dup(claim._fds[0])
    try:
        claim.release()
        DirectoryLock(Layout(tmp_path)).release()
    finally:
        os.close(inherited)


async def test_a_path_that_is_empty_or_too_long_for_sqlite_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    room = MAX_PATH_BYTES - len(os.fsencode(Layout(tmp_path.resolve()).draft)) - 2
    longest = f"{'a' * (room // 2)}/{'b' * (room - room // 2)}"
    for dir, cause in (("", "empty"), (longest + "b", "too long")):
        with pytest.raises(UsageError, match=cause):
            async with open_run(dir):
                pass
    assert os.listdir(tmp_path) == []
    async with open_run(longest, seed=lambda run: run.append("note", 1)) as run:
        assert len(await run.entries()) == 1
