"""The apps that are measured."""

import asyncio
import time

from pidd_serve import App, Turns


class AcceptsAtOnce:
    harness = "accepts"

    async def submit(self, input, ctx):
        return True

    async def abort(self, ctx):
        return "idle"

    async def close(self):
        pass

    def busy(self):
        return False


async def one():
    return 1


async def large():
    return "x" * 10_000


async def obey(t):
    """The input is a verb and a count. The answer is the seconds that so many of them took."""
    verb, _, count = t.text.partition(" ")
    if verb == "block":
        await asyncio.Event().wait()
    started = time.perf_counter()
    if verb == "replay-together":
        await asyncio.gather(*(t.step(f"n{n}", one) for n in range(int(count))))
        count = 0
    for n in range(int(count or 0)):
        if verb in ("deltas", "paced"):
            t.stream("ten bytes ")
            await asyncio.sleep(0.002 if verb == "paced" else 0)  # Paced, each is a frame of its own, as a model's is.
        else:
            await (t.effect if verb == "effects" else t.step)(f"n{n}", large if verb == "replay-large" else one)
    seconds = time.perf_counter() - started
    if verb.startswith("replay"):
        await t.ask("again", "Restart me, then answer.")
    return str(seconds)


async def fan_out(t):
    """The input "calls N" calls N runs. Each answers with its name."""
    if not t.text.startswith("calls"):
        return t.run.id
    return await asyncio.gather(*(t.call(f"n{n}", f"callee-{n}", "hello") for n in range(int(t.text.split()[1]))))


calls = App(Turns(fan_out, replay=True))
plain = App(AcceptsAtOnce())
verbs = App(Turns(obey, replay=True))
