"""The apps of the runs in 0.1.0/. Each turn is named by its input. A change would hold them, so only add to this."""

import asyncio
import os
import signal

from pidd_serve import App, EffectInterrupted, TransientError, Turns

HOUR_S = 3600
# Set for the release that stores the runs. The crashes and failures happen there, and not when the runs go on.
STORING = "STORING_RUNS" in os.environ


def mark(t, name):
    with open(t.run.work / "calls.txt", "a") as file:
        file.write(f"{name}\n")
    return name


def crash(t, name):
    if STORING:
        os.kill(os.getpid(), signal.SIGKILL)
    return mark(t, name)


def fail(t, name, error):
    if STORING:
        raise error
    return mark(t, name)


async def race(**verbs):
    tasks = {asyncio.ensure_future(verb): name for name, verb in verbs.items()}
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    return tasks[done.pop()]


async def time_out(t):
    try:
        return await asyncio.wait_for(t.ask("hurry", "Quick?"), 0.1)
    except TimeoutError:
        return await t.step("late", mark, t, "late")


async def catch_a_cut(t):
    try:
        return await t.effect("cut", crash, t, "cut")
    except EffectInterrupted:
        return await side_by_side(t)


async def side_by_side(t):
    """The steps end in another order than they start in."""
    order, ended = [], {name: asyncio.Event() for name in "abc"}

    async def branch(name, after):
        await t.step(name, ended[after].wait if after else lambda: None)
        order.append(name)
        ended[name].set()

    await asyncio.gather(branch("a", "c"), branch("b", None), branch("c", "b"))
    return await t.effect("book", mark, t, "".join(order))


async def ask_inside(t):
    await t.effect("inner", mark, t, "inner")
    return await t.ask("inside", "Inside?")


MIDDLES = {
    "ask": lambda t: t.ask("go", "Go on?"),
    "sleep": lambda t: t.sleep("nap", HOUR_S),
    "cut step": lambda t: t.step("work", crash, t, "work"),
    "cut effect": lambda t: t.effect("cut", crash, t, "cut"),
    "retry": lambda t: t.step("work", fail, t, "work", TransientError("later", retry_after=60)),
    "fail": lambda t: t.step("work", fail, t, "work", ValueError("no")),
    "ask inside": lambda t: t.step("outer", ask_inside, t),
}
# These are over when the run is stored, and the turn waits on one more ask.
PASTS = {
    "ask wins": lambda t: race(sleep=t.sleep("limit", HOUR_S), ask=t.ask("hurry", "Quick?")),
    "sleep wins": lambda t: race(ask=t.ask("hurry", "Quick?"), sleep=t.sleep("limit", 0.1)),
    "time out": time_out,
    "catch a cut": catch_a_cut,
    "side by side": side_by_side,
}


async def turn(t):
    if t.text not in (*MIDDLES, *PASTS):
        return await t.effect("greet", mark, t, t.text)
    found = [await t.effect("pay", mark, t, "pay")]
    if t.text in PASTS:
        found.append(await PASTS[t.text](t))
        await t.effect("tell", mark, t, "tell")
    found.append(await MIDDLES.get(t.text, MIDDLES["ask"])(t))
    found.append(await t.effect("ship", mark, t, "ship"))
    return " ".join(map(str, found))


async def set_wake(run):
    await run.set_wake(4_102_444_800_000)  # The year 2100.


async def on_wake(run):
    await run.append("app.woken", None)


class Hook:
    """It answers at once, stays busy with `work`, and dies while it has `die`."""

    working = False

    async def submit(self, input, ctx):
        if input.text == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        ctx.emit({"type": "run_start"})
        self.working = input.text == "work"
        if not self.working:
            await ctx.run.append_message({"role": "assistant", "content": input.text.upper()})
            ctx.emit({"type": "run_end"})
        return True

    def busy(self):
        return self.working

    async def abort(self, ctx):
        return "idle"

    async def close(self):
        pass


app = App(Turns(turn, replay=True))
waking = App(Turns(turn, replay=True), seed=set_wake, on_wake=on_wake)
plain = App(Hook())
