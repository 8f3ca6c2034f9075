"""`--acp` against the four real coding agents, confined as they are by default."""

import signal

import pytest

from pidd_serve.protocol.wire import text_of
from tests.harnesses.real_agents import COMMANDS, run, script
from tests.harnesses.support import KEY, answer, ending
from tests.support import cli, is_alive, until

pytestmark = [pytest.mark.real, pytest.mark.timeout(240)]

# The word is not in the command, so only the command's output can bring it back.
COMMAND = "echo marma''lade $ACME_API_KEY | tee made; sh -c 'cat ../../outside'"


def last_result(runs):
    return [message for message in runs.messages() if message["role"] == "toolResult"][-1]


def holding_keys(runs):
    files = (path for path in runs.dir.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if any(key in path.read_bytes() for key in (b"scripted-0123456789", KEY.encode()))]


@pytest.mark.parametrize("name", COMMANDS)
def test_it_runs_a_command_with_an_approval_parks_and_remembers(runs, agent):
    work = runs.dir / "work"
    (runs.root / "outside").write_text("not for the agent")
    door = agent.start("--park-idle", "3")
    ask = agent.ask_for("r1", COMMAND)
    assert "tee made" in ask["question"] and not (work / "made").exists()
    door.post("/answer", id=ask["id"], answer=True)
    assert door.wait() == 0 and "park" in door.log()

    assert runs.data("door.turn")[-1]["state"] == "done"
    assert (work / "made").read_text().startswith("marmalade")
    output = text_of(last_result(runs)["content"])
    assert "Permission denied" in output and "not for the agent" not in output
    assert KEY not in str(runs.entries())
    assert [path.name for path in work.iterdir()] == ["made"]

    door = agent.start()
    assert "marmalade" in answer(door, "r2", script("recall"))
    assert runs.data("acp.session") == []

    agent.permit("r3", "touch refused", False)
    answer(door, "r3", run("touch refused"))
    assert last_result(runs)["isError"] and not (work / "refused").exists()


@pytest.mark.parametrize("name", ["codex"])
def test_a_moved_run_holds_no_key_and_its_agent_knows_what_was_said(runs, agent):
    door = agent.start()
    answer(door, "r1", script("say QUINCE"))
    agent.permit("r2", "touch first", True)
    answer(door, "r2", run("touch first"))
    agent.end(signal.SIGKILL)
    assert holding_keys(runs) == []

    assert cli("move", runs.dir, runs.root / "moved").returncode == 0
    runs.dir = runs.root / "moved"
    door = agent.start()
    assert answer(door, "r3", script("find quince")) == "found"
    agent.permit("r4", "touch second", True)
    answer(door, "r4", run("touch second"))
    assert sorted(path.name for path in (runs.dir / "work").iterdir()) == ["first", "second"]


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_an_abort_or_a_kill_ends_its_command_and_a_killed_turn_goes_on_in_its_session(runs, agent):
    def running(request_id):
        agent.permit(request_id, f"sh {request_id}.sh", True)
        noted = runs.dir / "work" / f"{request_id}.pid"
        return int(until(lambda: noted.exists() and noted.read_text(), "the command runs"))

    door = agent.start()
    for id in ("aborted", "killed"):
        (runs.dir / "work" / f"{id}.sh").write_text(f"echo $$ > {id}.pid; exec sleep 600")
    pid = running("aborted")
    assert door.post("/abort").json() == {"result": "aborted"}
    until(lambda: not is_alive(pid), "the command has ended")

    pid = running("killed")
    agent.end(signal.SIGKILL)
    assert answer(agent.start(), "killed", run("sh killed.sh")) == "went on"
    assert not is_alive(pid) and runs.data("acp.session") == []


@pytest.mark.parametrize(("name", "status"), [("claude", 529), ("codex", 503), ("gemini", 503)])
def test_a_providers_passing_failure_is_retried_and_its_refusal_is_not(agent, status):
    door = agent.start(quick_retries=True)
    for id, fault in {"busy": f"status {status}", "limited": "status 429", "dropped": "drop"}.items():
        assert answer(door, id, script(fault)) == "went on"
        assert door.request(id)["turn"]["failureRetries"] == 1
    state, reason, message = ending(door, "refused", script("status 400"))
    assert (state, reason) == ("failed", "error") and "scripted failure" in message
    assert answer(door, "next", script("say fine")) == "fine"


@pytest.mark.parametrize("name", ["codex"])
def test_codex_changes_nothing_unasked_and_needs_no_sandbox_of_its_own_where_none_asks(runs, agent):
    work = runs.dir / "work"
    door = agent.start()
    answer(door, "unasked", script("try touch unasked"))
    patch = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: patched\n+marmalade\n*** End Patch\nEND"
    assert "marmalade" in agent.permit("patch", patch, True)["question"]
    answer(door, "patch", run(patch))
    assert [path.name for path in work.iterdir()] == ["patched"]
    agent.end()

    answer(agent.start("--approve", "never"), "free", script("try tee copy < patched"))
    assert text_of(last_result(runs)["content"]) == (work / "copy").read_text() == "marmalade\n"


@pytest.mark.parametrize("name", ["codex"])
def test_codex_takes_a_new_key_in_place_of_a_stored_one(runs, agent):
    door = agent.start(env=["OPENAI_API_KEY=sk-revoked"])
    state, _, message = ending(door, "r1", script("say hello"))
    assert state == "failed" and "Set a valid key" in message
    agent.end()
    (runs.dir / "home/.codex/auth.json").write_text('{"auth_mode": "apikey", "OPENAI_API_KEY": "sk-revoked"}')
    assert answer(agent.start(), "r2", script("say hello")) == "went on"
    assert holding_keys(runs) == []


@pytest.mark.parametrize("name", ["gemini"])
def test_gemini_with_only_its_key_takes_up_its_session(runs, agent):
    """With an address for its provider it needs no login, and without one it can answer only its own commands."""
    answer(agent.start(), "r1", script("say hello"))
    agent.end()
    assert "Gemini CLI" in answer(agent.start(env=["-u", "GOOGLE_GEMINI_BASE_URL"]), "r2", "/about")
    assert runs.data("acp.session") == []
