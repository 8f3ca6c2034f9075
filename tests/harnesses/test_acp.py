"""`--acp`, against a scripted agent."""

import asyncio
import json
import os
import re
import shlex
import signal
import subprocess
import threading

import pytest

from pidd_serve import fork_run
from pidd_serve.harnesses.acp.agent import INTERRUPTION_NOTE, acp_app
from pidd_serve.harnesses.loading import Lazy
from pidd_serve.turns.preview import preview
from tests.harnesses.acp_support import agent, argv, received, script
from tests.harnesses.support import KEY, answer, ending, said, served, start
from tests.support import HANG_S, Client, is_alive, until

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("bound")]

IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}


def alive(runs, name):
    return [pid for pid in map(int, runs.notes(name)) if is_alive(pid)]


def results(runs):
    return [(each["toolCallId"], each["isError"]) for each in runs.messages() if each["role"] == "toolResult"]


def cut_by_a_drain(runs, *can):
    content = script(["say", "half"], ["spawn"], ["hang"], ["say", "finished"])
    with agent(runs, *can) as door:
        stream = door.events()
        door.submit("r1", content)
        runs.reached("hanging")
        stream.until_text("half")
    assert alive(runs, "started") == alive(runs, "command") == []
    return content


def test_thoughts_text_and_tool_calls_become_our_events_and_messages(runs):
    content = script(
        ["think", "hm"],
        ["say", "Looking."],
        ["tool", "c1", "pending", {"title": "bash", "rawInput": {}}],
        ["tool", "c1", "in_progress", {"title": "ls", "rawInput": {"command": "ls"}}, "a"],
        ["tool", "c1", "completed", None, "a b"],
        ["tool", "c1", "completed", None, "said twice"],
        ["tool", "c2", "pending", {"title": "fetch"}],
        ["tool", "c2", "failed", {"rawOutput": {"code": 404}}],
        ["update", "agent_message_chunk", {"content": IMAGE}],
        ["say", "Two \0\ud800"],
        ["say", "files."],
    )
    with agent(runs) as door:
        stream = door.events()
        assert answer(door, "r1", content) == "Two \0\ud800files."
        stream.until("run_end")
    call = {"type": "toolCall", "id": "c1", "name": "bash", "arguments": {"command": "ls"}}
    _, first, result, _, failure, last = runs.messages()
    assert first["content"] == [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "Looking."}, call]
    assert (first["stopReason"], last["stopReason"], last["content"][0]) == ("toolUse", "stop", IMAGE)
    assert (result["toolCallId"], result["toolName"], result["isError"]) == ("c1", "bash", False)
    assert result["content"] == [{"type": "text", "text": "a b"}]
    assert (failure["content"][0]["text"], failure["isError"]) == ('{"code": 404}', True)
    events = [event for event in stream.events if event.get("toolCallId") == "c1"]
    assert [event["type"].removeprefix("tool_execution_") for event in events] == ["start", "update", "end"]
    assert events[0]["args"] == {"command": "ls"}
    assert stream.text() == "Looking.Two \0\ud800files."


def test_messages_are_kept_apart_and_a_call_follows_its_updates(runs):
    def chunk(text, **id):
        return ["update", "agent_message_chunk", {"content": {"type": "text", "text": text}, **id}]

    content = script(
        ["tool", "c1", "pending", {"title": "Reading"}, "a preview"],
        ["tool", "c1", "in_progress", {"name": "read", "content": []}],
        ["tool", "c1", "completed"],
        ["tool", "c2", "in_progress", {"rawOutput": "sent early"}],
        ["tool", "c2", "completed"],
        *(chunk("On", messageId="m1"), chunk("e"), chunk(".", messageId="m1"), chunk("Two.", messageId="m2")),
    )
    with agent(runs) as door:
        assert answer(door, "r1", content) == "One.\n\nTwo."
    _, call, cleared, _, early, _ = runs.messages()
    assert (call["content"][0]["name"], cleared["toolName"], cleared["content"]) == ("read", "read", [])
    assert early["content"] == [{"type": "text", "text": "sent early"}]


