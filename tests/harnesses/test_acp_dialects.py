"""What the real agents do in ways of their own, played by the scripted agent: modes, logins, failures and output."""

import json

import pytest

from pidd_serve.errors import TurnFailed
from pidd_serve.harnesses.acp.environment import agent_environment
from pidd_serve.protocol.wire import text_of
from tests.harnesses.acp_support import agent, received, script
from tests.harnesses.support import KEY, answer, ending, said

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("bound")]


def methods(runs):
    return [json.loads(line).get("method") for line in runs.notes("agent")]


def chosen(runs):
    options = [each["value"] for each in received(runs, "session/set_config_option") if each["configId"] == "how"]
    return [each["modeId"] for each in received(runs, "session/set_mode")] + options


def printing(id, text, status=None, **meta):
    meta["terminal_output_delta"] = {"data": text, "terminal_id": id}
    return ["update", "tool_call_update", {"toolCallId": id, "status": status, "_meta": meta}]


def outputs(runs):
    return [text_of(each["content"]) for each in runs.messages() if each["role"] == "toolResult"]


@pytest.mark.parametrize(
    ("offer", "approve", "expected"),
    [
        ("modes=auto,acceptEdits,default,plan", True, ["default"]),
        ("modes=agent,agent-full-access,read-only", True, ["read-only"]),
        ("options=yolo,default", True, ["default"]),
        ("modes=default,yolo", True, []),
        ("modes=plan,default", True, []),
        ("options=build,plan", True, []),
        ("modes=auto,default", False, []),
        ("modes=agent,agent-full-access", False, []),  # Its own sandbox is the only one.
    ],
)
def test_an_agent_is_put_in_its_mode_that_asks_unless_it_is_in_a_stricter_one(runs, offer, approve, expected):
    with agent(runs, offer, approve=approve) as door:
        answer(door, "r1", "hello")
        answer(door, "r2", "again")
    assert chosen(runs) == expected
    assert methods(runs)[-2:] == ["session/prompt"] * 2


def test_the_mode_is_chosen_again_when_the_agent_leaves_it_and_after_a_restart(runs):
    with agent(runs, "resume", "modes=auto,default") as door:
        answer(door, "r1", script(["update", "current_mode_update", {"currentModeId": "auto"}]))
        answer(door, "r2", "hello")
    with agent(runs, "resume", "modes=auto,default") as door:
        answer(door, "r3", "hello")
    assert [method for method in methods(runs) if method.endswith(("set_mode", "prompt"))] == [
        "session/set_mode",
        "session/prompt",
    ] * 3


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("Request permission before making any changes", ["careful"]),
        ("Ask before every tool call", ["careful"]),
        ("Ask questions about the code", []),
        ("Never ask for permission", []),
    ],
)
def test_an_unknown_mode_that_asks_is_found_by_its_description(runs, words, expected):
    with agent(runs, "modes=code,careful", f"careful={words}") as door:
        answer(door, "r1", "hello")
    assert chosen(runs) == expected


def test_a_known_mode_that_asks_is_preferred_to_one_that_only_says_so(runs):
    with agent(runs, "modes=careful,read-only", "careful=Ask for approval to use the network") as door:
        answer(door, "r1", "hello")
    assert chosen(runs) == ["read-only"]


def test_an_agent_that_never_asks_gets_a_prompt_only_with_approvals_off(runs):
    with agent(runs, "modes=yolo,other") as door:
        state, _, message = ending(door, "r1", "hello")
        assert state == "failed" and "--approve never" in message
    assert received(runs, "session/prompt") == []
    with agent(runs, "modes=yolo,other", approve=False) as door:
        assert answer(door, "r2", "hello") == "got: hello"


def test_an_agent_that_will_not_ask_gets_no_prompt(runs):
    with agent(runs, "modes=auto,default", "stubborn") as door:
        for id in ("r1", "r2"):
            state, _, message = ending(door, id, "hello")
            assert state == "failed" and "mode could not be set" in message
    assert received(runs, "session/prompt") == []


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({"model": "m", "permission": {"bash": "deny"}}, ["bash*", "edit*", "bash"]),
        ({}, ["bash*", "edit*"]),
    ],
)
def test_opencodes_rules_that_ask_go_before_the_users_own(own, expected):
    env = {"OPENCODE_CONFIG_CONTENT": json.dumps(own)}
    settings = json.loads(agent_environment(env, approve=True)["OPENCODE_CONFIG_CONTENT"])
    assert (list(settings["permission"]), settings.get("model")) == (expected, own.get("model"))
    assert agent_environment(env, approve=False).items() >= env.items()


