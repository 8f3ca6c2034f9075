"""`/metrics` and `/openapi.json`."""

import json
import re
import subprocess
import sys

import jsonschema
import pytest

from pidd_serve.host.front.routes import HostRoutes
from pidd_serve.http.routes import ROUTES
from tests.clients.apps import SCRIPTED, token_file
from tests.host.hosts import DESK, Host
from tests.support import until


def busy_run(runs, *flags):
    """One turn done, one that asks, one queued behind it, and one refused."""
    door = runs.app(SCRIPTED).start(*flags)
    door.turn("done")
    door.submit("asking", "ask Who?")
    door.submit("queued")
    door.submit("refused", whenBusy="reject")
    door.until_state("asking", "waiting")
    return door


def samples(door):
    lines = door.http.get("/metrics").text.splitlines()
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}


def fits(spec, value, described):
    schema = {**described["content"]["application/json"]["schema"], "components": spec["components"]}
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema).is_valid(value)


def test_metrics_follow_what_the_run_does(runs):
    door = busy_run(runs)
    stream = door.events()
    found = samples(door)
    expected = {
        'pidd_submits_total{status="ACCEPTED"}': 3,
        'pidd_submits_total{status="REJECTED_BUSY"}': 1,
        'pidd_submits_total{status="UNKNOWN"}': 0,
        'pidd_turns_total{state="done"}': 1,
        'pidd_turns_total{state="waiting"}': 1,
        "pidd_queue_depth": 1,
        "pidd_open_asks": 1,
        "pidd_streams": 1,
        "pidd_busy": 1,
        "pidd_journal_entries": len(runs.entries()),
    }
    assert {name: found[name] for name in expected} == expected
    for histogram in ("pidd_commit_seconds", "pidd_commit_batch_size"):
        buckets = [value for name, value in found.items() if name.startswith(f"{histogram}_bucket")]
        assert buckets == sorted(buckets) and buckets[-1] == found[f"{histogram}_count"] >= 4
    stream.close()
    until(lambda: samples(door)["pidd_streams"] == 0)

    door.post("/abort")
    door.submit("cut", "slow cut")
    runs.reached("cut")
    door.kill()
    found = samples(runs.start())
    assert (found["pidd_generation"], found['pidd_turn_restarts_total{lane="server_restart"}']) == (2, 1)


def test_the_description_has_every_route_and_agrees_with_real_requests_and_replies(runs):
    door = busy_run(runs)
    spec = door.http.get("/openapi.json").json()
    assert list(spec["paths"]) == list(ROUTES)

    for route, body, status in [
        ("/status", None, 200),
        ("/entries", None, 200),
        ("/request?id=asking", None, 200),
        ("/request?id=nobody", None, 404),
        ("/submit", {"requestId": "done", "content": "hello", "wait": True}, 200),
        ("/submit", {"requestId": "done", "content": [{"type": "text", "text": "other"}]}, 422),
        ("/submit", {"requestId": "a b", "content": "hello"}, 400),
        ("/submit", {"requestId": "new", "content": "hello", "conversationId": 1}, 400),
        ("/resume", {"requestId": "done"}, 409),
        ("/answer", {"id": door.until_ask()["id"], "answer": [1]}, 200),
        ("/answer", {"id": "ask-0"}, 400),
        ("/ag-ui", {"threadId": "t", "runId": "r", "messages": [{"role": "user"}]}, 400),
        ("/abort", {}, 200),
    ]:
        method = "get" if body is None else "post"
        response = door.http.request(method, route, content=None if body is None else json.dumps(body))
        operation = spec["paths"][route.partition("?")[0]][method]
        assert response.status_code == status and fits(spec, response.json(), operation["responses"][str(status)]), (
            route
        )
        assert body is None or fits(spec, body, operation["requestBody"]) == (status != 400), body


