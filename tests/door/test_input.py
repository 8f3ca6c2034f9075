"""Bodies and connections: bad input, each limit at and past it, and text that must come back as it was sent."""

import asyncio
import json
import socket

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pidd_serve import Turns
from pidd_serve.harnesses.echo import echo_app
from pidd_serve.limits import DEFAULT_MAX_BODY_BYTES, MAX_BODY_DEPTH, MAX_HEADER_BYTES, MAX_QUEUED_TURNS
from pidd_serve.process import connection
from tests.door.puppet import connect, exchange, head, opened, outcome, posted, read_reply
from tests.support import HANG_S

GOOD = {"requestId": "r1", "content": "hi"}
BAD_FIELDS = {
    "requestId": ["", "x" * 201, "a b", "é", "a\n", "\x7f", 7, None, ["a"]],
    "content": [None, 7, {"type": "text", "text": "hi"}, ["hi"], [{"type": "text"}], [{"type": []}], [{"type": "x"}]],
    "whenBusy": ["later", "followup", None, [], True],
    "wait": ["true", 1, None],
    "answers": ["no", 0],
    "asks": ["ask_user", [1]],
    "parks": [{}, [None]],
    "conversationId": ["c1"],
    "request_id": ["r1"],
}
BAD_BODIES = {
    b"": "requestId is missing",
    b'{"requestId": "r1"}': "content is missing",
    b"[]": "JSON object",
    b"requestId=r1&content=hi": "not valid JSON",
    b'{"requestId": "r1", "content": "hi"': "not valid JSON",
    b'{"requestId": "r1", "content": "hi"} {}': "not valid JSON",
    b'{"requestId": "r1", "content": "caf\xe9"}': "UTF-8",
    json.dumps(GOOD).encode("utf-16"): "UTF-8",
    b'{"content": NaN}': "finite",
    b'{"content": 1e999}': "finite",
    b'{"content": %s}' % (b"9" * 5000): "not valid JSON",
    b"[" * 100_000: "nesting",
}
ODD_TEXT = (
    "NUL \0 CR\r\n\n\ndata: x \u2028\u2029\x85 \ufeff \x1b[31m ß 漢字 שלום 👩‍👩‍👧 e\u0301 \ud800 \udfff \\u0000 '\"%s"
)


def refusal(response):
    assert outcome(response)[:2] == (400, "BAD_REQUEST")
    return response.json()["message"]


def test_a_bad_body_is_refused_by_its_cause_and_stores_nothing(runs, door):
    for name, values in BAD_FIELDS.items():
        for value in values:
            assert name in refusal(door.post("/submit", **{**GOOD, name: value}))
    for body, cause in BAD_BODIES.items():
        assert cause in refusal(door.http.post("/submit", content=body))
    assert "force" in refusal(door.post("/abort", force=True))
    assert "answer is missing" in refusal(door.post("/answer", id="ask-1"))
    assert "requestId" in refusal(door.post("/resume"))
    assert (runs.entries(), door.hook.calls, door.hook.heard()) == ([], ["open"], [])
    assert door.submit("x" * 200).status_code == 200


def test_no_json_gets_a_server_error(serve):
    door = serve(echo_app())
    text = st.text(st.characters(), max_size=5) | st.sampled_from(["text", "reject", "r1", "\ud800"])
    names = st.sampled_from([*BAD_FIELDS, "id", "answer", "type", "text"])
    values = st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | text,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2),
        max_leaves=4,
    )
    routes = [("/submit", GOOD), ("/abort", {}), ("/answer", {"id": "", "answer": 0}), ("/resume", {"requestId": "r"})]

    @settings(max_examples=150, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(routes), st.dictionaries(names, values, max_size=2))
    def post(route, changes):
        assert outcome(door.post(route[0], **{**route[1], **changes}))[0] < 500

    post()