def test_opencodes_settings_get_the_rules_however_they_are_written():
    def read(text):
        return json.loads(agent_environment({"OPENCODE_CONFIG_CONTENT": text}, approve=True)["OPENCODE_CONFIG_CONTENT"])

    settings = read('\ufeff{ // it\'s "mine\r\n "url": "http://a/*b*/,}\\"//", /* a\n list */ "of": [1, /**/ ],\n}')
    assert (settings["url"], settings["of"], settings["permission"]["bash*"]) == ('http://a/*b*/,}"//', [1], "ask")
    assert read("// nothing yet") == read("") == read("{}")
    assert read('{"permission": "deny"}')["permission"] == "deny"
    for broken in ('{"model": {env:MODEL}}', "[]", "{/* open"):
        with pytest.raises(TurnFailed, match="OPENCODE_CONFIG_CONTENT must be a JSON object"):
            read(broken)


@pytest.mark.parametrize("kept", [None, "another key", "a link"])
def test_a_saved_login_is_removed_only_if_it_is_in_the_run_and_has_the_environments_key(runs, monkeypatch, kept):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with agent(runs) as door:
        place = runs.root / "own" if kept == "a link" else runs.dir / "home" / ".codex"
        place.mkdir(parents=True)
        if kept == "a link":
            (runs.dir / "home" / ".codex").symlink_to(place)
        (place / "auth.json").write_text(json.dumps({"OPENAI_API_KEY": f"{KEY}2" if kept == "another key" else KEY}))
        answer(door, "r1", "hello")
    assert (place / "auth.json").exists() == bool(kept)


@pytest.mark.parametrize(
    ("method", "variable"), [("api-key", "OPENAI_API_KEY"), ("gemini-api-key", "GEMINI_API_KEY"), ("other", "ANY")]
)
def test_an_agent_that_wants_a_login_is_logged_in_with_its_key_and_keeps_its_session(
    runs, monkeypatch, method, variable
):
    monkeypatch.setenv(variable, KEY)
    for id in ("r1", "r2"):
        with agent(runs, "load", f"login={method}") as door:
            assert answer(door, id, "hello") == "got: hello"
        (runs.root / "logged-in").unlink()
    assert received(runs, "authenticate") == [{"methodId": method}] * 2
    assert len({each["sessionId"] for each in received(runs, "session/prompt")}) == 1


def test_a_stored_login_is_never_replaced_for_nothing(runs, monkeypatch):
    with agent(runs, "login=gemini-api-key") as door:
        assert "Set a valid key" in ending(door, "no-key", "hello")[2]
        (runs.root / "logged-in").touch()
        monkeypatch.setenv("GEMINI_API_KEY", KEY)
        answer(door, "logged-in", "hello")
    assert received(runs, "authenticate") == []


def test_a_refused_key_is_named_and_a_login_that_expires_is_renewed_once(runs, monkeypatch):
    expired = ["fail", -32000, "Authentication required"]
    monkeypatch.setenv("SCRIPTED_KEY", "bad")
    with agent(runs, "resume", "login=other") as door:
        assert "That key is wrong" in ending(door, "bad", "hello")[2]
        monkeypatch.setenv("SCRIPTED_KEY", "good")
        (runs.root / "logged-in").touch()
        assert answer(door, "renewed", script(expired, ["say", "back"])) == "back"
        assert ending(door, "for-good", script(expired))[:2] == ("failed", "error")
    assert len(received(runs, "authenticate")) == 2


