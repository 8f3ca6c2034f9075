import json
import subprocess
from pathlib import Path

import pytest

from tests.clients.apps import PLAIN, SCRIPTED, token_file
from tests.support import HANG_S, until
from tests.support.tools import CACHE, missing, need


def user(id, content):
    return {"id": id, "role": "user", "content": content}


def post(door, *messages, **fields):
    body = {"threadId": "t", "runId": "r", "messages": messages, "state": {}, "resume": None, **fields}
    return door.http.send(door.http.build_request("POST", "/ag-ui", content=json.dumps(body)), stream=True)


def events_of(response):
    assert response.status_code == 200, response.read()
    return (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))


def run(door, *messages, **fields):
    return list(events_of(post(door, *messages, **fields)))


def resolved(events, payload):
    return [{"interruptId": events[-1]["outcome"]["interrupts"][0]["id"], "status": "resolved", "payload": payload}]


def text_in(events):
    return "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")


def types_of(events):
    return " ".join(event["type"] for event in events)


def test_a_turn_with_reasoning_a_tool_and_an_interrupt_is_run_once_however_often_it_is_sent(runs):
    door, message = runs.app(SCRIPTED).start(), user("m1", "tool Paris")
    first = run(door, message)
    assert types_of(first) == (
        "RUN_STARTED REASONING_START REASONING_MESSAGE_START REASONING_MESSAGE_CONTENT REASONING_MESSAGE_END "
        "REASONING_END TEXT_MESSAGE_START TEXT_MESSAGE_CONTENT TEXT_MESSAGE_END "
        "TOOL_CALL_START TOOL_CALL_ARGS TOOL_CALL_END RUN_FINISHED"
    )
    interrupt = first[-1]["outcome"]["interrupts"][0]
    assert (interrupt["message"], interrupt["responseSchema"]) == ("Look up Paris?", {"enum": [True, False]})
    assert run(door, message) == first
    assert post(door, message, resume=resolved(first, "perhaps")).status_code == 400

    second = run(door, message, resume=resolved(first, {"approved": True}))
    assert types_of(second).startswith("RUN_STARTED TOOL_CALL_RESULT TEXT_MESSAGE_START")
    assert (second[1]["toolCallId"], second[1]["content"]) == ("call_0", "sunny")
    assert text_in(second) == second[-1]["result"] == "It is sunny in Paris."
    door.turn("later")
    assert text_in(run(door, resume=resolved(first, True))) == "It is sunny in Paris."
    assert run(door, message, resume=resolved(first, False))[1]["name"] == "answer_ignored"
    assert text_in(run(door, message)) == "Checking.It is sunny in Paris."
    odd = [{"id": event["messageId"], "role": "?", "content": [1], "toolCalls": [None]} for event in first[1:7:5]]
    assert text_in(run(door, message, *odd)) == "Checking.It is sunny in Paris."
    assert runs.notes("looked") == ["Paris"] and len(runs.data("door.input", "m1")) == 1

    failed = run(door, user("m2", "flaky"))
    assert (text_in(failed), failed[-1]["type"], failed[-1]["code"]) == ("half", "RUN_ERROR", "no_luck")

    door.submit("other", "ask Who?")
    behind = run(door, user("m 3", [{"type": "text", "text": "漢字 \ud800"}]))
    assert types_of(behind) == "RUN_STARTED RUN_FINISHED"
    cancel = [{**resolved(behind, None)[0], "status": "cancelled"}]
    assert text_in(run(door, user("m 3", [{"type": "text", "text": "漢字 \ud800"}]), resume=cancel)) == "漢字 \ud800"
    assert run(door, resume=cancel)[-1]["outcome"] == {"type": "cancelled"}
    stale = run(door, user("m5", "still here"), resume=[{"interruptId": "nobody", "status": "cancelled"}])
    assert (stale[0]["protocolVersion"], stale[1]["name"], text_in(stale)) == ("1.0", "answer_ignored", "still here")

    linked = {"type": "image", "source": {"type": "url", "value": "cat.png"}}
    told = text_in(run(door, user("m6", [{"type": "text", "text": "See:"}, linked, {"type": "hologram"}])))
    assert (told[:5], told.count("attachment was left out")) == ("See:\n", 2)
    silent = run(door, user("m7", "silent"))
    results = [(event["toolCallId"], event["content"]) for event in silent if event["type"] == "TOOL_CALL_RESULT"]
    assert results == [("late", "in a message"), ("never", "")]

    for status, messages, fields in [
        (422, [user("m1", "other")], {}),
        (404, [], {"resume": [{"interruptId": "nobody", "status": "resolved"}]}),
        (400, [], {}),
        (400, [user("", "hello")], {}),
        (400, [user("m4", None)], {}),
        (400, [user("m4", [{"type": "text"}])], {}),
        (400, [user("m4", ["hello"])], {}),
        (400, [user("m4", "hello")], {"runId": 1}),
    ]:
        assert post(door, *messages, **fields).status_code == status
    until(lambda: "pidd_streams 0" in door.http.get("/metrics").text)