def test_a_body_is_json_whatever_its_type_and_however_it_was_saved(runs, door):
    pretty = json.dumps({**GOOD, "content": "café"}, indent="\t", ensure_ascii=False).replace("\n", "\r\n").encode()
    for type_ in ("application/x-www-form-urlencoded", "text/plain; charset=latin-1"):
        for body in (pretty, b"\xef\xbb\xbf" + pretty + b"\r\n", iter([pretty[:9], pretty[9:]])):
            assert door.http.post("/submit", content=body, headers={"Content-Type": type_}).status_code == 200
    assert [data["content"] for data in runs.data("door.input")] == ["café"]
    assert [door.http.post("/abort", content=body).status_code for body in ("", "\n", "{}", "\ufeff{}")] == [200] * 4


def test_text_comes_back_as_it_was_sent_through_every_path(runs, serve):
    door = serve(echo_app())
    stream = door.events()
    assert door.turn("r1", ODD_TEXT)["answer"]["text"] == f"echo: {ODD_TEXT}"
    stream.until("run_end")
    assert (stream.text(), runs.data("door.input")[0]["content"]) == (f"echo: {ODD_TEXT}", ODD_TEXT)
    door.stop()

    door = serve()
    assert door.request("r1")["answer"]["text"] == f"echo: {ODD_TEXT}"
    assert stream.entries() == door.events().entries() == door.http.get("/entries").json()["entries"] == runs.entries()
    assert [door.submit("r1", text).status_code for text in (ODD_TEXT, ODD_TEXT.replace("\ud800", "?"))] == [200, 422]
    door.submit("r2", [{"type": "text", "text": ODD_TEXT}])
    assert door.hook.inputs[0].text == ODD_TEXT


def test_unknown_routes_and_methods_get_json_errors(door):
    reply = door.http.get("/nowhere/%ff%00")
    assert (outcome(reply), "/submit" in reply.json()["message"]) == ((404, "NOT_FOUND", None), True)
    for method, path, allowed in (("GET", "/submit", "POST"), ("DELETE", "/status", "GET, HEAD")):
        reply = door.http.request(method, path)
        assert (outcome(reply), reply.headers["allow"]) == ((405, "METHOD_NOT_ALLOWED", None), allowed)
    assert (door.http.head("/status").status_code, door.http.head("/entries").content) == (200, b"")


def test_what_is_not_http_gets_a_json_error(runs, door):
    chunked = head("POST", "/submit", "Transfer-Encoding: chunked")
    for data in (
        b"hello\r\n\r\n",
        b"\x16\x03\x01\x02\x00\x01",
        head("GET", "/caf\xe9"),
        head("POST", "/submit", "Content-Length: -1"),
        chunked + b"zz\r\n",
        head("CONNECT", "localhost:1"),
    ):
        status, body = exchange(door, data)
        assert (status, body["error"]) == (400, "BAD_REQUEST")
    assert runs.entries() == []


def test_requests_as_other_clients_send_them_are_answered(door):
    offer = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk")
    assert exchange(door, posted("/submit", GOOD, *offer))[1]["status"] == "ACCEPTED"
    assert exchange(door, b"GET /status HTTP/1.0\r\n\r\n")[0] == 200
    with connect(door) as client, client.makefile("rb") as reader:
        client.sendall(b"".join(posted("/submit", {**GOOD, "requestId": id}) for id in ("a", "b")))
        assert [read_reply(reader)[1]["requestId"] for _ in range(2)] == ["a", "b"]
        client.sendall(head("POST", "/abort", "Content-Length: 2", "Expect: 100-continue", "Connection: close"))
        assert reader.readline() + reader.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(b"{}")
        assert (read_reply(reader), reader.read()) == ((200, {"result": "idle"}), b"")


def test_an_http_1_0_client_gets_no_chunks_and_no_interim_reply(runs, door):
    def old(request):
        with opened(door, request.replace(b"HTTP/1.1", b"HTTP/1.0")) as client:
            reader = client.makefile("rb")
        lines = b"".join(iter(reader.readline, b"\r\n"))
        assert lines.startswith(b"HTTP/1.1 200") and b"transfer-encoding" not in lines
        return reader

    with old(head("GET", "/events")) as stream:
        with old(posted("/submit", GOOD, "Expect: 100-continue")) as reply:
            assert json.load(reply)["status"] == "ACCEPTED"
        with old(head("GET", "/entries", "Connection: keep-alive")) as reply:
            assert json.load(reply)["entries"] == runs.entries()
        door.stop()
        frames = [frame.split(b"\ndata: ") for frame in stream.read().removesuffix(b"\n\n").split(b"\n\n")]
    assert [name for name, *_ in frames if name != b": ping"] == [
        b"event: " + name for name in (b"snapshot", b"events", b"events", b"end")
    ]


