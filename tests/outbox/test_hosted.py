"""Calls and webhooks under real hosts."""

import contextlib
import os
import shutil
import signal

import pytest

from pidd_serve import make_token, read_run_status
from tests.host.hosts import NO_PARKS, QUICK_PARKS, Host, refusal
from tests.outbox.apps import RELAY
from tests.outbox.receiver import HANG
from tests.peers.sets import HostSet, names, submit
from tests.support import cli, until

pytestmark = pytest.mark.slow


def data(host, name, kind):
    return [entry["data"] for entry in host.entries(name) or () if entry["kind"] == kind]


def answer_of(host, name, request_id, content):
    return host.run(name).turn(request_id, content)["answer"]["text"]


def until_asked(host, name):
    return until(lambda: [ask for ask in host.get("/asks")["asks"] if ask["run"] == name], f"{name} asks")[0]


def until_at_rest(host):
    until(lambda: not any(run["live"] or run["wakeAt"] for run in host.listed().values()), "all is delivered")


def test_one_seat_is_enough_for_a_chain_a_fan_out_and_a_cycle(runs):
    host = Host(runs.app(RELAY), "--max-live", "1")
    assert answer_of(host, "a", "chain", "call b call c hello") == "a heard b heard c did hello"
    assert answer_of(host, "a", "fan", "fan 20") == ", ".join(f"worker-{n} did part {n}" for n in range(20))
    assert ": x -> y -> z -> x. " in answer_of(host, "x", "cycle", "call y call z call x hello")
    assert {len(data(host, f"worker-{n}", "door.input")) for n in range(20)} == {1}


def test_a_caller_holds_no_process_and_outlasts_kills_of_everybody(runs):
    host = Host(runs.app(RELAY), *NO_PARKS)
    host.run("a").submit("r", "call b ask")
    ask = until_asked(host, "b")
    for pid in (host.pid_of("a"), host.pid_of("b"), host.process.pid):
        os.kill(pid, signal.SIGKILL)
    host = Host(runs, *QUICK_PARKS)
    until_at_rest(host)
    assert host.states() == {"a": "sleeping", "b": "asking"}
    assert [(call["run"], call["id"]) for call in host.run("a").status()["calls"]] == [("b", ask["requestId"])]
    assert "waits for b" in cli("status", host.root / "runs/a").stdout
    assert f'"question" called b ({ask["requestId"]})' in cli("log", host.root / "runs/a").stdout
    chat = host.run("a", make_token(host.token, run="a", scope="chat"))
    assert "calls" not in chat.status() and "door.call" not in chat.http.get("/entries").text
    host.run("b").post("/answer", id=ask["id"], answer="yes")
    until(lambda: data(host, "a", "door.turn")[-1]["state"] == "done", "the caller is woken")
    assert answer_of(host, "a", "r", "call b ask") == "a heard yes" and len(data(host, "b", "door.input")) == 1


def test_a_deleted_callee_fails_the_call_and_a_send_to_it_is_journaled(runs):
    host = Host(runs.app(RELAY), *QUICK_PARKS)
    host.run("a").submit("waiting", "call b ask")
    until_asked(host, "b")
    until_at_rest(host)
    host.http.delete("/runs/b")
    for request_id in ("waiting", "late"):
        assert answer_of(host, "a", request_id, "call b ask") == "RunDeleted: The run 'b' was deleted."
    sent = answer_of(host, "a", "sent", "send b hello")
    (given_up,) = until(lambda: data(host, "a", "door.outbox"))
    assert (given_up["id"], given_up["type"]) == (sent, "send") and "b" not in host.listed()


@pytest.mark.parametrize("backed_up", ["before the call", "during the call"])
def test_a_restored_callee_fails_the_call_with_nobody_asking(runs, backed_up):
    host = Host(runs.app(RELAY), *QUICK_PARKS)
    callee, backup = host.root / "runs/b", runs.root / "backup"
    host.run("b").turn("first")
    host.until_parked()
    if backed_up == "before the call":
        shutil.copytree(callee, backup)
    host.run("a").submit("r", "call b ask")
    until_asked(host, "b")
    until_at_rest(host)
    if backed_up == "during the call":
        shutil.copytree(callee, backup)
    host.process.stop()
    shutil.rmtree(callee)
    shutil.copytree(backup, callee)
    host = Host(runs, *QUICK_PARKS)
    assert answer_of(host, "a", "r", "call b ask").startswith("RunRestored: ")


def test_the_check_of_a_sound_call_wakes_nobody(runs):
    host = Host(runs.app(RELAY), *QUICK_PARKS)
    host.run("a").submit("r", "call b ask")
    ask = until_asked(host, "b")
    until_at_rest(host)
    before = read_run_status(host.root / "runs/b")["generation"]
    inquiry = {"type": "inquiry", "from": "a", "id": ask["requestId"]}
    assert host.run("b").post("/letters", **inquiry).json() == {"queued": False, "waits": []}
    assert read_run_status(host.root / "runs/b")["generation"] == before
    every_scope = make_token(host.token, run="*", scope="chat read approve signal monitor")
    assert refusal(host.run("b", every_scope).post("/letters", **inquiry)) == (403, "FORBIDDEN")
    assert refusal(host.run("c").post("/letters", **inquiry)) == (404, "NOT_FOUND")
    assert refusal(host.run("c").post("/letters", **{**inquiry, "type": "call"})) == (400, "BAD_REQUEST")


