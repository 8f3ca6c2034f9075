"""The loop: replies, typed functions, asks, steers and budgets."""

import threading
from datetime import date

import pytest

from tests.model.given import ANTHROPIC, KEY, PNG, PROTOCOLS, RESPONSES, call, image, text
from tests.model.scripted import SIGNATURE, THOUGHT
from tests.support import HANG_S

pytestmark = pytest.mark.real


def add(a: int, b: int = 1) -> int:
    """Add two numbers.

    Args:
        a: The first.
    """
    return a + b


@pytest.mark.parametrize("model", PROTOCOLS)
def test_a_turn_streams_calls_a_tool_and_is_remembered(serve, provider, runs, model):
    door = serve(model, system="Be brief.", tools=[add])
    stream = door.events()
    assert door.say("think " + call("add", a=2, b=3)) == "got: 5"
    stream.until("run_end")
    stream.close()
    assert stream.text() == "got: 5"
    changes = [change for event in stream.events for change in event.get("changes", ())]
    assert [each["delta"] for each in changes if each["type"] == "thinking_delta"] == [THOUGHT]
    tool_events = [(each["type"], each["toolName"]) for each in stream.events if "toolName" in each]
    assert tool_events == [("tool_execution_start", "add"), ("tool_execution_end", "add")]

    _, asked, result, answer = runs.messages()
    thought, called = asked["content"]
    assert (thought, called["arguments"]) == ({"type": "thinking", "thinking": THOUGHT}, {"a": 2, "b": 3})
    assert (result["toolCallId"], result["toolName"], result["isError"]) == (called["id"], "add", False)
    assert (asked["stopReason"], answer["stopReason"], answer["model"]) == ("toolUse", "stop", model)
    assert answer["usage"] == {"input": 100, "output": 10, "cacheRead": 0, "cacheWrite": 0, "totalTokens": 110}
    assert [each["phase"] for each in runs.data("door.effect")] == ["started", "done"]

    tool = provider.requests[0].tools["add"]
    schema = tool.get("parameters") or tool["input_schema"]
    assert (tool["description"], schema["required"]) == ("Add two numbers.", ["a"])
    assert schema["properties"]["a"] == {"type": "integer", "description": "The first."}
    assert door.say("again") == "got: again"
    dialogue = provider.requests[-1].dialogue()
    assert dialogue[0] == ("system", "Be brief.")
    assert dialogue[3:] == [("tool", "5"), ("assistant", "got: 5"), ("user", "again")]


@pytest.mark.parametrize("model", [ANTHROPIC, RESPONSES.replace("scripted", "gpt-6.1-sol")])
def test_a_thinking_signature_survives_a_restart_in_the_middle_of_a_turn(serve, provider, model):
    door = serve(model, tools=["ask"])
    door.submit("r", "think " + call("ask_user", question="Which?"))
    ask = door.until_ask()
    assert ask["question"] == "Which?"
    door = serve(model, tools=["ask"])
    door.post("/answer", id=ask["id"], answer={"pick": "é"})
    assert door.turn("r", "think " + call("ask_user", question="Which?"))["answer"]["text"] == 'got: {"pick": "é"}'
    assert [each.signature for each in provider.requests[-1].messages] == [None, SIGNATURE, None]
    assert len(provider.requests) == 2


@pytest.mark.parametrize("model", PROTOCOLS)
def test_odd_text_comes_back_from_the_journal_and_spoils_no_later_turn(serve, provider, runs, model):
    door = serve(model, tools=["files"])
    assert door.say("a\0b\ud800c") == "got: a\0b\ufffdc"
    assert runs.messages()[0]["content"] == "a\0b\ud800c"
    provider.scripts = ["think say x\udc00y"]
    assert door.say("and from the model") == "x\udc00y"
    assert door.result(call("write", path="f", content="\ud800")) == (False, "Wrote 3 bytes to f.")
    assert door.say(" ") == door.say([]) == "got: (empty message)"
    provider.scripts = ["say "]
    assert door.say("answer nothing") == "got: answer nothing"
    assert door.say("normal") == "got: normal"
    assert not any(request.refused for request in provider.requests)


@pytest.mark.parametrize("model", PROTOCOLS)
def test_images_reach_the_model_from_a_user_and_from_a_tool(serve, provider, runs, model):
    door = serve(model, tools=["files"])
    sent = ("image/png", image()["data"])
    as_url = {**image(), "data": "data:image/png;base64," + image()["data"]}
    door.say([image(type="image/jpeg"), as_url, image(b"<svg/>", "image/svg+xml"), text("look")])
    assert [each for message in provider.requests[-1].messages for each in message.images] == [sent, sent]
    (runs.dir / "work/dot.png").write_bytes(PNG)
    door.say(call("read", path="dot.png"))
    assert runs.messages()[-2]["content"] == [image()]
    assert sum(len(message.images) for message in provider.requests[-1].messages) == 3


