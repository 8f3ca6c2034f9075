"""A host's routes: names, tokens, creation, the lists, and deletion."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from pidd_serve import fork_run, make_token
from tests.host.hosts import DESK, NO_PARKS, QUICK_PARKS, Host, refusal
from tests.support.instances import cli, http_client
from tests.support.waiting import is_alive, until

HELLO = {"requestId": "r1", "content": "hello"}


def test_fifty_first_requests_make_one_run_and_one_instance(runs):
    host = Host(runs.app(DESK), *NO_PARKS)
    ada = host.run("ada")
    with ThreadPoolExecutor(50) as pool:
        replies = list(pool.map(lambda number: ada.turn(f"r{number}", f"n{number}"), range(50)))
    assert [reply["answer"]["text"] for reply in replies] == [f"v1: n{number}" for number in range(50)]
    assert {(reply["run"], reply["generation"]) for reply in replies} == {("ada", 1)}
    assert host.opened() == os.listdir(host.root / "runs") == ["ada"]

    # The rest of the door, with a reply that is larger than what may be on its way at one time.
    assert len(ada.turn("long", "long 3000000")["answer"]["text"]) == 3_000_000
    assert ada.http.get("/entries", params={"after": 0, "limit": 9999}).json()["entries"] == host.entries("ada")
    assert refusal(ada.submit("r1", "other")) == (422, "MISMATCH")
    assert "pidd_generation 1" in ada.http.get("/metrics").text
    assert ada.http.head("/status").status_code == ada.http.get("/openapi.json").status_code == 200
    run = {"threadId": "t", "runId": "r", "messages": [{"id": "m1", "role": "user", "content": "hi"}]}
    assert '"result":"v1: hi"' in host.run("bob").http.post("/ag-ui", json=run).text

    processes = host.processes()
    assert host.process.stop() == 0
    assert [pid for pid in processes if is_alive(pid)] == []


def test_a_refused_request_wakes_and_creates_nothing(runs):
    host = Host(runs.app(DESK), *QUICK_PARKS, "--max-body", "1000", "--allow-origin", "https://app.example")
    host.run("ada").turn("r1")
    host.until_parked()

    for name in ("-a", ".a", "%2e%2e", "a%2Fb", "a%20b", "a%0A", "a%00", "%C3%A9", "a" * 129):
        for reply in (host.http.post(f"/runs/{name}/submit", json=HELLO), host.http.put(f"/runs/{name}")):
            assert refusal(reply) == (400, "BAD_REQUEST") and "cannot be a run's name" in reply.text, name
    new = host.run("new")
    for reply in (
        *(new.http.get(route) for route in ("/status", "/events", "/entries", "/request?id=r1", "/metrics")),
        *(new.post("/abort"), new.post("/answer", id="a", answer=1), new.post("/resume", requestId="r1")),
        *(host.http.get("/runs/new"), host.http.delete("/runs/new"), host.http.put("/runs/new", json={"from": "x"})),
        *(host.http.get("/runs/ada/nope"), host.http.get("/nope")),
    ):
        assert refusal(reply) == (404, "NOT_FOUND"), reply.url
    assert refusal(new.post("/submit", content="no id")) == (400, "BAD_REQUEST")
    assert refusal(new.submit("r1", "x" * 1000)) == (413, "TOO_LARGE")
    assert (
        refusal(host.http.get("/runs/ada/submit")) == refusal(host.http.get("/deploy")) == (405, "METHOD_NOT_ALLOWED")
    )
    assert (
        refusal(host.http.get("/runs?state=asleep")) == refusal(host.http.get("/runs?limit=0")) == (400, "BAD_REQUEST")
    )
    assert refusal(host.http.put("/runs/new", json={"from": "../ada"})) == (400, "BAD_REQUEST")
    assert (
        host.http.post("/runs/new/submit", json=HELLO, headers={"Origin": "https://other.example"}).status_code == 403
    )
    preflight = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
    assert host.http.options("/runs/new/submit", headers=preflight).headers["access-control-allow-origin"]

    def statuses(token):
        with http_client(host.address, token) as http:
            replies = [http.get(route) for route in ("/runs", "/asks", "/metrics", "/health", "/", "/runs/ada/")]
            replies += [http.put("/runs/new"), http.delete("/runs/ada"), http.post("/deploy")]
            return [reply.status_code for reply in (*replies, http.post("/runs/new/submit", json=HELLO))]

    def scoped(run, scope):
        return make_token(host.token, run=run, scope=scope)

    assert statuses(None) == statuses("wrong") == [401, 401, 401, 200, 200, 200, 401, 401, 401, 401]
    assert statuses(scoped("ada", "read chat")) == [403, 403, 403, 200, 200, 200, 403, 403, 403, 403]
    assert statuses(scoped("*", "approve")) == [200, 200, 200, 200, 200, 200, 403, 403, 403, 403]
    assert statuses(scoped("*", "monitor")) == [403, 403, 200, 200, 200, 200, 403, 403, 403, 403]
    assert host.run("ada", "wrong").http.get("/status").status_code == 401
    assert host.opened() == os.listdir(host.root / "runs") == ["ada"]

    longest = "A.b_c@d-" * 16
    assert host.run(longest, scoped(longest, "chat")).turn("r1")["run"] == longest


@pytest.mark.parametrize("parks", [NO_PARKS, QUICK_PARKS], ids=["live", "parked"])
def test_the_lists_and_the_metrics_agree_with_the_stores(runs, parks):
    host = Host(runs.app(DESK), *parks)
    host.run("idle").turn("r1")
    host.run("failed").turn("r1", "fail")
    for name, text in (("asking", "ask"), ("asking2", "ask"), ("sleeping", "sleep 3600")):
        host.run(name).submit("r1", text)
        host.run(name).until_state("r1", "waiting")
    host.run("asking").submit("r2")
    host.run("working").submit("r1", "gate work")
    host.run("held").submit("r1", "pay")
    runs.reached("pay")
    os.kill(host.pid_of("held"), 9)
    host.run("held").until_state("r1", "held")
    if parks is QUICK_PARKS:
        until(lambda: host.live() == {"working"})

    opened, listed = host.opened(), host.listed()
    assert host.states() == {name: name.strip("2") for name in sorted(listed)} and len(listed) == 7
    assert [listed["asking"][field] for field in ("asks", "queued", "held", "wakeAt")] == [1, 1, 0, None]
    assert listed["held"]["held"] == 1 and listed["working"]["live"]
    assert listed["sleeping"]["wakeAt"] > listed["sleeping"]["updatedAt"] + 3_000_000
    assert all(run["bytes"] > 10_000 for run in listed.values())
    assert host.get("/runs/failed")["state"] == "failed"
    first = host.get("/runs", state="asking", limit=1)
    rest = host.get("/runs", state="asking", limit=1, after=first["next"])
    assert [run["name"] for run in first["runs"] + rest["runs"]] == ["asking", "asking2"] and rest["next"] is None
    first = host.get("/asks", limit=1)
    rest = host.get("/asks", after=first["next"])
    asks = first["asks"] + rest["asks"]
    assert [(ask["run"], ask["question"]) for ask in asks] == [("asking", "Go?"), ("asking2", "Go?")]
    assert rest["next"] is None
    metrics = host.metrics()
    assert (metrics['pidd_runs{state="asking"}'], metrics["pidd_open_asks"], metrics["pidd_held_turns"]) == (2, 2, 1)
    assert metrics['pidd_turns_total{state="done"}'] == metrics['pidd_turns_total{state="failed"}'] == 1
    assert metrics['pidd_instance_failures_total{error="PROCESS_LOST"}'] == 1
    assert host.opened() == opened

    host.run("asking2").post("/answer", id=asks[1]["id"], answer="yes")
    assert [ask["run"] for ask in host.get("/asks")["asks"]] == ["asking"]
    host.run("asking2").until_state("r1", "done")
    assert host.metrics()['pidd_turns_total{state="done"}'] == 2


def test_put_creates_or_forks_and_a_deleted_name_stays_deleted(runs):
    host = Host(runs.app(DESK), *NO_PARKS)
    ada = host.run("ada")
    assert host.http.put("/runs/ada").json()["state"] == "idle"
    ada.turn("r1")
    assert host.http.put("/runs/ada").status_code == 200

    assert host.http.put("/runs/copy", json={"from": "ada"}).json()["name"] == "copy"
    assert ada.turn("r2")["turn"]["state"] == "done"
    assert host.http.put("/runs/copy", json={"from": "ada"}).status_code == 200
    assert host.run("copy").request("r1")["run"] == "copy"
    assert host.run("copy").http.get("/request?id=r2").status_code == 404

    stream = ada.events()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(ada.submit, "r3", "gate never", wait=True)
        runs.reached("never")
        pid = host.pid_of("ada")
        assert host.http.delete("/runs/ada").status_code == 200
        assert refusal(waiting.result()) == (410, "GONE")
    assert stream.until_end() == "released"
    until(lambda: not is_alive(pid))
    assert refusal(ada.submit("r1")) == refusal(ada.http.get("/status")) == (410, "GONE")
    assert refusal(host.http.put("/runs/other", json={"from": "ada"})) == (410, "GONE")
    assert list(host.listed()) == os.listdir(host.root / "runs") == ["copy"]
    assert os.listdir(host.root / "trash") == []

    assert host.http.put("/runs/ada").status_code == 200
    assert ada.turn("r1", "afresh")["generation"] == 1


def test_a_run_that_cannot_open_is_broken_and_is_never_started_afresh(runs):
    host = Host(runs.app(DESK), *QUICK_PARKS)
    for name in ("gone", "damaged", "refused"):
        host.run(name).turn("r1")
    host.until_parked()
    fork_run(host.root / "runs" / "gone", host.root / "runs" / "moved-in")
    shutil.move(host.root / "runs" / "gone", runs.root / "elsewhere")
    (host.root / "runs" / "damaged" / "store" / "run.sqlite").write_bytes(b"not a database" * 100)
    (runs.root / "refused.refused").touch()

    assert "gone" in host.listed(state="broken")
    for name, cause in (("gone", "has gone"), ("damaged", "damaged"), ("refused", "no database")):
        reply = host.run(name).submit("r1")
        assert refusal(reply) == (503, "UNAVAILABLE") and cause in reply.text
        assert cause in host.listed(state="broken")[name]["message"]
    assert "has gone" not in host.run("gone", make_token(host.token, run="gone", scope="chat")).submit("r1").text
    assert host.http.put("/runs/gone").status_code == host.http.get("/runs/gone/events").status_code == 503
    assert not (host.root / "runs" / "gone").exists()
    assert host.http.get("/health").status_code == 200

    shutil.move(runs.root / "elsewhere", host.root / "runs" / "gone")
    (runs.root / "refused.refused").unlink()
    for name in ("gone", "refused", "moved-in"):
        assert host.run(name).request("r1")["turn"]["state"] == "done"
    assert host.states() == {"damaged": "broken", "gone": "idle", "moved-in": "idle", "refused": "idle"}
    assert host.http.delete("/runs/damaged").status_code == 200


def test_a_host_that_cannot_start_says_why(runs):
    def failure(*flags, dir=runs.root / "root"):
        result = cli("host", dir, "--listen", "127.0.0.1:0", *flags)
        return result.returncode, result.stderr

    (runs.root / "bad.py").write_text("raise RuntimeError('a typo')")
    code, said = failure("--app", f"{runs.root}/bad.py:app")
    assert code == 1 and "line 1, in <module>" in said and "a typo" in said
    code, said = failure("--id", "one")
    assert code == 2 and "--id" in said
    host = Host(runs)
    code, said = failure()
    assert code == 76 and "has a host already" in said
    assert host.run("ada").turn("r1")["answer"]["text"] == "echo: hello"
    code, said = failure(dir=host.root / "runs" / "ada")
    assert code == 2 and "is a run's directory" in said


def test_a_command_is_confined_and_cannot_read_what_the_host_keeps(runs):
    (runs.root / "shared.txt").write_text("shared")
    script = 'for file in $(cat); do head -c1 "$file" >/dev/null 2>&1 && echo "$file"; done; true'
    host = Host(runs, "--exec", script, "--allow-read", runs.root)
    host.run("bob").turn("r1")
    (host.root / "runs" / "bob" / "work" / "note").write_text("private")
    kept = ["token", "index.sqlite", "index.sqlite-wal", "names.log", "runs/bob/work/note", "runs/ada/store/run.sqlite"]
    files = [runs.root / "shared.txt", *(host.root / name for name in kept)]
    answer = host.run("ada").turn("r1", " ".join(map(str, files)))["answer"]["text"]
    assert answer.split() == [str(files[0])] and all(file.exists() for file in files)
