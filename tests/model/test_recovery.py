"""No reply disables a run, and only a whole answer is done."""

import tracemalloc

import pytest

from tests.model.given import ANTHROPIC, CHAT, PNG, PROTOCOLS, RESPONSES, call, exchanges, history, image, text
from tests.model.hosted import error, size
from tests.model.scripted import SUMMARY

pytestmark = pytest.mark.real

TOO_LARGE = error(
    429,
    "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 30601. The input or output tokens "
    "must be reduced in order to run successfully.",
    type="tokens",
    code="rate_limit_exceeded",
)
UPSTREAM = error(400, "Provider returned error", metadata={"raw": '{"error": "prompt is too long: 250000 tokens"}'})


def objecting(script, word="POISON"):
    return lambda request: script if word in str(request.body) else None


def said(request):
    return " ".join(message.text for message in request.messages)


def test_after_a_refusal_the_fallbacks_are_tried_and_later_turns_go_without_the_refused_messages(serve, provider):
    provider.judge = objecting("finish refusal")
    door = serve([ANTHROPIC, "anthropic:other"])
    door.say("remember 42")
    assert door.end("POISON")["reason"] == "content_filter"
    assert [request.body["model"] for request in provider.requests[1:3]] == ["scripted", "other"]
    refused, before = door.last, len(provider.requests)
    assert door.say("What is 2+2?") == "got: What is 2+2?"
    (request,) = provider.requests[before:]
    assert "remember 42" in said(request) and "refusal" not in said(request)

    provider.judge = lambda request: None
    door.post("/resume", requestId=refused)
    assert door.turn(refused, "POISON")["answer"]["text"] == "got: POISON"


def test_a_fallback_answers_what_the_first_model_declines(serve, runs):
    assert serve(["anthropic:do:finish_refusal", CHAT]).say("hello") == "got: hello"
    assert runs.messages()[-1]["model"] == CHAT


@pytest.mark.parametrize("script", ["finish content_filter", error(400, "no"), error(403, "Blocked"), "error 404"])
def test_a_tools_result_that_is_refused_is_left_out_and_the_tool_does_not_run_again(serve, provider, runs, script):
    provider.judge = objecting(script)
    door = serve(tools=["files"])
    (runs.dir / "work/f").write_text("POISON")
    assert door.end(call("read", path="f"))["state"] == "done"
    assert len(runs.entries("pi.tool-result")) == 1
    before = len(provider.requests)
    assert door.say("next") == "got: next" and len(provider.requests) == before + 1


@pytest.mark.parametrize(
    "script", [error(400, "no"), error(422, "no"), "error 500", "error 429", "cut", "drop", "empty", "finish odd"]
)
def test_an_input_that_always_fails_costs_only_its_turn_and_in_the_end_nothing(serve, provider, script):
    provider.judge = objecting(script)
    door = serve()
    door.say("remember 42")
    assert door.end("POISON")["state"] == "failed"
    for number in range(5):
        before = len(provider.requests)
        assert door.say(f"turn {number}") == f"got: turn {number}"
    (request,) = provider.requests[before:]
    assert all(words in said(request) for words in ("got: remember 42", "got: turn 0"))


def test_a_request_that_is_always_told_to_wait_is_made_smaller_in_the_next_turn(serve, provider):
    provider.judge = objecting("status 429 0")
    door = serve(failures=2)
    assert door.end("POISON")["reason"] == "transient_failure" and len(provider.requests) == 3
    assert door.say("hello") == "got: hello"


def test_a_message_that_was_answered_once_and_is_refused_now_goes_too(serve, provider):
    door = serve()
    door.say("POISON")
    provider.judge = objecting(error(400, "no"))
    assert door.say("hello") == "got: hello"
    assert len(provider.requests) < 15
    before = len(provider.requests)
    assert door.say("again") == "got: again" and len(provider.requests) == before + 1


@pytest.mark.parametrize("script", [error(404, "No such model"), "error 500", "status 503 0", "empty"])
def test_trouble_that_is_not_the_historys_fault_costs_none_of_it(serve, provider, script):
    door = serve(failures=2)
    door.say([text("remember 42"), image()])
    provider.judge = lambda request: script
    for number in range(3):
        assert door.end(f"unheard {number}")["state"] == "failed"
    assert not any(request.is_summary for request in provider.requests)
    provider.judge = lambda request: None
    door.say("hello")
    request = provider.requests[-1]
    assert request.messages[0].images and all(f"unheard {number}" in said(request) for number in range(3))


def test_a_refusal_that_happens_once_costs_no_summary(serve, provider):
    door = serve()
    door.say("remember 42")
    provider.scripts = [error(400, "a fluke")]
    assert door.say("hello") == "got: hello" and "remember 42" in said(provider.requests[-1])


@pytest.mark.parametrize(
    ("model", "script", "cause"),
    [
        (CHAT, TOO_LARGE, "Requested 30601"),
        (RESPONSES, TOO_LARGE, "Requested 30601"),
        (CHAT, UPSTREAM, "250000 tokens"),
        (ANTHROPIC, "finish model_context_window_exceeded", "model_context_window_exceeded"),
        (CHAT, error(400, "Das ist zu viel"), "zu viel"),
    ],
)
def test_a_full_context_is_summarised_however_it_is_told(serve, provider, model, script, cause):
    provider.judge = lambda request: script if size(request) > 20_000 else None
    door = serve(model, seed=history(*exchanges(15, chars=1000)))
    assert door.say("hello") == "got: hello"
    assert SUMMARY in said(provider.requests[-1]) and "assistant 14" in said(provider.requests[-1])
    turn = door.end("x" * 30_000)
    assert turn["state"] == "failed" and cause in turn["message"]
    assert door.say("again") == "got: again" and "got: hello" in said(provider.requests[-1])


