"""What the model is shown: always valid, and summarised when it no longer fits."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pidd_serve.harnesses.model import conversation, view
from pidd_serve.harnesses.model.exchange import Prompt
from pidd_serve.harnesses.model.repair import repaired
from tests.model.given import ANTHROPIC, CHAT, PROTOCOLS, call, exchanges, history, image, text
from tests.model.scripted import SUMMARY

pytestmark = pytest.mark.real

LLAMA = 400, {"type": "exceed_context_size_error", "message": "request (5000 tokens) exceeds what is available"}
PROXY = 413, "Request Entity Too Large"


def summaries(provider):
    return [request for request in provider.requests if request.is_summary and not request.refused]


@pytest.mark.parametrize(("model", "refusal"), [*((each, None) for each in PROTOCOLS), (CHAT, LLAMA), (CHAT, PROXY)])
def test_a_full_context_is_summarised_once_and_the_journal_stays_whole(serve, provider, runs, model, refusal):
    provider.max_bytes, provider.too_long = 20_000, refusal
    earlier = exchanges(15, chars=1000)
    assert serve(model, seed=history(*earlier)).say("hello") == "got: hello"
    assert serve(model).say("again") == "got: again"
    (summary,) = summaries(provider)
    assert "user 0 " in summary.messages[0].text
    assert not provider.requests[-1].refused and not provider.requests[-2].refused
    said = [words for _, words in provider.requests[-1].dialogue()]
    assert SUMMARY in said[0] and said[-4:] == [earlier[-1]["content"], "hello", "got: hello", "again"]
    assert [each["content"] for each in runs.messages()[:31]] == [*(each["content"] for each in earlier), "hello"]
    assert len(runs.messages()) == 34


def test_one_summary_is_enough_for_a_far_longer_history_and_a_wordy_model(serve, provider):
    provider.max_bytes, provider.summary = 20_000, None
    assert serve(seed=history(*exchanges(60, chars=5000))).say("hello") == "got: hello"
    assert len(summaries(provider)) == 1


def test_an_input_that_fits_no_context_fails_and_costs_later_turns_nothing(serve, provider):
    provider.max_bytes = 20_000
    door = serve()
    assert door.end("y" * 30_000)["reason"] == "context_overflow"
    door.say("remember 42")
    turn = door.end("x" * 30_000)
    assert (turn["state"], turn["reason"]) == ("failed", "context_overflow")
    oversized, before = door.last, len(provider.requests)
    assert door.say("hello") == "got: hello"
    (request,) = provider.requests[before:]
    assert ("user", "remember 42") in request.dialogue()

    provider.max_bytes = 100_000
    door.post("/resume", requestId=oversized)
    assert door.turn(oversized, "x" * 30_000)["answer"]["text"] == "got: " + "x" * 30_000


def test_a_tool_result_that_fills_the_context_is_summarised_and_the_tool_is_not_called_again(serve, provider, runs):
    provider.max_bytes = 20_000
    door = serve(tools=["files"])
    (runs.dir / "work/big").write_text("x" * 25_000)
    door.say(call("read", path="big"))
    asked, summary = provider.requests[-1].dialogue()
    assert asked == ("user", call("read", path="big")) and SUMMARY in summary[1]
    assert (len(summaries(provider)), len(runs.entries("pi.tool-result"))) == (1, 1)


def test_the_view_is_bounded_even_if_the_context_is_not(serve, provider, monkeypatch):
    for module in (conversation, view):
        monkeypatch.setattr(module, "MAX_VIEW_MESSAGES", 8)
    door = serve()
    for number in range(12):
        door.say(f"turn {number}")
    assert max(len(request.messages) for request in provider.requests) <= 9
    seen = " ".join(each.text for request in [*summaries(provider), provider.requests[-1]] for each in request.messages)
    assert all(f"got: turn {number}" in seen for number in range(11))


def called(*ids, name="tool", **fields):
    calls = [{"type": "toolCall", "id": id, "name": name, **fields} for id in ids]
    return {"role": "assistant", "content": calls}


def result(id, content="ok"):
    return {"role": "toolResult", "toolCallId": id, "content": content}


@pytest.mark.parametrize("model", PROTOCOLS)
def test_whatever_an_app_appended_is_sent_in_a_valid_form(serve, provider, model):
    seed = history(
        result("orphan"),
        {"role": "assistant", "content": "I spoke first", "providerMessage": {"kind": "nonsense"}},
        called("same", "same", "", "a.b:c", "x" * 100, "\ud800", name="no spaces!", arguments=[1]),
        {"role": "user", "content": [{"type": "thinking", "thinking": "hm"}, *called("u")["content"]]},
        result("same", "late"),
        {"role": "toolResult", "content": []},
        {"role": "assistant", "content": [image(), text(" "), {"type": "thinking", "thinking": "unsigned"}]},
        {**called("half"), "stopReason": "aborted"},
        {"role": "user", "content": [{"type": "image", "data": "%", "mimeType": "image/png"}]},
        called("same"),
    )
    assert serve(model, seed=seed).say("hello") == "got: hello"
    (request,) = provider.requests
    results = [words for role, words in request.dialogue() if role == "tool"]
    assert results[0] == "late" and len(results) == 7 and all("outcome is unknown" in each for each in results[1:])


def test_a_conversation_moves_between_providers(serve, provider):
    for model in (*PROTOCOLS, CHAT, ANTHROPIC):
        serve(model, tools=["files"]).say("think " + call("ls"))
    assert not any(request.refused for request in provider.requests)


IDS = st.sampled_from(["a", "b", "", "call_r1", "no good"])
MESSAGES = st.one_of(
    st.fixed_dictionaries({"role": st.sampled_from(["user", "assistant"]), "content": st.sampled_from(["", "hi"])}),
    st.lists(IDS, max_size=3).map(lambda ids: called(*ids)),
    IDS.map(result),
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(MESSAGES, max_size=10))
def test_any_journal_is_repaired_so_that_each_call_is_followed_by_its_result(messages):
    from pidd_serve.harnesses.model import convert

    sent, waiting = repaired(messages), []
    assert sent[0]["role"] == "user" and sent[-1]["role"] != "assistant"
    for message in sent:
        assert message["content"] and all(block.get("text", "x").strip() for block in message["content"])
        if message["role"] == "toolResult":
            assert message["toolCallId"] == waiting.pop(0)
        else:
            assert not waiting
            waiting = [block["id"] for block in message["content"] if block["type"] == "toolCall"]
    assert not waiting
    outgoing = convert.outgoing(Prompt(None, sent), ANTHROPIC, ids_may_repeat=False)
    ids, answered = (
        [part.tool_call_id for each in outgoing for part in each.parts if part.part_kind == kind]
        for kind in ("tool-call", "tool-return")
    )
    assert ids == answered and len(set(ids)) == len(ids) and all(ids)
