"""What the model is shown after its run has been pruned or redacted."""

import pytest

from pidd_serve import ModelAgent, TurnFailed
from pidd_serve.run.layout import Layout
from pidd_serve.store import outside
from pidd_serve.testing import TestRun
from tests.model.agents import served
from tests.model.given import CHAT, PROTOCOLS, call, exchanges, history
from tests.retention.support import command, store_bytes

pytestmark = pytest.mark.real

KEY = "sk-live-4f9QZ71"


def note_keys(runs):
    return outside.read_raw(Layout(runs.dir).store, lambda db: [key for (key,) in db.execute("SELECT key FROM notes")])


def test_a_turn_that_waits_keeps_its_context_and_one_that_has_ended_leaves_nothing(serve, provider, runs):
    door = serve("openai-chat:gpt-4o", tools=["ask"])
    door.say("my name is Ada")
    assert any(key.startswith('"model.cost') for key in note_keys(runs))
    door.submit("asking", call("ask_user", question="Sure?"))
    ask = door.until_ask()
    assert door.post("/prune", before=0).json()["requests"] == 1
    door = serve("openai-chat:gpt-4o", tools=["ask"])
    door.post("/answer", id=ask["id"], answer="yes")
    door.until_state("asking", "done")
    assert provider.requests[-1].dialogue()[0] == ("user", "my name is Ada")
    door.post("/prune", before=0)
    assert not any(key.startswith('"model.cost') for key in note_keys(runs))
    assert door.say("hello") == "got: hello"
    assert provider.requests[-1].dialogue() == [("user", "hello")]


async def test_a_sub_agents_notes_go_with_its_turn_and_no_other(provider, runs):
    helper = ModelAgent(CHAT, tools=["files"], max_steps=1)

    async def turn(t):
        with pytest.raises(TurnFailed):
            await helper.run(t, "helper", call("write", path="a", content="b"))
        return await t.ask("go", "Go?") if t.text == "ask" else "done"

    async with TestRun(served(turn), runs.dir) as run:
        await run.turn("go", "r")
        await run.turn("ask", "r!")
        await run._instance.prune(0)
    assert [key for key in note_keys(runs) if "stopped" in key] == ['"model.stopped r! helper"']


@pytest.mark.parametrize("model", PROTOCOLS)
def test_redacted_text_reaches_the_provider_in_no_form(serve, provider, runs, model):
    provider.max_bytes, provider.summary = 20_000, f"The key is {KEY}."
    door = serve(model, seed=history(*exchanges(15, chars=1000)))
    door.say(f"use {KEY}")
    door.say(call("write", path="key.txt", content=KEY))
    door.stop()
    (runs.root / "text").write_text(KEY)
    assert command("redact", runs.dir, "--text-file", runs.root / "text") == 0
    assert KEY.encode() not in store_bytes(runs.dir)
    asked = len(provider.requests)
    assert serve(model).say("hello") == "got: hello"
    (request,) = provider.requests[asked:]
    assert "The key is [redacted]." in request.dialogue()[0][1] and KEY not in repr(request.body)
