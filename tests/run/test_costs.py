"""Speed is guarded by counting: syncs, imports and query plans. Times are measured in bench/."""

import asyncio
import contextlib
import json
import re
import sqlite3

import httpx
import pytest

from bench.apps import AcceptsAtOnce
from pidd_serve import App, Turns, create_asgi_app, door_entries, read_run_status
from pidd_serve.store import schema


async def nothing():
    return None


async def turn(t):
    await t.history(10)
    await t.steers()
    for n, verb in enumerate(t.text.split()):
        if verb == "ask":
            await t.ask("ask", "Go on?")
        else:
            await getattr(t, verb)(f"n{n}", nothing)
    t.stream("ok")
    return "ok"


@pytest.fixture
def trace(monkeypatch):
    """Every statement that SQLite runs, on any connection."""
    statements, connect = [], sqlite3.connect

    def traced(*args, **options):
        db = connect(*args, **options)
        db.set_trace_callback(statements.append)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    monkeypatch.setattr("pidd_serve.door.provisional.PARTIAL_ANSWER_SAVE_INTERVAL_S", 3600)
    return statements


@contextlib.asynccontextmanager
async def client_of(dir, hook):
    door = create_asgi_app(dir, App(hook))
    async with door, httpx.AsyncClient(transport=httpx.ASGITransport(door), base_url="http://localhost") as client:
        yield client


async def submit(client, request_id, content="", **fields):
    reply = await client.post("/submit", json={"requestId": request_id, "content": content, **fields})
    assert reply.status_code == 200, reply.text


@pytest.mark.parametrize(
    ("content", "syncs"), [("", 2), ("step", 3), ("step step step", 5), ("effect", 4), ("effect effect", 6)]
)
async def test_a_turn_costs_two_syncs_a_step_one_and_an_effect_two(tmp_path, trace, content, syncs):
    async with client_of(tmp_path, Turns(turn, replay=True)) as client:
        trace.clear()
        await submit(client, "r1", content, wait=True)
        assert trace.count("COMMIT") == syncs


async def test_queued_turns_cost_one_sync_each(tmp_path, trace):
    async with client_of(tmp_path, Turns(turn, replay=True)) as client:
        trace.clear()
        await asyncio.gather(*(submit(client, f"r{n}", wait=True) for n in range(20)))
        assert trace.count("COMMIT") == 21


async def test_submits_share_their_two_syncs_and_a_duplicate_costs_none(tmp_path, trace):
    async with client_of(tmp_path, AcceptsAtOnce()) as client:
        for syncs in (2, 0):
            trace.clear()
            await asyncio.gather(*(submit(client, f"r{n}") for n in range(20)))
            assert trace.count("COMMIT") == syncs


async def test_no_query_scans_a_table_that_grows_with_history(tmp_path, trace):
    dir = tmp_path / "run"
    for generation in (1, 2):
        async with client_of(dir, Turns(turn, replay=True)) as client:
            await submit(client, f"timer{generation}", "effect", wait=True, answers=False, asks=["a"], parks=["b"])
            await submit(client, f"r{generation}", "step ask")
            while not (asks := (await client.get("/status")).json()["asks"]):
                await asyncio.sleep(0.001)
            read_run_status(dir)
            await client.post("/answer", json={"id": asks[0]["id"], "answer": 1})
            await submit(client, f"r{generation}", "step ask", wait=True)
            for path in ("/entries?limit=5", "/request?id=r1"):
                assert (await client.get(path)).status_code == 200
            await client.post("/abort")
    assert door_entries(dir, "r1")

    queries = {each for each in trace if re.match(r"\s*(SELECT|UPDATE|DELETE|WITH)", each)}
    assert len(queries) > 30
    schema.create(tmp_path / "empty")
    with contextlib.closing(sqlite3.connect(tmp_path / "empty")) as db:
        plans = {(step[3], query) for query in queries for step in db.execute(f"EXPLAIN QUERY PLAN {query}")}
    scans = {
        (step, query)
        for step, query in plans
        if re.match(r"SCAN (entries|requests|steps|asks|parks?)\b", step)
        and not re.search("INDEX (open|held)_", step)  # These hold only what is open or held now.
        and not re.fullmatch(r"SELECT 1 FROM \w+ LIMIT 1", query)
    }
    assert scans == set()


def test_a_wake_that_answers_a_turn_imports_no_library_that_it_does_not_use(runs):
    runs.app("""
        import json

        async def turn(t):
            return json.dumps(sorted(sys.modules))

        app = App(Turns(turn, replay=True))
    """)
    door = runs.start()
    door.status()
    modules = json.loads(door.turn("r1")["answer"]["text"])
    libraries = {name.partition(".")[0] for name in modules}
    assert libraries >= {"uvicorn", "aiosqlite"}
    assert libraries.isdisjoint(
        {"acp", "anyio", "httpx", "mcp", "pydantic", "pydantic_ai", "httpx_sse", "sse_starlette", "starlette"}
    )
    assert not [name for name in modules if re.match(r"pidd_serve\.(client|harnesses\.|http\.(agui|console))", name)]
