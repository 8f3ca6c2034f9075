"""`backup`, `restore` and `move` on runs that have no host."""

import asyncio
import json
import os
import pty
import shutil
import stat
import sys
import tempfile
from pathlib import Path

import pytest

from pidd_serve import PiddError, open_run, read_run_status
from pidd_serve.cli.terminal_ui import progress
from pidd_serve.host.peers.membership import Membership, read_membership, write_membership
from pidd_serve.host.peers.placement import PeerSet
from pidd_serve.run.layout import Layout
from pidd_serve.run.lock import DirectoryLock
from pidd_serve.run.root import Root
from pidd_serve.run.trees import TreeCopier
from pidd_serve.store import outside
from tests.copies.shop import command, fate, make_run
from tests.proof.stored.make import restore
from tests.support.files import adopt, contents, sql


@pytest.fixture
def run(tmp_path):
    return make_run(tmp_path / "run")


def refusal_of(dir):
    async def open_it():
        async with open_run(dir):
            pass

    with pytest.raises(PiddError) as caught:
        asyncio.run(open_it())
    return caught.value.exit_code, caught.value.message


def test_a_backup_and_its_restore_are_whole_and_held_and_the_original_goes_on(run, tmp_path):
    before = contents(run)
    assert command("backup", run, tmp_path / "deep/backup") == 0
    saved = contents(tmp_path / "deep/backup")
    assert command("restore", tmp_path / "deep/backup", tmp_path / "new") == 0
    assert (contents(run), contents(tmp_path / "deep/backup")) == (before, saved)
    assert sorted(os.listdir(tmp_path)) == ["deep", "new", "run"]
    assert [stat.S_IMODE(os.stat(tmp_path / name).st_mode) for name in ("new", "new/token")] == [0o700, 0o600]
    assert [fate(dir) for dir in (tmp_path / "new", tmp_path / "deep/backup", run)] == ["held", "held", "acts"]


def test_status_and_check_say_that_a_copy_is_one_and_change_nothing(run, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "copy")
    before = contents(copy)
    assert command("status", "--json", run, copy) == 0
    original, copied = map(json.loads, capsys.readouterr().out.splitlines())
    assert (original["state"], original["queued"], "restored" in original) == ("asking", 1, False)
    shown = [copied[name] for name in ("state", "restored", "heldCount", "asks", "queued")]
    assert shown == ["held", "copied", 2, [], 0]
    for name in ("status", "check"):
        assert command(name, run, copy) == 0
        assert ["a copy" in line for line in capsys.readouterr().out.splitlines()].count(True) == 1
    assert contents(copy) == before


def test_odd_files_are_copied_as_what_they_are(run, tmp_path):
    work, outside_file = run / "work", tmp_path / "marker"
    outside_file.write_text("not the run's")
    (work / "link").symlink_to(outside_file)
    (work / "dangling").symlink_to("nowhere")
    os.mkfifo(work / "pipe")
    (work / os.fsdecode(b"\xff\n name")).write_text("odd")
    (work / "script").touch(0o750)
    with open(work / "sparse", "wb") as file:
        file.truncate(64 * 2**20)
    (work / "notes").chmod(0o555)
    (run / "store/.run.sqlite-litestream").mkdir()
    assert command("backup", run, tmp_path / "backup") == 0
    copy = tmp_path / "backup/work"
    assert set(os.listdir(copy)) == set(os.listdir(work)) - {"pipe"}
    assert (os.readlink(copy / "link"), os.listdir(tmp_path / "backup/store")) == (str(outside_file), ["run.sqlite"])
    for name in ("script", "notes", "sparse"):
        found, original = (copy / name).stat(), (work / name).stat()
        assert (found.st_mode, found.st_mtime_ns, found.st_size) == (
            original.st_mode,
            original.st_mtime_ns,
            original.st_size,
        )
    assert (copy / "sparse").stat().st_blocks < 1000