def test_usage_is_recorded_alike_however_the_agent_counts(runs):
    shared = {"totalTokens": 130, "cachedReadTokens": 60, "cachedWriteTokens": 10, "thoughtTokens": 5}
    reports = [{**shared, "inputTokens": 100, "outputTokens": 30}, {**shared, "inputTokens": 30, "outputTokens": 25}]
    with agent(runs) as door:
        for number, usage in enumerate([*reports, None, "much", {"totalTokens": "9"}]):
            answer(door, f"r{number}", script(["stop", "end_turn", usage]))
    ours = {"input": 30, "output": 30, "cacheRead": 60, "cacheWrite": 10, "totalTokens": 130}
    assert [each.get("usage") for each in runs.messages()[1::2]] == [ours, ours, None, None, None]


def test_an_agent_of_another_version_is_named_and_ended(runs):
    with agent(runs, "v2") as door:
        assert "speaks version 2" in ending(door, "r1", "hello")[2]
        assert alive(runs, "started") == received(runs, "session/new") == []


def test_one_agent_serves_turn_after_turn_and_is_asked_to_leave_at_a_stop(runs):
    with agent(runs, "images") as door:
        assert runs.notes("started") == []
        assert answer(door, "r1", "a\0b\ud800") == "got: a\0b\ufffd"
        as_url = {**IMAGE, "data": "data:image/png;base64,AAAA"}
        assert answer(door, "r2", [{"type": "text", "text": "look"}, IMAGE, as_url]) == "got: look"
    assert received(runs, "session/prompt")[1]["prompt"][1:] == [IMAGE, IMAGE]
    assert runs.notes("left") == runs.notes("started") and len(received(runs, "session/new")) == 1


def test_a_five_megabyte_line_and_a_flood_of_small_ones_arrive_whole_and_in_order(runs):
    with agent(runs) as door:
        assert answer(door, "r1", script(["say", "x", 5_000_000])) == "x" * 5_000_000
        steps = [["say", f"{n} "] if n % 100 else ["tool", f"c{n}", "completed"] for n in range(1000)]
        answer(door, "r2", script(*steps))
    assert "".join(text for _, text in said(runs)[1:]).split() == [str(n) for n in range(1000) if n % 100]


def test_a_message_over_the_limit_fails_its_turn_and_the_next_works(runs, monkeypatch):
    monkeypatch.setattr("pidd_serve.harnesses.child.MAX_VALUE_BYTES", 100_000)
    monkeypatch.setattr("pidd_serve.harnesses.acp.transcript.MAX_VALUE_BYTES", 100_000)
    with agent(runs, "resume") as door:
        for id, steps in {"line": [["say", "x", 500_000]], "sum": [["say", "x", 60_000]] * 2}.items():
            state, _, message = ending(door, id, script(*steps, ["hang"]))
            assert state == "failed" and "over the limit" in message
            assert answer(door, f"after-{id}", "next") == "got: next"


def test_what_is_not_understood_is_passed_over(runs):
    other = {"sessionId": "other", "update": {"sessionUpdate": "agent_message_chunk", "content": IMAGE}}
    content = script(
        *(["raw", line] for line in ("Welcome!", "", "[1]", "{}", '{"method": "session/update", "params": 1}')),
        ["raw", json.dumps({"method": "session/update", "params": other})],
        ["update", "plan", {"entries": []}],
        ["update", "agent_message_chunk", {"content": 7}],
        ["update", "tool_call", {}],
        ["call", "fs/read_text_file"],
    )
    with agent(runs) as door:
        answer(door, "r1", content)
    assert runs.messages()[-1]["content"] == [{"type": "text", "text": "-32601"}]


