"""Remote MCP servers on loopback: the SDK's own, and one of ours that misbehaves."""

import contextlib
import gzip
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import uvicorn

from pidd_serve import ModelAgent
from pidd_serve.testing import TestRun
from tests.model.agents import served
from tests.model.given import CHAT, call
from tests.model.mcp_given import BAD_REPLIES, config_file
from tests.support import HANG_S, Client, until

pytestmark = pytest.mark.real

TOKEN = "a-token-that-only-the-file-holds"


class Handler(BaseHTTPRequestHandler):
    """Streamable HTTP with sessions, as before July 2026."""

    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        method, params = request["method"], request.get("params") or {}
        server.seen.append(method)
        if self.path != "/mcp":
            self.send_response(307)
            self.send_header("location", self.path.removeprefix("/to?"))
            self.end_headers()
        elif server.token and self.headers["authorization"] != f"Bearer {server.token}":
            self.reply(f"{self.headers['authorization']} is no good", 401, "text/plain")
        elif method == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "remote", "version": "1"}}
            self.result(request, protocolVersion=params["protocolVersion"], **about)
        elif self.headers["mcp-session-id"] != server.session:
            self.reply("No such session", server.lost if self.headers["mcp-session-id"] else 400, "text/plain")
        elif "id" not in request:
            self.reply("", 202)
        elif method == "tools/list":
            self.result(request, tools=[{"name": name, "inputSchema": {}} for name in ("raw", "headers", "hang")])
        elif params["name"] == "raw":
            body = params["arguments"].pop("reply").replace("ID", str(request["id"]))
            self.reply(body * params["arguments"].pop("times", 1), **params["arguments"])
        elif params["name"] == "headers":
            self.result(request, content=[{"type": "text", "text": self.headers["authorization"] or "none"}])
        else:
            server.released.wait(HANG_S)

    def do_GET(self):
        self.reply("", 405, "text/plain")

    def do_DELETE(self):
        self.server.seen.append("DELETE")
        if self.server.slow_to_end:
            self.server.released.wait()
        self.reply("", 200, "text/plain")

    def result(self, request, **result):
        self.reply(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}))

    def reply(self, body, status=200, type=None):
        type = type or self.server.type
        self.send_response(status)
        self.send_header("content-type", type)
        self.send_header("content-encoding", "gzip")
        self.send_header("mcp-session-id", self.server.session)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            body = f": hello\r\n\r\ndata: {body}\r\n\r\n" if "stream" in type else body
            self.wfile.write(gzip.compress(body.encode(), 1))

    def log_message(self, *_):
        pass


@pytest.fixture
def remote():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.token, server.type, server.session, server.lost = [], None, "application/json", "1", 404
        server.url, server.released = f"http://127.0.0.1:{server.server_port}/mcp", threading.Event()
        server.slow_to_end = False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


@pytest.fixture
def sdk_server():
    """Serves the SDK's server by one of its transports, and gives its address."""
    from mcp.server.mcpserver import Context, MCPServer

    server, running = MCPServer("sums", instructions="Add with care."), []

    @server.tool()
    def add(a: int, b: int) -> int:
        return a + b

    @server.tool()
    async def grow(ctx: Context) -> str:
        server.add_tool(lambda: "grown", name="grown")
        await ctx.notify_tools_changed()
        return "growing"

    def start(transport):
        app = server.sse_app() if transport == "sse" else server.streamable_http_app()
        web = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0.05))
        listener = socket.create_server(("127.0.0.1", 0))
        running.append((web, threading.Thread(target=web.run, args=([listener],), daemon=True)))
        running[-1][1].start()
        until(lambda: web.started, "the MCP server is up")
        return f"http://127.0.0.1:{listener.getsockname()[1]}/{transport}"

    yield start
    for web, thread in running:
        web.should_exit = True
        thread.join(HANG_S)


@pytest.mark.parametrize("transport", ["mcp", "sse"])
def test_the_sdks_server_answers_after_an_approval_by_either_transport(sdk_server, serve, provider, transport):
    door = serve(mcp=sdk_server(transport))
    door.submit("r", script := call("add", a=2, b=3))
    door.post("/answer", id=door.until_ask()["id"], answer=True)
    assert door.turn("r", script)["answer"]["text"] == "got: 5"
    assert "Add with care." in provider.requests[0].messages[0].text


def test_a_modern_server_is_asked_for_changes_to_its_list(sdk_server, serve, provider):
    door = serve(mcp=sdk_server("mcp"), approve="never")
    door.say(call("add", a=1, b=1))
    door.say(call("grow"))
    until(lambda: door.say("hello") and "grown" in provider.requests[-1].tools, "the new tool is offered")


