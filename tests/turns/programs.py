"""Random turn programs. Their steps, asks, calls, receives, sleeps and time-outs end only when the test says so."""

import asyncio
import contextlib
import itertools
import random

from pidd_serve import StepFailed, retrying

LEAVES = ["step", "step", "failing", "effect", "effect", "effect", "ask", "sleep", "receive", "expiring", "retrying"]
LEAVES += ["call", "send"]
SHAPES = [
    "sequence",
    "gather",
    "deep",
    "group",
    "race",
    "as_completed",
    "catch",
    "finally",
    "loop",
    "timeout",
    "nested",
]
CHANGES = ["clock", "set order", "file"]


def grow(chance, depth, leaves, in_step=False):
    # A replay does not enter a step that was cancelled, so clean-up inside one is not promised to happen.
    shapes = [shape for shape in SHAPES if not (in_step and shape == "finally")]
    kind = chance.choice(leaves + (2 * shapes if depth else []))
    if kind not in shapes:
        return kind, []
    width = 1 if kind == "loop" else 2 if chance.random() < 0.8 else 3
    parts = [grow(chance, depth - 1, leaves, in_step or kind == "nested") for _ in range(width)]
    # These pass no cancellation on to their branches, and a time-out that cancels no verb is a use of the clock.
    if kind == "timeout" and parts[0][0] in ("race", "as_completed"):
        parts[0] = "gather", parts[0][1]
    return kind, parts


def tree(seed, *, changing):
    chance = random.Random(seed)
    leaves = LEAVES + (CHANGES if changing else [])
    return "gather", [grow(chance, 2, leaves), grow(chance, 1, leaves), *[(CHANGES[seed % 3], [])] * changing]


class World:
    """What outlasts the passes of one turn."""

    def __init__(self, seed):
        self.seed, self.now = seed, 0
        self.effects = {}  # The arguments of each.
        self.repeated = []
        self.ended = []  # What the test has let end, in order.
        self.deadlines = {}
        self.tried = set()
        self.signals = 0
        self.sent = {}  # The id of each input for another run.
        self.open = {}  # What the present pass waits for: by name, its kind and how to end it.

    def rank(self, name):
        return random.Random(f"{self.seed} {name}").random()

    async def act(self, name, *args):
        if name in self.effects:
            self.repeated.append(name)
        self.effects[name] = args
        return list(args)

    def take(self, letter):
        """A letter may come twice, but not under another id."""
        name = letter["content"]
        if self.sent.setdefault(name, letter["id"]) != letter["id"]:
            self.repeated.append(name)
        self.effects[name] = letter["data"]

    @contextlib.contextmanager
    def waiting(self, name, kind, end=None):
        opened = self.open
        opened[name] = kind, end
        try:
            yield
        finally:
            opened.pop(name, None)

    async def work(self, name, fails):
        if name not in self.ended:
            released = asyncio.Event()
            with self.waiting(name, "step", released.set):
                await released.wait()
        if fails:
            raise ValueError(name)
        return name

    async def flaky(self, name) -> tuple[str, int]:
        if name not in self.tried:
            self.tried.add(name)
            raise OSError(name)
        return await self.work(name, False), 1