def test_each_way_that_a_prompt_ends_is_told_apart(runs):
    with agent(runs, "resume") as door:
        answer(door, "long", script(["say", "cut sh"], ["stop", "max_tokens"]))
        assert said(runs) == [("length", "cut sh")]
        assert ending(door, "no", script(["stop", "refusal"]))[:2] == ("failed", "refusal")
        assert ending(door, "gave-up", script(["fail", -32800, "Cancelled"]))[:2] == ("failed", "cancelled")
        assert "does not follow the protocol" in ending(door, "odd", script(["stop", 7]))[2]
        assert "scripted login" in ending(door, "login", script(["fail", -32000, "Authentication required"]))[2]
        assert "takes no images" in ending(door, "image", [IMAGE])[2]

        busy = door.turn("busy", script(["fail", -32004, "Overloaded"], ["say", "later"]))
        assert (busy["answer"]["text"], door.request("busy")["turn"]["failureRetries"]) == ("later", 1)

        broken = script(["tool", "c1", "in_progress"], ["fail", -32603, "no credit"], ["say", "mended"])
        assert ending(door, "broken", broken) == ("failed", "error", "The agent reported an error: no credit.")
        assert runs.messages()[-1]["isError"] and "unknown" in runs.messages()[-1]["content"][-1]["text"]
        assert runs.messages()[-1]["outcome"] == "interrupted"
        door.post("/resume", requestId="broken")
        assert answer(door, "broken", broken) == "mended"
    assert len(runs.notes("started")) == 1


@pytest.mark.parametrize(
    ("command", "words"),
    [("echo 'no such mode' >&2; exit 2", "code 2.*\nno such mode"), ("cat", "ACP mode"), ("sleep 600", "within 0.1")],
)
def test_a_program_that_is_no_agent_fails_the_turn_without_a_retry(runs, bound, command, words):
    bound("session.INITIALIZE_WAIT_S", 0.1 if "sleep" in command else HANG_S)
    with served(runs, acp_app(["sh", "-c", command], approve=True)) as door:
        state, reason, message = ending(door, "r1", "hello")
    assert (state, reason) == ("failed", "error") and re.search(words, message)


def test_permission_requests_are_asks_that_take_only_true_or_false(runs):
    with agent(runs) as door:
        door.submit("r1", content := script(["ask", "c1", "c2"]))
        first, second = until(lambda: len(asks := door.status()["asks"]) == 2 and asks)
        assert first["question"] == 'Allow bash?\n{"command": "run c1"}'
        assert door.until_state("r1", "waiting")
        assert door.post("/answer", id=first["id"], answer="no").status_code == 400
        assert door.post("/answer", id=second["id"], answer=False).status_code == 200
        assert door.post("/answer", id=first["id"], answer=True).status_code == 200
        assert answer(door, "r1", content) == "allow_once reject_once"


def test_a_request_that_only_names_its_call_is_described_by_the_calls_updates(runs):
    diff = {"type": "diff", "path": "/a", "oldText": "1", "newText": "2"}
    fields = {"title": "edit", "content": [diff], "locations": [{"path": "/a"}, {"path": "/b"}]}
    with agent(runs) as door:
        door.submit("r1", script(["tool", "c1", "pending", fields], ["request", "c1", True], ["hang"]))
        assert door.until_ask()["question"] == "Allow edit?\n/a\nbefore:\n1\nafter:\n2\n/b"


def test_with_approve_never_each_request_is_allowed_once(runs):
    with agent(runs, approve=False) as door:
        assert answer(door, "r1", script(["ask", "c1"])) == "allow_once"
    assert runs.data("door.ask") == []


def test_an_ask_closes_when_the_agent_withdraws_its_request(runs):
    withdraw = json.dumps({"method": "$/cancel_request", "params": {"requestId": "c1"}})
    with agent(runs) as door:
        door.submit("r1", script(["request", "c1"], ["ask", "c2"], ["raw", withdraw], ["hang"]))
        first, second = until(lambda: len(asks := door.status()["asks"]) == 2 and asks)
        door.post("/answer", id=second["id"], answer=True)
        until(lambda: not door.status()["asks"])
        assert door.post("/answer", id=first["id"], answer=True).status_code == 409


