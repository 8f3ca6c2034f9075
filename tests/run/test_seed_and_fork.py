"""A run starts from a seed or from another run, all or nothing."""

import os

import pytest

from pidd_serve import App, AppError, HeldError, UsageError, create_asgi_app, fork_run, open_run, read_run_status
from pidd_serve.harnesses.echo import echo_app
from pidd_serve.run.layout import Layout
from pidd_serve.run.lock import DirectoryLock
from pidd_serve.store import outside
from tests.support import Runs, cli
from tests.support.files import contents


async def seed(run):
    assert read_run_status(run.dir) is None
    (run.work / "notes.txt").write_text("seeded")
    await run.append("seeded", run.generation)


async def test_a_seed_runs_once(tmp_path):
    for _ in range(2):
        async with open_run(tmp_path, seed=seed) as run:
            assert [(entry["kind"], entry["data"]) for entry in await run.entries()] == [("seeded", 1)]
    assert (run.generation, (run.work / "notes.txt").read_text()) == (2, "seeded")


async def test_a_failed_seed_leaves_a_clean_slate_and_the_users_own_files(tmp_path):
    async def failing(run):
        (run.work / "mine" / "half").mkdir()
        (run.work / "mine" / "half" / "file").touch()
        await run.append("half", 1)
        raise OSError("no network")

    (tmp_path / "work" / "mine").mkdir(parents=True)
    (tmp_path / "work" / "mine" / "kept").touch()
    with pytest.raises(AppError, match="seed raised OSError: no network"):
        async with open_run(tmp_path, seed=failing):
            pass
    assert read_run_status(tmp_path) is None
    (tmp_path / "work" / "the fix").touch()
    async with open_run(tmp_path, seed=seed) as run:
        assert (run.generation, [entry["kind"] for entry in await run.entries()]) == (1, ["seeded"])
    assert sorted(contents(run.work)) == ["mine/kept", "notes.txt", "the fix"]


def test_a_killed_seed_starts_over(runs):
    runs.app("""
        async def seed(run):
            with open(run.work / "lines", "a") as file:
                file.write("once")
            (run.dir / "cache").mkdir()
            await run.append("seeded", 1)
            await gate("seed")

        async def turn(t):
            return (t.run.work / "lines").read_text()

        app = App(Turns(turn, replay=True), seed=seed)
    """)
    first = runs.spawn()
    runs.reached("seed")
    first.kill()
    assert runs.record() is None
    runs.open_gate("seed")
    (runs.dir / "mine").write_text("put here since")
    reply = runs.start().turn("r1")
    assert (reply["generation"], reply["answer"]["text"], len(runs.entries("seeded"))) == (1, "once", 1)
    assert [path.read_text() for path in runs.dir.glob("store/set-aside-*") if path.is_file()] == ["put here since"]


def test_a_fork_never_repeats_what_the_original_is_about_to_do(runs, tmp_path):
    runs.app("""
        async def turn(t):
            if t.text == "pay":
                await t.run.set_wake(4102444800000)
                t.stream("about to")
                await t.ask("approve", "Pay?")
                await t.effect("pay", note, "paid")
            (t.run.work / t.request_id).write_text(t.text)
            return "ok"

        app = App(Turns(turn, replay=True))
    """)
    door = runs.start("--id", "original")
    door.turn("r1")
    door.submit("r2", "pay")
    door.submit("r3", "queued")
    ask = door.until_ask()
    (runs.dir / "token").write_text("secret")
    (runs.dir / "work" / "link").symlink_to("/etc/hostname")
    os.mkfifo(runs.dir / "work" / "pipe")
    copy = Runs(tmp_path)
    copy.dir = tmp_path / "copy"
    assert cli("fork", runs.dir, copy.dir).returncode == 76
    assert sorted(path.name for path in tmp_path.glob("*copy*")) == []
    door.stop()
    before = contents(runs.dir)

    assert cli("fork", runs.dir, copy.dir).returncode == 0
    assert contents(runs.dir) == before
    assert (copy.record()["run"], copy.record()["wakeAt"], copy.record()["holder"]) == ("copy", None, None)
    assert sorted(os.listdir(copy.dir)) == ["home", "owner.lock", "store", "tmp", "work"]
    assert sorted(os.listdir(copy.dir / "work")) == ["link", "r1"] and (copy.dir / "work/link").is_symlink()
    assert copy.entries()[: len(runs.entries())] == runs.entries()
    assert copy.messages()[-1]["stopReason"] == "aborted"

    for door in (runs.start(dir=copy.dir), runs.start("--from", runs.dir, dir=tmp_path / "seeded")):
        assert [door.request(id)["turn"]["state"] for id in ("r1", "r2", "r3")] == ["done", "aborted", "aborted"]
        assert door.post("/answer", id=ask["id"], answer="yes").status_code == 409
        assert (door.status()["asks"], door.turn("r4")["turn"]["state"]) == ([], "done")
    assert runs.notes("paid") == []


