"""Runs that earlier releases parked in mid-turn. If one of these fails, write a migration, and leave the run alone."""

import pytest

from pidd_serve.store.schema import FORMAT
from tests.proof.stored.make import APP, restore

DOOR_KINDS = {"door.input", "door.status", "door.turn", "door.effect", "door.ask"}


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_run_of_each_format_opens_and_finishes(runs, number):
    restore(f"format-{number}", runs.dir)
    door = runs.start(*APP)
    stored = door.http.get("/entries").json()["entries"]
    assert {entry["kind"] for entry in stored} == {*DOOR_KINDS, "pi.user", "pi.assistant", "pi.tool-result", "app.note"}
    assert stored[0]["data"] == {"text": "\0 \u2028 \ud800"}

    assert door.turn("done", "hello")["answer"]["text"] == "greet"
    assert door.submit("done", "other").status_code == 422
    assert door.turn("withdrawn", "hello")["turn"]["state"] == "aborted"
    assert door.submit("tick", answers=False, parks=["door.ask"]).json()["error"] == "WAITING"
    assert door.post("/resume", requestId="cut").status_code == 200

    assert door.post("/answer", id=door.until_ask()["id"], answer="two").status_code == 200
    answer = door.turn("parked", "everything")["answer"]
    assert answer["text"] == "Half, 4 remembered step effect one steered two last"
    assert door.turn("steer", "steered")["answer"] == answer
    assert door.turn("cut", "die")["turn"]["reason"] == "effect_interrupted"
    assert door.request("queued")["turn"] == {"state": "done"}
    assert (runs.dir / "work/calls.txt").read_text() == "parked last\nqueued greet\n", "stored work ran again"
    assert runs.entries()[: len(stored)] == stored
