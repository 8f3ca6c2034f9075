"""The agent that most of the console's tests talk to. The first word of a message says what it does."""

import json

AGENT = """
import json

async def call(t, name, **result):
    block = {"type": "toolCall", "id": name, "name": name, "arguments": {"path": "notes.txt"}}
    await t.append_message(f"call-{name}", {"role": "assistant", "content": [block], "stopReason": "toolUse"})
    if result:
        await t.append_message(f"result-{name}", {"role": "toolResult", "toolCallId": name, "toolName": name, **result})

async def turn(t):
    word, _, rest = t.text.partition(" ")
    mended = (HERE / "mended.open").exists()
    if word == "slow":
        await t.step("wait", gate, rest or "work")
    elif word == "ask":
        asked = json.loads(rest)
        return f"Got {await t.ask('it', asked.pop('question'), **asked)}"
    elif word == "pay":
        if await t.ask("allow", "Pay 90?", choices=[True, False]):
            await t.effect("pay", note, "paid")
    elif word == "fail" and not mended:
        raise TurnFailed("out_of_stock", "The shelf is empty.")
    elif word == "cut":
        await t.effect("charge", gate, "charge")
    elif word == "drift":
        await t.effect("charge", note, "charged", "99" if mended else "42")
        await t.ask("go", "Go on?", choices=["yes"])
    elif word == "print":
        await call(t, "shell", content=json.loads(rest))
    elif word == "say":
        return rest
    elif word == "tall":
        for part in ("first", "second", "third"):
            t.stream("".join(f"{part} {n}\\n\\n" for n in range(60)))
            await gate(part)
        return None
    elif word == "fill":
        for n in range(0, int(rest), 500):
            said = ({"role": "assistant", "content": f"line {each}."} for each in range(n, min(n + 500, int(rest))))
            await asyncio.gather(*map(t.run.append_message, said))
    elif word == "write":
        (t.run.work / rest).write_text("made by the agent")
        await t.attach("made", rest)
    return f"Did {t.text}"

async def on_open(run):
    note("opened", run.id)

app = App(hook=Turns(turn, replay=True), on_open=on_open)
"""
ROOT_TOKEN = "a-root-token-that-is-long-enough-to-sign-with"


def ask(question, **options):
    return f"ask {json.dumps({'question': question, **options})}"


def guarded(runs, *flags, **options):
    """Start a door that has a token."""
    file = runs.root / "token"
    file.touch(0o600)
    file.write_text(ROOT_TOKEN)
    return runs.start("--token-file", file, *flags, token=ROOT_TOKEN, **options)
