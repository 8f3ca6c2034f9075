"""`/events`, and the other routes that only read."""

import asyncio
import random
import shutil

import httpx
import pytest

from pidd_serve import App, Turns
from pidd_serve.door import feed
from pidd_serve.http import streams
from pidd_serve.limits import CHUNK_BYTES, DEFAULT_PAGE_ENTRIES
from tests.door.puppet import END, START, Puppet, delta, outcome, runs_of, said
from tests.support import HANG_S, Stream, until


def seeded(count, size=1):
    async def seed(run):
        await asyncio.gather(*(run.append("note", "x" * size) for _ in range(count)))

    return App(Puppet(), seed=seed)


def ids(entries):
    return [entry["id"] for entry in entries]


def test_a_stream_is_a_snapshot_then_batches_in_commit_order_then_an_end(runs, door):
    old = door.append("note", {"n": 1})
    stream = door.events()
    assert stream.snapshot == {"type": "snapshot", "entries": [old], "inbox": [], "asks": []}
    headers = stream.response.headers
    assert (headers["content-type"].split(";")[0], headers["x-accel-buffering"]) == ("text/event-stream", "no")
    tool = [{"type": f"tool_execution_{n}", "toolCallId": "c", "toolName": "ls"} for n in ("start", "update", "end")]
    question = {"role": "user", "content": "Well?"}
    door.submit("r1", "work")
    door.emit(START, {"type": "message_start", "message": question}, via="r1")
    door.say(question)
    door.emit(*tool, delta("Hm", "thinking_delta"), delta("Yes", index=1))
    door.say("Yes")
    door.emit(END)
    door.stop()

    assert (stream.until_end(), stream.last_id) == ("parking", None)
    _, admitted, accepted, asked, answered = runs.entries()
    assert stream.events == [
        {"type": "entry_appended", "entry": admitted},
        {"type": "entry_appended", "entry": accepted},
        {**START, "requestId": "r1"},
        {"type": "message_start", "message": question},
        {"type": "message_end", "entry": asked},
        *tool,
        {"type": "message_start", "message": {"role": "assistant", "content": []}},
        delta("Hm", "thinking_delta"),
        delta("Yes", index=1),
        {"type": "message_end", "entry": answered},
        {**END, "requestId": "r1"},
    ]


def test_a_snapshot_in_mid_answer_has_the_run_and_the_half_answer(door):
    door.submit("r1", "work")
    door.emit(START, delta("One "), delta("two "), via="r1")
    stream = door.events(tail=0)
    assert (stream.snapshot["run"], stream.snapshot["generation"]) == ({"inputs": []}, {"message": said("One two ")})
    door.emit(delta("three"))
    door.stop()
    assert (stream.until_end(), stream.text(), runs_of(stream)) == ("parking", "three", ["end r1 held"])


def test_status_and_the_snapshot_show_the_queue_and_the_asks(serve):
    async def turn(t):
        return await t.ask("sure", "Sure?")

    door = serve(Turns(turn, replay=True, harness="asker"))
    idle = {"run": "run", "generation": 1, "status": "running", "harness": "asker", "held": [], "wakeAt": None}
    assert door.status() == {**idle, "busy": {"kind": "idle"}, "queued": 0, "asks": []}
    door.submit("r1")
    ask = door.until_ask()
    door.until_state("r1", "waiting")
    door.submit("r2")
    status, snapshot = door.status(), door.events().snapshot
    assert status.pop("turn").items() >= {"requestId": "r1", "state": "waiting"}.items()
    assert status == {**idle, "busy": {"kind": "busy"}, "queued": 1, "asks": [ask]}
    assert snapshot["asks"] == [{"id": ask["id"], "requestId": "r1", "question": "Sure?"}]
    assert snapshot["inbox"] == [{"requestId": "r2", "whenBusy": "followUp"}]
    assert outcome(door.submit("r3", answers=False, parks=["door.ask"])) == (409, "WAITING", "REJECTED_WAITING")


