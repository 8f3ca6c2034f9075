"""Each random program runs straight through, and again with a restart after every commit that stores something."""

import asyncio
import json
import random

import pytest

from pidd_serve import PiddError
from pidd_serve.door import letterbox
from pidd_serve.door.outbox import letters
from pidd_serve.protocol.parcels import Receipt
from pidd_serve.turns.endings import Interrupted
from tests.support import HANG_S
from tests.turns.programs import Program, World, tree
from tests.turns.support import eager

PER_TEST = 50
# The other restarts cut the pass and keep the instance, which is ten times as quick.
CRASH_CHANCE = 0.04


def batches(quick, all):
    return [pytest.param(n, marks=[pytest.mark.soak] * (n >= quick)) for n in range(0, all, PER_TEST)]


class Conductor:
    """Whenever all is quiet it lets one thing end, in an order that depends on the names alone."""

    def __init__(self, run, chance):
        self.run, self.chance = run, chance
        self.restarts = 0
        run._neighbours.carry = self.carry

    def carry(self, parcel, on_receipt):
        """The test stands in for the run that is called."""
        self.world.take(json.loads(parcel.body))
        on_receipt(Receipt("delivered"))

    async def play(self, world, root, request_id, *, restarting):
        self.world, self.root, self.restarting, self.stored = world, root, restarting, set()
        self.crash_due = False
        await self.run.submit("go", request_id)
        async with asyncio.timeout(HANG_S):
            while await self.quiet():
                await self.act()
        return await self.run.outcome(request_id)

    def turn(self, t):
        subscribers = self.run._instance.context.store.subscribers
        if self.on_commit not in subscribers:
            subscribers.append(self.on_commit)
        return Program.turn(t, self.world, self.root)

    def on_commit(self, tx):
        stored = set(tx._rows("SELECT name, state, cancelled IS NULL FROM steps"))
        pass_ = self.run._instance._driver._pass
        # An effect that is cut is held for a person, which other tests cover.
        if self.restarting and not stored <= self.stored and pass_ and not pass_.life.effects:
            self.stored, self.restarts = stored | self.stored, self.restarts + 1
            if self.chance.random() < CRASH_CHANCE:
                self.crash_due = True
                self.run._instance.context.store.raise_fence("The test crashed it")
            else:
                pass_.close(Interrupted("drain"))

    async def quiet(self):
        """Wait until nothing moves. Returns whether the turn is still open."""
        while True:
            await asyncio.sleep(0)
            instance = self.run._instance
            store, runner = instance.context.store, instance._driver
            if self.crash_due:
                self.crash_due = False
                with pytest.raises(PiddError, match="The test crashed it"):
                    await self.run.stop(drain=False)
                await self.run.start()
            elif store._writer:
                await asyncio.wait([store._writer])
            elif runner._pass is None and runner.current() is None:
                return False
            elif runner._pass is None or self.is_blocked(runner._pass, instance.context.clock.now_ms()):
                return True

    def is_blocked(self, pass_, now):
        scheduler, pending = pass_.scheduler, pass_.scheduler.pending
        around_others = {verb.scope.name for verb in pending.by_name.values()}
        return (
            pass_.is_running()
            and scheduler.branches.interested
            and not (scheduler.branches.checking or scheduler._pauses or pass_.unwinding)
            and all(verb.name in self.world.open or verb.name in around_others for verb in pending.active)
            and (pending.wake_at() or now + 1) > now
        )

    async def act(self):
        world, instance = self.world, self.run._instance
        asks = {ask["question"]: ask["id"] for ask in (await instance.status())["asks"]}
        if instance._driver._pass is None:
            return await instance.answer(asks["nudge"], None)
        sleeps = sorted((world.deadlines[name], name) for name, (kind, _) in world.open.items() if kind == "sleep")
        choices = world.open.keys() - {name for _, name in sleeps[1:]}
        choices -= {name for name, (kind, _) in world.open.items() if kind == "ask" and name not in asks}  # Held back.
        waiting = {verb.name for verb in instance._driver._pass.scheduler.pending.waiting}
        choices -= {name for name, (kind, _) in world.open.items() if kind in ("receive", "call")} - waiting
        # A time-out is not durable, so one that has fired fires again in each replay.
        again = [name for name in world.ended if name in choices and name.endswith("~")]
        name = again[0] if again else min(choices, key=world.rank)
        if world.open[name][0] == "receive":  # It goes to whichever has waited longest.
            world.signals += 1
            return await self.run.signal(instance.current_turn().request_id, world.signals)
        world.ended += [] if again else [name]
        kind, end = world.open.pop(name)
        if kind == "ask":
            await instance.answer(asks[name], "yes")
        elif kind == "call":
            done = letters.letter("report", "other", world.sent[name], outcome="done", value=world.effects[name])
            failed = letters.failure("other", world.sent[name], "CallFailed", name)
            await letterbox.receive(instance, failed if world.rank(f"luck of {name}") < 0.2 else done)
        elif kind == "sleep":
            self.run.skip(sleeps[0][0] - world.now + 50)
            world.now = sleeps[0][0] + 50
        else:
            end()
            await asyncio.sleep(0)


@pytest.fixture
async def both_ways(serve, monkeypatch):
    monkeypatch.setattr("pidd_serve.turns.replay.scheduler._TIME_OUT_MARGIN_S", HANG_S)  # The test fires them.
    run = await serve(eager(lambda t: conductor.turn(t), restarts=10**6))
    conductor = Conductor(run, random.Random(0))

    async def both_ways(seed, *, changing):
        straight, restarted, before = World(seed), World(seed), conductor.restarts
        root = tree(seed, changing=changing)
        expected = await conductor.play(straight, root, f"straight-{seed}", restarting=False)
        outcome = await conductor.play(restarted, root, f"restarted-{seed}", restarting=True)
        assert expected["state"] == "done" and conductor.restarts > before, seed
        assert straight.repeated == restarted.repeated == [], seed
        return (expected["text"], straight.effects), (outcome["text"], restarted.effects), outcome

    return both_ways


@pytest.mark.parametrize("first_seed", batches(150, 7500))
async def test_a_deterministic_program_does_the_same_and_is_never_held(both_ways, first_seed):
    for seed in range(first_seed, first_seed + PER_TEST):
        expected, got, outcome = await both_ways(seed, changing=False)
        assert (outcome["state"], got) == ("done", expected), f"seed {seed}: {outcome.get('message')}"


async def test_all_branches_of_a_step_start_before_a_replay_gives_one_its_result(both_ways, monkeypatch):
    inside = "nested", [("effect", []), ("call", [])]
    monkeypatch.setitem(globals(), "tree", lambda seed, changing: ("loop", [inside]))
    for seed in range(6):
        expected, got, outcome = await both_ways(seed, changing=False)
        assert (outcome["state"], got) == ("done", expected), f"seed {seed}: {outcome.get('message')}"


@pytest.mark.parametrize("first_seed", batches(50, 2500))
async def test_a_program_whose_effects_change_does_the_same_or_is_held(both_ways, first_seed):
    held = 0
    for seed in range(first_seed, first_seed + PER_TEST):
        expected, got, outcome = await both_ways(seed, changing=True)
        if outcome["state"] == "held":
            held += 1
            assert outcome["reason"] in ("replay_diverged", "code_changed"), seed
            assert got[1].items() <= expected[1].items(), f"seed {seed}: an effect started after the difference"
        else:
            assert got == expected, f"seed {seed}"
    assert held
