"""Answers that stream for seconds from a real process, and so are stored in several pieces."""

import pytest

from pidd_serve.protocol.wire import text_of
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from tests.support import until

pytestmark = pytest.mark.real

# It counts aloud, with an entry after every tenth number, until it finds the gate of its generation open.
COUNTING = """
    async def turn(t):
        number = 0
        while not (HERE / f"{t.run.generation}.open").exists() or number < 10:
            t.stream(f"{number} ")
            number += 1
            if number % 10 == 0:
                await t.run.append("count", number)
            await asyncio.sleep(0.005)

    app = App(Turns(turn, replay=REPLAY))
"""


def start_counting(runs, replay=True):
    return runs.app(COUNTING.replace("REPLAY", str(replay))).start()


def until_saved(runs, times):
    """The half answer is saved once a second."""
    query = "SELECT count(*) FROM half"
    until(lambda: read_store(Layout(runs.dir), lambda reads: reads._db.execute(query).fetchone()[0]) >= times)


def counts_from_zero(text):
    return bool(text) and text == "".join(f"{number} " for number in range(text.count(" ")))


@pytest.mark.parametrize(("replay", "state"), [(True, "done"), (False, "held")])
def test_a_kill_three_seconds_in_keeps_what_was_saved_and_the_queue_goes_on(runs, replay, state):
    door = start_counting(runs, replay)
    door.submit("r1")
    door.submit("r2")
    until_saved(runs, 2)
    seen = text_of(door.events().snapshot["generation"]["message"]["content"])
    until_saved(runs, 4)
    door.kill()
    runs.open_gate("2")
    door = runs.start()
    assert counts_from_zero(door.turn("r2")["answer"]["text"])
    cut = runs.messages()[1]
    half = text_of(cut["content"])
    assert (cut["stopReason"], counts_from_zero(half), half.startswith(seen)) == ("aborted", True, True)
    assert (door.request("r1")["turn"]["state"], door.status()["busy"]) == (state, {"kind": "idle"})


def test_a_reader_that_reconnects_in_mid_answer_and_after_a_kill_gets_each_entry_once_and_the_whole_text(runs):
    def rejoin(earlier):
        """Leave, miss more entries than the tail holds, and come back."""
        earlier.close()
        until(lambda: runs.entries()[-1]["id"] > earlier.entries()[-1]["id"] + 10)
        return door.events({"Last-Event-ID": earlier.last_id}, tail=10)

    def text(stream):
        return text_of(stream.snapshot["generation"]["message"]["content"]) + stream.text()

    door = start_counting(runs)
    first = door.events(tail=10)
    door.submit("r1")
    first.until("message_update")
    second = rejoin(first)
    until_saved(runs, 1)
    second.until("message_update")
    door.kill()
    assert counts_from_zero(text(second))

    door = runs.start()
    third = rejoin(second)
    third.until("message_update")
    fourth = rejoin(third)
    runs.open_gate("2")
    fourth.until("run_end", requestId="r1")
    assert text(fourth) == door.turn("r1")["answer"]["text"] and counts_from_zero(text(fourth))
    assert [entry for stream in (first, second, third, fourth) for entry in stream.entries()] == runs.entries()


def test_a_megabyte_in_ten_byte_deltas_over_many_saves_grows_the_store_by_a_few(runs):
    def size():
        return sum(path.stat().st_size for path in (runs.dir / "store").iterdir())

    door = runs.app("""
        async def turn(t):
            for number in range(100_000):
                t.stream("0123456789")
                if number % 200 == 0:
                    await asyncio.sleep(0.01)

        app = App(Turns(turn, replay=True))
    """).start()
    before = size()
    assert door.turn("r1")["answer"]["text"] == "0123456789" * 100_000
    assert size() - before < 8_000_000  # With its log, which still holds the pieces.
    assert (door.stop(), size() - before < 3_000_000) == (0, True)