def test_files_that_go_or_become_links_during_a_copy_are_not_followed(tmp_path):
    source, target, marked = (tmp_path / name for name in ("source", "target", "marked"))
    for dir in (source / "a", source / "b", source / "c", target, marked):
        dir.mkdir(parents=True)
    for dir in source.iterdir():
        (dir / "file").write_text("the run's")
    (marked / "file").write_text("not the run's")

    def swap(_):
        for dir in source.iterdir():
            shutil.rmtree(dir)
        (source / "a").symlink_to(marked)
        (source / "b").symlink_to(marked)

    TreeCopier(swap).copy(source, target)
    assert [path.read_text() for path in target.glob("*/file") if not path.parent.is_symlink()] == ["the run's"]


@pytest.mark.parametrize("name", ["backup", "restore", "move"])
def test_nothing_is_overwritten_and_a_bad_path_is_named(run, tmp_path, name, capsys):
    assert command("backup", run, tmp_path / "taken") == 0
    (tmp_path / "file").touch()
    before = contents(tmp_path)
    for source, dest, words in [
        (run, tmp_path / "taken", "already exists"),
        (run, tmp_path / "file", "already exists"),
        (run, tmp_path / "file/below", "Not a directory"),
        (run, run / "work/inner", "is inside"),
        (run, run, "is inside"),
        (run, "", "empty"),
        (tmp_path / "none", tmp_path / "new", "There is no run"),
    ]:
        assert command(name, source, dest) == 2
        assert words in capsys.readouterr().err
    assert (contents(tmp_path), sorted(os.listdir(tmp_path))) == (before, ["file", "run", "taken"])


@pytest.mark.parametrize("name", ["backup", "move"])
def test_a_damaged_store_is_refused_and_left_alone(run, tmp_path, name):
    # Large enough that an open only probes it.
    sql(run, "INSERT INTO notes VALUES ('big', zeroblob(2000000))")
    with open(Layout(run).store, "r+b") as file:
        file.seek(-(2**20), os.SEEK_END)
        file.write(b"\xff" * 8192)
    before = contents(run)
    assert command(name, run, tmp_path / "new") == 65
    assert (contents(run), os.listdir(tmp_path)) == (before, ["run"])


@pytest.mark.parametrize(("name", "then"), [("restore", "held"), ("move", "acts")])
def test_a_directory_that_is_there_already_is_filled_since_it_may_be_a_mount_point(run, tmp_path, name, then):
    (tmp_path / "volume/lost+found").mkdir(parents=True)
    inode = (tmp_path / "volume").stat().st_ino
    assert command(name, run, tmp_path / "volume") == 0
    assert (tmp_path / "volume").stat().st_ino == inode
    assert (list(tmp_path.glob("volume/.*")), fate(tmp_path / "volume")) == ([], then)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_root_gives_a_copy_to_the_runs_owner_or_to_the_destinations(run, tmp_path):
    for path in (run, *run.rglob("*")):
        os.chown(path, 4242, 4242)
    (tmp_path / "new").mkdir()
    os.chown(tmp_path / "new", 4343, 4343)
    assert (command("backup", run, tmp_path / "backup"), command("move", run, tmp_path / "new")) == (0, 0)
    for dir, uid in (("backup", 4242), ("new", 4343)):
        paths = [tmp_path / dir, *(tmp_path / dir).rglob("*")]
        assert {path.stat().st_uid for path in paths if path.name != "store.seen"} == {uid}


def test_a_snapshot_cannot_be_seen_until_it_is_marked(run, tmp_path):
    snapshots = [adopt(shutil.copytree(run, tmp_path / name)) for name in ("marked", "unmarked")]
    lock = DirectoryLock(Layout(snapshots[0]))
    assert command("restore", "--in-place", snapshots[0]) == 76
    lock.release()
    assert [command("restore", "--in-place", snapshots[0]) for _ in range(2)] == [0, 0]
    assert [fate(dir) for dir in snapshots] == ["held", "acts"]
    assert fate(snapshots[0]) == "held"
    assert (command("restore", run), command("restore", "--in-place", run, tmp_path / "new")) == (2, 2)


def test_a_moved_run_goes_on_and_its_old_directory_cannot_open_until_it_comes_back(run, tmp_path):
    new = tmp_path / "new"
    assert [command("move", run, new) for _ in range(2)] == [0, 0]
    assert sorted(os.listdir(run)) == ["owner.lock", "store.moved"]
    code, message = refusal_of(run)
    assert (code, f"was moved to {new}" in message) == (65, True)
    assert (command("move", run, tmp_path / "other"), command("backup", run, tmp_path / "other")) == (2, 65)
    assert command("move", new, run) == 0
    assert (fate(run), refusal_of(new)[0]) == ("acts", 65)


