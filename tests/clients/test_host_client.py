"""`HostClient` and `local_host`."""

import asyncio
import base64
import json
import os
import subprocess
import sys
import time

import httpx
import jwt
import pytest

from pidd_serve import (
    AppError,
    BadRequestError,
    DeployFailedError,
    DoorClient,
    ForbiddenError,
    GoneError,
    HeldError,
    HostClient,
    NotFoundError,
    UnauthorizedError,
    UnavailableError,
    UnreachableError,
    UsageError,
    local_host,
    make_token,
)
from pidd_serve.access.grants import SCOPES
from pidd_serve.http.routes import ROUTES
from pidd_serve.run.root import Root
from tests.host.hosts import DESK, NO_PARKS, QUICK_PARKS, Host
from tests.support import until
from tests.support.instances import clean_env

pytestmark = pytest.mark.slow


def desk(runs, **options):
    runs.app(DESK)
    return local_host(runs.root / "root", f"{runs.root}/test_app.py:app", **options)


async def said(door, text):
    return (await door.submit(text, wait=True))["answer"]["text"]


async def until_asked(door, text="ask"):
    async for event in door.stream(text):
        if event["type"] == "asks":
            return event["asks"][0]


@pytest.mark.parametrize("unix", [False, True])
async def test_runs_are_created_forked_listed_and_deleted(runs, unix):
    async with desk(runs, **({"listen": f"unix:{runs.root}/root/host.sock"} if unix else {})) as local:
        host = local.client
        assert await host.health() == {"status": "ok"} and "/runs" in (await host.openapi())["paths"]
        async with host.run("ada@example.com") as ada:  # Closing it leaves the host's connections alone.
            assert isinstance(ada, DoorClient) and await said(ada, "hi") == "v1: hi"
        assert (await host.create("bob"))["state"] == (await host.create("bob"))["state"] == "idle"
        await host.create("copy", from_run="ada@example.com")
        assert await host.run("copy").entries() == await ada.entries()
        asks = {name: await until_asked(host.run(name)) for name in ("bob", "dan", "eve")}

        page = await host.runs(limit=2)
        assert [run["name"] for run in page["runs"]] == ["ada@example.com", "bob"]
        assert (await host.runs(after=page["next"], limit=1))["runs"][0]["name"] == "copy"
        assert len([run async for run in host.iter_runs(page_size=2)]) == 5
        assert [run["name"] async for run in host.iter_runs(state="asking", page_size=1)] == list(asks)
        listed = [ask async for ask in host.iter_asks(page_size=2)]
        assert listed == [{"run": name, **ask} for name, ask in asks.items()] == (await host.asks())["asks"]
        assert (await host.info("dan"))["asks"] == 1 and 'pidd_runs{state="asking"} 3' in await host.metrics()

        assert await host.delete("bob") == await host.delete("bob") == {"name": "bob", "result": "deleted"}
        for call in (host.info("bob"), said(host.run("bob"), "late"), anext(host.run("bob").events())):
            with pytest.raises(GoneError):
                await call
        await host.create("bob")
        assert await host.run("bob").entries() == []

        nobody = host.run("nobody")
        for call in (host.info("nobody"), host.delete("nobody"), nobody.status(), nobody.wait("r")):
            with pytest.raises(NotFoundError):
                await call
        for name in ("", "..", "a/../dan", "dan?x", "dan\n", "x" * 129, None):
            with pytest.raises(BadRequestError, match="name"):
                host.run(name)
            with pytest.raises(BadRequestError, match="name"):
                await host.delete(name)
    assert sorted(os.listdir(local.root / "runs")) == ["ada@example.com", "bob", "copy", "dan", "eve"]
    with pytest.raises(UnreachableError):
        async with HostClient(local.address, token=local.token) as late:
            await late.health()


async def test_a_stream_creates_its_run_and_gives_each_entry_of_the_first_turn_once(runs):
    async with desk(runs) as host:
        turn = host.run("ada").stream("hello")
        entries = [event["entry"] async for event in turn if "entry" in event]
        assert entries == await host.run("ada").entries() and turn.reply["answer"]["text"] == "v1: hello"


