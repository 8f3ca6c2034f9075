"""MCP servers: one of ours that misbehaves, and the protocol's reference server."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from pidd_serve.util import system
from tests.model.given import CHAT, KEY, call, pid_in
from tests.support import HANG_S, is_alive
from tests.support.tools import CACHE, need

pytestmark = pytest.mark.real

SMALL = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("stdio_server.py"))])
REFERENCE = "@modelcontextprotocol/server-everything@2026.8.31"
MACHINES_VARIABLES = dict(os.environ)  # Tests run without its keys, one of which npm may need.


@pytest.fixture(autouse=True)
def an_exit_is_waited_for(monkeypatch):
    monkeypatch.setattr("pidd_serve.harnesses.model.mcp_client._EXIT_WAIT_S", HANG_S / 2)


def test_a_servers_tools_are_offered_under_valid_names_and_need_approval(serve, provider, runs):
    door = serve(mcp=[SMALL], tools=["files"])
    door.submit("r", script := call("odd_name", say="hi"))
    ask = door.until_ask()
    assert (ask["question"]["tool"], ask["question"]["arguments"]) == ("odd_name", {"say": "hi"})
    assert {"ls", "mcp1_ls", "where", "odd_name"} <= provider.requests[0].tools.keys()
    door = serve(mcp=[SMALL], tools=["files"], approve="never")
    door.post("/answer", id=ask["id"], answer=True)
    assert door.turn("r", script)["answer"]["text"] == "got: odd.name hi\ufffd"
    assert door.result(call("mcp1_ls", say=f"\ud800 {KEY}")) == (False, "ls \ufffd [masked]\ufffd")
    assert door.result(call("where")) == (False, os.getcwd())
    door.say(call("grow"))
    assert not door.result(call("grown"))[0]


def test_a_server_that_dies_floods_or_hangs_is_replaced(serve, runs):
    door = serve(mcp=[SMALL], approve="never")
    failed, words = door.result(call("die", key=KEY))
    assert failed and "outcome is unknown" in words and "dying with {'key': '[masked]'}" in words
    failed, words = door.result(call("huge"))
    assert failed and "32 MiB" in words
    door.submit("r", call("hang", pid_file=str(runs.root / "pid")))
    pid = pid_in(runs.root / "pid")
    door.post("/abort")
    assert not is_alive(pid)
    assert not door.result(call("where"))[0]


def test_a_server_that_has_no_handshake_is_asked_for_its_versions(serve):
    assert serve(mcp=[f"{SMALL} modern"], approve="never").result(call("where")) == (False, os.getcwd())


def test_a_server_that_will_not_start_fails_the_turn_with_its_words(serve, provider):
    turn = serve(mcp=["sh -c 'echo no config >&2; exit 4'"]).end("hello")
    assert (turn["state"], turn["reason"], provider.requests) == ("failed", "mcp_failed", [])
    assert "code 4" in turn["message"] and "no config" in turn["message"]


@pytest.mark.timeout(600)
def test_the_reference_server_answers_and_is_stopped_in_mid_call(runs, provider):
    program = CACHE / "mcp/node_modules/.bin/mcp-server-everything"
    if not program.exists():
        install = [need("npm"), "install", "--prefix", CACHE / "mcp", "--no-audit", REFERENCE]
        subprocess.run(install, check=True, env=MACHINES_VARIABLES)
    need("node")
    flags = ("--model", CHAT, "--mcp", f"{program} stdio", "--approve", "never", "--listen", f"unix:{runs.root}/s")

    def start():
        return runs.start(*flags, "--abort-timeout", HANG_S, "--env", "OF_TEST", env={"OF_TEST": str(runs.root)})

    def servers():
        ours = [each.pid for each in system.live_processes() if each.pid != door.pid]
        return [pid for pid in ours if f"OF_TEST={runs.root}".encode() in system.environment(pid)]

    def begin_long_call(request_id):
        stream = door.events()
        door.submit(request_id, long_call)
        stream.until("tool_execution_update")
        stream.close()
        assert servers()
        return servers()

    door, long_call = start(), call("trigger-long-running-operation", duration=300, steps=3000)
    assert "5" in door.turn("sum", call("get-sum", a=2, b=3))["answer"]["text"]
    environment = door.turn("env", call("get-env"))["answer"]["text"]
    assert "OF_TEST" in environment and "API_KEY" not in environment
    door.turn("image", call("get-tiny-image"))
    assert any(message.images for message in provider.requests[-1].messages)
    door.turn("bad", call("get-sum", a="x"))
    assert runs.messages()[-2]["isError"]

    running = begin_long_call("aborted")
    assert door.post("/abort").json()["result"] == "aborted"
    assert not any(map(is_alive, running))
    assert door.turn("after", call("echo", message="still here"))["answer"]["text"] == "got: Echo: still here"

    running = begin_long_call("killed")
    door.kill()
    door = start()
    assert not any(map(is_alive, running))
    assert "outcome is unknown" in door.turn("killed", long_call)["answer"]["text"]
    assert door.stop() == 0 and not servers()
    assert "Traceback" not in "".join(instance.log() for instance in runs.instances)
