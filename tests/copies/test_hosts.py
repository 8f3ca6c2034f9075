"""Backups, restores and moves of a host's directory, and of runs into it and out of it."""

import os
import shutil
import subprocess

import pytest

from tests.copies.shop import command
from tests.host.hosts import DESK, QUICK_PARKS, Host, refusal
from tests.support import until
from tests.support.files import sql

pytestmark = pytest.mark.slow
WITH_WORK = {"asker": "asking", "done": "idle", "sleeper": "sleeping"}
RESTORED = {"asker": "held", "done": "idle", "sleeper": "held"}


@pytest.fixture
def host(runs):
    host = Host(runs.app(DESK), *QUICK_PARKS)
    host.run("done").turn("r1")
    host.run("deleted").turn("r1")
    host.http.delete("/runs/deleted")
    host.run("asker").submit("r1", "ask")
    host.run("sleeper").submit("r1", "sleep 3600")
    until(lambda: host.states() == WITH_WORK and not host.live(), "the runs are parked")
    return host


def sh(script, runs):
    subprocess.run(["sh", "-ec", script], cwd=runs.root, check=True)


def fold_logs(host):
    """An instance that closes beside a reader leaves its last commits in the log, which some of these copies omit."""
    for dir in (host.root / "runs").iterdir():
        until(
            lambda dir=dir: sql(dir, "SELECT 1 FROM run") or not list(dir.glob("store/*-wal")), "the log is folded in"
        )


def check_restored(host):
    assert (set(host.listed(state="held")), host.get("/asks")["asks"]) == ({"asker", "sleeper"}, [])
    assert host.states() == RESTORED
    # With no request, since a deadline that is still ahead would otherwise be dropped when it came.
    for name in ("asker", "sleeper"):
        until(lambda: "door.restored" in [entry["kind"] for entry in host.entries(name)], f"{name} has opened")  # noqa: B023
    assert host.run("sleeper").request("r1")["turn"]["reason"] == "restored"
    assert host.states() == RESTORED


def test_a_live_hosts_backup_has_all_that_a_new_server_needs(runs, host):
    host.run("lost").turn("r1")
    host.until_parked()
    shutil.rmtree(host.root / "runs/lost")
    assert command("backup", host.root, runs.root / "backup") == 0
    assert host.process.stop() == 0
    shutil.rmtree(host.root)
    assert command("restore", runs.root / "backup", host.root) == 0

    new = Host(runs, *QUICK_PARKS)
    assert new.token == host.token
    assert refusal(new.run("deleted").submit("r1")) == (410, "GONE")
    assert new.run("lost").submit("r1").status_code == 503
    new.http.delete("/runs/lost")
    check_restored(new)


# What is done to `root`, of which `old` is a copy from the middle of its host's life.
PUT_BACK = {
    "with its index": "rm -r root; cp -a old root",
    "over the directory": "cp -a old/. root/",
    "runs/ alone": "rm -r root/runs; cp -a old/runs root/",
    "the databases alone": "rm -r root; for d in old/runs/*; do n=root/${d#old/}/store; mkdir -p $n;"
    "cp $d/store/run.sqlite $n; done",
}


@pytest.mark.parametrize("how", PUT_BACK)
def test_a_hosts_directory_that_is_put_back_by_hand_lists_its_runs_as_held(runs, host, how):
    fold_logs(host)
    sh("cp -a root old", runs)
    for name in ("asker", "sleeper"):
        host.run(name).post("/abort")
    assert host.process.stop() == 0
    fold_logs(host)
    sh(PUT_BACK[how], runs)
    check_restored(Host(runs, *QUICK_PARKS))


def test_a_hosts_snapshot_is_marked_whole_and_a_restart_or_a_rename_is_no_restore(runs, host):
    assert command("restore", "--in-place", host.root) == 76
    assert host.process.stop() == 0
    sh("mv root away; mv away root", runs)
    again = Host(runs, *QUICK_PARKS)
    assert (again.states(), "rebuilding" in again.log(), again.process.stop()) == (WITH_WORK, False, 0)
    assert command("restore", "--in-place", host.root) == 0
    check_restored(Host(runs, *QUICK_PARKS))


def test_one_bad_run_is_copied_as_it_is_and_the_others_are_saved(runs, host, capsys):
    runs.tampered = True
    (host.root / "runs/done/store/run.sqlite").write_bytes(b"wrecked" * 1000)
    assert command("backup", host.root, runs.root / "backup") == 65
    assert "runs/done were copied as they are" in capsys.readouterr().err
    assert (runs.root / "backup/runs/done/store/run.sqlite").read_bytes() == b"wrecked" * 1000
    assert command("check", runs.root / "backup/runs/asker", runs.root / "backup/runs/sleeper") == 0


def test_one_run_is_restored_into_a_live_host_also_under_a_deleted_name(runs, host):
    assert command("backup", host.root, runs.root / "backup") == 0
    shutil.rmtree(host.root / "runs/asker")
    host.http.delete("/runs/sleeper")
    for name in ("asker", "sleeper"):
        assert command("restore", runs.root / "backup/runs" / name, host.root / "runs" / name) == 0
    check_restored(host)
    assert command("restore", runs.root / "backup/runs/done", host.root / "runs/not a name") == 2
    assert command("restore", runs.root / "backup", host.root / "runs/whole") == 2


@pytest.mark.parametrize("live", [True, False])
def test_a_host_lets_go_of_a_run_that_is_moved_out_and_keeps_the_deadline_of_one_that_is_moved_in(runs, host, live):
    lone = runs.start(dir=runs.root / "lone")
    lone.submit("r1", "sleep 1")
    lone.until_state("r1", "waiting", "done")
    lone.kill()
    if not live:
        assert host.process.stop() == 0
    assert command("move", host.root / "runs/asker", runs.root / "asker") == 0
    assert command("move", runs.root / "lone", host.root / "runs/deleted") == 0
    host = host if live else Host(runs, *QUICK_PARKS)
    runs.reached("woke")
    until(lambda: host.states() == {"deleted": "idle", "done": "idle", "sleeper": "sleeping"}, "the list is true")
    assert (refusal(host.run("asker").submit("r1", "ask")), host.get("/asks")["asks"]) == ((410, "GONE"), [])
    assert sorted(os.listdir(host.root / "runs")) == ["deleted", "done", "sleeper"]

    assert command("move", runs.root / "asker", host.root / "runs/asker") == 0
    [ask] = host.get("/asks")["asks"]
    assert host.run("asker").post("/answer", id=ask["id"], answer="yes").status_code == 200
    assert host.run("asker").turn("r1", "ask")["answer"]["text"] == "yes"


def test_a_whole_host_is_moved_with_its_work_and_its_old_directory_refuses_to_start(runs, host):
    away = runs.root / "away"
    assert command("move", host.root, away) == 76
    assert host.process.stop() == 0
    assert [command("move", host.root, away) for _ in range(2)] == [0, 0]
    assert sorted(os.listdir(host.root)) == ["host.lock", "store.moved"]
    old = runs.spawn(command="host", dir=host.root)
    assert (old.wait(), f"was moved to {away}" in old.log()) == (65, True)

    assert command("move", away, host.root) == 0
    new = Host(runs, *QUICK_PARKS)
    assert (new.token, new.states(), new.listed()["sleeper"]["wakeAt"] is None) == (host.token, WITH_WORK, False)
    assert refusal(new.run("deleted").submit("r1")) == (410, "GONE")