def test_a_model_that_writes_no_summary_is_given_excerpts(serve, provider):
    provider.max_bytes, provider.judge = 20_000, objecting("empty", "Summarise this")
    assert serve(seed=history(*exchanges(15, chars=1000))).say("hello") == "got: hello"
    assert "Assistant: assistant" in provider.requests[-1].messages[0].text


@pytest.mark.parametrize(
    ("model", "script", "named"),
    [
        (CHAT, "finish insufficient_system_resource", "insufficient_system_resource"),
        (CHAT, "finish tool_calls", "sent no call"),
        (CHAT, 'break {"message": "worker lost"}', "worker lost"),
        (ANTHROPIC, "finish pause_turn", "pause_turn"),
        (ANTHROPIC, 'break {"type": "overloaded_error", "message": "Overloaded"}', "Overloaded"),
        (RESPONSES, "finish max_messages", "max_messages"),
        (RESPONSES, 'break {"code": "server_error", "message": "worker lost"}', "worker lost"),
        *((model, "drop", "connection") for model in PROTOCOLS),
    ],
)
def test_half_an_answer_is_tried_again_and_never_done(serve, provider, runs, model, script, named):
    door = serve(model, failures=1)
    provider.scripts = [script]
    assert door.say("hello") == "got: hello"
    assert [each.get("stopReason") for each in runs.messages()] == [None, "aborted", "stop"]
    provider.scripts = [script] * 2
    turn = door.end("again")
    assert turn["reason"] == "transient_failure" and named in turn["message"]


@pytest.mark.parametrize("model", PROTOCOLS)
@pytest.mark.parametrize("script", ["empty", "think empty", "say  \n"])
def test_a_reply_with_no_content_is_tried_again_and_then_fails_by_name(serve, provider, runs, model, script):
    door = serve(model, tools=["files"])
    provider.scripts = [call("ls"), script, "say here it is"]
    assert door.say("hello") == "here it is"
    provider.scripts = [call("ls"), *[script] * 3]
    turn = door.end("again")
    assert (turn["state"], turn["reason"], len(provider.requests)) == ("failed", "empty_reply", 7)
    assert "reply was empty" in provider.requests[-1].messages[-1].text
    assert door.say("next") == "got: next" and len(runs.entries("pi.tool-result")) == 2


@pytest.mark.parametrize("model", [CHAT, RESPONSES])
def test_a_quota_that_is_used_up_fails_at_once(serve, provider, model):
    door = serve(model, failures=2)
    door.say("hello")
    turn = door.end(error(429, "You exceeded your quota", type="insufficient_quota", code="insufficient_quota"))
    assert (turn["reason"], len(provider.requests)) == ("provider_rejected", 2) and "your quota" in turn["message"]


@pytest.mark.parametrize("model", PROTOCOLS)
def test_a_model_may_send_only_pings_for_as_long_as_the_limit_says(serve, model):
    assert serve(model).say("pings 0.3") == "at last"
    turn = serve(model, silence_timeout=0.1).end("pings")
    assert turn["reason"] == "transient_failure" and "--silence-timeout" in turn["message"]


def pictured(count, bytes_):
    pictures = ({"role": "user", "content": [text(f"no. {n}"), image(PNG + bytes(bytes_))]} for n in range(count))
    return [each for picture in pictures for each in (picture, {"role": "assistant", "content": "seen"})]


def with_images(request):
    return [message.text for message in request.messages if message.images]


def test_only_recent_images_are_sent_or_held_in_memory(serve, provider, runs):
    door = serve(seed=history(*pictured(30, 1_500_000)))
    door.say("warm")
    tracemalloc.start()
    try:
        door.say("hello")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    request = provider.requests[-1]
    assert 1 < len(with_images(request)) <= 4 and with_images(request)[-1] == "no. 29" and "no. 0" in said(request)
    assert peak < 60_000_000, "that is the size of the images alone, and this counts the provider's copies too"


def test_old_images_go_in_batches_so_that_most_requests_start_with_the_one_before(serve, provider):
    door = serve(tools=["files"], seed=history(*pictured(18, 1)))
    for number in range(18, 26):
        provider.scripts = [call("ls")]
        door.say([text(f"no. {number}"), image()])
    assert [len(with_images(request)) for request in provider.requests[::2]] == [19, 20, 10, 11, 12, 13, 14, 15]
    assert [*map(with_images, provider.requests[::2])] == [*map(with_images, provider.requests[1::2])]


def test_a_turn_keeps_its_own_images_however_many_its_tools_read(serve, provider, runs):
    door = serve(tools=["files"])
    (runs.dir / "work/dot.png").write_bytes(PNG)
    provider.scripts = ["\n".join([call("read", path="dot.png")] * 25)]
    door.say([text("mine"), image()])
    request = provider.requests[-1]
    assert request.messages[0].images and said(request).count("mine") == 1
    assert sum(len(message.images) for message in request.messages) <= 21
