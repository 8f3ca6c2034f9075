"""Pruning and redacting as clients and operators meet them: over HTTP, beside live runs, and under a host."""

import asyncio
import json

import pytest

from pidd_serve import DoorClient, make_token
from pidd_serve.client.events import StreamPosition
from tests.host.hosts import DESK, NO_PARKS, QUICK_PARKS, Host
from tests.retention.support import command, entries, store_bytes
from tests.support import Client, until

pytestmark = pytest.mark.slow

KEY = "sk-live-4f9QZ71"


def ids(page):
    return [entry["id"] for entry in page["entries"]]


def test_a_live_run_is_pruned_through_its_door_and_cursors_are_told(runs, capsys):
    (token := runs.root / "token").write_text("t" * 40)
    token.chmod(0o600)
    door = runs.app(DESK).start("--token-file", token, token="t" * 40)
    chat = Client(door.address, make_token("t" * 40, run="run", scope="chat"))
    door.turn("failed", "fail")
    kept = [entry["id"] for entry in runs.entries()]
    door.turn("old", "long 3000000")
    newest = runs.entries()[-1]["id"]
    assert chat.post("/prune", before=0).status_code == 403
    assert door.post("/prune", before=-1).status_code == 400
    assert command("prune", runs.dir, "--before", "0") == 0
    assert sum(path.stat().st_size for path in (runs.dir / "store").iterdir()) < 300_000
    door.turn("new")
    new = [entry["id"] for entry in runs.entries()][len(kept) :]

    def page(**params):
        return door.http.get("/entries", params=params).json()

    assert ids(page(after=kept[-1], limit=2)) == new[:2] and page(after=kept[-1])["pruned"]
    assert ids(page(before=new[1], limit=3)) == [*kept[-2:], new[0]]
    assert "pruned" not in page(after=newest) and "pruned" not in page(limit=2)
    assert ids(door.events(tail=len(new) + 1).snapshot) == [kept[-1], *new]
    for client in (door, chat):
        assert client.events({"Last-Event-ID": str(newest - 1)}, tail=0).snapshot["pruned"] is True
        assert "pruned" not in client.events(after=newest).snapshot
        assert client.turn("old", "long 3000000").keys() >= {"pruned", "turn"}
    assert len(ids(chat.http.get("/entries", params={"limit": 9}).json())) == 9

    run_input = {"threadId": "t", "runId": "r", "messages": [{"id": "old", "role": "user", "content": "long 3000000"}]}
    assert "RUN_FINISHED" in door.http.post("/ag-ui", json=run_input).text
    capsys.readouterr()
    assert command("log", runs.dir) == 0
    assert f"(#{kept[-1] + 1} to #{newest} pruned)" in capsys.readouterr().out

    async def follow():
        async with DoorClient(runs.dir) as client:
            turn = client.stream("long 3000000", "old")
            assert [event async for event in turn] == []
            return turn.reply, await client.wait("old")

    assert [reply["turn"]["state"] for reply in asyncio.run(follow())] == ["done", "done"]


def test_an_ag_ui_turn_keeps_its_message_ids_when_the_turn_before_it_is_pruned(runs):
    door = runs.app(DESK.replace('word == "ask":', 'word == "ask":\n        t.stream("Asking. ")')).start()
    door.turn("earlier")
    messages = [{"id": "m1", "role": "user", "content": "ask"}]

    def run(**more):
        reply = door.http.post("/ag-ui", json={"threadId": "t", "runId": "r", "messages": messages, **more})
        events = [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: ")]
        return events, {event["messageId"] for event in events if "messageId" in event}

    _, (id,) = run()
    messages.append({"id": id, "role": "assistant", "content": "Asking. "})
    assert door.post("/prune", before=0).json()["requests"] == 1
    events, ids = run(resume=[{"interruptId": door.until_ask()["id"], "status": "resolved", "payload": "Asking. Yes"}])
    assert ids == {id} and events[-1]["type"] == "RUN_FINISHED"


def test_a_client_that_reconnects_into_pruned_history_is_told():
    position = StreamPosition(after=3)
    position.started = True
    position.take_snapshot({"entries": [], "pruned": True}, 9)
    assert list(position.pending) == [{"type": "pruned", "after": 3}] and position.cursor == 9


def test_a_hosts_root_is_pruned_while_it_serves(runs):
    host = Host(runs.app(DESK))
    host.run("parked").turn("r1", "long 1000000")
    assert host.process.stop() == 0
    host = Host(runs, *NO_PARKS)
    host.run("live").turn("r1", "long 1000000")
    streams = {name: host.run(name).events(tail=0) for name in ("live", "parked")}
    assert command("prune", host.root, "--before", "0s") == 0
    assert host.live() == {"live"} and all(run["bytes"] < 300_000 for run in host.listed().values())
    for name, stream in streams.items():
        assert host.run(name).events(after=1).snapshot["pruned"]
        assert host.run(name).turn("r1", "long 1000000")["pruned"]
        host.run(name).turn("r2")
        stream.until("run_end")
        assert stream.entries() == host.entries(name)


@pytest.mark.parametrize("how", ["host", "supervise"])
def test_retain_reaches_instances_that_park_at_once(runs, how):
    runs.app(DESK)
    if how == "host":
        host = Host(runs, "--retain", "0.2s", *QUICK_PARKS)
        door, dir = host.run("ada"), host.root / "runs/ada"
    else:
        door, dir = runs.spawn("--retain", "0.2s", *QUICK_PARKS, command=how).ready(), runs.dir
    door.turn("r1")
    until(lambda: door.request("r1").get("pruned"), "the turn is pruned")
    assert entries(dir) == []


def test_redact_covers_a_text_that_is_split_between_pages_of_a_hosts_index(runs):
    text = " ".join(f"{KEY}{number}" for number in range(500))
    host = Host(runs.app(DESK.replace('"Go?"', "t.text")), *QUICK_PARKS)
    ada = host.run("ada")
    ada.submit("r1", f"ask {text}")
    ask = ada.until_ask()
    assert text in json.dumps(host.get("/asks"))
    ada.post("/answer", id=ask["id"], answer="yes")
    ada.until_state("r1", "done")
    (runs.root / "text").write_text(text)
    assert command("redact", host.root, "--text-file", runs.root / "text") == 0
    assert not [path for path in host.root.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_redact_under_a_live_host_covers_its_index_and_its_streams_go_on(runs, capsys):
    host = Host(runs.app(DESK.replace('"Go?"', "t.text")), *QUICK_PARKS)
    ada = host.run("ada")
    ada.submit("r1", f"ask {KEY}")
    ask = ada.until_ask()
    assert KEY in json.dumps(host.get("/asks"))
    ada.post("/answer", id=ask["id"], answer="yes")
    ada.until_state("r1", "done")
    host.run("bob").turn("r1", KEY)
    (runs.root / "name").write_text("bob")
    assert command("redact", host.root / "runs/bob", "--text-file", runs.root / "name") == 2
    assert "The run's own id" in capsys.readouterr().err
    stream = ada.events(tail=0)
    (runs.root / "text").write_text(f"{KEY}\n")
    assert command("redact", host.root, "--text-file", runs.root / "text") == 0
    assert ada.turn("r2")["turn"]["state"] == "done"
    stream.until("run_end")
    assert stream.entries()[0]["kind"] == "door.redacted"
    assert host.states() == {"ada": "idle", "bob": "idle"}
    assert host.process.stop() == 0
    assert not [path for path in host.root.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
    assert b"door.restored" not in store_bytes(host.root / "runs/ada")