def test_each_call_starts_once_after_its_message_and_with_its_whole_arguments(runs, bound):
    def told(id):
        for event in stream.events:
            if event.get("toolCallId") == id:
                yield event["type"], event.get("args")
            elif event["type"] == "message_end" and event["entry"]["kind"] == "pi.assistant":
                blocks = event["entry"]["model"][0]["content"]
                yield from (("toolCall", block["arguments"]) for block in blocks if block.get("id") == id)

    bound("prompt._PENDING_QUIET_S", 0.01)
    whole = {"path": "a", "text": "b"}
    content = script(
        ["tool", "slow", "pending", {"title": "write", "rawInput": {"path": "a"}}],
        ["request", "gate"],
        ["tool", "silent", "pending", {"title": "build"}],  # It runs, and never says so.
        ["wait"],
        ["update", "tool_call_update", {"toolCallId": "slow", "rawInput": whole}],
        *(["tool", id, status] for status in ("pending", "in_progress", "completed") for id in ("slow", "silent")),
    )
    with agent(runs) as door:
        stream = door.events()
        door.submit("r1", content)
        stream.until("tool_execution_start", toolName="build")
        door.post("/answer", id=door.until_ask()["id"], answer=True)
        stream.until("run_end")
    for id, arguments in {"slow": whole, "silent": {}}.items():
        start = [("toolCall", arguments), ("tool_execution_start", arguments)]
        assert list(told(id)) == [*start, ("tool_execution_end", None)]


def test_an_abort_in_a_flood_of_updates_still_reads_the_agents_reply(runs):
    with agent(runs) as door:
        stream = door.events()
        door.submit("r1", script(*(["tool", f"c{n}", "completed"] for n in range(2000)), ["hang"]))
        stream.until("tool_execution_end", toolCallId="c5")
        door.post("/abort")
        assert answer(door, "r2", "next") == "got: next"
    assert len(runs.notes("started")) == 1


def test_an_abort_is_a_cancel_and_only_an_agent_that_ignores_it_is_killed(runs, bound):
    with agent(runs, "resume") as door:
        door.submit("r1", script(["ask", "c1"]))
        ask = door.until_ask()
        assert door.post("/abort").json() == {"result": "aborted"}
        assert door.post("/answer", id=ask["id"], answer=True).status_code == 409
        assert json.loads(runs.notes("agent")[-1])["result"] == {"outcome": {"outcome": "cancelled"}}

        stream = door.events()
        door.submit("r2", script(["say", "half"], ["spawn"], ["hang", True]))
        runs.reached("hanging")
        stream.until_text("half")
        assert (len(received(runs, "session/cancel")), len(runs.notes("started"))) == (1, 1)
        bound("connection.CANCEL_WAIT_S", 0.05)
        door.post("/abort")
        assert answer(door, "r3", "next") == "got: next"
        assert (alive(runs, "started"), alive(runs, "command")) == ([int(runs.notes("started")[1])], [])
    assert said(runs)[-2] == ("aborted", "half")


def test_an_open_permission_keeps_the_instance_up_and_is_closed_after_a_kill(runs):
    flags = ["--acp", shlex.join(argv(runs, "resume", "load")), "--park-threshold", "0"]
    content = script(["spawn"], ["ask", "c1"], ["ask", "c2"])
    door = start(runs, *flags, "--sandbox", "off")
    door.submit("r1", content)
    dead = door.until_ask()
    with pytest.raises(subprocess.TimeoutExpired):
        door.process.wait(0.5)
    door.kill()

    door = start(runs, *flags, "--sandbox", "off")
    assert door.post("/answer", id=dead["id"], answer=True).status_code == 409
    assert {"phase": "resolved", "id": dead["id"], "closed": True}.items() <= runs.data("door.ask")[1].items()
    assert alive(runs, "command") == []
    door.post("/answer", id=door.until_ask()["id"], answer=True)
    assert answer(door, "r1", content) == "allow_once"
    retry = next(turn for turn in runs.data("door.turn") if "lane" in turn)
    assert (retry["reason"], retry["lane"]) == ("process_lost", "server_restart")
    assert results(runs) == [("c1", True), ("c2", False)]
    first, second = received(runs, "session/prompt")
    assert second == {**first, "prompt": [{"type": "text", "text": INTERRUPTION_NOTE}, *first["prompt"]]}
    assert (len(received(runs, "session/resume")), received(runs, "session/load")) == (1, [])