def test_a_drain_ends_the_run_with_an_error_and_a_retry_leaves_only_the_final_text(runs):
    door, message = runs.app(SCRIPTED).start("--drain-timeout", "0"), user("m1", "slow cut")
    events = events_of(post(door, message))
    piece = next(event for event in events if "delta" in event)
    half = {"id": piece["messageId"], "role": "assistant", "content": piece["delta"]}

    again = events_of(post(door, message, half))
    assert next(again)["type"] == "RUN_STARTED"
    runs.open_gate("cut")
    assert next(event for event in again if "delta" in event) == {**piece, "delta": "two "}
    assert door.stop() == 0
    assert list(events)[-1]["code"] == "PARKING"

    runs.open_gate("cut-end")
    snapshot = run(runs.start(), message, half)[-2]
    assert [each["content"] for each in snapshot["messages"]] == ["slow cut", "one two three"]


def test_a_plain_hooks_answer_is_sent_and_sent_again(runs):
    door = runs.app(PLAIN).start()
    first = run(door, user("m1", "one"))
    assert (text_in(first), text_in(run(door, user("m2", "two")))) == ("ONE", "TWO")
    assert run(door, user("m1", "one")) == first
    assert 'pidd_submits_total{status="ACCEPTED"} 3' in door.http.get("/metrics").text


def test_a_frontends_hidden_prompts_are_no_turns_but_a_new_thread_is(runs):
    door, said = runs.app(SCRIPTED).start(), user("m1", "hello")
    titles = {"id": "s", "role": "system", "content": "You generate short, specific conversation titles.\nReturn JSON"}
    for hidden in (
        run(door, said, user("h1", "Suggest what the user could say next."), tools=[{"name": "copilotkitSuggest"}]),
        run(door, titles, user("h2", "Generate a short title for the conversation above."), tools=[]),
    ):
        assert types_of(hidden) == "RUN_STARTED RUN_FINISHED"
    assert runs.entries() == []
    ordinary = {**titles, "content": "Be brief."}
    assert text_in(run(door, ordinary, said, threadId="new", tools=[{"name": "setTheme"}])) == "hello"


@pytest.mark.real
def test_copilotkits_suggestions_leave_the_conversation_alone(runs):
    node, packages = need("node"), CACHE / "copilotkit/node_modules"
    if not (packages / "@copilotkit/core").exists():
        missing("@copilotkit/core: run .ci/install/client.sh")
    # The package has telemetry, so it runs in a network namespace that has only loopback.
    offline = [need("unshare"), "-rn", "sh", "-c", f'{need("ip")} link set lo up && exec "$@"', "sh"]
    door = runs.app(SCRIPTED).start(wrapper=offline)
    command = [need("nsenter"), f"--target={door.pid}", "--user", "--net", "--preserve-credentials"]
    command += [node, Path(__file__).with_name("copilotkit_client.cjs"), f"{door.address}/ag-ui"]
    env = {"NODE_PATH": packages, "COPILOTKIT_TELEMETRY_DISABLED": "true", "DO_NOT_TRACK": "1"}
    done = subprocess.run(command, env=env, capture_output=True, timeout=HANG_S)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    assert [data["content"] for data in runs.data("door.input")] == ["one", "two"]


@pytest.mark.real
def test_the_real_client_completes_turns_with_tool_calls_interrupts_and_revised_text(runs):
    node, packages = need("node"), CACHE / "ag-ui"
    if not (packages / "node_modules/@ag-ui/client").exists():
        missing("@ag-ui/client: run .ci/install/client.sh")
    door = runs.app(SCRIPTED).start("--token-file", token_file(runs))
    runs.open_gate("now")
    command = [node, Path(__file__).with_name("agui_client.cjs"), f"{door.address}/ag-ui", "open-sesame"]
    done = subprocess.run(command, env={"NODE_PATH": packages / "node_modules"}, capture_output=True, timeout=HANG_S)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    assert runs.notes("looked") == ["Paris", "Rome"]
    assert len(runs.entries("door.input")) == 8