def test_a_receiver_that_hangs_takes_no_seat_from_other_runs(runs, receiver):
    receiver.status = HANG
    host = Host(runs.app(RELAY), "--max-live", "1", *receiver.flags)
    for name in "abc":
        assert answer_of(host, name, f"{name}1", "hello") == f"{name} did hello"
    host.run("a").turn("a2")
    until(lambda: len(receiver.posts) >= 3)
    receiver.status = 204
    receiver.released.set()
    told = [id for _, id in receiver.until_told(4)]
    assert sorted(told) == ["a1", "a2", "b1", "c1"] and told.index("a1") < told.index("a2")


@pytest.mark.parametrize("command", ["host", "supervise"])
def test_a_run_parks_between_tries_and_is_woken_for_the_next(runs, receiver, command):
    receiver.status = 500
    runs.app(RELAY)
    if command == "host":
        host = Host(runs, *QUICK_PARKS, *receiver.flags)
        door, dir = host.run("a"), host.root / "runs/a"
    else:
        door, dir = runs.start(*QUICK_PARKS, *receiver.flags, command=command), runs.dir
    door.turn("r")
    door.http.close()
    until(lambda: receiver.posts and (found := read_run_status(dir))["wakeAt"] and not found["holder"], "it parks")
    receiver.status = 204
    assert receiver.until_told(1) == [("turn.done", "r")] and len({post.id for post in receiver.posts}) == 1
    until(lambda: read_run_status(dir)["wakeAt"] is None)
    assert receiver.secret[6:30] not in runs.instances[0].log()


@pytest.mark.parametrize("command", ["run", "supervise", "host"])
def test_a_secret_that_cannot_be_read_stops_the_start(runs, receiver, command):
    receiver.secret_file.unlink()
    process = runs.spawn(*receiver.flags, command=command)
    assert process.wait() == 2 and "--webhook-secret-file" in process.log()


def test_a_secret_that_is_spoilt_under_a_host_holds_up_only_its_webhooks(runs, receiver):
    host = Host(runs.app(RELAY), *receiver.flags)
    receiver.secret_file.write_text(f"{receiver.secret}\na typo\n")
    assert answer_of(host, "a", "r", "hello") == "a did hello"
    until(lambda: "must hold one secret a line" in runs.instances[0].log(), "the log names the file's fault")
    receiver.secret_file.write_text(receiver.secret)
    assert receiver.until_told(1) == [("turn.done", "r")]


@pytest.mark.parametrize(("command", "mode", "warned"), [("run", 0o644, 1), ("host", 0o604, 1), ("run", 0o440, 0)])
def test_a_secret_that_other_users_can_read_gets_a_warning(runs, receiver, command, mode, warned):
    receiver.secret_file.chmod(mode)
    assert runs.start(*receiver.flags, command=command).log().count("access to the webhook secret") == warned


def test_a_confined_command_cannot_read_the_secret(runs, receiver):
    (shared := runs.root / "shared").mkdir()
    (shared / "marker").write_text("readable")
    secret = receiver.secret_file.rename(shared / "secret")
    flags = "--webhook", receiver.url, "--webhook-secret-file", secret, "--sandbox", "on", "--allow-read", shared
    process = runs.spawn(*flags, "--exec", f"sh -c 'cat {shared}/marker; cat {secret} 2>&1; true'")
    until(lambda: process.process.poll() is not None or " serving  " in process.log())
    if "--sandbox off" in process.log() and process.process.poll() is not None:
        pytest.skip("this kernel has no sandbox")
    door = process.ready()
    door.http.headers["Authorization"] = f"Bearer {(runs.dir / 'token').read_text().strip()}"
    text = door.turn("r")["answer"]["text"]
    assert text.startswith("readable") and "Permission denied" in text


def test_calls_cross_peers_wait_for_one_that_is_down_and_find_a_cycle(runs):
    (near,), (far,) = names(of2=0), names(of2=1)
    with contextlib.closing(HostSet(runs)) as hosts:
        runs.app(RELAY)
        http = hosts.start(2)[0].http

        def answer(content, id):
            reply = until(lambda: (reply := submit(http, near, content, id, wait=True)).status_code != 503 and [reply])
            return reply[0].json()["answer"]["text"]

        assert answer(f"call {far} hello", "plain") == f"{near} heard {far} did hello"
        assert f"{near} -> {far} -> {near}" in answer(f"call {far} call {near} hello", "cycle")
        hosts[1].kill()
        submit(http, near, f"call {far} again", "patient")
        until(lambda: "delivery failed" in hosts[0].log())
        hosts.start(2, only=[1])
        assert answer(f"call {far} again", "patient") == f"{near} heard {far} did again"
        assert hosts.places() == {near: [0], far: [1]}
