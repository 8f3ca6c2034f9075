"""Under a host: streams and waits across parks, deadlines, and room for instances."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from pidd_serve import make_token
from tests.host.hosts import DESK, IMPATIENT, NO_PARKS, QUICK_PARKS, Host, refusal
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def test_streams_and_waits_stay_open_while_their_run_is_parked(runs):
    host = Host(runs.app(DESK), *QUICK_PARKS)
    ada = host.run("ada")
    ada.turn("r0")
    host.until_parked()
    stream = ada.events(after=0)
    chat = host.run("ada", make_token(host.token, run="ada", scope="chat")).events(tail=2)
    assert host.opened() == ["ada"]

    with ThreadPoolExecutor(2) as pool:
        asking = pool.submit(ada.turn, "r1", "ask")
        (ask,) = until(lambda: host.get("/asks")["asks"])
        queued = pool.submit(ada.turn, "r2", "sleep 0.5")
        until(lambda: host.listed()["ada"]["queued"])
        host.until_parked()
        opened = host.opened()
        late = ada.events(tail=0)
        assert late.snapshot["inbox"] == [{"requestId": "r2", "whenBusy": "followUp"}]
        assert late.snapshot["run"] and late.snapshot["asks"][0]["id"] == ask["id"]
        assert host.metrics()["pidd_streams"] == 3
        assert host.opened() == opened and not asking.done() and not queued.done()

        ada.post("/answer", id=ask["id"], answer="yes")
        assert asking.result()["answer"]["text"] == "yes"
        assert queued.result()["answer"]["text"] == "v1: sleep 0.5"
    submits = {name: count for name, count in host.metrics().items() if "submits" in name and count}
    assert submits == {'pidd_submits_total{status="ACCEPTED"}': 3}

    assert host.process.stop() == 0
    assert stream.until_end() == chat.until_end() == late.until_end() == "parking"
    assert stream.entries() == host.entries("ada")
    assert stream.text() == chat.text() == late.text() == "v1: sleep 0.5"
    marks = [event["type"] for event in stream.events if event["type"].startswith("run_")]
    assert marks == ["run_start", "run_end"] * (len(marks) // 2)
    assert "door.ask" not in {entry["kind"] for entry in chat.entries()}
    assert len(chat.snapshot["entries"]) == 2


def test_a_stream_and_a_wait_outlast_a_killed_instance(runs):
    host = Host(runs.app(DESK), *NO_PARKS)
    ada = host.run("ada")
    ada.turn("r0")
    stream = ada.events(after=0)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(ada.turn, "r1", "gate work")
        runs.reached("work")
        os.kill(host.pid_of("ada"), signal.SIGKILL)
        runs.open_gate("work")
        assert waiting.result()["generation"] == 2
    host.process.stop()
    assert stream.until_end() == "parking" and stream.entries() == host.entries("ada")


def test_a_stream_gets_what_was_written_behind_the_hosts_back(runs):
    host = Host(runs.app(DESK), *QUICK_PARKS)
    host.run("ada").turn("r0")
    stream = host.run("ada").events(after=0)
    host.until_parked()
    alone = runs.start(dir=host.root / "runs" / "ada")
    alone.turn("r1")
    alone.stop()
    host.run("ada").turn("r2")
    host.process.stop()
    assert stream.until_end() == "parking" and stream.entries() == host.entries("ada")


def test_a_wait_on_a_parked_run_ends_with_its_token_or_its_host(runs):
    host = Host(runs.app(DESK), *QUICK_PARKS)
    host.run("ada").submit("r1", "ask")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(host.run("ada").submit, "r2", wait=True)
        until(lambda: host.listed()["ada"]["queued"])
        brief = host.run("ada", make_token(host.token, run="ada", scope="chat", ttl=1))
        assert refusal(brief.submit("r1", "ask", wait=True)) == (401, "UNAUTHORIZED")
        assert host.process.stop() == 0
        assert refusal(waiting.result()) == (503, "PARKING")


def test_many_deadlines_are_kept_with_little_room(runs):
    host = Host(runs.app(DESK), *NO_PARKS, "--max-live", "2")
    names = [f"run{number:02}" for number in range(20)]
    for name in names:
        assert host.http.post(f"/runs/{name}/submit", json={"requestId": "r1", "content": "sleep 1"}).is_success
        assert len(host.live()) <= 2
    assert sorted(runs.reached("woke", len(names))) == names


def test_an_idle_instance_makes_room_and_a_busy_one_does_not(runs):
    host = Host(runs.app(DESK), *NO_PARKS, "--max-live", "2", wrapper=IMPATIENT)

    def start(name, text):
        until(lambda: host.run(name).submit(text.split()[-1], text).is_success)

    for name, text in (("a", "one"), ("b", "one"), ("a", "two"), ("c", "gate first")):
        start(name, text)
        if name != "c":
            host.run(name).until_state(text, "done")
    assert host.live() == {"a", "c"}
    start("a", "gate second")

    reply = host.run("d").submit("r1")
    assert refusal(reply) == (503, "OPENING") and "--max-live" in reply.text and reply.headers["retry-after"]
    assert host.live() == {"a", "c"} and not (host.root / "runs" / "d").exists()
    runs.open_gate("first")
    start("d", "one")
    assert host.live() == {"a", "d"}


def test_runs_that_crash_flood_or_hang_hold_up_no_other(runs):
    host = Host(runs.app(DESK), *NO_PARKS, "--drain-timeout", "0", "--abort-timeout", "0.1")
    host.run("hangs").submit("r1", "block")
    runs.open_gate("before")
    runs.reached("block")
    host.run("floods").turn("r0")
    with socket.create_connection(("127.0.0.1", int(host.address.rpartition(":")[2]))) as unread:
        unread.sendall(f"GET /runs/floods/events HTTP/1.1\r\nAuthorization: Bearer {host.token}\r\n\r\n".encode())
        until(lambda: host.metrics()["pidd_streams"])
        host.run("floods").submit("r1", "flood")
        reply = host.run("crashes").submit("r1", "crash", wait=True)
        assert refusal(reply) == (503, "UNAVAILABLE") and "died" in reply.text
        for number in range(20):
            assert host.run("well").turn(f"r{number}")["turn"]["state"] == "done"
        until(lambda: not host.metrics()["pidd_streams"], "the reader that lags is dropped")
    assert set(host.states()) == {"crashes", "floods", "hangs", "well"}
    os.kill(host.pid_of("hangs"), signal.SIGKILL)
    assert host.http.delete("/runs/floods").status_code == 200