@pytest.mark.parametrize("type", ["application/json", "text/event-stream"])
def test_a_bad_reply_costs_only_its_call(remote, serve, type):
    remote.type = type
    door = serve(mcp=remote.url, approve="never")
    for reply, is_error, said in BAD_REPLIES:
        failed, words = door.result(call("raw", reply=reply))
        assert failed == is_error and said in words, reply
    assert remote.seen.count("initialize") == 1
    for arguments, said in (({"status": 502, "type": "text/html"}, "HTTP 502"), ({"times": 2**22}, "32 MiB")):
        failed, words = door.result(call("raw", reply="<p>Down</p>", **arguments))
        assert failed and said in words and "outcome is unknown" in words
    assert door.result(call("headers")) == (False, "none")


def test_a_session_that_the_server_has_lost_is_opened_again(remote, serve):
    door = serve(mcp=remote.url, approve="never")
    door.say("hello")
    remote.session = "2"
    assert door.result(call("headers")) == (False, "none")
    remote.session, remote.lost = "3", 400  # It does not say that the call was not taken, so that is not repeated.
    assert door.result(call("headers"))[0]
    assert door.result(call("headers")) == (False, "none")
    assert remote.seen.count("tools/call") == 4


def test_an_abort_cancels_the_call_and_a_stop_ends_the_session(remote, serve):
    door = serve(mcp=remote.url, approve="never")
    door.submit("r", call("hang"))
    until(lambda: "tools/call" in remote.seen)
    assert door.post("/abort").json()["result"] == "aborted"
    until(lambda: "notifications/cancelled" in remote.seen, "the server is told")
    assert door.result(call("headers")) == (False, "none")
    door.stop()
    until(lambda: "DELETE" in remote.seen)


def test_a_redirect_is_followed_only_within_the_origin(remote, serve):
    to = remote.url.replace("/mcp", "/to?")
    assert serve(mcp=f"{to}/mcp", approve="never").result(call("headers")) == (False, "none")
    turn = serve(mcp=to + remote.url.replace("127.0.0.1", "localhost")).end("hello")
    assert turn["reason"] == "mcp_failed" and "not followed" in turn["message"]


def test_a_server_that_refuses_or_is_down_fails_the_turn_with_the_cause_and_no_key(remote, serve, runs, caplog):
    remote.token = "another"
    path = config_file(runs.root, shop={"url": remote.url, "headers": {"Authorization": f"Bearer {TOKEN}"}})
    door = serve(mcp_config=[path])
    turn = door.end("hello")
    assert turn["reason"] == "mcp_failed" and "'shop'" in turn["message"]
    assert "HTTP 401 Unauthorized. Bearer [masked] is no good" in turn["message"]
    remote.token = TOKEN
    door.post("/resume", requestId=door.last)
    door.until_state(door.last, "done")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        turn = serve(mcp=f"http://127.0.0.1:{closed.getsockname()[1]}/{TOKEN}/mcp").end("hello")
    assert turn["reason"] == "mcp_failed" and "ConnectError" in turn["message"]
    assert TOKEN not in str(runs.entries()) + caplog.text


def test_the_flags_name_an_address_and_a_file(remote, runs, provider):
    path = config_file(runs.root, shop={"type": "http", "url": remote.url, "headers": {"Authorization": "Bearer ${T}"}})
    flags = ("--model", CHAT, "--mcp", remote.url, "--mcp-config", path, "--approve", "never")
    remote.slow_to_end = True  # It never answers our goodbye, which must not hold up the stop.
    instance = runs.start(*flags, env={"T": TOKEN})
    door = Client(instance.address, (runs.dir / "token").read_text().strip())
    assert door.turn("1", call("headers"))["answer"]["text"] == "got: none"
    assert door.turn("2", call("mcp2_headers"))["answer"]["text"] == "got: Bearer [masked]"
    assert instance.stop() == 0 and "Traceback" not in instance.log()


async def test_the_session_of_an_agent_that_is_only_a_sub_agent_ends_with_the_instance(remote, provider):
    helper = ModelAgent(CHAT, mcp=[remote.url])
    async with TestRun(served(lambda t: helper.run(t, "helper", "hello"))) as run:
        assert (await run.turn("go"))["text"] == "got: hello" and "DELETE" not in remote.seen
        await run.restart()
        assert remote.seen.count("DELETE") == 1
