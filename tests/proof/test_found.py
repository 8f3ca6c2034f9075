"""Quick tests for the bugs that the slow ones have found."""

import contextlib
import os
import resource
import sqlite3
import tracemalloc

import pytest

from pidd_serve import PiddError, fork_run, open_run
from pidd_serve.errors import BadValueError
from pidd_serve.protocol import codec
from pidd_serve.store import outside
from pidd_serve.util import system
from tests.support import cli


def small_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))


async def test_a_fork_onto_a_full_disk_does_not_call_its_source_damaged(runs):
    async with open_run(runs.dir):
        pass
    result = cli("fork", runs.dir, runs.root / "copy", preexec_fn=small_disk)
    assert result.returncode == 65 and "Cannot fork" in result.stderr and "damaged" not in result.stderr


async def test_the_name_of_a_directory_that_somebody_else_made_is_synced_with_the_run(runs, monkeypatch):
    synced, sync_path = [], system.sync_path
    monkeypatch.setattr(system, "sync_path", lambda path: (synced.append(os.path.realpath(path)), sync_path(path)))
    runs.dir.mkdir()
    async with open_run(runs.dir):
        assert os.path.realpath(runs.root) in synced


def test_a_value_far_past_the_limit_is_refused_without_more_copies_of_it(monkeypatch):
    monkeypatch.setattr(codec, "MAX_VALUE_BYTES", 100_000)
    value = "x" * 1_000_000
    tracemalloc.start()
    try:
        with pytest.raises(BadValueError, match="over the limit"):
            codec.encode_value(value, "It")
        assert tracemalloc.get_traced_memory()[1] < 2 * len(value)
    finally:
        tracemalloc.stop()


async def test_a_fork_whose_log_was_not_folded_in_is_not_made(runs, monkeypatch):
    """The log holds the commit that aborts the original's turns. A reader keeps it there, as a failed sync does."""
    async with open_run(runs.dir):
        pass
    with contextlib.ExitStack() as readers:

        def copy(source, target, amend, copy=outside.copy):
            def amend_beside_a_reader(tx):
                readers.enter_context(contextlib.closing(sqlite3.connect(target))).execute("SELECT * FROM run")
                amend(tx)

            copy(source, target, amend_beside_a_reader)

        monkeypatch.setattr(outside, "copy", copy)
        with pytest.raises(PiddError, match="Cannot fork"):
            fork_run(runs.dir, runs.root / "copy")
    assert not (runs.root / "copy").exists()
