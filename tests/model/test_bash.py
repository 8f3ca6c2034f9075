"""The bash tool, and approvals."""

import sys

import pytest

from tests.model.given import ANTHROPIC, KEY, bash, pid_in
from tests.support import is_alive
from tests.support.tools import need

pytestmark = pytest.mark.real


def test_a_command_runs_in_work_with_a_clean_environment_and_masked_output(serve, runs, monkeypatch):
    monkeypatch.setenv("WANTED", "yes")
    door = serve(tools=["bash"], env=["WANTED"], approve="never")
    assert door.result(bash("pwd; cat; echo é >&2\necho $1 last")) == (False, f"{runs.dir}/work\né\nlast\n")
    assert door.result(bash("echo no; exit 3")) == (True, "no\n\n[The command exited with code 3.]")
    names = {line.partition("=")[0] for line in door.result(bash("env"))[1].splitlines()}
    others = {name for name in names if not name.startswith("CHILD_MARK_")} - {"PWD", "SHLVL", "_"}
    others -= {"EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "GIT_TERMINAL_PROMPT", "TAR_OPTIONS", "VIMINIT"}
    assert {"PATH", "HOME", "TMPDIR", "WANTED"} <= others <= {"PATH", "HOME", "LANG", "TMPDIR", "WANTED"}
    (runs.dir / "work/key").write_text(KEY)
    (runs.dir / "work/token").write_text((runs.dir / "token").read_text())
    split = "head -c 10 key; sleep 0.05; tail -c +11 key; cat token"
    assert door.result(bash(split))[1].strip() == "[masked][masked]"
    assert door.result(bash("a\0b")) == (True, "A command cannot hold a NUL character.")
    assert KEY not in str(runs.entries())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_command_gains_no_privileges_and_is_not_in_argv(serve):
    door = serve(tools=["bash"], approve="never")
    assert door.result(bash("grep NoNewPrivs /proc/self/status"))[1].split() == ["NoNewPrivs:", "1"]
    assert "unusual" not in door.result(bash("cat /proc/$$/cmdline; true unusual"))[1]


def test_output_time_and_descendants_are_bounded(serve, runs):
    door = serve(tools=["bash"], approve="never")
    failed, output = door.result(bash("echo first; head -c 5000000 /dev/zero | tr '\\0' x; echo last"))
    assert not failed and output.startswith("first") and output.endswith("last\n") and len(output) < 30_100
    failed, output = door.result(bash("sleep 600 & echo $! >left"))
    assert not failed and not is_alive(pid_in(runs.dir / "work/left"))
    failed, output = door.result(bash("sleep 600", timeout=1))
    assert failed and "time limit of 1 s" in output


def test_output_that_passes_through_another_process_is_whole(serve):
    door = serve(tools=["bash"], approve="never")
    for command in ["exec > >(tee log); echo hello"] * 5 + ["exec 2> >(sleep 0.1; cat); echo hello >&2"]:
        assert door.result(bash(command)) == (False, "hello\n")


def test_no_command_waits_for_a_terminal(serve):
    need("git")
    door = serve(tools=["bash"], approve="never")
    settings = "git config user.name a; git config user.email a@example.com; git config core.editor 'sleep 600; :'"
    failed, output = door.result(bash(f"git init -q .; {settings}; git commit --allow-empty"))
    assert failed and "empty commit message" in output
    amend = "git commit -q --allow-empty -m kept; git commit -q --amend --allow-empty; git log --format=%s"
    assert door.result(bash(amend)) == (False, "kept\n")
    for command in ("read line", "read line </dev/tty", "$EDITOR file", "vim file"):
        failed, output = door.result(bash(command, timeout=60))
        assert failed and "exited with code" in output


def test_an_abort_kills_the_command_and_the_next_turn_is_valid(serve, provider, runs):
    door = serve(ANTHROPIC, tools=["bash"], approve="never")
    door.submit("r", bash("echo ran >>runs; echo $$ >pid; sleep 600") + "\n" + bash("echo second >>runs"))
    pid = pid_in(runs.dir / "work/pid")
    assert door.post("/abort").json()["result"] == "aborted"
    assert not is_alive(pid)
    assert door.say("next") == "got: next"
    assert sum("outcome is unknown" in words for _, words in provider.requests[-1].dialogue()) == 2
    assert (runs.dir / "work/runs").read_text() == "ran\n"
    assert [each["phase"] for each in runs.data("door.effect")] == ["started", "interrupted"]


def test_an_abort_leaves_the_output_so_far_in_the_journal(serve, provider, runs):
    door = serve(tools=["bash"], approve="never")
    events = door.events(tail=0)
    door.submit("r", bash("printf 'half %s' way; sleep 600"))
    events.until("tool_execution_update", delta="half way")
    door.post("/abort")
    result = runs.messages()[-1]
    assert (result["outcome"], result["isError"], result["toolName"]) == ("stopped", True, "bash")
    assert result["content"][0]["text"].startswith("half way\n[The call was stopped")
    assert door.say("next") == "got: next"
    assert any("half way" in words for _, words in provider.requests[-1].dialogue())


def test_a_command_cut_by_a_deploy_is_reported_and_not_run_again_even_if_its_tool_is_gone(serve, runs):
    script = bash("echo ran >>runs; echo $$ >pid; sleep 600")
    serve(tools=["bash"], approve="never").submit("r", script)
    pid = pid_in(runs.dir / "work/pid")
    door = serve(tools=["files"])
    assert "outcome is unknown" in door.turn("r", script)["answer"]["text"]
    assert runs.messages()[2]["outcome"] == "interrupted" and not is_alive(pid)
    assert (runs.dir / "work/runs").read_text() == "ran\n"


def test_each_command_waits_for_its_own_approval_across_a_restart(serve, provider, runs):
    script = bash("touch refused") + "\n" + bash("touch allowed")
    door = serve(tools=["bash"])
    door.submit("r", script)
    first = door.until_ask()
    assert (first["question"]["tool"], first["question"]["arguments"]) == ("bash", {"command": "touch refused"})
    assert door.post("/answer", id=first["id"], answer="no").status_code == 400
    door.post("/answer", id=first["id"], answer=False)
    second = door.until_ask()
    door = serve(tools=["bash"], approve="never")
    assert door.until_ask() == second and not list((runs.dir / "work").iterdir())
    door.post("/answer", id=second["id"], answer=True)
    door.until_state("r", "done")
    assert [path.name for path in (runs.dir / "work").iterdir()] == ["allowed"]
    assert [each["model"][0]["isError"] for each in runs.entries("pi.tool-result")] == [True, False]
    assert [each["model"][0].get("outcome") for each in runs.entries("pi.tool-result")] == ["denied", None]
    assert len(provider.requests) == 2