class Program:
    """One pass. Its branches share a list, a counter and a log."""

    def __init__(self, t, world):
        self.t, self.world = t, world
        self.seats, self.count, self.log, self.tasks = list(range(1000)), 0, [], []

    @classmethod
    async def turn(cls, t, world, root):
        async def listen():  # So that the test can make a turn that only waits run again.
            for number in itertools.count():
                await t.ask(f"nudge-{number}", "nudge")

        world.open = {}
        listener = asyncio.create_task(listen())
        try:
            return await cls(t, world).run(root, "n")
        finally:
            listener.cancel()

    async def run(self, node, name):
        try:
            await self.catch(node, name)
            while left := [task for task in self.tasks if not task.done()]:
                await asyncio.wait(left)
        finally:
            for task in self.tasks:
                task.cancel()
        return " ".join(self.log)

    async def catch(self, node, name):
        try:
            await self.play(node, name)
        except (StepFailed, ExceptionGroup):
            self.log.append(f"caught:{name}")
            return True

    def spawn(self, nodes, name):
        tasks = [asyncio.create_task(self.play(node, f"{name}.{n}")) for n, node in enumerate(nodes)]
        for task in tasks:
            task.add_done_callback(lambda task: task.cancelled() or task.exception())
        self.tasks += tasks
        return tasks

    async def play(self, node, name):
        kind, parts = node
        await (self.shape(kind, parts, name) if parts else self.leaf(kind, name))
        self.count += 1
        self.log.append(f"{name}={self.count}")
        return name

    async def leaf(self, kind, name):
        t, world = self.t, self.world
        if kind == "ask":
            with world.waiting(name, "ask"):
                return await t.ask(name, name)
        if kind == "receive":  # All of a turn's wait for one name, so they compete.
            with world.waiting(name, "receive"):
                return self.log.append(f"{name}:{await t.receive(name, t.request_id)}")
        if kind == "call":
            with world.waiting(name, "call"):
                answer = await t.call(name, "other", name, data=[self.seats.pop(0), self.count])
            return self.log.append(f"{name}:{answer}")
        if kind == "retrying":
            return self.log.append(repr(await t.step(name, retrying(world.flaky, delay=0), name)))
        if kind in ("sleep", "expiring"):
            seconds = 100 * int(1e6 * world.rank(f"length of {name}") + 1)
            # Or this is a `finally` in a pass that is ending, and it starts nothing.
            if t._pass.is_running() and not t._context.store.fence:
                world.deadlines.setdefault(name, world.now + seconds)
            with world.waiting(name, "sleep"), contextlib.suppress(TimeoutError):
                if kind == "sleep":
                    await t.sleep(name, seconds)
                elif "/" in name or seconds % 200:  # An ask inside a step that is cut starts its time anew.
                    await t.receive(name, "never sent", timeout=seconds)
                else:
                    await t.ask(name, name, timeout=seconds)
            return
        if kind not in ("step", "failing"):
            done = await self.effect(kind, name)
        # Effects end whenever they do. What the code then does with shared state waits for the test's word.
        await t.step(name, world.work, name, kind == "failing")
        if kind not in ("step", "failing"):
            self.log.append(f"{name}:{done}")

    async def effect(self, kind, name):
        """A planted source of change gives one value until an effect has seen it, and another from then on."""
        t, act, key = self.t, self.world.act, f"{name}!"
        changed = key in self.world.effects
        if kind == "effect":
            return await t.effect(key, act, key, self.seats.pop(0), self.count)
        if kind == "send":
            return bool(await t.send(key, "other", key, data=[self.seats.pop(0), self.count]))
        if kind == "clock":
            now = 1000 + changed
            return await t.effect(key, lambda: act(key, now))
        if kind == "set order":
            users = ["bo", "al"] if changed else ["al", "bo"]
            return [await t.effect(key + "!" * n, act, key + "!" * n, user) for n, user in enumerate(users)]
        return "no such file" if changed else await t.effect(key, act, key)

    async def shape(self, kind, parts, name):
        first, second = f"{name}.0", f"{name}.1"
        if kind == "sequence":
            for n, part in enumerate(parts):
                await self.play(part, f"{name}.{n}")
        elif kind == "loop":
            for n in range(2 + self.count % 2):
                await self.play(parts[0], f"{name}#{n}")
        elif kind in ("gather", "deep"):
            together = asyncio.gather(*self.spawn(parts, name))
            for _ in range(25 if kind == "deep" else 0):
                together = asyncio.gather(together)
            await together
        elif kind == "group":
            async with asyncio.TaskGroup() as group:
                for n, part in enumerate(parts):
                    group.create_task(self.play(part, f"{name}.{n}"))
        elif kind == "race":
            tasks = self.spawn(parts, name)
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            self.log.append(f"won:{[task in done for task in tasks]}")
            for task in tasks:
                task.cancel()
        elif kind == "as_completed":
            for next_one in asyncio.as_completed(self.spawn(parts, name)):
                self.log.append(f"next:{await next_one}")
        elif kind == "catch":
            if await self.catch(parts[0], first):
                await self.play(parts[1], second)
        elif kind == "finally":
            try:
                await self.play(parts[0], first)
            finally:
                await self.play(parts[1], second)
        elif kind == "timeout":
            try:
                async with asyncio.timeout(None) as limit:
                    with self.world.waiting(f"{name}~", "timeout", lambda: limit.reschedule(0)):
                        await self.play(parts[0], first)
            except TimeoutError:
                await self.play(parts[1], second)
        else:
            self.log.append(await self.t.step(name, self.inner, ("gather", parts), name + "/"))

    async def inner(self, node, name):
        return await Program(self.t, self.world).run(node, name)
