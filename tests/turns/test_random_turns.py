"""Random turn functions, under random crashes, deploys and answers."""

import asyncio
import contextlib
import itertools
import random
import time

import pytest

from pidd_serve import ConflictError, EffectInterrupted, StepFailed, TransientError
from tests.support import HANG_S
from tests.turns.support import eager, race

VERBS = ["step", "thread", "effect", "sleep", "ask", "message", "failing", "flaky"]
SHAPES = ["sequence", "gather", "group", "race", "nested"]
MAX_BLOWS = 12


class Program:
    """A random tree of verbs. It notes each effect that starts, and each race that a replay decides otherwise."""

    def __init__(self, chance):
        self._chance, self._names = chance, (f"n{number}" for number in itertools.count())
        self._root = "sequence", "root", [self._grow(depth) for depth in (3, 2, 2)]
        self._flaked = set()
        self.effects, self.upsets = [], []

    def _grow(self, depth):
        kind = self._chance.choice(VERBS + (2 * SHAPES if depth else []))
        if kind in VERBS:
            return kind, next(self._names), self._chance.random() / 100
        return kind, next(self._names), [self._grow(depth - 1) for _ in range(self._chance.randint(2, 3))]

    async def __call__(self, t):
        await self._play(t, *self._root)
        return await t.ask("last", "last")

    async def _play(self, t, kind, name, part):
        if kind in VERBS:
            with contextlib.suppress(EffectInterrupted, StepFailed):
                await self._verb(t, kind, name, part)
        elif kind == "sequence":
            for node in part:
                await self._play(t, *node)
        elif kind == "gather":
            await asyncio.gather(*(self._play(t, *node) for node in part))
        elif kind == "group":
            async with asyncio.TaskGroup() as group:
                for node in part:
                    group.create_task(self._play(t, *node))
        elif kind == "nested":
            await t.step(name, self._play, t, "gather", name, part)
        else:
            winner = await race(**{node[1]: self._play(t, *node) for node in part})
            if await t.step(name, str, winner) != winner:
                self.upsets.append(name)

    def _verb(self, t, kind, name, seconds):
        async def act():
            self.effects.append(name)
            await asyncio.sleep(seconds)

        async def flake():
            await asyncio.sleep(seconds)
            if name not in self._flaked:
                self._flaked.add(name)
                raise TransientError

        if kind == "message":
            return t.append_message(name, {"role": "user", "content": name})
        if kind in ("sleep", "ask"):
            return getattr(t, kind)(name, 3 * seconds)
        if kind == "effect":
            return t.effect(name, act)
        calls = {"step": (asyncio.sleep, seconds), "thread": (time.sleep, seconds), "failing": (int, "x")}
        return t.step(name, *calls.get(kind, (flake,)))


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(8, 400))])
async def test_it_ends_with_each_effect_started_once_and_each_race_decided_once(serve, seed):
    chance = random.Random(seed)
    program, blows = Program(chance), 0
    run = await serve(eager(program, restarts=1000, failures=1000))
    await run.submit("hello", "r1")
    async with asyncio.timeout(HANG_S):
        while "turn" in (status := await run.status()):
            if chance.random() < 0.25 and blows < MAX_BLOWS:
                blows += 1
                await chance.choice([run.crash, run.restart])()
            elif status["asks"] and chance.random() < 0.5:
                ask = chance.choice(status["asks"])
                if ask["question"] == "last":
                    await run.restart()  # So that the whole of it is replayed at least once.
                with contextlib.suppress(ConflictError):  # The ask has just lost a race.
                    await run._instance.answer(ask["id"], "finished")
            await asyncio.sleep(chance.random() * 0.015)
    assert ((await run.outcome("r1"))["text"], program.upsets) == ("finished", [])
    assert len(program.effects) == len(set(program.effects))
