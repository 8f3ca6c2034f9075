"""Clients that send too much, too slowly or in too great a number cost only themselves."""

import asyncio
import contextlib
import json
import resource
import select
import socket
import time
from pathlib import Path

import pytest

from pidd_serve import DoorClient, OverloadedError, TooManyWaitersError
from pidd_serve.limits import KIB, MIB
from tests.door.puppet import connect, exchange, head, opened, posted, read_reply
from tests.support import HANG_S, until

pytestmark = pytest.mark.slow

ASKING = """
async def turn(t):
    return str(await t.ask("go", "Go?")) if t.text == "ask" else "ok"

app = App(Turns(turn, replay=True))
"""
HASTY = """
from pidd_serve.process import deadlines
deadlines.CLIENT_TIMEOUT_S = 1
"""
PATIENT = HASTY.replace("= 1", "= 3600")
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
    """An instance that cannot have over 300 MiB, and that no timeout rids of a client."""

    def set_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (300 * MIB, 300 * MIB))
        if files:
            resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))

    if token:
        (path := runs.root / "token").touch(0o600)
        path.write_text(token)
        flags += ("--token-file", path)
    return runs.app(PATIENT + ASKING).start(*flags, token=token, preexec_fn=set_limits)


def about_to_park(runs, prelude=""):
    """An instance that listens, and parks as soon as it may once the gate `open` is opened."""
    runs.app(prelude + ASKING + 'app = App(app.hook, on_open=lambda run: gate("open"))')
    door = runs.spawn("--park-idle", "0.05")
    runs.reached("open")
    door.address = runs.record()["holder"]["address"]
    return door


