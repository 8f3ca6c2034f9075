"""An app with a turn for each thing that retention must heed, and ways to look at a store from outside."""

import json

from pidd_serve import App, Turns
from pidd_serve.cli.main import main
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from pidd_serve.store.audit import audit

CALL = {"role": "assistant", "content": [{"type": "toolCall", "id": "c1", "name": "look", "arguments": {}}]}
RESULT = {"role": "toolResult", "toolCallId": "c1", "toolName": "look", "content": "found"}


async def turn(t):
    word, _, rest = t.text.partition(" ")
    if word == "recall":
        seen = [message["content"] for message in await t.history(int(rest) if rest else None)]
        await t.effect("pay", len, seen)
        await t.step("check", _fail_unless_mended, t)
        return json.dumps(seen)
    if word == "fail":
        await t.step("check", _fail_unless_mended, t)
    elif word == "ask":
        return await t.ask("go", f"Go? {rest}")
    elif word == "tools":
        await t.append_message("call", CALL)
        await t.append_message("result", RESULT)
    elif word == "receive":
        return json.dumps(await t.receive("got", rest))
    elif word == "call":
        return await t.call("other", "other", rest)
    elif word == "steered":
        await t.ask("first", "Ready?")
        steers = await t.steers()
        await t.step("check", _fail_unless_mended, t)
        return steers[0].text
    return f"echo {t.text}"


async def _fail_unless_mended(t):
    if not (t.run.work / "mended").exists():
        raise ValueError("not yet")


app = App(hook=Turns(turn, replay=True))


def mend(dir):
    (dir / "work" / "mended").touch()


def command(*words):
    """In this process, which is quicker. From async code, call it in a thread."""
    return main(list(map(str, words)))


def entries(dir, kind=None):
    return read_store(Layout(dir), lambda reads: reads.entries(kind=kind))


def said(dir):
    """The text of each message."""
    contents = [entry["model"][0]["content"] for entry in entries(dir) if "model" in entry]
    return [each if isinstance(each, str) else each[0].get("text", "(call)") for each in contents]


def store_bytes(dir):
    return b"".join(path.read_bytes() for path in (dir / "store").rglob("*") if path.is_file())


def assert_sound(dir):
    assert list(map(str, audit(Layout(dir).store).violations)) == []
