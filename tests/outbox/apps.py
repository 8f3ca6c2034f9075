"""One app for runs that call each other. The text of a turn says what it does."""

RELAY = """
async def turn(t):
    word, _, rest = t.text.partition(" ")
    run, _, message = rest.partition(" ")
    if word == "call":
        try:
            return f"{t.run.id} heard {await t.call('question', run, message)}"
        except StepFailed as error:
            return f"{error.type}: {error.message}"
    if word == "send":
        return await t.send("note", run, message)
    if word == "fan":
        calls = (t.call(f"call {n}", f"worker-{n}", f"part {n}") for n in range(int(rest)))
        return ", ".join(await asyncio.gather(*calls))
    if word == "ask":
        return await t.ask("go", "Go?")
    if word == "then":
        await t.ask("go", "Go?")
        return await t.call("question", run, message)
    if word == "fail":
        raise ValueError("told to")
    if word == "hold" and not await t.run.recall("was held"):
        await t.run.remember("was held", True)
        raise EffectInterrupted("pay")
    return f"{t.run.id} did {t.text}"

app = App(Turns(turn, replay=True, lanes=Lanes(restart_backoff=0.01)))
"""