async def test_a_failed_deploy_names_the_turns_that_it_would_hold(runs):
    async with desk(runs) as local:
        await until_asked(local.run("ada"))
        runs.app(DESK.replace('"go", "Go?"', '"renamed", "Go?"').replace("v1", "v2"))
        with pytest.raises(DeployFailedError) as failed:
            await local.client.deploy()
        assert [turn["run"] for turn in failed.value.held] == ["ada"]
        assert await said(local.run("bob"), "hi") == "v1: hi"
        assert (await local.client.deploy(force=True))["result"] == "deployed"
        assert await said(local.run("bob"), "hi") == "v2: hi"


async def test_a_client_of_the_directory_follows_its_host_to_another_port(runs):
    first = Host(runs.app(DESK), *QUICK_PARKS)
    retried = asyncio.Event()
    async with HostClient(first.root, on_retry=lambda error: retried.set()) as host:
        ask = await until_asked(host.run("ada"))
        waiting = asyncio.create_task(host.run("ada").wait(ask["requestId"]))
        first.process.kill()
        await retried.wait()
        await asyncio.to_thread(Host, runs)
        await host.run("ada").answer(ask["id"], "yes")
        assert (await waiting)["answer"]["text"] == "yes"
        with pytest.raises(UnauthorizedError):  # An empty token is not the directory's.
            await host.run("ada", "").status()


async def test_what_took_over_a_dead_hosts_address_gets_neither_input_nor_token(runs):
    dead = Host(runs)
    dead.process.kill()
    other = runs.start("--listen", dead.address.removeprefix("http://"))
    heard = []
    async with DoorClient(dead.root / "runs/ada", retry_for=0) as door:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(UnreachableError, match="pidd-serve host"):
            send = httpx.AsyncClient.send
            patch.setattr("pidd_serve.client.transport._OPEN_WAIT_S", 0)
            patch.setattr(
                httpx.AsyncClient, "send", lambda *args, **kw: heard.append(kw["request"]) or send(*args, **kw)
            )
            await door.submit("secret")
    assert [(each.method, "authorization" in each.headers) for each in heard] == [("GET", False)] and other.stop() == 0


async def test_a_local_host_that_cannot_start_says_why(runs):
    root = runs.root / "root"
    runs.app("raise RuntimeError('no database')")
    for options, kind, words in [
        ({"app": f"{runs.root}/test_app.py:app"}, AppError, "no database"),
        ({"max_lives": 3}, UsageError, "max-lives"),
        ({"max_live": 0}, UsageError, "--max-live"),
        ({"id": "ada"}, UsageError, "--id"),
    ]:
        with pytest.raises(kind, match=words):
            await local_host(root, **options).start()
    (token_file := runs.root / "secret").write_text("first\nsecond\n")
    token_file.chmod(0o600)
    async with local_host(root, token_file=token_file, max_live=3) as host:
        # A call that blocks this program does not hold the host up.
        metrics = httpx.get(f"{host.address}/metrics", headers={"Authorization": "Bearer second"}, trust_env=False)
        assert host.token == "first" and "pidd_max_live_instances 3" in metrics.text
        with pytest.raises(HeldError):
            await local_host(root).start()


def test_a_local_host_drains_when_its_program_is_killed(runs):
    program = """
import asyncio, os, sys
from pidd_serve import local_host

async def main():
    async with local_host(sys.argv[1]) as host:
        await host.run("ada").submit("hi", wait=True)
        os.kill(os.getpid(), 9)

asyncio.run(main())
"""
    assert subprocess.run([sys.executable, "-c", program, runs.root / "root"], env=clean_env()).returncode == -9
    until(lambda: not Root(runs.root / "root").announced().alive, "the host has stopped")


