"""Clients that send too much, too slowly or in too great a number cost only themselves."""

import contextlib
import resource
import select
import socket
import time
from pathlib import Path

import pytest

from pidd_serve.limits import MIB
from tests.door.puppet import connect, exchange, head, opened, posted, read_reply
from tests.support import HANG_S, until

ASKING = """
async def turn(t):
    return str(await t.ask("go", "Go?")) if t.text == "ask" else "ok"

app = App(Turns(turn, replay=True))
"""
HASTY = """
from pidd_serve.process import deadlines
deadlines.CLIENT_TIMEOUT_S = 1
"""
STATUS = head("GET", "/status")
TEN_TIMES = pytest.param(10, marks=pytest.mark.proof)


@pytest.fixture
def keep():
    """Closes what it is given after the test, and lets the test have as many sockets as the system allows."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    with contextlib.ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        yield stack.enter_context


def capped(runs, *flags, token=None, files=None):
    """An instance that cannot have over 300 MiB."""

    def set_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (300 * MIB, 300 * MIB))
        if files:
            resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))

    if token:
        (path := runs.root / "token").touch(0o600)
        path.write_text(token)
        flags += ("--token-file", path)
    return runs.app(ASKING).start(*flags, token=token, preexec_fn=set_limits)


def proc_status(door, field):
    lines = Path(f"/proc/{door.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def assert_healthy(door, peak_mib):
    assert door.turn("afterwards")["answer"]["text"] == "ok"
    assert proc_status(door, "VmHWM") < peak_mib * 1024
    assert door.stop() == 0 and "MemoryError" not in door.log()


def submit(request_id, content="hi", **fields):
    return posted("/submit", {"requestId": request_id, "content": content, **fields})


def answered(clients, within_s=0):
    """Those that have a reply, or have been closed."""
    poll = select.poll()
    for client in clients:
        poll.register(client, select.POLLIN)
    ready = {descriptor for descriptor, _ in poll.poll(within_s * 1000)}
    return [client for client in clients if client.fileno() in ready]


def reply_on(client):
    with client.makefile("rb") as reader:
        return read_reply(reader)


def error_on(client):
    status, body = reply_on(client)
    return status, body["error"]


def send_until_blocked(clients, data):
    """Send without reading, for as long as the door takes any of it. Returns how much each has sent."""
    sent, view = dict.fromkeys(clients, 0), memoryview(data)
    poll, by_descriptor = select.poll(), {client.fileno(): client for client in clients}
    for client in clients:
        client.setblocking(False)
        poll.register(client, select.POLLOUT)
    while ready := poll.poll(500):
        for client in (by_descriptor[descriptor] for descriptor, _ in ready):
            try:
                sent[client] += client.send(view[sent[client] :])
                if sent[client] == len(data):
                    poll.unregister(client)
            except ConnectionError:
                poll.unregister(client)
    for client in clients:
        client.settimeout(HANG_S)
    return list(sent.values())


# Pipelined requests


@pytest.mark.parametrize("times", [1, TEN_TIMES])
def test_pipelined_requests_are_read_no_faster_than_their_replies(runs, keep, times):
    door, flood = capped(runs, token="secret"), STATUS * (times * 11_000_000 // len(STATUS))
    client = keep(connect(door))
    client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MIB)
    assert send_until_blocked([client], flood)[0] < len(flood)
    reader = keep(client.makefile("rb"))
    assert {read_reply(reader)[0] for _ in range(1000)} == {401}
    assert_healthy(door, peak_mib=80)


@pytest.mark.proof
@pytest.mark.parametrize(
    "data",
    [STATUS * 20_000, head("GET", "/status", *["a:"] * 16_000), head("GET", "/status", *["a:"] * 16_000)[:-2]],
    ids=["pipelines", "many headers", "unfinished heads"],
)
def test_what_many_connections_send_ahead_is_bounded_together(runs, keep, data):
    door = capped(runs, token="secret")
    send_until_blocked([keep(connect(door)) for _ in range(800)], data)
    assert_healthy(door, peak_mib=200)


def test_a_long_pipeline_is_answered_in_order_up_to_a_bad_request(runs, keep, later):
    door = capped(runs)
    ids, client = [f"r{number}" for number in range(200)], keep(connect(door))
    requests = [submit(id, "x" * (number % 7 * 1000)) for number, id in enumerate(ids)]
    sending = later(client.sendall, b"".join(requests) + b"nonsense\r\n\r\n")
    reader = keep(client.makefile("rb"))
    assert [read_reply(reader)[1]["requestId"] for _ in ids] == ids
    assert (read_reply(reader)[0], reader.read(), sending.result()) == (400, b"", None)


def test_a_pipeline_is_answered_after_its_client_has_shut_its_sending_side(runs, keep):
    patient = "from pidd_serve.process import connection\nconnection._HALF_CLOSED_S = 600\n"
    client = keep(opened(runs.app(patient + ASKING).start(), b"".join(submit(id) for id in "abc")))
    client.shutdown(socket.SHUT_WR)
    reader = keep(client.makefile("rb"))
    assert ([read_reply(reader)[1]["requestId"] for _ in range(3)], reader.read()) == (["a", "b", "c"], b"")


def test_a_client_that_hangs_up_on_a_pipeline_ends_the_request_at_its_front(runs):
    door = capped(runs)
    with opened(door, head("GET", "/events") + STATUS * 5) as client:
        assert client.recv(12) == b"HTTP/1.1 200"
    until(lambda: "pidd_streams 0" in door.http.get("/metrics").text)


# Slow clients


@pytest.mark.parametrize(
    ("start", "drip", "status"),
    [
        (b"GET /status HTTP/1.1\r\nX: ", b"x", 408),
        (head("POST", "/submit", "Content-Length: 9000000") + b" " * 1_000_000, b" ", 408),
        (head("POST", "/submit", "Transfer-Encoding: chunked"), b"1\r\n \r\n", 408),
        (head("POST", "/nowhere", "Transfer-Encoding: chunked"), b"1000\r\n%s\r\n" % (b" " * 0x1000), 404),
    ],
    ids=["head", "body", "chunks", "refused body"],
)
def test_a_trickled_request_cannot_hold_off_a_park(runs, keep, start, drip, status):
    door = runs.app(HASTY + ASKING + 'app = App(app.hook, on_open=lambda run: gate("open"))').spawn
    door = door("--park-idle", "0.05")
    runs.reached("open")
    door.address = runs.record()["holder"]["address"]
    client = keep(opened(door, start[:100]))
    runs.open_gate("open")
    client.sendall(start[100:])
    replies, deadline = [], time.monotonic() + HANG_S
    while door.process.poll() is None:
        assert time.monotonic() < deadline
        if not replies and answered([client]):
            replies.append(reply_on(client)[0])
        with contextlib.suppress(ConnectionError):
            client.sendall(drip)
        time.sleep(0.05)
    assert (replies or [reply_on(client)[0]], door.wait(), "reason=park" in door.log()) == ([status], 0, True)
    assert runs.entries() == []


def test_a_body_that_keeps_coming_may_take_longer_than_the_timeout(runs, keep):
    door, request = runs.app(HASTY + ASKING).start(), submit("slow", "x" * 60_000)
    client = keep(connect(door))
    for start in range(0, len(request), 2000):
        client.sendall(request[start : start + 2000])
        time.sleep(0.05)
    assert reply_on(client)[1]["status"] == "ACCEPTED"


@pytest.mark.parametrize("limit_s", [1, pytest.param(30, marks=pytest.mark.real, id="the real 30 s")])
def test_a_silent_connection_is_closed_but_one_that_waits_for_us_is_not(runs, keep, limit_s):
    door = runs.app(HASTY * (limit_s == 1) + ASKING).start()
    stream, waiting = door.events(), keep(opened(door, submit("r1", "ask", wait=True) + submit("behind")))
    ask, began = door.until_ask(), time.monotonic()
    beginnings = {b"": b"", b"\r\n": b"", b"POST /sub": b"408", submit("r2")[:-1]: b"408", STATUS: b"200"}
    for client, status in [(keep(opened(door, data)), status) for data, status in beginnings.items()]:
        assert keep(client.makefile("rb")).read()[9:12] == status
        assert time.monotonic() - began >= limit_s
    assert exchange(door, posted("/answer", {"id": ask["id"], "answer": "yes"}))[0] == 200
    reader = keep(waiting.makefile("rb"))
    assert (read_reply(reader)[1]["answer"]["text"], read_reply(reader)[1]["requestId"]) == ("yes", "behind")
    assert [data["requestId"] for data in runs.data("door.input")] == ["r1", "behind"]
    stream.until("run_end")


def test_a_client_that_stops_reading_is_cut_off(runs, keep):
    door = runs.app(HASTY + ASKING).start()
    door.turn("large", "x" * 8 * MIB)
    client = keep(opened(door, head("GET", "/events")))
    assert client.recv(12) == b"HTTP/1.1 200"
    until(lambda: "pidd_streams 0" in door.http.get("/metrics").text)


# Many clients


@pytest.mark.parametrize("data", [b"", b"GET /sta", submit("never")[:-1]], ids=["silent", "head", "body"])
def test_stalled_connections_give_way_when_the_door_is_full(runs, keep, data):
    forever = HASTY.replace("= 1", "= 3600")
    door = runs.app(forever + ASKING).start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)))
    waiting = keep(opened(door, submit("r1", "ask", wait=True) + b"GET /sta"))
    ask = door.until_ask()
    for _ in range(70):
        keep(opened(door, data))
    assert exchange(door, posted("/answer", {"id": ask["id"], "answer": "yes"}))[0] == 200
    assert reply_on(waiting)[1]["answer"]["text"] == "yes"