def test_readers_that_join_while_entries_are_written_miss_and_repeat_nothing(runs, serve):
    door = serve(seeded(30, CHUNK_BYTES // 10))
    stop, chance = False, random.Random(1)

    async def write():
        while not stop:
            await asyncio.gather(*(door.run.append("note", 0) for _ in range(chance.randint(1, 3))))
            await asyncio.sleep(0.001)

    writer = door.call(lambda: asyncio.create_task(write()))
    readers = [door.events() for _ in range(8)]
    stop = True
    until(writer.done)
    door.stop()
    for reader in readers:
        assert (reader.until_end(), reader.entries()) == ("parking", runs.entries())


def test_cursors_give_a_window_and_resume_across_generations(serve):
    door = serve(seeded(10))
    plain = door.events({"Last-Event-ID": "nonsense"})
    assert (len(plain.snapshot["entries"]), plain.snapshot.keys() & {"before", "after"}) == (10, set())
    for cursor, shown, mark in (
        ({"tail": 3}, [8, 9, 10], {"before": 8}),
        ({"tail": 99}, [*range(1, 11)], {"before": 1}),
        ({"after": 7}, [8, 9, 10], {"after": 7}),
        ({"after": 10}, [], {"after": 10}),
    ):
        stream = door.events(**cursor)
        assert (ids(stream.entries()), stream.last_id) == (shown, "10")
        assert stream.snapshot.items() >= mark.items()
    stream.until("entry_appended", entry=door.append("note"))
    door.append("missed")
    door.stop()

    door = serve()
    for cursor in ({"tail": 3}, {"after": 0}):
        resumed = door.events({"Last-Event-ID": stream.last_id}, **cursor)
        assert (ids(resumed.entries()), resumed.snapshot["after"]) == ([12], 11)
    assert ids(door.events({"Last-Event-ID": ""}, tail=2).entries()) == [11, 12]


def test_a_malformed_or_future_cursor_is_refused(door):
    door.append("note")
    queries = ["after=2", "after=-1", "after=x", "after=", "tail=1.5", "tail=٣", "tail=1&after=0", "tail=1&tail=2"]
    for query in [*queries, "after=" + "9" * 5000]:
        assert outcome(door.http.get(f"/events?{query}"))[:2] == (400, "BAD_REQUEST"), query
    for cursor in ("2", "x"):
        assert door.http.get("/events?tail=1", headers={"Last-Event-ID": cursor}).status_code == 400


def test_entries_come_in_pages_oldest_first(runs, serve):
    total = DEFAULT_PAGE_ENTRIES + 5
    door = serve(seeded(total, CHUNK_BYTES // 50))

    def page(**query):
        return door.http.get("/entries", params=query).json()["entries"]

    assert page() == runs.entries()[5:]
    assert page(after=0, limit=10**17) == runs.entries()
    assert ids(page(limit=2)) == [total - 1, total]
    assert ids(page(after=3, limit=2)) == ids(page(before=6, limit=2)) == ids(page(after=3, before=6)) == [4, 5]
    assert page(after=total) == page(after=10**9) == page(before=0) == page(after=5, before=2) == []
    for name, value in (("limit", 0), ("after", -1), ("before", "x")):
        reply = door.http.get("/entries", params={name: value})
        assert (reply.status_code, name in reply.json()["message"]) == (400, True)


def test_any_request_id_can_be_looked_up(door):
    everything = "".join(map(chr, range(33, 127)))
    for id in (everything, "a+b"):
        assert door.submit(id).json() == door.request(id)
    assert door.http.get("/request?id=a+b").json()["requestId"] == "a+b"
    assert outcome(door.http.get("/request?id=never"))[:2] == (404, "NOT_FOUND")
    assert [door.http.get(f"/request{query}").status_code for query in ("", "?id=", "?id=%ff", "?id=%00")] == [400] * 4


def test_a_quiet_stream_gets_comment_lines(door, monkeypatch):
    monkeypatch.setattr(streams, "PING_INTERVAL_S", 0.01)
    with door.http.stream("GET", "/events") as response:
        lines = filter(None, response.iter_lines())
        assert [next(lines)[:6] for _ in range(4)] == ["event:", "data: ", ": ping", ": ping"]


def test_a_reader_that_falls_behind_is_told_so_and_can_resume(runs, door, monkeypatch):
    monkeypatch.setattr(feed, "MAX_READER_LAG_BYTES", 2**20)
    slow, healthy = door.events(after=0), door.events(after=0)
    door.emit(START)
    while len(door.hook.ctx._context.feed.readers) == 2:
        healthy.until("entry_appended", entry=door.append("note", "x" * 2**18))
    assert (slow.until_end(), runs_of(slow)) == ("lagging", ["start", "end"])
    resumed = door.events({"Last-Event-ID": slow.last_id}, after=0)
    assert slow.entries() + resumed.entries() == healthy.entries() == runs.entries()


def test_one_entry_larger_than_the_lag_bound_reaches_a_reader_that_keeps_up(door):
    stream = door.events()
    entry = door.append("note", "x" * (feed.MAX_READER_LAG_BYTES + 1))
    assert stream.until("entry_appended")["entry"] == entry


def test_readers_with_and_without_ids_get_small_and_large_frames_in_order(runs, door):
    readers = [door.events(), door.events(after=0), door.events(), door.events(tail=0)]
    for size in (1, 1, 2 * CHUNK_BYTES, 1):
        entry = door.append("note", "x" * size)
        for reader in readers:
            reader.until("entry_appended", entry=entry)
        assert [reader.last_id for reader in readers] == [None, str(entry["id"])] * 2
    assert [reader.entries() for reader in readers] == [runs.entries()] * 4


def test_a_reader_that_hangs_up_leaves_the_feed(door):
    door.events().close()
    assert door.http.head("/events").status_code == 200
    until(lambda: not door.hook.ctx._context.feed.readers)


@pytest.fixture
def halfway(serve, monkeypatch):
    """Begin a reply that is too long for the kernel's buffers, and leave it unread. Gives the door and the reply."""
    monkeypatch.setattr("pidd_serve.process.server._LAST_READ_S", HANG_S)
    monkeypatch.setattr("pidd_serve.process.server._LAST_REPLIES_S", HANG_S)

    def halfway(path):
        door = serve(seeded(100, CHUNK_BYTES))
        return door, door.http.send(door.http.build_request("GET", path), stream=True)

    return halfway


@pytest.mark.parametrize("reason", ["released", "fenced"])
def test_a_stop_in_the_middle_of_a_long_snapshot_finishes_it_and_ends_the_stream(runs, halfway, reason):
    door, response = halfway("/events")
    if reason == "fenced":
        (runs.dir / "owner.lock").unlink()
    door.call(door.run.release)
    until(lambda: door.run._store.closed)
    stream = Stream(response)
    assert (ids(stream.entries()), stream.until_end()) == ([*range(1, 101)], reason)


def test_a_snapshot_whose_store_is_replaced_says_that_it_is_incomplete_and_where_to_resume(runs, halfway):
    door, response = halfway("/events?after=0")
    shutil.copytree((runs.dir / "store").rename(runs.root / "moved"), runs.dir / "store")
    assert door.submit("r1").status_code == 503
    stream = Stream(response)
    assert (stream.snapshot["incomplete"], stream.until_end(), stream.events) == (True, "fenced", [])
    assert ids(stream.entries()) == [*range(1, int(stream.last_id) + 1)] and int(stream.last_id) < 100


def test_a_long_page_whose_store_is_deleted_is_visibly_unfinished(runs, halfway, caplog):
    door, response = halfway("/entries")
    shutil.rmtree(runs.dir / "store")
    assert door.submit("r1").status_code == 503
    with pytest.raises(httpx.TransportError):
        response.read()
    assert (door.wait().code, [record for record in caplog.records if record.exc_info]) == ("FENCED", [])
