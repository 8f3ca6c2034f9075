"""Shared memory, pseudo-terminals and a script's directory work confined, and other people's stay closed."""

import os
import sys
from pathlib import Path

import pytest

from tests.sandbox.support import run, shell, write


@pytest.fixture
def shared_marker():
    yield (marker := write(Path(f"/dev/shm/pidd-test-{os.urandom(8).hex()}")))
    for each in marker.parent.glob(f"{marker.name}*"):
        each.unlink()


def python(code):
    return f"cat >script.py <<'END'\n{code}\nEND\n{sys.executable} -S script.py"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing_works_and_leaves_nothing_behind(runs, method):
    code = f"""
import multiprocessing
from multiprocessing.shared_memory import SharedMemory

def read(name):
    memory = SharedMemory(name)
    return memory.buf[0]

if __name__ == "__main__":
    memory = SharedMemory(create=True, size=1)
    memory.buf[0] = 7
    with multiprocessing.get_context("{method}").Pool(1) as pool:
        print(pool.map(read, [memory.name]))
    memory.unlink()
"""
    with shell(runs) as door:
        assert run(door, python(code)) == "[7]\n"
        assert run(door, "ls $TMPDIR") == ""


def test_the_machines_shared_memory_stays_closed_until_it_is_allowed(runs, shared_marker):
    outside = write(runs.root / "outside")
    read = python(f"import os; print(os.read(os.open('{shared_marker}', os.O_RDWR | os.O_NOFOLLOW), 6))")
    create = python(f"import os; os.open('{shared_marker}-new', os.O_RDWR | os.O_CREAT | os.O_EXCL)")
    with shell(runs) as door:
        for command in (f"cat {shared_marker}", f"unlink {shared_marker}", f"echo >{shared_marker}-new", "ls /dev/shm"):
            assert "Permission denied" in run(door, command)
        assert "No such file" in run(door, read)
        assert run(door, create) == ""
        assert "symbolic links" in run(door, f"ln -s {outside} $TMPDIR/shm.{shared_marker.name}\n{read}")
    assert list(shared_marker.parent.glob(f"{shared_marker.name}*")) == [shared_marker]
    with shell(runs, allow_write=[shared_marker]) as door:
        assert run(door, read) == "b'marker'\n"


def test_a_child_opens_its_own_terminals_and_no_other(runs):
    code = """
import os, pty
master, slave = os.openpty()
os.write(os.open(os.ttyname(slave), os.O_RDWR | os.O_NOCTTY), b"by name")
print(os.read(master, 7))
pid, master = pty.fork()
if not pid:
    os.execlp("sh", "sh", "-c", "test -t 0 && printf terminal >/dev/tty")
print(os.read(master, 8))
"""
    master, slave = os.openpty()
    with shell(runs) as door, open(master), open(slave):
        assert run(door, python(code)) == "b'by name'\nb'terminal'\n"
        ours = f"import os; os.openpty(); os.open('{os.ttyname(slave)}', os.O_RDWR | os.O_NOCTTY)"
        assert "Permission denied" in run(door, python(ours))


@pytest.mark.parametrize("runs_are", ["beside it", "elsewhere"])
def test_a_script_finds_its_modules_and_lists_no_run(runs, runs_are):
    runs.tampered = True
    project = runs.root if runs_are == "beside it" else runs.root / "project"
    other = write(project / "runs/other/store/run.sqlite").parents[1]
    write(project / "helper.py", "WORD = 'imported'")
    script = write(project / "agent.py", "import helper, os\nprint(helper.WORD, flush=True)\nos.system(input())")
    with shell(runs, [sys.executable, "-S", str(script)]) as door:
        said = run(door, f"ls {other} {other}/store {runs.dir} 2>&1; {sys.executable} -Sc 'import os; os.listdir()'")
        assert said.startswith("imported\n") and said.count("Permission denied") == 3
