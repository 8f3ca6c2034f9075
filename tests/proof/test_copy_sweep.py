"""A fault at each point of `backup`, `restore` and `move`. Nothing is lost, one copy acts, and a repeat finishes."""

import asyncio
import contextlib
import itertools
import os
import shutil

import pytest

from pidd_serve import PiddError, open_run
from pidd_serve.host.outside import logged_names
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_judged, read_store
from pidd_serve.run.root import Root
from tests.copies.shop import command, fate, make_run
from tests.proof.test_sweep import Fault
from tests.support import cli
from tests.support.files import contents

pytestmark = [pytest.mark.proof, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    """A run by itself, a host with one run and one deleted name, a host with none, and an empty directory."""
    state = tmp_path_factory.mktemp("state")
    for name, names in (("old", "+ada\n-gone\n"), ("new", "-ada\n")):
        Root(state / name).claim().close()
        Root(state / name).names.write_text(names)
    (state / "old/token").write_text("root token")
    make_run(state / "run"), make_run(state / "old/runs/ada")
    (state / "volume").mkdir()
    return state


def originals(root):
    """Every directory that would act if it were opened, hidden ones included."""
    found = []
    for parent, _, files in os.walk(root):
        if "run.sqlite" in files:
            with contextlib.suppress(PiddError):
                if read_judged(Layout(os.path.dirname(parent)), lambda _, restored: restored is None):
                    found.append(os.path.relpath(os.path.dirname(parent), root))
    return found


def opens(dir):
    try:
        return Layout(dir).has_run()
    except PiddError:
        return False


async def append_note(dir):
    async with open_run(dir) as run:
        await run.append("app.note", {})


# The command, its source and its destination, and where the run is in each.
CASES = {
    "backup": ("backup", "run", "copy", ""),
    "restore-a-host-into-a-volume": ("restore", "old", "volume", "runs/ada"),
    "move": ("move", "run", "moved", ""),
    "move-into-a-volume": ("move", "run", "volume", ""),
    "move-between-hosts": ("move", "old/runs/ada", "new/runs/ada", ""),
    "move-a-host": ("move", "old", "moved", "runs/ada"),
}
# A kill after a sync leaves what a kill before the next change does.
TRIALS = [*((case, "kill-before") for case in CASES), ("backup", "disk-full"), ("move", "sync-fails")]


@pytest.mark.parametrize(("case", "mode"), TRIALS)
def test_a_command_that_is_cut_at_any_point_is_finished_by_repeating_it(case, mode, state, shim, tmp_path, count):
    name, *paths, inner = CASES[case]
    for at in itertools.count(1):
        fault = Fault(shim, mode, at, state, tmp_path / str(at))
        for log in state.glob("*/names.log"):  # A trial leaves logs behind.
            shutil.copy(log, fault.root / log.relative_to(state))
        source, dest = (fault.root / path for path in paths)
        before = contents(source)
        result = cli(name, source, dest, env=fault.env)
        print(f"point {at}: {fault.lines()[:1]}")
        if fault.lines():
            fault.check_exit(result.returncode, result.stderr)
        assert len(originals(fault.root)) <= len(originals(state)), "a second copy can act"
        if opens(dest / inner):
            assert fate(shutil.copytree(dest / inner, tmp_path / f"probe-{at}")) == "held"
        # Until it has left, the run may go on where it was. The repeat must then not use what it copied before.
        if went_on := name == "move" and opens(source / inner) and at % 2:
            asyncio.run(append_note(source / inner))
        if result.returncode:
            assert command(name, source, dest) == 0

        assert list(fault.root.rglob(".arriv*")) == []
        if name == "move":
            assert (fate(dest / inner), opens(source / inner)) == ("acts", False)
            assert len(read_store(Layout(dest / inner), lambda reads: reads.entries(kind="app.note"))) == went_on
        else:
            assert (fate(dest / inner), contents(source)) == ("held", before)
        if inner:
            assert logged_names(Root(dest)) == {"ada": False, "gone": True}
            assert (dest / "token").read_text() == "root token"
        elif case == "move-between-hosts":
            assert [logged_names(Root(fault.root / host))["ada"] for host in ("old", "new")] == [True, False]
        if not fault.lines():
            break
        shutil.rmtree(fault.root)
        count(f"fault points: {name}")
    assert at > 5, "the shim does not see the command's calls"


@pytest.mark.parametrize(("name", "inner"), [("run", ""), ("old", "runs/ada")])
def test_marking_a_snapshot_is_finished_by_repeating_it(name, inner, state, shim, tmp_path):
    for at in itertools.count(1):
        fault = Fault(shim, "kill-before", at, state, tmp_path / str(at))
        if cli("restore", "--in-place", fault.root / name, env=fault.env).returncode:
            assert command("restore", "--in-place", fault.root / name) == 0
        assert fate(fault.root / name / inner) == "held"
        if not fault.lines():
            break
    assert at > 2, "the shim does not see the command's calls"
