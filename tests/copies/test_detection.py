"""What is taken for a copy and what is not, and what a copy's first open does."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from pidd_serve import fork_run, open_run
from pidd_serve.run import witness
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_judged
from pidd_serve.store.audit import audit
from pidd_serve.testing import TestRun
from pidd_serve.util import births
from pidd_serve.util.clock import now_ms
from tests.proof.stored import situations
from tests.proof.stored.make import as_served_here, restore
from tests.support.files import adopt, clone, sql


@pytest.fixture
def paid():
    return []


@pytest.fixture
def shop(paid):
    async def turn(t):
        await t.effect("deposit", paid.append, f"deposit {t.text}")
        t.stream("Deposit taken. ")
        await t.ask("go", "Pay the rest?")
        await t.effect("rest", paid.append, f"rest {t.text}")
        t.stream("Paid.")

    return turn


def sh(script, cwd):
    subprocess.run(["sh", "-ec", script], cwd=cwd, check=True)


def vacuum_into(source, target):
    Layout(target).store.parent.mkdir(parents=True)
    with closing(sqlite3.connect(f"{Layout(source).store.as_uri()}?mode=ro", uri=True)) as db:
        db.execute("VACUUM INTO ?", (str(Layout(target).store),))


async def causes(dir):
    """Open the run, and give the cause of each restore that it has had."""
    async with open_run(dir) as run:
        found = [entry["data"]["cause"] for entry in await run.entries() if entry["kind"] == "door.restored"]
    assert audit(Layout(dir).store).violations == []
    return found


async def test_a_copy_holds_its_turns_closes_its_asks_and_goes_on_only_at_a_persons_word(tmp_path, shop, paid):
    async with TestRun(shop, tmp_path / "run", replay=False) as run:
        [ask] = (await run.turn("a", request_id="a"))["asks"]
        await run.submit("b", request_id="b")
        await run.submit("c", request_id="c", when_busy="steer")
    sh("cp -a run copy", tmp_path)

    async with TestRun(shop, tmp_path / "copy", replay=False) as run:
        status = await run.status()
        assert [(turn["requestId"], turn["reason"]) for turn in status["held"]] == [(id, "restored") for id in "abc"]
        assert (status["asks"], status["queued"], status["wakeAt"], paid) == ([], 0, None, ["deposit a"])
        assert [entry["data"] for entry in run.entries("door.restored")] == [{"cause": "copied", "turns": 3}]
        assert run.entries("door.ask")[-1]["data"] == {"phase": "resolved", "id": ask["id"], "closed": True}

        await run.restart()
        [again] = (await run.resume("a"))["asks"]
        assert again["id"] != ask["id"]
        assert (await run.answer("yes"))["text"] == "Deposit taken. Paid."
        assert paid == ["deposit a", "rest a"]
    assert await causes(tmp_path / "copy") == ["copied"]
    assert await causes(tmp_path / "run") == []


# What is done once `old` has been copied from `run`, and `run` has gone on.
PUT_BACK = {
    "the directory": ("rm -r run; cp -a old run", "copied"),
    "by rename": ("rm -r run; mv old run", "copied"),
    "by tar, over the directory": ("tar -C old -c . | tar -C run -x", "copied"),
    "store/": ("rm -r run/store; cp -a old/store run/", "copied"),
    "the database, as a new file": ("mv old/store/run.sqlite run/store/", "copied"),
    "the database, in place": ("cat old/store/run.sqlite > run/store/run.sqlite", "older"),
    "every file, in place": ("cp -a old/. run/", "copied"),
    "as hard links": ("mv run aside; cp -al aside run", "copied"),
    "the database alone": ("rm -r run; mkdir -p run/store; cp old/store/run.sqlite run/store/", "copied"),
}


@pytest.mark.parametrize("how", PUT_BACK)
async def test_a_backup_that_is_put_back_pays_nothing_again(tmp_path, shop, paid, how):
    async with TestRun(shop, tmp_path / "run", replay=False) as run:
        await run.turn("a", request_id="a")
        await run.submit("b", request_id="b")
    sh("cp -a run old", tmp_path)
    async with TestRun(shop, tmp_path / "run", replay=False) as run:
        await run.answer("yes")
        await run.outcome("b")
    before, (script, cause) = list(paid), PUT_BACK[how]
    sh(script, tmp_path)
    async with TestRun(shop, tmp_path / "run", replay=False) as run:
        outcome = await run.outcome("b")
        assert (outcome["state"], outcome.get("reason"), paid) == ("held", "restored", before)
    assert await causes(tmp_path / "run") == [cause]


async def test_a_store_from_earlier_in_the_life_of_an_instance_that_crashed_is_older(tmp_path, shop):
    async with TestRun(shop, tmp_path / "run", replay=False) as run:
        vacuum_into(run.dir, tmp_path / "old")
        await run.turn("a")
        clone(run.dir, tmp_path / "crashed")
        clone(run.dir, tmp_path / "put-back")
    sh("cat old/store/run.sqlite > put-back/store/run.sqlite; rm put-back/store/run.sqlite-*", tmp_path)
    assert (await causes(tmp_path / "crashed"), await causes(adopt(tmp_path / "put-back"))) == ([], ["older"])


async def test_a_newer_backup_that_is_put_over_a_restored_one_is_a_restore_too(tmp_path):
    for name in ("first", "second", "third", "fourth"):
        await causes(tmp_path / "run")
        shutil.copy(tmp_path / "run/store/run.sqlite", tmp_path / name)
    for name in ("first", "fourth"):
        shutil.copyfile(tmp_path / name, tmp_path / "run/store/run.sqlite")
        assert await causes(tmp_path / "run") == ["older"]


NO_COPY = {
    "a restart": "mv run new",
    "a rename of each part": "mkdir new; mv run/* new/",
    "chown": f"chown -R {4242 if os.geteuid() == 0 else os.geteuid()} run; chmod -R g+r run; mv run new",
    "touch": "find run -exec touch -d 2001-01-01 {} +; mv run new",
    "a lost witness": "rm run/store.seen; mv run new",
    "a torn witness": "printf f | dd of=run/store.seen conv=notrunc 2>/dev/null; mv run new",
    "an empty witness": ": > run/store.seen; mv run new",
}


@pytest.mark.parametrize("how", NO_COPY)
async def test_what_is_no_copy_is_no_restore(tmp_path, how):
    await causes(tmp_path / "run")
    sh(NO_COPY[how], tmp_path)
    assert await causes(tmp_path / "new") == []


async def test_a_mount_that_renumbers_its_files_or_stops_showing_birth_times_is_no_restore(tmp_path, monkeypatch):
    await causes(tmp_path / "run")
    if not births.birth_of(tmp_path).at_ns:
        pytest.skip("this file system keeps no birth times")
    with monkeypatch.context() as patch:
        patch.setattr(births, "_birth_time_ns", lambda file: 0)
        assert await causes(tmp_path / "run") == []
    assert await causes(tmp_path / "run") == []
    monkeypatch.setattr(births, "Birth", lambda inode, *rest, real=births.Birth: real(inode + 1, *rest))
    assert await causes(tmp_path / "run") == []


async def test_without_birth_times_a_copy_is_told_by_its_inodes(tmp_path, monkeypatch):
    monkeypatch.setattr(births, "_birth_time_ns", lambda file: 0)
    await causes(tmp_path / "run")
    sh("cp -a run copy; mv run new", tmp_path)
    assert (await causes(tmp_path / "copy"), await causes(tmp_path / "new")) == (["copied"], [])


async def test_without_birth_times_a_copy_that_gets_its_originals_inode_numbers_is_told_too(tmp_path, monkeypatch):
    monkeypatch.setattr(births, "_birth_time_ns", lambda file: 0)
    if not births.birth_of(tmp_path).generation:
        pytest.skip("this file system keeps no generations")
    monkeypatch.setattr(births, "Birth", lambda inode, *rest, real=births.Birth: real(7, *rest))
    assert (await causes(tmp_path / "run"), await causes(tmp_path / "run")) == ([], [])
    sh("cp -a run copy; chown -R $(id -u) run; mv run new", tmp_path)
    assert (await causes(tmp_path / "copy"), await causes(tmp_path / "new")) == (["copied"], [])


@pytest.mark.parametrize("noatime", [False, True])
@pytest.mark.parametrize("put_back", [False, True])
async def test_a_live_copy_that_is_written_over_every_file_after_a_crash_is_told(
    tmp_path, shop, monkeypatch, noatime, put_back
):
    if noatime:
        monkeypatch.setattr(witness, "_RENEW_AFTER_S", -1)
    elif os.statvfs(tmp_path).f_flag & os.ST_NOATIME:
        pytest.skip("this file system does not note reads")
    async with TestRun(shop, tmp_path / "run", replay=False) as run:
        await run.turn("a", request_id="a")
        sh("cp -a run old" + "; touch -a -d @0 run/store.seen" * noatime, tmp_path)
        await run.answer("yes")
        sh("cp -a run crashed; ln run/store.seen seen", tmp_path)
    # Every file as a crash at that point would have left it, under its own inode.
    sh("mv seen run/store.seen; cp -a crashed/store/. run/store/", tmp_path)
    if put_back:
        sh("cp -a old/. run/", tmp_path)
    assert await causes(tmp_path / "run") == ["copied"] * put_back


async def test_a_fork_is_no_restore_even_of_a_copy(tmp_path):
    await causes(tmp_path / "run")
    sh("cp -a run copy", tmp_path)
    fork_run(tmp_path / "copy", tmp_path / "fork")
    assert await causes(tmp_path / "fork") == []


def cp_r(source, target):
    subprocess.run(["cp", "-r", source, target], check=True)


async def test_a_store_of_the_released_format_is_no_copy_although_the_clock_was_set_back(tmp_path):
    dir = as_served_here(restore("0.1.0/queue", tmp_path / "run"))
    sql(
        dir, f"UPDATE entries SET json = json_set(json, '$.at', {now_ms()}) WHERE id = 1; UPDATE run SET changed_at = 1"
    )
    assert read_judged(Layout(dir), lambda reads, restored: restored) is None


@pytest.mark.parametrize("copy", [vacuum_into, shutil.copytree, cp_r])
async def test_a_copy_of_a_store_of_the_released_format_is_held_too(tmp_path, copy):
    original = as_served_here(restore("0.1.0/queue", tmp_path / "run"))
    born_ns = births.birth_of(Layout(original).store).at_ns
    if copy is not vacuum_into and not born_ns:
        pytest.skip("this file system keeps no birth times")
    os.utime(Layout(original).store, ns=(born_ns, born_ns))
    sh("sleep 0.02", tmp_path)  # A file's times tick only every few milliseconds.
    copy(original, tmp_path / "copy")
    async with TestRun(situations.app, tmp_path / "copy", replay=False) as run:
        assert [turn["reason"] for turn in (await run.status())["held"]] == ["restored"] * 4
    assert (await causes(tmp_path / "copy"), await causes(original)) == (["copied"], [])