# Who may use each of the host's own routes, beside the root token. Only the last takes a token for one run.
OWN_ROUTES = {
    ("GET", "/runs"): {"read", "approve"},
    ("GET", "/asks"): {"read", "approve"},
    ("GET", "/metrics"): {"read", "approve", "monitor"},
    ("GET", "/openapi.json"): {"read", "approve"},
    ("POST", "/deploy"): set(),
    ("PUT", "/runs/ada"): set(),
    ("DELETE", "/runs/ada"): set(),
    ("GET", "/runs/ada"): {"read", "approve"},
}
READERS = {"chat", "read", "approve"}
DOOR_ROUTES = {
    "/submit": {"chat"},
    "/abort": {"chat", "approve"},
    "/answer": {"chat", "approve"},
    "/resume": {"approve"},
    "/signal": {"signal"},
    "/prune": set(),
    "/schedules": {"read", "approve"},
    "/schedules/{id}": set(),
    "/status": READERS,
    "/request": READERS,
    "/entries": READERS,
    "/events": READERS,
    "/ag-ui": {"chat"},
    "/openapi.json": {"read", "approve"},
    "/metrics": {"read", "approve", "monitor"},
}


async def test_every_route_with_every_kind_of_token(runs):
    host = Host(runs.app(DESK), *NO_PARKS)
    host.run("ada").turn("r1")
    host.process.stop()
    host = Host(runs, *NO_PARKS)
    assert {*DOOR_ROUTES, "/", "/files/{path}", "/letters"} == set(ROUTES)  # Only a host writes letters.
    routes = OWN_ROUTES | {
        (ROUTES[path].method, f"/runs/ada{path.format(id='daily')}"): who for path, who in DOOR_ROUTES.items()
    }
    del host.http.headers["Authorization"]

    def status(method, path, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        body = {"requestId": "r2", "content": "hi"} if path.endswith("submit") else {}
        with host.http.stream(method, path, headers=headers, json=None if method == "GET" else body) as reply:
            return reply.status_code

    def unsigned(part):
        return base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")

    claims = {"run": "*", "scope": " ".join(SCOPES), "exp": int(time.time()) + 3600}
    bad_tokens = [
        None,
        host.token[:-1],
        jwt.encode({**claims, "exp": 1}, host.token),
        jwt.encode({"run": "*", "scope": claims["scope"]}, host.token),
        jwt.encode(claims, "another key " * 4),
        f"{unsigned({'alg': 'none', 'typ': 'JWT'})}.{unsigned(claims)}.",
    ]
    allowed = []
    for (method, path), who in routes.items():
        for each in (path, path.replace("ada", "new")):
            assert [status(method, each, token) for token in bad_tokens] == [401] * len(bad_tokens), each
            for other in ("bob", "ad", "ADA", "ada*"):
                assert status(method, each, make_token(host.token, run=other, scope=SCOPES)) == 403, (each, other)
        for scope in SCOPES:
            for run in ("ada", "*"):
                token = make_token(host.token, run=run, scope=scope)
                if scope in who and (run == "*" or "/ada" in path):
                    allowed.append((method, path, token))
                else:
                    assert status(method, path, token) == 403, (method, path, scope, run)
    for path in ("/health", "/", "/runs/ada/", "/runs/new/"):
        assert status("GET", path, None) == 200
    assert host.opened() == ["ada"] and os.listdir(host.root / "runs") == ["ada"]  # Nothing was woken or created.
    for method, path, token in allowed:
        assert status(method, path, token) in (200, 400), (method, path)

    async with HostClient(host.address, token=make_token(host.token, run="ada", scope="chat")) as client:
        assert await said(client.run("ada"), "hi") == "v1: hi"
        for call in (client.runs(), client.run("bob").submit("hi"), client.delete("ada")):
            with pytest.raises(ForbiddenError):
                await call
        (host.root / "runs/ada").rename(host.root / "away")
        host.process.stop()
    async with HostClient(Host(runs).root, retry_for=0) as client:
        with pytest.raises(UnavailableError, match="has gone"):
            await client.run("ada").submit("hi")
