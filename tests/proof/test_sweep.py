"""Each fault, at each point of each chapter in turn, on real processes."""

import contextlib
import itertools
import shutil
import signal

import pytest

from pidd_serve import read_run_status
from pidd_serve.run.layout import Layout
from pidd_serve.store import outside
from tests.proof.keeper import Keeper
from tests.proof.ledger import Journal
from tests.proof.stored.make import HERE, as_served_here, restore
from tests.proof.story import CHAPTERS, TURNS_APP, answer_of, finish
from tests.support import Runs, cli, until
from tests.support.files import clone, contents

pytestmark = [pytest.mark.proof, pytest.mark.timeout(1200)]
each_mode = pytest.mark.parametrize("mode", ["kill-before", "kill-after", "sync-fails", "disk-full"])


class Fault:
    """One trial's fault, in a copy of a state. See faults.c."""

    def __init__(self, shim, mode, at, state, root):
        self.mode = mode
        self.root = clone(state, root, ignore=shutil.ignore_patterns("*.log"))
        self._log = root / "fault.log"
        self.env = {
            "LD_PRELOAD": str(shim),
            "FAULT_MODE": mode,
            "FAULT_AT": str(at),
            "FAULT_ROOT": str(root),
            "FAULT_LOG": str(self._log),
        }

    def lines(self):
        return self._log.read_text().splitlines() if self._log.exists() else []

    def check_exit(self, code, output):
        """How the process that was struck may end."""
        first, *later = self.lines()
        if self.mode.startswith("kill"):
            assert code == -signal.SIGKILL
            return
        assert all("test_app.py" in traceback for traceback in output.split("Traceback")[1:]), output
        assert code <= 0 or "pidd-serve: " in output, output  # Below 0, the chapter ended with a kill.
        assert "damaged" not in output, f"a sound store was called damaged: {output}"
        if first.endswith("-wal"):
            assert not [line for line in later if line.endswith("-wal")], "it went on writing after a commit failed"


@pytest.fixture
def faults(shim, mode, tmp_path, count):
    """The faults of one mode, from the first point to the last that the work comes to."""

    def each(state):
        for at in itertools.count(1):
            fault = Fault(shim, mode, at, state, tmp_path / str(at))
            print(f"point {at}")
            yield fault
            if not fault.lines():
                break
            print(f"  passed: {fault.lines()[0]}")
            shutil.rmtree(fault.root)
            count(f"fault points: {mode}")
        assert at > 3, "the shim does not see the store's calls"

    return each


@each_mode
@pytest.mark.parametrize("name", CHAPTERS)
def test_the_promises_hold_through_a_fault_at_every_point(name, before, faults):
    chapter = CHAPTERS[name]
    for fault in faults(before(name)):
        with Keeper(fault.root, chapter.app, *chapter.args, env=fault.env) as keeper:
            chapter.play(keeper)
            first, *later = keeper.runs.instances
            if not later:
                chapter.end(keeper)
            if fault.lines():
                finish(keeper)
                fault.check_exit(first.process.returncode, first.log())
                # 1 is a seed that raised, and 2 a directory that could not be made.
                codes = (0, 1, 2, 75) if name == "birth" else (0, 75)
                assert first.process.returncode in (*codes, -signal.SIGKILL), first.log()


def check_copy(source, copy):
    original, copied = Journal(source), Journal(copy)
    assert copied.entries[: len(original.entries)] == original.entries
    assert {copied.turns()[id]["state"] for id in ("pay", "steer", "next")} == {"aborted"}
    assert copied.effects("started") - {"fresh greet"} == original.effects("started")
    assert (copy / "work/notes/brief.txt").read_text() == "the brief"
    assert read_run_status(copy)["wakeAt"] is None


@each_mode
def test_a_fork_is_all_or_nothing(before, faults):
    for fault in faults(before("approval")):
        source, copy = fault.root / "run", fault.root / "copy"
        original = contents(source)
        result = cli("fork", source, copy, env=fault.env)
        if fault.lines():
            fault.check_exit(result.returncode, result.stderr)
        if result.returncode != 0 and not copy.exists():
            assert cli("fork", source, copy).returncode == 0
        check_copy(source, copy)
        assert contents(source) == original


@each_mode
def test_a_run_that_starts_as_a_fork_is_whole_or_starts_over(before, faults):
    app = TURNS_APP.replace("seed=seed, ", "")
    for fault in faults(before("approval")):
        source = (fault.root / "run").rename(fault.root / "source")
        with Keeper(fault.root, app, "--from", source, env=fault.env) as keeper:
            assert answer_of(keeper, "fresh", "simple") == "did fresh"
            keeper.drain()
            if fault.lines():
                fault.check_exit(keeper.runs.instances[0].process.returncode, keeper.runs.instances[0].log())
            check_copy(source, keeper.runs.dir)


def what_is_migrated(dir):
    queries = "SELECT name FROM run", "SELECT * FROM timers", "SELECT name, state, value, cancelled FROM steps"
    return outside.read_raw(Layout(dir).store, lambda db: [db.execute(query).fetchall() for query in queries])


@each_mode
def test_a_run_opens_after_a_fault_at_any_point_of_its_migration(faults, tmp_path):
    state, app = tmp_path / "state", ("--app", f"{HERE / 'situations.py'}:app")
    stored = restore("0.1.0/ask-won", state / "run")
    entries, rows = Journal(stored).entries, what_is_migrated(stored)
    for fault in faults(state):
        with contextlib.closing(Runs(fault.root)) as runs:
            first = runs.spawn(*app, dir=as_served_here(runs.dir), env=fault.env)
            until(lambda: first.process.poll() is not None or " serving  " in first.log())  # noqa: B023
            code = first.stop()
            if fault.lines():
                fault.check_exit(code, first.log())
            assert what_is_migrated(runs.dir) == rows, "half migrated"
            door = runs.start(*app)
            door.post("/answer", id=door.until_ask()["id"], answer="go")
            assert door.turn("r", "ask wins")["answer"]["text"] == "pay ask go ship"
            assert (runs.dir / "work/calls.txt").read_text() == "ship\n"
            assert Journal(runs.dir).entries[: len(entries)] == entries


def test_of_processes_that_race_for_a_run_one_wins(runs, count):
    """First for a run that does not exist, then each time for one whose winner was killed."""
    runs.app(TURNS_APP)
    for generation in range(1, 9):
        racers = [runs.spawn() for _ in range(4)]
        until(lambda: sum(racer.process.poll() is None for racer in racers) <= 1)  # noqa: B023
        assert sorted(str(racer.process.returncode) for racer in racers) == ["76", "76", "76", "None"]
        winner = next(racer for racer in racers if racer.process.returncode is None).ready()
        assert winner.turn(f"r{generation}", "simple")["generation"] == generation
        winner.kill()
        count("races for the claim")
    assert len(runs.entries("seeded")) == 2