async def test_a_fork_is_refused_where_it_would_harm_something(tmp_path):
    source, other = tmp_path / "source", tmp_path / "other"
    async with open_run(source):
        with pytest.raises(HeldError):
            fork_run(source, other)
    async with open_run(other):
        pass
    before = contents(tmp_path)
    for src, dst, cause in (
        (source, other, "already exists"),
        (source, source / "work" / "copy", "inside"),
        (tmp_path / "nothing", tmp_path / "new", "no run"),
    ):
        with pytest.raises(UsageError, match=cause):
            fork_run(src, dst)
    assert contents(tmp_path) == before
    assert sorted(os.listdir(tmp_path)) == ["other", "source"]


async def test_a_run_that_starts_as_a_fork_is_not_seeded_again(tmp_path):
    source = tmp_path / "source"
    async with open_run(source, seed=seed) as run:
        (run.work / "notes.txt").write_text("edited")
    async with create_asgi_app(tmp_path / "copy", App(echo_app().hook, seed=seed), from_dir=source):
        pass
    async with open_run(tmp_path / "copy") as run:
        assert ((run.work / "notes.txt").read_text(), len(await run.entries())) == ("edited", 1)


async def test_forks_of_one_run_go_side_by_side_and_keep_instances_out(tmp_path, monkeypatch):
    source = tmp_path / "source"
    async with open_run(source, seed=seed):
        pass

    def copy_beside_another(*args):
        monkeypatch.undo()
        fork_run(source, tmp_path / "second")
        with pytest.raises(HeldError):
            DirectoryLock(Layout(source))
        outside.copy(*args)

    monkeypatch.setattr(outside, "copy", copy_beside_another)
    fork_run(source, tmp_path / "first")
    assert [(tmp_path / name / "work/notes.txt").read_text() for name in ("first", "second")] == ["seeded"] * 2


@pytest.mark.parametrize("has_other_uses", [False, True])
async def test_a_seeds_files_beside_work_are_synced_and_wiped_unless_others_use_the_directory(
    tmp_path, monkeypatch, has_other_uses
):
    async def failing(run):
        (run.dir / "half").touch()
        raise OSError

    async def spreading(run):
        (run.dir / "cache").mkdir()
        for name in ("cache/file", "tmp/file"):
            (run.dir / name).touch()

    if has_other_uses:
        (tmp_path / "agent.py").touch()
    with pytest.raises(AppError):
        async with open_run(tmp_path, seed=failing):
            pass
    assert (tmp_path / "half").exists() == (tmp_path / "agent.py").exists() == has_other_uses
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.fstat(fd).st_ino))
    async with open_run(tmp_path, seed=spreading):
        names = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.stat().st_ino in synced}
        assert {"cache", "cache/file", "tmp", "tmp/file"} <= names and "agent.py" not in names


async def test_files_put_in_after_a_refused_fork_stay(tmp_path):
    async with open_run(tmp_path / "source"):
        with pytest.raises(HeldError):
            async with create_asgi_app(tmp_path / "new", echo_app(), from_dir=tmp_path / "source"):
                pass
    (tmp_path / "new/work/mine").touch()
    async with open_run(tmp_path / "new") as run:
        assert os.listdir(run.work) == ["mine"]
