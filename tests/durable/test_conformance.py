"""pydantic-ai's own suite for durable engines, against `durable` and real stores."""

import asyncio
import contextlib
import itertools
import sqlite3

import pytest

conformance = pytest.importorskip("pydantic_ai.durable_exec.conformance")

from pidd_serve.harnesses.durable.engine import Durability  # noqa: E402
from pidd_serve.pydantic_ai import durable  # noqa: E402
from pidd_serve.run.layout import Layout  # noqa: E402
from pidd_serve.testing import TestRun  # noqa: E402

pytestmark = pytest.mark.real


class Engine:
    """A turn's steps are dropped when it ends, so each turn hangs once the agent has answered."""

    name = "pidd-serve"

    def __init__(self, root):
        self._dirs = (root / f"run-{n}" for n in itertools.count())
        self._agents = {}

    def durability(self):
        return Durability()

    async def run(self, agent, prompt):
        dir = next(self._dirs)
        self._agents[str(dir)] = agent
        return await self._play(dir, prompt)

    async def recover(self, run, *, after=None):
        if after is not None:
            with self._store(run.id) as db:
                (cut,) = db.execute("SELECT position FROM steps WHERE name = ?", [run.units[after]]).fetchone()
                db.execute("DELETE FROM steps WHERE position >= ?", [cut])
        return await self._play(run.id, None)

    async def _play(self, dir, prompt):
        served, ended = durable(self._agents[str(dir)]), asyncio.get_running_loop().create_future()

        async def turn(t):
            try:
                ended.set_result((await served(t))["content"][-1]["text"])
            except Exception as error:
                ended.set_result(error)
            await asyncio.Event().wait()

        async with TestRun(turn, dir, replay=False) as run:
            if prompt:
                await run.submit(prompt)
            else:
                run.skip(3600)
            output = await ended
        with self._store(dir) as db:
            rows = db.execute("SELECT name, state FROM steps WHERE kind IN ('step', 'effect') ORDER BY position")
            states = dict(rows)
        units, failed = ([name for name in states if states[name] == state] for state in ("done", "failed"))
        return conformance.EngineRun(str(dir), output, units, failed=failed)

    @contextlib.contextmanager
    def _store(self, dir):
        with contextlib.closing(sqlite3.connect(Layout(dir).store)) as db, db:
            yield db


class TestEngine(conformance.DurableEngineSuite):
    @pytest.fixture
    def engine(self, tmp_path):
        return Engine(tmp_path)