def test_a_drained_turn_goes_on_in_a_loaded_session_whose_history_is_not_repeated(runs):
    content = cut_by_a_drain(runs, "load")
    assert len(received(runs, "session/cancel")) == 1
    with agent(runs, "load") as door:
        answer(door, "r1", content)
    assert said(runs) == [("aborted", "half"), ("stop", "finished")]
    retry = next(turn for turn in runs.data("door.turn") if "lane" in turn)
    assert (retry["reason"], retry["lane"]) == ("server_shutdown_interrupted", "server_restart")


def test_the_continuation_gives_each_cut_call_one_result(runs, monkeypatch):
    monkeypatch.setattr("pidd_serve.harnesses.acp.transcript._PAGE_MESSAGES", 2)
    calls = [("a", "completed"), ("b", "in_progress"), ("c", "completed"), ("a", "pending"), ("a", "in_progress")]
    content = script(*(["tool", *call] for call in calls), ["say", "half"], ["hang"], ["say", "finished"])
    with agent(runs, "resume") as door:
        stream = door.events()
        door.submit("r1", content)
        stream.until_text("half")
    with agent(runs, "resume") as door:
        assert answer(door, "r1", content) == "finished"
    assert results(runs) == [("a", False), ("c", False), ("b", True), ("a", True)]
    assert "outcome is unknown" in runs.messages()[-2]["content"][0]["text"]


@pytest.mark.parametrize(("can", "reason"), [((), "server_shutdown_interrupted"), (["resume"], "effect_interrupted")])
def test_without_its_session_a_cut_turn_is_held_until_a_person_resumes_it(runs, can, reason):
    content = cut_by_a_drain(runs, *can)
    next(runs.root.glob("session-*")).unlink()
    with agent(runs, *can) as door:
        assert ending(door, "r1", content)[:2] == ("held", reason)
        assert len(received(runs, "session/prompt")) == 1
        door.post("/resume", requestId="r1")
        assert answer(door, "r1", content) == "finished"
    assert "does not remember" in runs.data("acp.session")[0]["message"]


def test_a_turn_that_was_cut_twice_and_has_lost_its_session_is_held_once(runs):
    content = script(["ask", "c1"], ["ask", "c2"], ["hang"])
    for cut in (1, 2):
        with agent(runs, "resume") as door:
            door.submit("r1", content)
            for _ in range(3 - cut):
                door.post("/answer", id=door.until_ask()["id"], answer=True)
            runs.reached("hanging", cut)
    next(runs.root.glob("session-*")).unlink()
    with agent(runs, "resume") as door:
        assert ending(door, "r1", content)[:2] == ("held", "effect_interrupted")
        door.post("/resume", requestId="r1")
        assert "c2" in door.until_ask()["question"]
    assert len(received(runs, "session/prompt")) == 3


def test_a_cut_turn_whose_agent_no_longer_starts_fails_with_that_cause_and_can_be_resumed(runs):
    content = cut_by_a_drain(runs, "resume")
    with agent(runs, "v2") as door:
        state, _, message = ending(door, "r1", content)
        assert state == "failed" and "speaks version 2" in message
    with agent(runs, "resume") as door:
        door.post("/resume", requestId="r1")
        assert answer(door, "r1", content) == "finished"


def test_a_check_of_a_cut_turn_starts_no_agent(runs):
    cut_by_a_drain(runs, "resume")
    findings = asyncio.run(preview(runs.dir, acp_app(argv(runs, "resume"), approve=True)))
    assert [(each.request_id, each.reason) for each in findings] == [("r1", None)]
    assert len(runs.notes("started")) == 1


def test_a_retry_after_an_answered_permission_goes_on(runs):
    content = script(["request", "c1"], ["wait"], ["fail", 503, "Busy"], ["say", "later"])
    with agent(runs, "resume") as door:
        door.submit("r1", content)
        door.post("/answer", id=door.until_ask()["id"], answer=True)
        assert answer(door, "r1", content) == "later"


