"""Apps that the host's tests share. Each follows the prelude of `Runs.app`."""

# The text of a turn says what it does.
ERRANDS = """
import re

async def turn(t):
    word, _, rest = t.text.partition(" ")
    if word == "gate":
        await t.step("gate", gate, rest)
    elif word == "sleep":
        await t.sleep("nap", float(rest))
    elif word == "ask":
        await t.ask("go", "Go?")
        if rest:
            now = time.time()
            time.time = lambda: now  # However slow this instance is, it parks before the nap is over.
            await t.sleep("nap", float(rest))
    elif word == "pay":
        await t.step("gate", gate, rest)
        await t.effect("pay", note, "paid", t.run.generation)
    elif word == "wake":
        await t.run.set_wake(time.time() * 1000 + float(rest) * 1000)
    elif word == "status":
        await t.run.set_status(rest, {"why": "told to"})
    elif word == "release":
        await t.run.release()
    elif word == "block":
        child = subprocess.Popen(["sleep", "300"], start_new_session=True)
        t.adopt(child.pid)
        note("block", child.pid)
        if rest == "interpreter":
            re.match("(a+)+$", "a" * 60 + "b")
        time.sleep(300) if rest == "loop" else await asyncio.sleep(300)
    return f"{word} in {t.run.generation}"

async def on_wake(run):
    note("woken", time.time() * 1000)

app = App(hook=Turns(turn, replay=True), on_wake=on_wake)
"""

# Put before an app, it stretches the second that a silent connection gets, which a busy machine could use up.
PATIENT = """
from pidd_serve.process import server
server.FIRST_BYTE_GRACE_S = server._LAST_REPLIES_S = 60
"""
