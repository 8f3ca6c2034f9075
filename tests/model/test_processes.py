"""`--model` as a process that is killed, parks and is started again. Each start that calls a model takes seconds."""

import subprocess
import sys

import pytest

from tests.harnesses import support
from tests.model.given import ANTHROPIC, CHAT, KEY, bash, pid_in
from tests.support import HANG_S, is_alive
from tests.support.instances import clean_env
from tests.support.tools import ROOT, need

pytestmark = pytest.mark.real


def start(runs, *flags, **options):
    return support.start(runs, "--tools", "bash", *flags, **options)


def test_after_a_kill_in_a_tool_call_the_turn_goes_on_and_the_tool_does_not_run_again(runs, provider):
    flags, script = ("--model", ANTHROPIC, "--approve", "never"), "think " + bash("echo >>ran; echo $$ >pid; sleep 600")
    door = start(runs, *flags)
    door.submit("r", script)
    pid = pid_in(runs.dir / "work/pid")
    door.kill()
    door = start(runs, *flags)
    assert not is_alive(pid)
    assert "outcome is unknown" in door.turn("r", script)["answer"]["text"]
    assert provider.requests[1].messages[1].signature
    assert door.turn("next", "hello")["answer"]["text"] == "got: hello"
    assert (runs.dir / "work/ran").read_text() == "\n" and len(provider.requests) == 3


def test_a_run_parks_on_an_approval_and_the_answer_runs_the_command(runs, provider):
    (runs.root / "system.txt").write_text("Sois bref, é.\r\n", "utf-8-sig")
    flags = ("--model", CHAT, "--base-url", f"{provider.url}/v1", "--system", f"@{runs.root}/system.txt")
    door = start(runs, *flags, "--park-threshold", "0.5")
    door.submit("r", bash("echo hi"))
    assert door.wait() == 0 and (runs.record()["status"], runs.record()["wakeAt"]) == ("sleeping", None)
    assert provider.requests[0].dialogue()[0] == ("system", "Sois bref, é.")
    door = start(runs, *flags)
    door.post("/answer", id=door.until_ask()["id"], answer=True)
    assert door.turn("r", bash("echo hi"))["answer"]["text"] == "got: hi\n"
    assert len(provider.requests) == 2


def test_no_key_or_token_reaches_a_tool_the_journal_or_the_log(runs, provider):
    token, token_file = "a-token-of-enough-length", runs.root / "token"
    token_file.touch(0o600)
    token_file.write_text(token)
    # Root reads any /proc entry, unless it lacks the capabilities that a service would lack.
    powerless = [need("setpriv"), "--bounding-set=-all"] if runs.root.stat().st_uid == 0 else []
    flags = ("--model", CHAT, "--approve", "never", "--token-file", token_file, "--sandbox", "off")
    door = start(runs, *flags, token=token, wrapper=powerless)
    said = door.turn("look", bash(f"env; cat {token_file}; cat /proc/{door.pid}/environ"))["answer"]["text"]
    assert "API_KEY" not in said and "[masked]" in said and "Permission denied" in said
    assert door.turn("refused", "status 401")["turn"]["state"] == "failed"
    assert door.stop() == 0
    everything = door.log().encode() + b"".join(path.read_bytes() for path in (runs.dir / "store").iterdir())
    assert KEY.encode() not in everything and token.encode() not in everything


def test_the_example_checks_out():
    command = [sys.executable, ROOT / "examples/model_agent.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=HANG_S, env=clean_env())
    assert done.returncode == 0, done.stderr
