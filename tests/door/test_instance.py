"""An instance is made from a value, shares nothing with another, and writes only the moves of the one table."""

import asyncio
import contextlib
import itertools
import pickle
import sqlite3
import subprocess
import sys
from typing import get_args

import pytest

from pidd_serve import App, Turns, door_took
from pidd_serve.door.instance import Instance
from pidd_serve.door.spec import RunSpec
from pidd_serve.options import Options, checked_options
from pidd_serve.protocol import states
from pidd_serve.store import schema
from pidd_serve.store.audit_rules import Life
from pidd_serve.store.counters import Counters
from pidd_serve.store.tx import Tx
from pidd_serve.testing import TestRun
from pidd_serve.util import clock
from tests.support import HANG_S

STATES = get_args(states.TurnState)
# Written out from the docs, so that a slip in the table shows.
MOVES_OF_A_TURN = {
    None: {"queued"},
    "queued": {"queued", "running", "aborted", "held"},  # Queued again when its `at` comes, and held by a restore.
    "running": {"waiting", "done", "failed", "aborted", "held"},
    "waiting": {"waiting", "running", "done", "failed", "aborted", "held"},
    "failed": {"queued", "aborted"},
    "held": {"queued", "aborted"},
    "done": set(),
    "aborted": set(),
}

IN_ANOTHER_PROCESS = """
import asyncio, pickle, sys
from pidd_serve.door.instance import Instance
from pidd_serve.harnesses.echo import echo_app

async def main():
    instance = Instance(pickle.load(sys.stdin.buffer))
    life = asyncio.create_task(instance.serve(echo_app()))
    await instance.ready()
    record = await instance.submit({"requestId": "r", "content": "hello", "wait": True})
    instance.stop("drain")
    await life
    pickle.dump((instance.spec, record), sys.stdout.buffer)

asyncio.run(main())
"""


def test_a_spec_that_came_down_a_pipe_makes_an_instance(tmp_path):
    options = checked_options(id="ada", park_idle=None, allow_origin="http://localhost:3000", allow_read=tmp_path)
    spec = RunSpec(str(tmp_path / "run"), options, ("a-token",), "unix:/run/ada.sock")
    command = [sys.executable, "-c", IN_ANOTHER_PROCESS]
    done = subprocess.run(command, input=pickle.dumps(spec), stdout=subprocess.PIPE, timeout=HANG_S, check=True)
    returned, record = pickle.loads(done.stdout)
    assert (returned, record["run"], record["turn"]) == (spec, "ada", {"state": "done"})
    assert door_took(spec.dir, "r") == "ACCEPTED"


async def nap(t):
    await t.sleep("nap", 3600)
    return t.run.id


async def test_two_instances_of_one_app_have_a_clock_and_a_life_each(tmp_path):
    app = App(Turns(nap, replay=True))
    async with TestRun(app, tmp_path / "a") as a, TestRun(app, tmp_path / "b") as b:
        await a.turn("", "r")
        asleep = await b.turn("", "r")
        a.skip(3600)
        assert (await a.outcome("r"))["text"] == "a"
        await a.crash()
        await a.stop()
        assert await b.outcome("r") == asleep
        await b.submit("", "next")
        assert b.entries()[-1]["at"] <= clock.now_ms() < a.entries()[-1]["at"]
        b.skip(3600)
        assert (await b.outcome("r"))["text"] == "b"


async def test_two_instances_keep_their_own_secrets_and_counts(tmp_path):
    tokens = "the-token-of-the-first-run", "the-token-of-the-second-run"

    async def turn(t):
        raise ValueError(" ".join(tokens))

    app = App(Turns(turn, replay=True))
    instances = [Instance(RunSpec(str(tmp_path / str(n)), Options(), (token,))) for n, token in enumerate(tokens)]
    async with asyncio.TaskGroup() as lives:
        for instance in instances:
            lives.create_task(instance.serve(app))
        try:
            for instance in instances:
                await instance.ready()
                await instance.submit({"requestId": "r", "content": "", "wait": True})
        finally:
            for instance in instances:
                instance.stop("drain")
    masked = [instance.context.secrets().mask(" ".join(tokens)) for instance in instances]
    assert masked == [f"[masked] {tokens[1]}", f"{tokens[0]} [masked]"]
    assert [instance.context.store.counters.turns["failed"] for instance in instances] == [1, 1]


@pytest.fixture
def tx():
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.executescript(schema.TABLES)
        yield Tx(db, 0, Counters(), 0)


def is_written(tx, old, new):
    request = tx.admit(f"{old} {new} {tx.last_id}", '""', b"", "followUp", None)
    request.state, writes = old, tx.writes
    try:
        tx.move_turn(request, new)
    except AssertionError:
        assert (request.state, tx.writes) == (old, writes)
    return tx.writes > writes


def passes_the_checker(old, new):
    life = Life()
    life.input, life.status, life.turn = 1, "ACCEPTED", {"state": old}
    if old == new == "queued":
        life.turn["wakeAt"] = 1
    return not list(life.take(2, "door.turn", {"state": new}))


def test_the_store_and_the_checker_allow_the_same_moves(tx):
    for old, new in itertools.product(MOVES_OF_A_TURN, STATES):
        legal = new in MOVES_OF_A_TURN[old]
        assert is_written(tx, old, new) == legal, (old, new)
        # A plain hook's turn has an entry only if the door ends it.
        assert passes_the_checker(old, new) == (legal or (old is None and new in states.END_STATES)), (old, new)


def test_both_go_by_the_one_table(tx, monkeypatch):
    monkeypatch.setattr(states, "_MOVES", frozenset({("done", "queued", "turn")}))
    assert is_written(tx, "done", "queued") and passes_the_checker("done", "queued")
    assert not is_written(tx, "queued", "running") and not passes_the_checker("queued", "running")


@pytest.mark.parametrize("state", ["queued", "waiting"])
def test_a_plain_hooks_turn_neither_queues_nor_waits(tx, state):
    request = tx.admit("r", '""', b"", "followUp", None)
    tx.set_state(request, "running", "hook")
    with pytest.raises(AssertionError, match=f"from running to {state}"):
        tx.set_state(request, state, "hook")
