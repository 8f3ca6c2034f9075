"""Adopted process groups end with their instance."""

import json
import os
import subprocess

import pytest

from pidd_serve import HeldError, open_run
from pidd_serve.run.children import Children
from pidd_serve.util import system
from tests.support import is_alive

FAMILY = """
    from pidd_serve.util import system

    earlier = (HERE / "pids.notes").read_text().split() if (HERE / "pids.notes").exists() else []
    note("alive at import", [pid for pid in earlier if (found := system.process(int(pid))) and not found.zombie])

    async def turn(t):
        child = subprocess.Popen(["sh", "-c", t.text], start_new_session=True, stdout=subprocess.PIPE, text=True)
        t.adopt(child.pid)
        note("pids", child.pid)
        note("pids", child.stdout.readline().strip())
        if "wait" not in t.text:
            child.wait()
        return "started"

    app = App(Turns(turn, replay=False))
"""


@pytest.fixture
def spawn():
    started = []

    def spawn(*command, **options):
        started.append(subprocess.Popen(command or ["sleep", "60"], **{"start_new_session": True, **options}))
        return started[-1]

    yield spawn
    for process in started:
        process.kill()
        process.communicate()


def test_children_and_grandchildren_are_dead_before_any_hook_code_runs_again(runs):
    door = runs.app(FAMILY).start()
    door.turn("with-its-leader", "sleep 60 & echo $!; wait")
    door.turn("without-its-leader", "sleep 60 & echo $!")
    door.kill()
    assert [is_alive(int(pid)) for pid in runs.notes("pids")] == [True, True, False, True]

    door = runs.start()
    assert runs.notes("alive at import") == ["[]", "[]"]
    door.turn("for-a-clean-stop", "sleep 60 & echo $!; wait")
    assert door.stop() == 0
    assert not any(is_alive(int(pid)) for pid in runs.notes("pids"))


def test_only_the_leader_of_another_group_can_be_adopted(tmp_path, spawn):
    children = Children(tmp_path / "children")
    for pid in (spawn(start_new_session=False).pid, os.getpgrp(), 0, -1, 1, "12", 2**22 + 1):
        with pytest.raises(ValueError, match="Cannot adopt"):
            children.adopt(pid)


@pytest.mark.parametrize("field", [1, 2], ids=["another start time", "another boot"])
async def test_a_reused_pid_is_never_signalled(tmp_path, spawn, field):
    path, stranger = tmp_path / "children", spawn()
    Children(path).adopt(stranger.pid)
    (child,) = json.loads(path.read_text())
    child[field] = "1"
    path.write_text(json.dumps([child]))
    assert Children(path).observe() == "not_observed_alive"
    assert await Children(path).kill_and_wait() == []
    assert is_alive(stranger.pid)


async def test_a_mark_finds_a_descendant_that_left_the_group(tmp_path, spawn):
    mark = f"MARK={os.urandom(8).hex()}"
    # It stops itself and runs no `sleep`, since /proc shows no environment in the middle of an exec.
    leader = spawn("env", mark, "sh", "-c", "setsid sh -c 'echo $$; kill -STOP $$' & wait", stdout=subprocess.PIPE)
    escaped = int(leader.stdout.readline())
    children = Children(tmp_path / "children")
    children.adopt(leader.pid, mark)
    await children.kill_and_wait(leader.pid)
    assert not is_alive(leader.pid) and not is_alive(escaped)


async def test_a_run_does_not_open_beside_a_child_that_will_not_die(tmp_path, spawn, monkeypatch):
    async with open_run(tmp_path):
        pass
    child = spawn()
    Children(tmp_path / "store/children.json").adopt(child.pid)
    with monkeypatch.context() as patch:
        patch.setattr("pidd_serve.run.children.CHILD_DEATH_WAIT_S", 0.05)
        patch.setattr(os, "kill", lambda pid, number: None)
        with pytest.raises(HeldError, match=str(child.pid)):
            async with open_run(tmp_path):
                pass
    async with open_run(tmp_path) as run:
        assert (run.generation, is_alive(child.pid)) == (2, False)


def test_the_list_does_not_grow_with_children_that_have_ended(tmp_path, spawn):
    children = Children(tmp_path / "children")
    for _ in range(50):
        child = spawn("true")
        children.adopt(child.pid)
        child.wait()
    assert len(json.loads((tmp_path / "children").read_text())) <= 16


@pytest.mark.real
def test_the_fallback_for_macos_sees_what_proc_sees(spawn, monkeypatch):
    """Linux's `ps` stands in for that of macOS, which takes the same options."""
    child = spawn()
    monkeypatch.setattr(system, "LINUX", False)
    found = system.process(child.pid)
    assert (found.pid, found.group, found.zombie) == (child.pid, child.pid, False)
    assert found in system.live_processes()
    child.kill()
    child.wait()
    assert system.process(child.pid) is None
