"""MCP servers: one of ours that misbehaves, and the protocol's reference server."""

import json
import os
import subprocess

import pytest

from pidd_serve.util import system
from tests.model.given import CHAT, KEY, PROTOCOLS, call, pid_in
from tests.model.mcp_given import BAD_REPLIES, SMALL, SMALL_ARGV, config_file
from tests.support import HANG_S, is_alive
from tests.support.tools import CACHE, need

pytestmark = pytest.mark.real

REFERENCE = "@modelcontextprotocol/server-everything@2026.8.31"
MACHINES_VARIABLES = dict(os.environ)  # Tests run without its keys, one of which npm may need.


@pytest.fixture(autouse=True)
def an_exit_is_waited_for(monkeypatch):
    monkeypatch.setattr("pidd_serve.harnesses.model.mcp_transport._EXIT_WAIT_S", HANG_S / 2)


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


@pytest.mark.parametrize(("when", "wait_s"), [("at-eof", HANG_S), ("at-sigterm", HANG_S / 12), ("never", 0.01)])
def test_a_stop_lets_a_server_save_its_state_and_leaves_none_running(serve, tmp_path, monkeypatch, when, wait_s):
    monkeypatch.setattr("pidd_serve.harnesses.child.LEAVE_WAIT_S", wait_s)
    launcher = """sh -c '"$@"; exit' sh"""  # It stays the server's parent, and SIGTERM ends it at once.
    serve(mcp=[f"{launcher} {SMALL} saves {when} {tmp_path}/saved"], approve="never").say(call("where"))
    serve()
    assert not is_alive(int((tmp_path / "saved").read_text()))


def test_a_server_that_has_no_handshake_is_asked_for_its_versions(serve):
    assert serve(mcp=[f"{SMALL} modern"], approve="never").result(call("where")) == (False, os.getcwd())


def test_a_server_that_will_not_start_fails_the_turn_with_its_words(serve, provider):
    turn = serve(mcp=["sh -c 'echo no config >&2; exit 4'"]).end("hello")
    assert (turn["state"], turn["reason"], provider.requests) == ("failed", "mcp_failed", [])
    assert "code 4" in turn["message"] and "no config" in turn["message"]


@pytest.mark.parametrize("model", PROTOCOLS)
def test_a_tool_with_a_bad_schema_is_repaired_or_left_out_by_name(
    serve, provider, tmp_path, monkeypatch, caplog, model
):
    either = [{"properties": {name: {"type": "string"}}, "required": [name]} for name in ("id", "$name")]
    more = [
        {"name": "empty", "inputSchema": {}},
        {"name": "bare", "description": None, "annotations": "none", "outputSchema": []},
        {"name": "either", "inputSchema": {"anyOf": either}},
        {"name": "tree", "inputSchema": {"properties": {"kids": {"type": "array", "items": {"$ref": "#"}}}}},
        {"name": "hopeless", "inputSchema": {"properties": {"a": "string"}}},
        {"name": "empty"},
        {"inputSchema": {}},
        None,
    ]
    (tmp_path / "more").write_text(json.dumps(more))
    monkeypatch.setenv("MORE_TOOLS", str(tmp_path / "more"))
    door = serve(model, mcp=[SMALL], env=["MORE_TOOLS"], approve="never")
    assert door.result(call("either", _name="x")) == (False, '{"$name": "x"}')
    offered = provider.requests[0].tools
    assert [*offered][-5:] == ["about", "empty", "bare", "either", "tree"]
    for tool in offered.values():
        schema = tool.get("parameters") or tool["input_schema"]
        assert schema["type"] == "object" and "properties" in schema and "anyOf" not in schema
    assert caplog.text.count("tool=hopeless") == 1


def test_a_reply_that_breaks_the_protocol_ends_its_call_at_once_and_no_other(serve):
    door = serve(mcp=[SMALL], approve="never")
    for reply, is_error, said in BAD_REPLIES:
        failed, words = door.result(call("raw", reply=reply))
        assert failed == is_error and said in words, reply
    noise = ['{"id": ID, "level": "warn", "error": "slow"}', "[1]", '{"jsonrpc": "2.0", "method": 1}']
    noise += ['Received: {"jsonrpc": "2.0", "id": ID, "error": "ours"}', '{"jsonrpc": "2.0", "id": ID, "result": {}}']
    assert door.result(call("raw", reply="\n".join(noise))) == (False, "")
    assert json.loads(door.result(call("about"))[1])["lists"] == 2, "the same server, whose two pages were read once"


@pytest.mark.parametrize(("how", "lists"), [("same-cursor", 2), ("endless-cursor", 200)])
def test_a_list_that_never_ends_is_cut_and_its_tools_work(serve, provider, how, lists):
    assert json.loads(serve(mcp=[f"{SMALL} {how}"], approve="never").result(call("about"))[1])["lists"] == lists
    assert not any(name.startswith("mcp1") for name in provider.requests[0].tools)


@pytest.mark.parametrize(("protocol", "goes_on"), [("handshake", False), ("modern", True)])
def test_an_empty_cursor_ends_the_list_only_in_the_older_protocols(serve, provider, protocol, goes_on):
    serve(mcp=[f"{SMALL} {protocol} empty-cursor"], approve="never").say(call("where"))
    assert ("about" in provider.requests[0].tools) == goes_on


def test_a_bad_page_or_a_server_with_no_tools_leaves_the_rest(serve, provider):
    assert not serve(mcp=[f"{SMALL} no-tools", f"{SMALL} bad-page"], approve="never").result(call("where"))[0]
    assert [*provider.requests[0].tools] == ["where", "die"]


def test_the_tools_stay_if_a_later_listing_fails(serve):
    door = serve(mcp=[f"{SMALL} lists-once"], approve="never")
    door.say(call("grow"))
    assert json.loads(door.result(call("about"))[1])["lists"] == 3, "the same server, which was asked once more"


@pytest.mark.parametrize("command", [SMALL, f"{SMALL} modern"], ids=["handshake", "modern"])
def test_instructions_and_changes_to_the_list_are_heeded(serve, provider, command):
    door = serve(mcp=[command], system="You count.", approve="never")
    door.say(call("where"))
    door.say(call("grow"))
    assert not door.result(call("grown"))[0]
    role, system_prompt = provider.requests[0].dialogue()[0]
    assert role == "system" and system_prompt.startswith("You count.") and system_prompt.count("Be brief.") == 1


def test_a_configured_server_gets_its_settings_and_its_key_shows_in_no_tool(serve, provider, runs, monkeypatch):
    key, program = "a-key-that-only-the-file-holds", {"command": SMALL_ARGV[0], "cwd": str(runs.root)}
    monkeypatch.setenv("REGION", "north")
    small = {"args": [*SMALL_ARGV[1:], "a b;$c", ""], "env": {"ACME_KEY": key, "AT": "${REGION}"}, **program}
    path = config_file(runs.root, small={**small, "disabledTools": ["die"]}, off={"command": "none", "disabled": True})
    door = serve(mcp_config=path, tools=["files"], approve="never")
    about = json.loads(door.result(call("about"))[1])
    assert (about["argv"], about["env"]["ACME_KEY"], about["env"]["AT"]) == (["a b;$c", ""], "[masked]", "north")
    assert "OPENAI_API_KEY" not in about["env"] and "die" not in provider.requests[0].tools
    assert door.result(call("where")) == (False, str(runs.root))
    (runs.dir / "work/copy").write_text(key)
    assert door.result(call("read", path="copy")) == (False, "[masked]")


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