def test_the_hosts_description_has_every_route_and_agrees_with_real_requests_and_replies(runs):
    host = Host(runs.app(DESK))
    spec, tried = host.get("/openapi.json"), set()
    own = {route.path: route.app._handlers.keys() - {"HEAD"} for route in HostRoutes(*[None] * 5).table()}
    assert {path: set(map(str.upper, methods)) for path, methods in spec["paths"].items()} == {
        **own,
        **{f"/runs/{{name}}{path}": {each.method for each in route.methods()} for path, route in ROUTES.items()},
    }
    names = [operation["operationId"] for methods in spec["paths"].values() for operation in methods.values()]
    assert len(names) == len(set(names))
    for name in ("Run", "Runs", "Asks", "Deleted", "Deployed", "Health", "Error"):  # No field may be left out.
        spec["components"]["schemas"][name]["additionalProperties"] = False

    def check(method, route, status, body=None):
        response = host.http.request(method, route, json=body)
        path = re.sub("^/runs/[^/]+", "/runs/{name}", route.partition("?")[0])
        operation = spec["paths"][path][method]
        described = operation["responses"][str(status)]
        media_type = response.headers["content-type"].partition(";")[0]
        assert response.status_code == status and media_type in described["content"], (route, response.text)
        assert media_type != "application/json" or fits(spec, response.json(), described), (route, response.text)
        assert body is None or fits(spec, body, operation["requestBody"]) == (status != 400), body
        tried.add((path, method.upper()))

    check("put", "/runs/a@b", 200)
    check("put", "/runs/copy", 200, {"from": "a@b"})
    check("put", "/runs/other", 404, {"from": "nobody"})
    check("put", "/runs/other", 400, {"from": 1})
    check("post", "/runs/ada/submit", 200, {"requestId": "r1", "content": "ask user"})
    check("post", "/runs/bob/submit", 200, {"requestId": "r1", "content": "sleep 900"})
    host.run("ada").until_ask()
    (runs.root / "bad.refused").touch()
    check("put", "/runs/bad", 503)
    for route in ("/runs", "/runs?limit=1", "/runs/ada", "/runs/ada/status", "/asks", "/health", "/metrics", "/"):
        check("get", route, 200)
    check("get", "/openapi.json", 200)
    for route in ("/held", "/counts", "/runs?q=a"):
        check("get", route, 200)
    check("get", "/runs?state=lost", 400)
    check("get", "/runs/nobody/status", 404)
    check("delete", "/runs/copy", 200)
    for method, route in (("delete", "/runs/copy"), ("get", "/runs/copy"), ("get", "/runs/copy/events")):
        check(method, route, 410)
    runs.app(DESK.replace('"go", "Go?"', '"renamed", "Go?"'))
    check("post", "/deploy", 422, {})
    check("post", "/deploy", 400, {"force": "yes"})
    check("post", "/deploy", 200, {"force": True})
    assert tried >= {(path, method) for path, methods in own.items() for method in methods}

    of_run = host.get("/runs/a@b/openapi.json")
    assert of_run["servers"] == [{"url": "/runs/a@b"}] and list(of_run["paths"]) == list(ROUTES)


@pytest.mark.real
def test_prometheus_own_parser_reads_the_metrics(runs):
    from prometheus_client.parser import text_string_to_metric_families

    name = 'a "run"\\\nof 漢字'
    door = busy_run(runs, "--id", name)
    families = {each.name: each for each in text_string_to_metric_families(door.http.get("/metrics").text)}
    assert {family.type for family in families.values()} == {"gauge", "counter", "histogram"}
    assert families["pidd_info"].samples[0].labels["run"] == name
    assert {each.labels["status"]: each.value for each in families["pidd_submits"].samples}["ACCEPTED"] == 3
    assert sum(len(family.samples) for family in families.values()) == len(samples(door))


@pytest.mark.real
@pytest.mark.timeout(900)
def test_schemathesis_finds_no_server_error_and_no_reply_outside_the_description(runs):
    door = runs.start("--token-file", token_file(runs))
    # Two rules have no JSON Schema: an id names one content, and AG-UI needs a user's message or an answer.
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{door.address}/openapi.json"),
        *("--header", "Authorization: Bearer open-sesame", "--exclude-path-regex", "^/(events|prune)$"),
        *("--checks", "all", "--exclude-checks", "positive_data_acceptance"),
        *("--max-examples", "100", "--seed", "6", "--suppress-health-check", "all", "--request-timeout", "60"),
    ]
    fuzzed = subprocess.run(command, cwd=runs.root, capture_output=True, text=True)
    print(fuzzed.stdout, fuzzed.stderr)
    assert fuzzed.returncode == 0
    assert {"m1"} < {data["requestId"] for data in runs.data("door.input")} and door.stop() == 0
