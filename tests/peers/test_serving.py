"""A set that does not change: any host answers for any run."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from pidd_serve import HostClient, local_host, make_token
from pidd_serve.errors import UnavailableError
from pidd_serve.host.peers.placement import owner_of
from tests.host.hosts import refusal
from tests.peers.sets import TOKEN, listed, names, pages, submit
from tests.support import until
from tests.support.instances import Client, cli, http_client

pytestmark = pytest.mark.slow


def streams_of(host):
    return next(line for line in host.http.get("/metrics").text.splitlines() if line.startswith("pidd_streams"))


def test_every_route_of_a_run_works_through_a_host_that_does_not_own_it(hosts):
    front, owner = hosts.start(2, "--allow-origin", "https://app.example", "--max-body", "1MiB")[0], hosts[1]
    name, other = names(2, of2=1)
    run = Client(f"{front.address}/runs/{name}", TOKEN)
    assert refusal(run.http.get("/status")) == (404, "NOT_FOUND")
    assert run.turn("r", "long 3000000")["answer"]["text"] == "x" * 3_000_000
    assert hosts.places() == {name: [1]} and front.http.get(f"/runs/{name}").json()["name"] == name
    head = run.http.head("/status")
    assert (head.status_code, head.content) == (200, b"") and run.status()["run"] == name

    in_chunks = run.http.post("/submit", content=iter([b'{"requestId": "c", ', b'"content": "hi", "wait": true}']))
    assert in_chunks.json()["answer"]["text"] == "v1: hi"
    assert refusal(run.submit("big", "x" * 8_000_000)) == (413, "TOO_LARGE")
    from_a_page = run.http.get("/status", headers={"Origin": "https://app.example"})
    assert from_a_page.headers.get_list("access-control-allow-origin") == ["https://app.example"]
    assert run.http.get("/status", headers={"Origin": front.address}).status_code == 200
    assert refusal(run.http.get("/status", headers={"Origin": "https://other.example"})) == (403, "FORBIDDEN")

    chat = http_client(front.address, make_token(TOKEN, run=name, scope="chat", subject="ada"))
    assert submit(chat, name, id="mine", wait=True).status_code == 200
    assert '"by":"ada"' in run.http.get("/entries").text.replace(" ", "")
    refused = [submit(chat, other), chat.delete(f"/runs/{name}"), submit(http_client(front.address), other)]
    assert [reply.status_code for reply in refused] == [403, 403, 401]
    assert http_client(front.address).get(f"/runs/{other}/").headers["content-type"].startswith("text/html")

    stream = run.events(after=0)
    until(lambda: streams_of(owner) == "pidd_streams 1")
    stream.close()
    until(lambda: streams_of(owner) == "pidd_streams 0", "the owner hears that the client has gone")
    assert front.http.delete(f"/runs/{name}").status_code == 200
    assert refusal(run.submit("late")) == (410, "GONE") and hosts.places() == {}


def test_a_stream_and_a_wait_outlast_a_park_on_the_owner(hosts):
    hosts.start(2)
    (name,) = names(of2=1)
    run = Client(f"{hosts[0].address}/runs/{name}", TOKEN)
    assert hosts[0].http.put(f"/runs/{name}").status_code == 200
    stream = run.events()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(Client(run.address, TOKEN).turn, "r", "ask")
        ask = run.until_ask()
        until(lambda: not hosts[0].http.get(f"/runs/{name}").json()["live"], "the run parks")
        assert run.post("/answer", id=ask["id"], answer="a word from afar").status_code == 200
        assert waiting.result()["answer"]["text"] == "a word from afar"
    run.turn("next", "hi")
    stream.until_text("v1: hi")
    hosts[1].kill()
    assert stream.until_end() == "parking"


def test_lists_are_merged_in_pages_and_say_which_peer_is_missing(hosts):
    hosts.start(3)
    owned = [names(4, of3=index) for index in range(3)]
    every = sorted(name for each in owned for name in each)
    asking = sorted(name for each in owned for name in each[:2])
    for name in every:
        assert submit(hosts[0].http, name, "ask" if name in asking else "hi", wait=name not in asking).is_success
    until(lambda: listed(hosts[1].http, state="asking", limit=4) == asking)
    assert [len(page["runs"]) for page in pages(hosts[2].http, "runs", limit=5)] == [5, 5, 2]
    assert all(listed(hosts[index].http, limit=limit) == every for index, limit in enumerate((1, 4, 100)))
    assert [ask["run"] for page in pages(hosts[0].http, "asks", limit=4) for ask in page["asks"]] == asking
    assert listed(hosts[0].http, q="N-1", limit=1) == [name for name in every if "n-1" in name]
    counts = hosts[1].http.get("/counts").json()
    assert (sum(counts["runs"].values()), counts["runs"]["asking"], counts["asks"]) == (12, 6, 6)
    assert "missing" not in hosts[0].http.get("/runs").json()

    hosts[2].kill()
    rest = sorted(owned[0] + owned[1])
    assert listed(hosts[0].http, limit=3) == rest
    for route in ("/runs", "/asks", "/held", "/counts"):
        assert [peer["index"] for peer in hosts[0].http.get(route).json()["missing"]] == [2]
    shown = cli("status", hosts[0].address, "--token-file", hosts.token_file)
    assert shown.returncode == 1 and "Host 2" in shown.stderr
    assert [line.split()[0] for line in shown.stdout.splitlines()[1:]] == rest

    async def walk():
        async with HostClient(hosts[1].address, TOKEN) as client:
            seen, standing, described = [], await client.peers(), await client.openapi()
            jsonschema.validate(
                standing,
                described["paths"]["/peers"]["get"]["responses"]["200"]["content"]["application/json"]["schema"],
            )
            with pytest.raises(UnavailableError, match="Host 2"):
                async for run in client.iter_runs(page_size=3):
                    seen.append(run["name"])
            return seen, standing["confirmed"]

    assert asyncio.run(walk()) == (rest, True)


def test_a_peer_that_is_down_costs_only_its_own_runs_also_after_a_restart_of_the_others(hosts):
    hosts.start(3)
    hosts[2].kill()
    hosts[0].stop()
    hosts.start(3, only=[0])
    (first,), (second,), (third,) = (names(of3=index) for index in range(3))
    assert submit(hosts[1].http, first).is_success and submit(hosts[0].http, second).is_success
    for reply in (
        submit(hosts[0].http, third),
        hosts[1].http.put(f"/runs/{third}"),
        hosts[0].http.get(f"/runs/{third}"),
    ):
        assert refusal(reply) == (503, "UNAVAILABLE") and "Host 2" in reply.text and reply.headers["retry-after"]
    assert hosts[0].http.get("/health").status_code == 200 and hosts.places() == {first: [0], second: [1]}
    hosts.start(3, only=[2])
    assert submit(hosts[0].http, third).is_success


def test_a_peer_that_freezes_is_taken_for_down(hosts):
    hosts.start(2)
    (name,) = names(of2=1)
    assert submit(hosts[0].http, name).is_success
    os.kill(hosts[1].pid, signal.SIGSTOP)
    try:
        reply = submit(hosts[0].http, name, wait=True)
        assert refusal(reply) == (503, "UNAVAILABLE") and "no sign of life" in reply.text
    finally:
        os.kill(hosts[1].pid, signal.SIGCONT)
    assert submit(hosts[0].http, name, wait=True).json()["answer"]["text"] == "v1: hello"


def test_a_host_that_stops_sends_away_the_clients_that_wait_through_it(hosts, runs):
    hosts.start(2)
    (name,) = names(of2=1)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(submit, hosts[0].http, name, "gate slow", wait=True)
        runs.reached("slow")
        assert hosts[0].stop() == 0 and refusal(waiting.result()) == (503, "UNAVAILABLE")
    runs.open_gate("slow")
    assert submit(hosts[1].http, name, "gate slow", wait=True).json()["turn"]["state"] == "done"


def test_a_run_is_forked_from_another_host_with_its_history_and_files(hosts):
    http = hosts.start(2)[0].http
    (fork, second), (source, deleted, unknown) = names(2, of2=0), names(3, of2=1)
    assert submit(http, source, "first", wait=True).is_success and submit(http, source, "ask", id="open").is_success
    work, data = hosts.root(1) / "runs" / source / "work", os.urandom(3_000_000)
    (work / "données").write_bytes(data)
    (work / "link").symlink_to("/nowhere/at/all")
    for _ in range(2):
        assert http.put(f"/runs/{fork}", json={"from": source}).json()["name"] == fork
    copied = hosts.root(0) / "runs" / fork / "work"
    assert (copied / "données").read_bytes() == data and os.readlink(copied / "link") == "/nowhere/at/all"
    assert refusal(submit(http, fork, "other")) == (422, "MISMATCH")
    states = [http.get(f"/runs/{name}/request?id=open").json()["turn"]["state"] for name in (source, fork)]
    assert states == ["waiting", "aborted"] and "door.restored" not in http.get(f"/runs/{fork}/entries").text

    assert http.put(f"/runs/{deleted}").is_success and http.delete(f"/runs/{deleted}").is_success
    assert [http.put(f"/runs/{second}", json={"from": name}).status_code for name in (unknown, deleted)] == [404, 410]
    hosts[1].kill()
    assert refusal(http.put(f"/runs/{second}", json={"from": source})) == (503, "UNAVAILABLE")
    assert hosts.places() == {source: [1], fork: [0]}
    assert not [path for index in (0, 1) for path in (hosts.root(index) / "transit").iterdir()]


async def test_a_program_runs_a_set_on_unix_sockets_and_reads_its_held_turns(hosts, runs):
    app = (
        runs.app("async def turn(t):\n    os._exit(1)\napp = App(hook=Turns(turn, replay=False))").root / "test_app.py"
    )
    peers = [f"unix:{runs.root}/{index}.sock" for index in (0, 1)]
    first, second = (
        local_host(hosts.root(index), f"{app}:app", listen=url, token_file=hosts.token_file, peers=peers, index=index)
        for index, url in enumerate(peers)
    )
    every = sorted(names(2, of2=0) + names(of2=1))
    async with first, second:
        for name in every:
            assert (await first.run(name).submit("hello", request_id="a/b", wait=True))["turn"]["state"] == "held"
        assert [turn["run"] async for turn in second.client.iter_held(page_size=1)] == every
    assert hosts.places() == {name: [owner_of(name, 2)] for name in every}