def test_a_client_that_shuts_its_sending_side_gets_its_reply_but_cannot_wait_for_ever(door, monkeypatch):
    def half_closed(body):
        with opened(door, posted("/submit", body)) as client, client.makefile("rb") as reader:
            client.shutdown(socket.SHUT_WR)
            return reader.read()

    with monkeypatch.context() as patch:
        patch.setattr(connection, "_HALF_CLOSED_S", HANG_S)
        assert b'"status":"ACCEPTED"' in half_closed(GOOD)
    assert half_closed({"requestId": "r2", "content": "work", "wait": True}) == b""
    assert door.until_state("r2", "running")


def test_the_body_limit(runs, door):
    body = json.dumps(GOOD).encode().ljust(DEFAULT_MAX_BODY_BYTES)
    # The refusal comes before the body has, and also reaches a client that sends it all first.
    status, early = exchange(door, head("POST", "/submit", f"Content-Length: {len(body) + 1}"))
    assert (status, early["error"], "16 MiB" in early["message"]) == (413, "TOO_LARGE", True)
    for headers in ({}, {"Connection": "close"}):
        assert door.http.post("/submit", content=body + b" ", headers=headers).json() == early
    assert runs.entries() == []
    assert door.http.post("/submit", content=body).status_code == 200


def test_the_body_limit_can_be_set_and_holds_for_a_body_of_no_declared_length(serve):
    door = serve(max_body=100)
    body = json.dumps(GOOD).encode().ljust(100)
    over = door.http.post("/submit", content=iter([body, b" "]))
    assert (over.status_code, "100 bytes" in over.json()["message"]) == (413, True)
    assert door.http.post("/submit", content=iter([body])).status_code == 200


def test_the_nesting_limit(runs, door):
    def nested(depth):
        return [{"type": "text", "text": "[{" * 200, "more": json.loads("[" * (depth - 3) + "]" * (depth - 3))}]

    assert "128" in refusal(door.submit("r1", nested(MAX_BODY_DEPTH + 1)))
    assert door.submit("r1", nested(MAX_BODY_DEPTH)).status_code == 200
    assert runs.data("door.input")[0]["content"] == nested(MAX_BODY_DEPTH)


def test_the_header_limit(door, monkeypatch):
    monkeypatch.setattr(connection, "_LINGER_S", HANG_S)

    def sized(size):
        return head("GET", "/status", "X: " + "x" * (size - len(head("GET", "/status", "X: "))))

    with connect(door) as client, client.makefile("rb") as reader:
        for size, expected in ((MAX_HEADER_BYTES, 200), (MAX_HEADER_BYTES, 200), (MAX_HEADER_BYTES + 1, 431)):
            client.sendall(sized(size))
            assert read_reply(reader)[0] == expected
    for data in (sized(2**23), head("GET", "/" + "x" * 2**17), head("GET", "/status", *["X: y"] * 20_000)):
        status, body = exchange(door, data)
        assert (status, "64 KiB" in body["message"]) == (431, True)


def test_the_queue_limit(runs, serve):
    door = serve(Turns(lambda t: asyncio.Event().wait(), replay=False))
    door.submit("running")
    door.until_state("running", "running")
    requests = [posted("/submit", {**GOOD, "requestId": f"r{number}"}) for number in range(MAX_QUEUED_TURNS)]
    # Over many connections, so that the inputs share their syncs.
    for client in [opened(door, b"".join(requests[first::100])) for first in range(100)]:
        with client, client.makefile("rb") as reader:
            assert {read_reply(reader)[0] for _ in range(MAX_QUEUED_TURNS // 100)} == {200}
    full = door.submit("over")
    assert (outcome(full)[:2], "10,000" in full.json()["message"]) == ((429, "QUEUE_FULL"), True)
    assert (door.http.get("/request?id=over").status_code, door.submit("r0", "hi").status_code) == (404, 200)
    door.post("/abort", requestId="r0")
    assert door.submit("over").status_code == 200
