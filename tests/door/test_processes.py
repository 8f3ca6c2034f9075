"""The door of a real process: kills, signals, failing disks and memory."""

import contextlib
import itertools
import os
import random
import resource
import socket
import sys
from pathlib import Path

import pytest

from pidd_serve import door_took
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from tests.door.puppet import connect, head, outcome, posted, read_reply, runs_of, said, statuses
from tests.support import until

HOOK = """
    from pidd_serve import door_took

    class Hook:
        harness = "mine"
        task = None

        async def submit(self, input, ctx):
            note("called", f"{input.request_id} {door_took(ctx.run.dir, input.request_id)}")
            if input.text.startswith("hang"):
                await gate("hang")
            if input.text == "hang":
                await ctx.run.append("note", "x" * 100_000)
            if input.text == "work":
                self.task = asyncio.create_task(self.work(ctx))
            return True

        async def work(self, ctx):
            ctx.emit({"type": "run_start", "inputs": []})
            ctx.emit({"type": "message_update", "changes": [{"type": "text_delta", "delta": "Half"}]})
            await gate("work")

        async def abort(self, ctx):
            return "aborted" if self.task and self.task.cancel() else "idle"

        async def close(self):
            note("closed")

        def busy(self):
            return bool(self.task and not self.task.done())

    app = App(Hook())
"""

# Streams a megabyte for each byte that the test puts in a pipe, so that a healthy reader can set the pace.
FLOOD = """
    async def turn(t):
        with await asyncio.to_thread(open, HERE / "pace", "rb", 0) as pace:
            while await asyncio.to_thread(pace.read, 1):
                for _ in range(10):
                    t.stream("x" * 100_000)
                    await asyncio.sleep(0)
        return "Done."

    app = App(Turns(turn, replay=False))
"""


def stalled_reader(door):
    client = connect(door)
    client.sendall(head("GET", "/events"))
    assert client.recv(12) == b"HTTP/1.1 200"
    return client


def flood(runs, stream, megabytes):
    with open(runs.root / "pace", "wb", buffering=0) as pace:
        for _ in range(megabytes):
            pace.write(b".")
            assert [len(stream.until("message_update")["changes"].pop()["delta"]) for _ in range(10)] == [100_000] * 10


def test_a_reply_that_was_lost_is_given_again_after_a_restart(runs):
    runs.app("""
        async def turn(t):
            note("turns")
            return f"Answer of process {os.getpid()}."

        app = App(Turns(turn, replay=True))
    """)
    first = runs.start()
    with connect(first) as client:
        client.sendall(posted("/submit", {"requestId": "r1", "content": "hello", "wait": True}))
        assert client.recv(1)
    first.kill()
    assert runs.start().turn("r1", "hello")["answer"]["text"] == f"Answer of process {first.pid}."
    assert len(runs.data("door.input")) == len(runs.notes("turns")) == 1


def test_a_turn_that_answers_after_its_abort_stays_aborted(runs):
    runs.app("""
        async def turn(t):
            try:
                await gate("working")
            except asyncio.CancelledError:
                await gate("cancelled")
            note("returned")
            return "Too late."

        app = App(Turns(turn, replay=True))
    """)
    door = runs.start("--abort-timeout", "60")
    door.submit("r1")
    runs.reached("working")
    assert door.post("/abort").json() == {"result": "aborted"}
    runs.open_gate("cancelled")
    runs.reached("returned")
    reply = door.turn("r1")
    assert (reply["turn"]["state"], "answer" in reply, door.stop()) == ("aborted", False, 0)
    assert runs.start().turn("r1") == {**reply, "generation": 2}
    assert "Too late." not in str(runs.entries())


def test_after_a_kill_a_dispatch_is_unknown_for_good_and_an_open_turn_is_held(runs):
    door = runs.app(HOOK).start()
    door.submit("r1", "work")
    with connect(door) as client:
        client.sendall(posted("/submit", {"requestId": "r2", "content": "hang"}))
        runs.reached("hang")
        until(
            lambda: read_store(Layout(runs.dir), lambda reads: reads.partial_pieces()), "the partial answer is stored"
        )
        door.kill()
    assert door_took(runs.dir, "r2") == "ADMITTED"

    door = runs.start()
    assert statuses(runs, "r2") == ["ADMITTED", "UNKNOWN"]
    assert outcome(door.submit("r2", "hang")) == (504, "UNKNOWN", "UNKNOWN")
    turn = door.turn("r1", "work")["turn"]
    assert (turn["state"], turn["reason"], turn["processLoss"]["retryEligible"]) == ("held", "process_lost", False)
    assert runs.messages() == [{**said("Half"), "stopReason": "aborted"}]
    assert (len(runs.notes("called")), door.status()["busy"]) == (2, {"kind": "idle"})


