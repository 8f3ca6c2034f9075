"""Shared fixtures, and the counts that a run of the proof prints at its end."""

import contextlib
import resource
import socket
import subprocess
from collections import Counter
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.proof.ledger", "tests.proof.keeper", "tests.proof.story")

from tests.proof.keeper import Keeper  # noqa: E402
from tests.proof.story import CHAPTERS  # noqa: E402
from tests.support import HANG_S  # noqa: E402
from tests.support.files import clone  # noqa: E402
from tests.support.tools import need  # noqa: E402


@pytest.fixture
def count(request):
    """`count(what, n)` adds to a total. It travels in the test's report, so it also comes back from a worker."""
    return lambda what, number=1: request.node.user_properties.append(("count", (what, number)))


@pytest.fixture
def connect():
    """Opens plain sockets to a door, and closes them after the test."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    with contextlib.ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        yield lambda door: stack.enter_context(socket.create_connection(("127.0.0.1", door.http.base_url.port), HANG_S))


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "faults.so"
    source = Path(__file__).with_name("faults.c")
    subprocess.run([need("gcc"), "-shared", "-fPIC", "-O1", "-Wall", "-o", library, source, "-ldl"], check=True)
    return library


@pytest.fixture(scope="session")
def before(tmp_path_factory):
    """`before(chapter)` is a directory that holds the run and the app's notes as that chapter finds them."""
    states = [tmp_path_factory.mktemp("story")]

    def state(name):
        while len(states) <= list(CHAPTERS).index(name):
            chapter = list(CHAPTERS.values())[len(states) - 1]
            root = clone(states[-1], tmp_path_factory.mktemp("story"), dirs_exist_ok=True)
            with Keeper(root, chapter.app, *chapter.args) as keeper:
                chapter.play(keeper)
                chapter.end(keeper)
                chapter.interlude(keeper.runs)
            states.append(root)
        return states[list(CHAPTERS).index(name)]

    return state


def pytest_terminal_summary(terminalreporter, config):
    reports = [each for outcome in ("passed", "failed", "error") for each in terminalreporter.stats.get(outcome, ())]
    reports = [report for report in reports if "tests/proof/" in report.nodeid]
    totals = Counter()
    for report in reports:
        for name, value in getattr(report, "user_properties", ()):  # A file that cannot be imported has none.
            if name == "count":
                totals[value[0]] += value[1]
    if reports and config.option.markexpr in ("proof", "soak"):
        terminalreporter.section("proof")
        # A check stops at the first violation that it finds.
        for what, number in [*sorted(totals.items()), ("violations", sum(report.failed for report in reports))]:
            terminalreporter.line(f"{number:>12,}  {what}")
