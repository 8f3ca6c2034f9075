"""What a provider's failures do to a turn."""

import logging
import os
import socket

import pytest

from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from tests.model.given import ANTHROPIC, CHAT, KEY, PROTOCOLS, call

pytestmark = pytest.mark.real


@pytest.mark.parametrize("model", PROTOCOLS)
def test_each_status_goes_to_its_lane_with_the_providers_words(serve, provider, runs, caplog, model):
    caplog.set_level(logging.INFO)
    door = serve(model)
    reasons = dict.fromkeys((402, 408, 429, 500, 529), "transient_failure")
    reasons |= dict.fromkeys((400, 404, 409, 401), "provider_rejected")
    for status, reason in reasons.items():
        turn = door.end(f"status {status}")
        assert (turn["state"], turn["reason"]) == ("failed", reason)
        assert f"{model} answered {status}: scripted failure" in turn["message"]
        if reason == "transient_failure":
            assert len(provider.requests) == [*reasons].index(status) + 1, "the SDK must not retry by itself"
    assert "[masked]" in turn["message"]
    assert KEY not in str(runs.entries()) + caplog.text


def test_a_password_in_the_servers_url_is_masked_as_it_was_sent(serve):
    url = os.environ["OPENAI_BASE_URL"].replace("//", "//user:a%20long%20password@")
    assert "Basic [masked]" in serve(base_url=url).end("status 401")["message"]


@pytest.mark.parametrize("model", PROTOCOLS)
def test_a_stream_that_is_cut_or_only_pings_is_tried_again(serve, provider, runs, model):
    door = serve(model, tools=["files"], failures=2)
    provider.scripts = [call("write", path="f", content="x").replace("call", "half"), "cut"]
    assert door.say("hello") == "got: hello"
    assert not (runs.dir / "work/f").exists() and not runs.entries("door.effect")
    assert [each.get("stopReason") for each in runs.messages()] == [None, "aborted", "stop"]
    assert provider.requests[-1].dialogue() == [("user", "hello")]

    door = serve(model, failures=2, silence_timeout=0.1)
    turn = door.end("pings")
    assert (turn["state"], turn["reason"], turn["failureRetries"]) == ("failed", "transient_failure", 2)
    assert "silent" in turn["message"]


def test_a_server_that_is_down_is_a_transient_failure_that_hides_the_urls_password(serve):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        turn = serve(base_url=f"http://me:hunter2@{address}/v1").end("hello")
    assert turn["reason"] == "transient_failure" and address in turn["message"] and "hunter2" not in turn["message"]


def test_a_retry_in_16_days_fails_at_once_and_the_turn_can_be_resumed_after_others(serve, provider):
    door = serve(ANTHROPIC, tools=["files"], failures=2)
    provider.scripts = [call("ls"), f"status 429 {16 * 86400}"]
    turn = door.end("first")
    assert turn["state"] == "failed" and "16 d" in turn["message"] and len(provider.requests) == 2
    first = door.last
    door.say("second")
    door.post("/resume", requestId=first)
    assert door.turn(first, "first")["answer"]["text"] == "got: (empty directory)"
    said = [words for _, words in provider.requests[-1].dialogue()]
    assert said == ["second", "got: second", "first", "", "(empty directory)"]
    assert door.say("third") == "got: third"


def test_fallbacks_are_tried_in_order_and_a_half_answer_is_ended_first(serve, provider, runs):
    door = serve(["openai-chat:do:status_503", "openai-chat:do:status_401", "openai-chat:do:cut", ANTHROPIC])
    stream = door.events()
    assert door.say("hello") == "got: hello"
    stream.until("run_end")
    stream.close()
    tried = [request.body["model"] for request in provider.requests]
    assert tried == ["do:status_503", "do:status_401", "do:cut", "scripted"]
    assert [each["type"] for each in stream.events if each["type"].startswith("message")][2:] == [
        "message_start",
        "message_update",
        "message_end",
    ] * 2
    assert [each.get("stopReason") for each in runs.messages()] == [None, "aborted", "stop"]
    assert read_store(Layout(runs.dir), lambda reads: reads.note("models"))[-1] == ANTHROPIC


def test_when_all_models_fail_the_turn_waits_for_the_soonest_and_its_retry_is_streamed(serve, provider):
    door = serve([CHAT, "openai-chat:b", "openai-chat:c"], failures=2)
    provider.scripts = ["status 429 9999999", "status 400", "status 503 0", "cut", "status 500", "status 500"]
    stream = door.events()
    assert door.say("hello") == "got: hello"
    stream.until("run_end")
    stream.close()
    assert stream.text() == "half an got: hello"


def test_an_abort_in_mid_stream_leaves_a_half_answer_that_the_model_is_shown(serve, provider):
    door = serve(ANTHROPIC)
    stream = door.events()
    door.submit("r", "think hang")
    stream.until_text("half an ")
    stream.close()
    assert door.post("/abort").json()["result"] == "aborted"
    door.say("next")
    assert provider.requests[-1].dialogue()[1:] == [("assistant", "half an "), ("user", "next")]


def test_a_reply_too_large_to_store_fails_only_its_turn(serve, monkeypatch):
    monkeypatch.setattr("pidd_serve.harnesses.model.provider.MAX_VALUE_BYTES", 1000)
    door = serve()
    assert "over the limit" in door.end("big 1001")["message"]
    assert len(door.say("big 1000")) == 1000