def test_a_providers_passing_failure_is_retried_and_a_final_one_is_not(runs):
    passing = [
        *(["fail", -32603, "Internal error", {"errorKind": kind}] for kind in ("server_error", "rate_limit")),
        *(["fail", status, "The provider's words"] for status in (429, 503)),
        ["fail_as_codex", "unexpected status 503 Service Unavailable: later, url: http://127.0.0.1/v1/responses"],
        ["fail_as_codex", "exceeded retry limit, last status: 429 Too Many Requests"],
        ["fail_as_codex", "stream disconnected before completion: error sending request"],
    ]
    final = [
        ["fail", -32603, "API Error: 400", {"errorKind": "unknown"}],
        ["fail", -32003, "Quota exceeded", {"errorKind": "rate_limit"}],
        ["fail", 400, "Bad request"],
        ["fail_as_codex", "unexpected status 404 Not Found: no rate limit here"],
        ["fail_as_codex", "Codex ran out of room"],
    ]
    with agent(runs, "resume") as door:
        for number, fault in enumerate(passing):
            assert answer(door, f"p{number}", script(fault, ["say", "later"])) == "later"
            assert door.request(f"p{number}")["turn"]["failureRetries"] == 1
        for number, fault in enumerate(final):
            state, reason, message = ending(door, f"f{number}", script(fault))
            assert (state, reason) == ("failed", "error") and fault[1 if len(fault) == 2 else 2] in message
    assert said(runs) == [("stop", "later")] * len(passing)
    assert len(runs.notes("started")) == 1


@pytest.mark.parametrize(
    "error", [(-32002, "Not found", {"sessionId": "s"}), (-32603, "Lost", {"errorKind": "transport_lost"})]
)
def test_an_agent_whose_worker_has_died_is_replaced(runs, error):
    with agent(runs, "resume") as door:
        assert answer(door, "r1", script(["fail", *error], ["say", "back"])) == "back"
    assert (len(runs.notes("started")), len(received(runs, "session/new"))) == (2, 1)


def test_an_agent_that_takes_a_refusal_as_a_cancel_has_not_failed(runs):
    content = script(["request", "c1"], ["wait"], ["tool", "c1", "failed"], ["stop", "cancelled"])
    with agent(runs) as door:
        for id, allowed, state in (("refused", False, "done"), ("allowed", True, "failed")):
            door.submit(id, content)
            door.post("/answer", id=door.until_ask()["id"], answer=allowed)
            assert ending(door, id, content)[0] == state


def test_a_commands_output_that_comes_in_pieces_is_shown_masked_and_stored(runs, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", KEY)
    content = script(
        ["tool", "c1", "pending", {"title": "env", "content": [{"type": "terminal", "terminalId": "c1"}]}],
        printing("c1", f"key={KEY[:12]}"),
        printing("c1", f"{KEY[12:]}\n"),
        printing("c1", "end", "failed", terminal_exit={"exit_code": 3}),
        printing("c2", f"cut {KEY[:12]}"),
    )
    with agent(runs) as door:
        stream = door.events()
        answer(door, "r1", content)
        stream.until("run_end")
    shown = [text_of(each["partialResult"]["content"]) for each in stream.events if "partialResult" in each]
    assert shown == ["key=", "key=[masked]\n", "cut "]
    whole, cut = outputs(runs)
    assert whole == "key=[masked]\nend\n[exit code 3]"
    assert cut.startswith("cut ") and "unknown" in cut and KEY[:12] not in cut


def test_of_endless_output_the_end_is_kept(runs, monkeypatch):
    monkeypatch.setattr("pidd_serve.harnesses.acp.terminal.MAX_TERMINAL_CHARS", 10)
    steps = [printing("at", "0123456789", "completed"), *(printing("past", piece) for piece in ("0123", "4567", "89"))]
    with agent(runs) as door:
        answer(door, "r1", script(*steps, printing("past", "abcde", "completed")))
    assert outputs(runs) == ["0123456789", "[The first 5 characters are left out.]\n56789abcde"]


def test_a_notice_is_an_entry_and_no_part_of_the_answer(runs):
    notice = {"severity": "warning", "title": "Unknown model", "description": "It may be slow"}
    with agent(runs) as door:
        assert answer(door, "r1", script(["update", "notice", notice], ["say", "hello"])) == "hello"
    assert received(runs, "initialize")[0]["clientCapabilities"]["session"] == {"notices": {}}
    assert runs.data("acp.notice") == [{"severity": "warning", "message": "Unknown model: It may be slow"}]