def test_an_abort_does_not_wait_for_the_sdk_to_load(runs, monkeypatch):
    loading, loaded = threading.Event(), threading.Event()
    slow = Lazy(lambda: loading.set() or loaded.wait())
    monkeypatch.setattr("pidd_serve.harnesses.acp.agent.lazy_module", lambda name: slow)
    with agent(runs) as door:
        try:
            door.submit("r1", "hello")
            assert loading.wait(HANG_S)
            assert door.post("/abort").json() == {"result": "aborted"}
        finally:
            loaded.set()
        assert answer(door, "r2", "next") == "got: next"
        assert len(alive(runs, "started")) == 1


def test_an_agent_that_dies_in_a_turn_is_retried_and_one_that_dies_idle_is_replaced(runs):
    with agent(runs, "resume") as door:
        assert answer(door, "r1", script(["spawn"], ["request", "c1"], ["die"], ["say", "back"])) == "back"
        retry = next(turn for turn in runs.data("door.turn") if "lane" in turn)
        assert (retry["reason"], retry["lane"]) == ("process_lost", "transient_failure")
        assert retry["message"].endswith("last words") and not retry["processLoss"]["controllerReplaced"]
        assert alive(runs, "command") == door.status()["asks"] == []

        os.kill(pid := int(runs.notes("started")[1]), signal.SIGKILL)
        until(lambda: not is_alive(pid))
        assert answer(door, "r2", "next") == "got: next"
    assert len(received(runs, "session/new")) == 1


def test_the_death_of_an_agent_that_cannot_resume_holds_the_turn(runs):
    with agent(runs) as door:
        assert ending(door, "r1", script(["die"]))[:2] == ("held", "process_lost")
        assert answer(door, "r2", "next") == "got: next"


def test_a_fork_never_writes_to_the_originals_session(runs):
    with agent(runs, "resume") as door:
        answer(door, "r1", "original")
    fork_run(runs.dir, runs.root / "fork")
    with agent(runs, "resume", dir=runs.root / "fork") as door:
        answer(door, "r2", "fork")
    assert len({prompt["sessionId"] for prompt in received(runs, "session/prompt")}) == 2


def test_a_new_session_gets_the_conversation_until_it_has_answered_a_prompt_that_held_it(runs):
    with agent(runs, "resume") as door:
        answer(door, "r1", script(["tool", "c1", "completed", {"title": "ls"}, "quince.txt"], ["say", "One file."]))
    fork_run(runs.dir, fork := runs.root / "fork")
    with agent(runs, "resume", dir=fork) as door:
        answer(door, "command", "/help me")
        assert ending(door, "failed", script(["fail", 400, "Bad request"]))[0] == "failed"
    with agent(runs, "resume", dir=fork) as door:
        answer(door, "told", "Which file?")
    with agent(runs, "resume", dir=fork) as door:
        answer(door, "later", "Thanks")
    prompts = [[block["text"] for block in each["prompt"]] for each in received(runs, "session/prompt")]
    assert list(map(len, prompts)) == [1, 1, 2, 2, 1]
    earlier, own = prompts[3]
    assert "Tool result: quince.txt\n\nAssistant: One file." in earlier and str(fork / "work") in earlier
    assert own == "Which file?" and own not in earlier


@pytest.mark.parametrize("name", ["ACME_API_KEY", "OPENCODE_SERVER_PASSWORD"])
def test_keys_reach_the_agent_and_are_masked_in_all_that_it_says(runs, monkeypatch, name):
    monkeypatch.setenv("ACME_API_KEY", KEY)
    with agent(runs) as door:
        stream = door.events()
        assert answer(door, "r1", script(["leak", name])) == "[masked]"
        stream.until("run_end")
    assert runs.messages()[1]["content"][0]["arguments"] == {"key": "[masked]"}
    assert KEY[:12] not in str(stream.events)


def test_a_wake_that_needs_no_agent_loads_no_sdk_and_tcp_has_a_token(runs):
    door = runs.start("--acp", shlex.join(argv(runs)), env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert door.http.get("/status").status_code == 401
    assert Client(door.address, (runs.dir / "token").read_text().strip()).status()["harness"] == "acp"
    assert "pidd_serve.harnesses.acp.agent" in door.log() and "pydantic" not in door.log()