def test_an_image_that_the_provider_refuses_fails_only_its_own_turn(serve, provider):
    door = serve()
    turn = door.end([text("look"), image(b"not a picture")])
    assert (turn["state"], turn["reason"]) == ("failed", "provider_rejected") and "a bad image" in turn["message"]
    assert door.say("never mind") == "got: never mind"
    door.say([text("and this?"), image()])
    assert [bool(request.refused) for request in provider.requests] == [True, True, False, False]
    assert provider.requests[-1].messages[-1].images


def test_a_function_gets_typed_arguments_and_its_faults_go_to_the_model(serve, runs):
    async def weekday(day: date, /) -> dict:
        return {"day": day, "name": day.strftime("%A")}

    def leak() -> str:
        raise RuntimeError(f"bad key {KEY}")

    def flood() -> str:
        return "x" * 1_000_000

    door = serve(tools=[weekday, leak, flood, add])
    assert door.result(call("weekday", day="2024-02-29")) == (False, '{"day": "2024-02-29", "name": "Thursday"}')
    assert door.result(call("leak")) == (True, "RuntimeError: bad key [masked]")
    assert "[900,000 characters left out]" in door.result(call("flood"))[1]
    for script, said in [
        (call("add", a="two"), "a: Input should be a valid integer"),
        ('call add {"a": ', "not a valid JSON object"),
        ('call add {"a": NaN}', "not a valid JSON object"),
        ("call no.such", "There is no tool 'no.such'"),
        ('length add {"a": 1}', "length limit"),
    ]:
        failed, words = door.result(script)
        assert failed and said in words
    assert door.say(call("add", a=1) + "\n" + call("add", a=2)) == "got: 3"
    assert KEY not in str(runs.entries())


def test_a_function_that_json_cannot_describe_fails_the_turn_by_name(serve):
    def wait(event: threading.Event) -> None: ...

    turn = serve(tools=[wait]).end("hello")
    assert turn["reason"] == "bad_tool" and "the tool wait" in turn["message"]


def test_a_filtered_answer_fails_the_turn_and_a_finish_reason_of_a_servers_own_does_not(serve, provider):
    door = serve()
    assert door.end("finish content_filter")["reason"] == "content_filter"
    assert door.say("finish eos") == "got: finish eos"


def test_a_steer_joins_the_turn_after_the_running_tool(serve, provider):
    entered, go = threading.Event(), threading.Event()

    def slow() -> str:
        entered.set()
        go.wait(HANG_S)
        return "slept"

    door = serve(tools=[slow])
    door.submit("first", call("slow"))
    assert entered.wait(HANG_S)
    door.submit("later", "afterwards")
    door.submit("steer", "change of plan", whenBusy="steer")
    go.set()
    door.until_state("later", "done")
    assert door.request("first")["answer"] == door.request("steer")["answer"]
    assert provider.requests[1].dialogue()[-2:] == [("tool", "slept"), ("user", "change of plan")]
    assert len(provider.requests) == 3


def test_a_turn_fails_at_max_steps_and_a_resume_allows_as_many_again(serve, provider):
    provider.scripts = [call("ls")] * 2 + [call("ask_user", question="More?"), call("ls"), "say done"]
    door = serve(tools=["files", "ask"], max_steps=2)
    assert door.end("work")["reason"] == "max_steps"
    assert len(provider.requests) == 2
    door.post("/resume", requestId=(request := door.last))
    ask = door.until_ask()
    door = serve(tools=["files", "ask"], max_steps=2)
    door.post("/answer", id=ask["id"], answer="yes")
    assert door.until_state(request, "failed")["reason"] == "max_steps"
    assert len(provider.requests) == 4
    door.post("/resume", requestId=request)
    assert door.turn(request, "work")["answer"]["text"] == "done"


def test_the_token_budget_is_the_runs_and_outlasts_a_restart(serve, provider):
    serve(token_budget=200).say("one")
    door = serve(token_budget=200)
    door.say("two")
    turn = door.end("three")
    assert (turn["state"], turn["reason"], len(provider.requests)) == ("failed", "token_budget", 2)
    assert "220 tokens" in turn["message"]
    request, door = door.last, serve(token_budget=1000)
    door.post("/resume", requestId=request)
    assert door.turn(request, "three")["answer"]["text"] == "got: three"


def test_the_token_budget_binds_a_provider_that_reports_no_usage(serve, provider):
    provider.reports_usage = False
    door = serve(token_budget=200)
    door.say("big 1000")
    assert door.end("more")["reason"] == "token_budget"
