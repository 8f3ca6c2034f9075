"""More of `--acp` against real opencode: aborts, cuts and its settings."""

import json
import shlex
import signal
import sys

import pytest

from tests.harnesses.real_agents import run, script
from tests.harnesses.support import KEY, answer, ending
from tests.support import is_alive, until

pytestmark = [pytest.mark.real, pytest.mark.timeout(240), pytest.mark.parametrize("name", ["opencode"])]

LONG_COMMAND = "echo $$ >> ../../command.notes; echo $PPID >> ../../opencode.notes; exec sleep 600"


@pytest.fixture
def notes(runs):
    """The flags that let LONG_COMMAND write its notes."""
    paths = [runs.root / "command.notes", runs.root / "opencode.notes"]
    for path in paths:
        path.touch()
    return [f"--allow-write={path}" for path in paths]


def test_turns_permissions_and_aborts(runs, agent, notes):
    door = agent.start(*notes)
    stream = door.events()
    assert answer(door, "plain", script("say got: hello")) == "got: hello"
    stream.until("run_end", requestId="plain")
    assert stream.text() == "got: hello"
    assert runs.messages()[-1]["usage"].items() >= {"input": 100, "output": 10, "totalTokens": 110}.items()

    command = "echo $ACME_API_KEY | tee allowed"
    assert agent.permit("allowed", command, True)["question"].startswith(f"Allow bash? {command}")
    assert answer(door, "allowed", run(command)) == "got: [masked]\n"
    assert (runs.dir / "work" / "allowed").read_text() == f"{KEY}\n"
    call, result = runs.messages()[-3:-1]
    assert (call["content"][-1]["name"], call["content"][-1]["arguments"]["command"]) == ("bash", command)
    assert (result["toolCallId"], result["content"][0]["text"]) == (call["content"][-1]["id"], "[masked]\n")

    agent.permit("refused", "touch refused", False)
    answer(door, "refused", run("touch refused"))
    assert runs.messages()[-2]["isError"] and not (runs.dir / "work" / "refused").exists()

    agent.permit("aborted", LONG_COMMAND, True)
    agent_pid, command_pid = int(runs.reached("opencode")[0]), int(runs.notes("command")[0])
    assert door.post("/abort").json() == {"result": "aborted"}
    until(lambda: not is_alive(command_pid), "the command has ended")

    door.submit("hung", script("hang"))
    until(lambda: agent.requests()[-1]["script"] == "hang")
    assert door.post("/abort").json() == {"result": "aborted"}

    assert "scripted failure" in ending(door, "failed", script("status 400"))[2]
    assert len(answer(door, "big", script("big 5000000"))) == 5_000_000
    assert agent.end(signal.SIGTERM) == 0
    assert not is_alive(agent_pid)


def test_the_users_own_rules_stand_and_the_rest_asks(runs, agent):
    rules = runs.root / "rules.json"
    rules.write_text(json.dumps({"permission": {"bash": {"touch a*": "allow", "touch d*": "deny"}}}))
    door = agent.start("--allow-read", rules, env=[f"OPENCODE_CONFIG={rules}"])
    answer(door, "allowed", run("touch allowed"))
    answer(door, "denied", run("touch denied"))
    assert runs.data("door.ask") == []
    agent.permit("other", "touch other", True)
    answer(door, "other", run("touch other"))
    assert sorted(path.name for path in (runs.dir / "work").iterdir()) == ["allowed", "other"]


def test_opencodes_own_port_asks_for_a_password(agent):
    probe = "import http.client as h; c = h.HTTPConnection('127.0.0.1', 4096); c.request('GET', '/session'); "
    command = shlex.join([sys.executable, "-c", probe + "print(c.getresponse().status)"])
    assert answer(agent.start("--approve", "never"), "r1", run(command)) == "got: 401\n"


@pytest.mark.parametrize(
    ("number", "reason"), [(signal.SIGTERM, "server_shutdown_interrupted"), (signal.SIGKILL, "process_lost")]
)
def test_a_cut_turn_goes_on_in_its_session_and_leaves_no_command_running(runs, agent, notes, number, reason):
    door = agent.start("--drain-timeout", "0.5", *notes)
    agent.permit("r1", LONG_COMMAND, True)
    pids = [int(runs.reached(name)[0]) for name in ("opencode", "command")]
    assert all(map(is_alive, pids))
    assert agent.end(number) == (0 if number == signal.SIGTERM else 128 + number)
    if number == signal.SIGTERM:
        assert not any(map(is_alive, pids))

    door = agent.start(*notes)
    door.status()
    assert not any(map(is_alive, pids))
    assert answer(door, "r1", run(LONG_COMMAND)) == "went on"
    assert next(turn for turn in runs.data("door.turn") if "lane" in turn)["reason"] == reason
    first, continued = agent.requests()[0], agent.requests()[-1]
    assert continued["messages"] > first["messages"] and runs.data("acp.session") == []
    assert len(runs.notes("command")) == 1


def test_a_permission_that_was_open_at_a_kill_is_closed_and_its_command_never_runs(runs, agent):
    door = agent.start()
    door.submit("r1", run("touch ran"))
    ask = door.until_ask()
    agent.end(signal.SIGKILL)

    door = agent.start()
    assert door.post("/answer", id=ask["id"], answer=True).status_code == 409
    assert answer(door, "r1", run("touch ran")) == "went on"
    assert not (runs.dir / "work" / "ran").exists()
