"""A model's runs that release 0.1.0 stored go on."""

import pytest

from tests.model.given import ANTHROPIC, bash, call
from tests.model.scripted import SIGNATURE
from tests.proof.stored.make import restore
from tests.proof.stored.make_0_1_0 import APPROVAL

pytestmark = pytest.mark.real


@pytest.fixture
def reopen(runs, serve):
    def reopen(name):
        restore(f"0.1.0/{name}", runs.dir)
        return serve(ANTHROPIC, tools=["files", "bash", "ask"])

    return reopen


def test_a_conversation_goes_on_with_all_that_was_said(reopen, provider):
    assert reopen("model-conversation").say("more") == "got: more"
    [request] = provider.requests
    messages = [message for message in request.messages if message.role != "system"]
    assert [(message.role, message.text) for message in messages] == [
        ("user", "think hello"),
        ("assistant", "got: hello"),
        ("user", bash("echo hi")),
        ("assistant", ""),
        ("tool", "hi\n"),
        ("assistant", "got: hi\n"),
        ("user", "more"),
    ]
    assert messages[1].signature == SIGNATURE


@pytest.mark.parametrize("allowed", [True, False])
def test_an_approval_decides_and_no_model_call_or_tool_is_repeated(reopen, runs, provider, allowed):
    door = reopen("model-approval")
    assert door.post("/answer", id=door.until_ask()["id"], answer=allowed).status_code == 200
    assert door.until_state("r", "done", "held", "failed", "aborted") == {"state": "done"}
    assert ("approved\n" in door.turn("r", APPROVAL)["answer"]["text"]) == allowed
    assert (len(provider.requests), len(runs.entries("door.ask")), len(runs.entries("pi.tool-result"))) == (1, 2, 2)
    assert not (runs.dir / "work/a.txt").exists(), "the write that was stored ran again"


def test_a_question_to_the_user_gets_its_answer(reopen, provider):
    door = reopen("model-question")
    door.post("/answer", id=door.until_ask()["id"], answer="that one")
    assert door.turn("r", call("ask_user", question="Which?"))["answer"]["text"] == "got: that one"
    assert len(provider.requests) == 1
