"""`--model` as a process, against a provider that is strict or that fails. The other tests serve it from a thread."""

import time

import pytest

from tests.harnesses.support import answer, ending, start
from tests.model.given import CHAT, bash, pid_in
from tests.support import is_alive

pytestmark = pytest.mark.real


def test_odd_text_an_aborted_call_a_far_retry_and_a_small_context_each_leave_the_next_turn_working(runs, provider):
    door = start(runs, "--model", CHAT, "--tools", "bash", "--approve", "never")
    door.turn("odd", "a\0b\ud800c")
    assert runs.data("door.input")[0]["content"] == runs.messages()[0]["content"] == "a\0b\ud800c"
    assert answer(door, "after-odd", "one") == "got: one"

    door.submit("cut", bash("echo ran >>runs; echo $$ >pid; sleep 600"))
    pid = pid_in(runs.dir / "work/pid")
    assert door.post("/abort").json() == {"result": "aborted"}
    assert answer(door, "after-cut", "two") == "got: two"
    assert (is_alive(pid), (runs.dir / "work/runs").read_text()) == (False, "ran\n")
    assert not any(request.refused for request in provider.requests)

    provider.scripts = [f"status 429 {16 * 86400}"]
    state, _, message = ending(door, "limited", "three")
    day = time.strftime("%Y-%m-%d", time.gmtime(runs.entries("door.turn")[-1]["at"] / 1000 + 16 * 86400))
    assert (state, day in message) == ("failed", True)
    assert [turn["state"] for turn in runs.data("door.turn", "limited")] == ["queued", "running", "failed"]
    assert door.post("/resume", requestId="limited").status_code == 200
    assert answer(door, "limited", "three") == "got: three"

    for number in range(12):
        answer(door, f"filler-{number}", f"{number} ".ljust(1000, "."))
    provider.max_bytes = 20_000
    assert answer(door, "summarised", "four") == "got: four"
    assert sum(request.is_summary and not request.refused for request in provider.requests) == 1
    assert ending(door, "oversized", "x" * 30_000)[:2] == ("failed", "context_overflow")
    assert answer(door, "after-oversized", "five") == "got: five"


def test_a_stream_that_is_cut_in_a_call_or_only_pings_is_a_transient_failure_and_the_call_never_runs(runs, provider):
    door = start(runs, "--model", CHAT, "--tools", "files", "--silence-timeout", "3")
    for number, script in enumerate(
        ('half write {"path": "f", "cont', 'half write {"path": "f", "content": ""}', "pings")
    ):
        door.submit(f"r{number}", script)
        turn = door.until_state(f"r{number}", "waiting", "failed", "done")
        assert (turn["state"], turn["reason"], turn["lane"]) == ("waiting", "transient_failure", "transient_failure")
        assert ("silent" in turn["message"]) == (script == "pings")
        door.post("/abort")
    assert not (runs.dir / "work/f").exists() and not runs.entries("door.effect")