def test_a_move_crosses_file_systems(run):
    if not os.access("/dev/shm", os.W_OK) or os.stat("/dev/shm").st_dev == run.stat().st_dev:
        pytest.skip("there is no second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        assert command("move", run, Path(other, "run")) == 0
        assert (fate(Path(other, "run")), refusal_of(run)[0]) == ("acts", 65)


def test_a_run_that_is_held_is_not_moved(run, tmp_path):
    lock = DirectoryLock(Layout(run))
    assert command("move", run, tmp_path / "new") == 76
    lock.release()
    assert (os.listdir(tmp_path), fate(run)) == (["run"], "acts")


def test_a_move_makes_no_original_of_a_copy(run, tmp_path):
    assert command("move", shutil.copytree(run, tmp_path / "copy"), tmp_path / "new") == 0
    assert fate(tmp_path / "new") == "held"


def test_a_released_store_is_backed_up_in_its_own_format_and_is_moved_with_its_work(tmp_path, capsys):
    run = restore("0.1.0/asking", tmp_path / "run")
    assert (command("backup", run, tmp_path / "backup"), command("move", run, tmp_path / "new")) == (0, 0)
    store = Layout(tmp_path / "backup").store
    assert outside.read_raw(store, lambda db: db.execute("PRAGMA user_version").fetchone()) == (1,)
    (tmp_path / "backup/store.seen").unlink()
    assert command("status", "--json", tmp_path / "backup", tmp_path / "new") == 0
    assert [json.loads(line)["state"] for line in capsys.readouterr().out.splitlines()] == ["held", "asking"]
    assert read_run_status(tmp_path / "new")["wakeAt"] is None


def test_long_work_shows_a_bar_at_a_terminal_and_nowhere_else(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_S", 0)
    assert command("backup", run, tmp_path / "piped") == 0
    assert capsys.readouterr() == ("", "")
    ours, theirs = pty.openpty()
    with open(theirs, "w") as terminal, open(ours, "rb", buffering=0) as screen, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        assert command("backup", run, tmp_path / "shown") == 0
        shown = b""
        while shown.count(b"\x1b[K") < 2 or not shown.endswith(b"\x1b[K"):  # It is erased at the end.
            shown += screen.read(4096)
    assert b"backing up" in shown and b"% [#" in shown and b" KiB of " in shown


def test_a_hosts_copy_remembers_its_peers_but_asks_them_again(tmp_path):
    root, both = Root(tmp_path / "root"), frozenset({0, 1})
    root.claim().close()
    root.names.touch()
    known = Membership.joining(PeerSet(("http://a", "http://b"), 0), "ours", None).knowing({"theirs": 1})
    write_membership(root, known._replace(confirmed=both))
    before = read_membership(root)
    assert command("backup", root.dir, tmp_path / "backup") == 0
    assert command("restore", tmp_path / "backup", tmp_path / "new") == 0
    assert read_membership(root).confirmed == both and command("restore", "--in-place", root.dir) == 0
    for copy in (Root(tmp_path / "new"), root):
        assert read_membership(copy) == before._replace(confirmed=frozenset())


@pytest.mark.parametrize("how", ["backup", "fork"])
def test_each_of_many_files_is_synced_whole(tmp_path, monkeypatch, how):
    run, synced = make_run(tmp_path / "run"), {}
    for number in range(150):
        (run / f"work/{number % 3}").mkdir(exist_ok=True)
        (run / f"work/{number % 3}/{number}").write_text("x" * number)
    monkeypatch.setattr(os, "fsync", lambda fd: synced.update({os.fstat(fd).st_ino: os.fstat(fd).st_size}))
    assert command(how, run, tmp_path / "copy") == 0
    copies = {path.stat().st_ino: path.stat().st_size for path in (tmp_path / "copy/work").rglob("*")}
    assert len(copies) > 150 and copies.items() <= synced.items()
