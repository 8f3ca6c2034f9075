"""`--acp` against real opencode. Each instance runs in a network namespace that has only loopback."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harnesses.support import KEY, answer, ending, start
from tests.support import HANG_S, is_alive, until
from tests.support.tools import OPENCODE, missing, need

pytestmark = [pytest.mark.real, pytest.mark.timeout(240)]

LONG_COMMAND = "echo $$ >> ../../command.notes; echo $PPID >> ../../opencode.notes; exec sleep 600"


class Opencode:
    """The tests reach each instance through its Unix socket, which no network namespace hides."""

    def __init__(self, runs):
        self.runs, self.door = runs, None
        self.state = runs.root / "opencode"

    def start(self, *args):
        wrapper = [Path(__file__).with_name("with-opencode"), self.state]
        command = shlex.join([str(OPENCODE), "acp"])
        flags = ("--acp", command, "--abort-timeout", HANG_S, *args)
        for notes in (self.runs.root / "command.notes", self.runs.root / "opencode.notes"):
            notes.touch()
            flags += ("--allow-write", notes)
        self.door = start(self.runs, *flags, wrapper=wrapper, env={"ACME_API_KEY": KEY})
        self._pid = self.runs.record()["holder"]["pid"]  # The door's own process is the wrapper.
        return self.door

    def end(self, number):
        if self.door and self.door.process.poll() is None:
            os.kill(self._pid, number)
            return self.door.wait()

    def requests(self):
        """What the model was asked, less the requests for a session's title."""
        requests = map(json.loads, (self.state / "model.log").read_text().split("\n")[:-1])
        return [request for request in requests if request["tools"]]


@pytest.fixture
def opencode(runs):
    need("ip")
    if not OPENCODE.exists():
        missing("opencode, which .ci/install/children.sh installs")
    if subprocess.run([need("unshare"), "-n" if os.getuid() == 0 else "-rn", "true"]).returncode:
        missing("network namespaces")
    opencode = Opencode(runs)
    yield opencode
    opencode.end(signal.SIGTERM)


def bash(command):
    return "call bash " + json.dumps({"command": command, "description": "a test"})


def permit(door, request_id, command, allowed):
    door.submit(request_id, bash(command))
    ask = door.until_ask()
    assert ask["question"].startswith(f"Allow bash? {command}")
    assert door.post("/answer", id=ask["id"], answer=allowed).status_code == 200
    return ask


def test_turns_permissions_and_aborts(runs, opencode):
    door = opencode.start()
    stream = door.events()
    assert answer(door, "plain", "hello") == "got: hello"
    stream.until("run_end", requestId="plain")
    assert stream.text() == "got: hello"
    assert runs.messages()[-1]["usage"].items() >= {"input": 100, "output": 10, "totalTokens": 110}.items()

    command = "echo $ACME_API_KEY | tee allowed"
    permit(door, "allowed", command, True)
    assert answer(door, "allowed", bash(command)) == "got: [masked]\n"
    assert (runs.dir / "work" / "allowed").read_text() == f"{KEY}\n"
    call, result = runs.messages()[-3:-1]
    assert (call["content"][-1]["name"], call["content"][-1]["arguments"]["command"]) == ("bash", command)
    assert (result["toolCallId"], result["content"][0]["text"]) == (call["content"][-1]["id"], "[masked]\n")

    permit(door, "refused", "touch refused", False)
    answer(door, "refused", bash("touch refused"))
    assert runs.messages()[-2]["isError"] and not (runs.dir / "work" / "refused").exists()

    permit(door, "aborted", LONG_COMMAND, True)
    agent, command_pid = int(runs.reached("opencode")[0]), int(runs.notes("command")[0])
    assert door.post("/abort").json() == {"result": "aborted"}
    until(lambda: not is_alive(command_pid), "the command has ended")

    door.submit("hung", "hang")
    until(lambda: opencode.requests()[-1]["last"] == "hang")
    assert door.post("/abort").json() == {"result": "aborted"}

    assert "scripted failure" in ending(door, "failed", "status 400")[2]
    assert len(answer(door, "big", "big 5000000")) == 5_000_000
    assert opencode.end(signal.SIGTERM) == 0
    assert not is_alive(agent)


def test_opencodes_own_port_asks_for_a_password(opencode):
    probe = "import http.client as h; c = h.HTTPConnection('127.0.0.1', 4096); c.request('GET', '/session'); "
    command = shlex.join([sys.executable, "-c", probe + "print(c.getresponse().status)"])
    assert answer(opencode.start("--approve", "never"), "r1", bash(command)) == "got: 401\n"


@pytest.mark.parametrize(
    ("number", "reason"), [(signal.SIGTERM, "server_shutdown_interrupted"), (signal.SIGKILL, "process_lost")]
)
def test_a_cut_turn_goes_on_in_its_session_and_leaves_no_command_running(runs, opencode, number, reason):
    door = opencode.start("--drain-timeout", "0.5")
    permit(door, "r1", LONG_COMMAND, True)
    pids = [int(runs.reached(name)[0]) for name in ("opencode", "command")]
    assert all(map(is_alive, pids))
    assert opencode.end(number) == (0 if number == signal.SIGTERM else 128 + number)
    if number == signal.SIGTERM:
        assert not any(map(is_alive, pids))

    door = opencode.start()
    door.status()
    assert not any(map(is_alive, pids))
    text = answer(door, "r1", bash(LONG_COMMAND))
    assert "interrupted" in text and text.endswith(bash(LONG_COMMAND))
    assert next(turn for turn in runs.data("door.turn") if "lane" in turn)["reason"] == reason
    first, continued = opencode.requests()[0], opencode.requests()[-1]
    assert continued["messages"] > first["messages"] and runs.data("acp.session") == []
    assert len(runs.notes("command")) == 1


def test_a_permission_that_was_open_at_a_kill_is_closed_and_its_command_never_runs(runs, opencode):
    door = opencode.start()
    door.submit("r1", bash("touch ran"))
    ask = door.until_ask()
    opencode.end(signal.SIGKILL)

    door = opencode.start()
    assert door.post("/answer", id=ask["id"], answer=True).status_code == 409
    assert "interrupted" in answer(door, "r1", bash("touch ran"))
    assert not (runs.dir / "work" / "ran").exists()
