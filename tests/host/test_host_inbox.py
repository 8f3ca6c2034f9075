"""The routes that the host's page reads: held turns, counts, and a filter on names."""

import asyncio

import pytest

from pidd_serve import HostClient, make_token
from tests.host.hosts import QUICK_PARKS, Host, refusal

pytestmark = pytest.mark.slow

APP = """
async def turn(t):
    if t.text == "ask":
        await t.ask("go", "Go?")
    if t.text.startswith("hold") and not (HERE / "mended.open").exists():
        raise EffectInterrupted("pay")

async def on_open(run):
    note("opened", run.id)

app = App(hook=Turns(turn, replay=True), on_open=on_open)
"""


def test_held_turns_counts_and_names_come_from_the_index(runs):
    host = Host(runs.app(APP), *QUICK_PARKS)
    host.run("Ada_1").turn("a/b", "hold " + "x" * 300)
    host.run("Ada_1").turn("c", "hold")
    host.run("adam").turn("r", "hold")
    host.run("bob").submit("r", "ask")
    host.run("bob").until_ask()
    host.until_parked()
    opened = host.opened()

    async def read():
        async with HostClient(host.address, token=host.token) as client:
            return [turn async for turn in client.iter_held(page_size=1)], await client.counts()

    held, counts = asyncio.run(read())
    assert [(turn["run"], turn["requestId"]) for turn in held] == [("Ada_1", "a/b"), ("Ada_1", "c"), ("adam", "r")]
    assert (held[0]["reason"], held[0]["input"]) == ("effect_interrupted", "hold " + "x" * 195)
    assert held[2]["entry"] == host.entries("adam")[-1]["id"]
    none = dict.fromkeys(("broken", "working", "sleeping", "failed", "idle"), 0)
    assert counts == {"runs": {**none, "held": 2, "asking": 1}, "asks": 1, "held": 3}
    found = {part: list(host.listed(q=part)) for part in ("aDA", "_", "%", "\0", "é")}
    assert found == {"aDA": ["Ada_1", "adam"], "_": ["Ada_1"], "%": [], "\0": [], "é": []}
    assert host.listed(q="ada", state="asking") == {} and host.opened() == opened

    for route in ("/held", "/counts"):
        one_run = {"Authorization": f"Bearer {make_token(host.token, run='adam', scope='read')}"}
        assert refusal(host.http.get(route, headers=one_run)) == (403, "FORBIDDEN")

    runs.open_gate("mended")
    host.run("adam").post("/resume", requestId="r")
    host.http.delete("/runs/Ada_1")
    assert host.get("/held") == {"held": [], "next": None}


def test_a_request_that_names_another_run_is_refused(runs):
    door = runs.start(dir=runs.root / "café")
    body = {"requestId": "r", "content": "hello"}
    assert refusal(door.http.post("/submit", json=body, headers={"Pidd-Run": "other"})) == (409, "CONFLICT")
    assert door.http.get("/request?id=r").status_code == 404
    assert door.http.post("/submit", json=body, headers={"Pidd-Run": "caf%C3%A9"}).status_code == 200


def test_a_store_keeps_its_tag_and_another_of_the_same_id_refuses_it(runs):
    first = runs.start()
    aimed = {"Pidd-Store": first.http.get("/status").headers["Pidd-Store"]}
    first.stop()
    (runs.root / "elsewhere").mkdir()
    same, other = runs.start(), runs.start(dir=runs.root / "elsewhere" / runs.dir.name)
    body = {"requestId": "r", "content": "hello"}
    assert refusal(other.http.post("/submit", json=body, headers=aimed)) == (409, "CONFLICT")
    assert same.http.post("/submit", json=body, headers=aimed).status_code == 200


def test_a_requests_input_is_found_by_its_id(runs):
    door = runs.start()
    for name in "abc":
        door.turn(name, f"from {name}")
    for name, found in (("b", ["from b"]), ("unknown", []), ("é", []), ("", [])):
        page = door.http.get("/entries", params={"input": name}).json()
        assert [entry["data"]["content"] for entry in page.pop("entries")] == found and page == {}