def proc_status(door, field):
    lines = Path(f"/proc/{door.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def assert_healthy(door, peak_mib):
    assert door.turn("afterwards")["answer"]["text"] == "ok"
    assert proc_status(door, "VmHWM") < peak_mib * 1024
    assert door.stop() == 0 and "MemoryError" not in door.log()


def submit_body(request_id):
    return json.dumps({"requestId": request_id, "content": "hi"}).encode()


def submit(request_id, content="hi", **fields):
    return posted("/submit", {"requestId": request_id, "content": content, **fields})


def answered(clients):
    """Those that have a reply, or have been closed."""
    poll = select.poll()
    for client in clients:
        poll.register(client, select.POLLIN)
    ready = {descriptor for descriptor, _ in poll.poll(0)}
    return [client for client in clients if client.fileno() in ready]


def reply_on(client):
    with client.makefile("rb") as reader:
        return read_reply(reader)


def error_on(client):
    status, body = reply_on(client)
    return status, body["error"]


def send_until_blocked(clients, data, blocked_s=0.5, stop=lambda client: False):
    """Send without reading, for as long as the door takes any of it. Returns how much each has sent."""
    sent, view = dict.fromkeys(clients, 0), memoryview(data)
    poll, by_descriptor = select.poll(), {client.fileno(): client for client in clients}
    for client in clients:
        client.setblocking(False)
        poll.register(client, select.POLLOUT)
    while by_descriptor and (ready := poll.poll(blocked_s * 1000)):
        for client in (by_descriptor[descriptor] for descriptor, _ in ready):
            try:
                sent[client] += client.send(view[sent[client] :])
                finished = sent[client] == len(data) or stop(client)
            except ConnectionError:
                finished = True
            if finished:
                poll.unregister(by_descriptor.pop(client.fileno()))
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


# Large bodies


def hang_bodies(door, keep, count, size=16_000_000, chunked=False):
    """Send all but the end of so many bodies."""
    start = head("POST", "/submit", "Transfer-Encoding: chunked" if chunked else f"Content-Length: {size}")
    clients = [keep(connect(door)) for _ in range(count)]
    data = start + b"%x\r\n" % size * chunked + submit_body("hung").ljust(size - 1)
    # Forty go on sending after a refusal. The rest stop at it, which spares the test some gigabytes.
    polite = set(clients[40:])
    sent = send_until_blocked(clients, data, HANG_S, stop=lambda client: client in polite and answered([client]))
    assert set(sent[:40]) == {len(data)}
    return clients


@pytest.mark.parametrize("times", [1, TEN_TIMES])
@pytest.mark.parametrize("chunked", [False, pytest.param(True, marks=pytest.mark.proof)])
def test_unfinished_bodies_share_one_bound_and_smaller_requests_are_served_meanwhile(runs, keep, times, chunked):
    door = capped(runs)
    door.submit("asking", "ask")
    ask, clients = door.until_ask(), hang_bodies(door, keep, 40 * times, chunked=chunked)
    refused = until(lambda: len(found := answered(clients)) >= len(clients) - 3 and found)
    assert {error_on(client) for client in refused} == {(503, "OVERLOADED")}
    assert door.post("/answer", id=ask["id"], answer="yes").status_code == 200
    assert door.turn("picture", "x" * 2 * MIB)["turn"]["state"] == "done"
    assert_healthy(door, peak_mib=250)


def test_a_small_request_is_served_when_bodies_of_every_size_hang(runs, keep):
    door = capped(runs)

    def fill():
        for power in range(24, 13, -1):
            hang_bodies(door, keep, 3, size=2**power)
        return (reply := door.http.post("/submit", content=b" " * 100 * KIB)).status_code != 400 and reply

    refusal = until(fill)
    assert (refusal.status_code, refusal.headers["retry-after"], "64 MiB" in refusal.text) == (503, "1", True)
    assert door.turn("small", "x" * 15 * KIB)["turn"]["state"] == "done"


async def test_the_client_sends_a_body_again_until_there_is_room(runs, keep):
    door, errors = runs.app(ASKING).start(), []
    clients = hang_bodies(door, keep, 3)

    def hang_up(error):
        errors.append(type(error))
        for client in clients:
            client.close()

    async with DoorClient(door.address, on_retry=hang_up) as client:
        assert (await client.submit("x" * 10 * MIB))["status"] == "ACCEPTED"
    assert set(errors) == {OverloadedError}


def test_waiters_with_large_bodies_leave_room_for_a_large_answer(runs, keep):
    door = runs.app(ASKING).start("--max-body", 4 * MIB)
    door.submit("asking", "ask")
    waiters = [keep(opened(door, submit(f"r{n}", "x" * (4 * MIB - KIB), wait=True))) for n in range(8)]
    until(lambda: door.status()["queued"] == len(waiters))
    assert door.submit("over", "x" * MIB, wait=True).json()["error"] == "TOO_MANY_WAITERS"
    assert door.post("/answer", id=door.until_ask()["id"], answer="x" * (4 * MIB - KIB)).status_code == 200
    assert {reply_on(waiter)[0] for waiter in waiters} == {200}
    assert door.turn("over", "x" * MIB)["turn"]["state"] == "done"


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
    door = about_to_park(runs, HASTY)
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


def test_waiters_are_refused_while_there_is_still_room_for_an_answer(runs, keep):
    door = capped(runs, files=1024)
    door.submit("asking", "ask")
    ask, waiters = door.until_ask(), [keep(opened(door, submit(f"r{n}", wait=True))) for n in range(900)]
    refused = until(lambda: len(found := answered(waiters)) == 900 - 768 and found)
    assert {(error_on(client), client.recv(1)) for client in refused} == {((503, "TOO_MANY_WAITERS"), b"")}
    until(lambda: door.status()["queued"] == 768)

    run = {"threadId": "t", "runId": "r", "messages": [{"id": "m1", "role": "user", "content": "hi"}]}
    for refusal in (door.http.get("/events"), door.post("/ag-ui", **run), door.submit("over", wait=True)):
        assert (refusal.status_code, refusal.headers["retry-after"], "768" in refusal.text) == (503, "1", True)
    assert len(runs.entries("door.input")) == 1 + 768
    assert exchange(door, submit("no-wait"))[0] == 200
    assert exchange(door, posted("/abort", {"requestId": "no-wait"})) == (200, {"result": "aborted"})
    assert exchange(door, posted("/answer", {"id": ask["id"], "answer": "yes"}))[0] == 200
    assert {reply_on(client)[1]["turn"]["state"] for client in {*waiters} - {*refused}} == {"done"}
    assert_healthy(door, peak_mib=100)


def full_of_streams(runs, keep):
    """A door that waits on an ask, and all the streams that it has room for."""
    door = capped(runs, files=128)
    door.submit("asking", "ask")
    streams = [keep(opened(door, head("GET", "/events?tail=0"))) for _ in range(32)]
    assert {stream.recv(12) for stream in streams} == {b"HTTP/1.1 200"}
    return door, door.until_ask(), streams


def test_an_ag_ui_answer_is_taken_even_if_its_stream_is_refused(runs, keep):
    door, ask, streams = full_of_streams(runs, keep)
    resume = [{"interruptId": ask["id"], "status": "resolved", "payload": "yes"}]
    run = {"threadId": "t", "runId": "r", "messages": [], "resume": resume}
    assert door.post("/ag-ui", **run).json()["error"] == "TOO_MANY_WAITERS"
    door.until_state("asking", "done")
    streams[0].close()
    assert '"result":"yes"' in until(lambda: (reply := door.post("/ag-ui", **run)).is_success and reply).text


async def test_the_client_gets_its_answer_from_a_door_that_has_no_room_for_waiters(runs, keep):
    door, ask, streams = full_of_streams(runs, keep)
    async with DoorClient(door.address, retry_for=0) as client:
        waiting = asyncio.create_task(client.submit("hi", "behind", wait=True))
        await asyncio.to_thread(until, lambda: door.status()["queued"] or waiting.done())
        await client.answer(ask["id"], "yes")
        assert (await waiting)["answer"]["text"] == "ok"
        with pytest.raises(TooManyWaitersError):
            await anext(client.events())
    async with DoorClient(door.address, on_retry=lambda error: streams[0].close()) as client:
        turn = client.stream("hi")  # Its stream takes the one place that comes free, so its submit cannot wait.
        assert "run_end" in [event["type"] async for event in turn]
        assert turn.reply["answer"]["text"] == "ok"


@pytest.mark.parametrize("data", [b"", b"GET /sta", submit("never")[:-1]], ids=["silent", "head", "body"])
def test_stalled_connections_give_way_when_the_door_is_full(runs, keep, data):
    door = capped(runs, files=128)
    waiting = keep(opened(door, submit("r1", "ask", wait=True) + b"GET /sta"))
    ask = door.until_ask()
    for _ in range(70):
        keep(opened(door, data))
    assert exchange(door, posted("/answer", {"id": ask["id"], "answer": "yes"}))[0] == 200
    assert reply_on(waiting)[1]["answer"]["text"] == "yes"


def test_open_streams_and_kept_connections_do_not_wake_an_idle_instance(runs, keep):
    door = about_to_park(runs)
    clients = [keep(opened(door, data)) for data in [head("GET", "/events?tail=0"), STATUS] * 20]
    runs.open_gate("open")
    assert {client.recv(12) for client in clients} == {b"HTTP/1.1 200"}

    def wakes_in_two_seconds():
        before = proc_status(door, "voluntary_ctxt_switches")
        time.sleep(2)
        return proc_status(door, "voluntary_ctxt_switches") - before

    until(lambda: wakes_in_two_seconds() <= 2, "the instance wakes at most once a second")
    for client in clients:
        client.close()
    assert (door.wait(), "reason=park" in door.log()) == (0, True)
