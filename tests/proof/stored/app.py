"""The app of the stored runs. Changing it would hold their turns as `code_changed`, so it stays as it is."""

import contextlib
import os
import signal

from pidd_serve import App, StepFailed, Turns


def mark(t, name):
    with open(t.run.work / "calls.txt", "a") as file:
        file.write(f"{t.request_id} {name}\n")
    if name.startswith("bad"):
        raise ValueError(name)
    return name


async def turn(t):
    if t.text == "die":
        await t.effect("die", lambda: os.kill(os.getpid(), signal.SIGKILL))
    if t.text != "everything":
        return await t.effect("greet", mark, t, "greet")
    found = [len(await t.history()), await t.run.recall("kept"), await t.step("step", mark, t, "step")]
    found.append(await t.effect("effect", mark, t, "effect"))
    for verb in (t.step, t.effect):
        with contextlib.suppress(StepFailed):
            found.append(await verb(f"bad {verb.__name__}", mark, t, f"bad {verb.__name__}"))
    call = {"type": "toolCall", "id": "c1", "name": "look", "arguments": {}}
    await t.append_message("call", {"role": "assistant", "content": [call], "stopReason": "toolUse"})
    await t.append_message("result", {"role": "toolResult", "toolCallId": "c1", "toolName": "look", "content": "seen"})
    await t.sleep("nap", 0.01)
    found.append(await t.ask("first", "First?"))
    found += [steer.text for steer in await t.steers()]
    t.stream("Half, ")
    found.append(await t.ask("second", "Second?"))
    found.append(await t.effect("last", mark, t, "last"))
    t.stream(" ".join(map(str, found)))


async def seed(run):
    await run.append("app.note", {"text": "\0 \u2028 \ud800"})
    await run.remember("kept", "remembered")


app = App(Turns(turn, replay=True), seed=seed)