def test_a_drain_refuses_new_input_and_answers_the_turn_that_finishes_in_time(runs, later):
    door = runs.app(HOOK).start("--drain-timeout", "60")
    stream, reply = door.events(), later(door.turn, "r1", "work")
    runs.reached("work")
    door.process.terminate()
    # Until the signal is seen, this one is refused as busy, and so is never stored.
    until(lambda: outcome(door.submit("r2", whenBusy="reject")) == (503, "PARKING", None))
    runs.open_gate("work")
    assert (reply.result()["turn"], door.wait(), runs.notes("closed")) == ({"state": "done"}, 0, [""])
    assert (stream.until_end(), runs_of(stream)) == ("parking", ["start r1", "end r1"])
    assert (statuses(runs, "r2"), runs.data("door.turn")) == ([], [])


@pytest.mark.skipif(sys.platform != "linux", reason="prlimit is Linux's")
@pytest.mark.parametrize("content", ["hang", "hang and write nothing"], ids=["the hook's", "the outcome's"])
def test_a_commit_that_fails_during_dispatch_is_answered_unknown(runs, later, content):
    door = runs.app(HOOK).start()
    reply = later(door.submit, "r1", content)
    runs.reached("hang")
    size = (runs.dir / "store" / "run.sqlite-wal").stat().st_size
    resource.prlimit(door.pid, resource.RLIMIT_FSIZE, (size, size))
    runs.open_gate("hang")
    assert (outcome(reply.result()), door.wait()) == ((504, "UNKNOWN", "UNKNOWN"), 75)
    assert (runs.notes("closed"), "Traceback" in door.log()) == ([""], False)
    assert outcome(runs.start().submit("r1", content)) == (504, "UNKNOWN", "UNKNOWN")


def test_a_reader_that_has_stopped_reading_does_not_hold_up_a_stop(runs):
    os.mkfifo(runs.root / "pace")
    door = runs.app(FLOOD).start()
    live = door.events()
    with stalled_reader(door):
        door.submit("r1")
        flood(runs, live, 12)  # More than the kernel holds, and less than cuts a reader off.
        live.until("run_end")
        assert (door.stop(), live.until_end()) == (0, "parking")
    assert "Traceback" not in door.log()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_fifty_stalled_readers_are_cut_off_and_cost_no_memory_and_a_healthy_one_misses_nothing(runs):
    def peak_mb():
        return int(Path(f"/proc/{door.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000

    os.mkfifo(runs.root / "pace")
    door = runs.app(FLOOD).start()
    healthy = door.events()
    with contextlib.ExitStack() as stack:
        stalled = [stack.enter_context(stalled_reader(door)) for _ in range(50)]
        for client in stalled[::2]:
            client.shutdown(socket.SHUT_WR)
        before = peak_mb()
        door.submit("r1")
        flood(runs, healthy, 100)
        # Holding the stream once would take 100 MB, and a lag's worth for each reader 400.
        assert peak_mb() - before < 80
        for client in stalled:
            received = bytearray()
            with contextlib.suppress(ConnectionResetError):
                while data := client.recv(2**20):
                    received += data
            assert len(received) < 30_000_000
    assert healthy.until("run_end")["requestId"] == "r1"


@pytest.mark.parametrize("kills", [5, pytest.param(100, marks=[pytest.mark.soak, pytest.mark.timeout(900)])])
def test_killed_again_and_again_under_load_it_loses_nothing_and_repeats_nothing(runs, later, kills):
    chance, numbers = random.Random(kills), itertools.count()
    replies, unanswered = {}, []

    def load(door):
        with contextlib.suppress(OSError, IndexError, ValueError), connect(door) as client:
            reader = client.makefile("rb")
            while True:
                id = retry.pop() if retry else f"r{next(numbers)}"
                unanswered.append(id)
                client.sendall(posted("/submit", {"requestId": id, "content": f"content of {id}"}))
                replies[id] = read_reply(reader)[1]["status"]
                unanswered.remove(id)

    runs.app(HOOK)
    for _ in range(kills):
        door = runs.start()
        retry, unanswered = unanswered, []
        enough = len(replies) + chance.randint(20, 150)
        clients = [later(load, door) for _ in range(8)]
        until(lambda enough=enough: len(replies) >= enough)
        door.kill()
        for client in clients:
            client.result()
        unanswered += retry

    door = runs.start()
    admitted = [(data["requestId"], data["content"]) for data in runs.data("door.input")]
    settled = {data["requestId"]: data["status"] for data in runs.data("door.status")}
    calls = [line.split() for line in runs.notes("called")]
    called = {id for id, _ in calls}
    assert sorted(admitted) == sorted((id, f"content of {id}") for id in settled)
    assert replies.items() <= settled.items() and set(settled.values()) <= {"ACCEPTED", "UNKNOWN"}
    assert (len(calls), {status for _, status in calls}) == (len(called), {"ADMITTED"})
    assert {id for id, status in settled.items() if status == "ACCEPTED"} <= called <= settled.keys()
