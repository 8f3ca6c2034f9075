"""What the door makes of a plain hook's turns: `wait`, run events, aborts and half answers."""

import asyncio
import random
import re

import pytest

from tests.door.puppet import END, START, Puppet, delta, outcome, runs_of, said
from tests.support import until


def caught_up(door, stream):
    """Read everything that the door has published so far, and return the run events."""
    stream.until("entry_appended", entry=door.append("mark"))
    return runs_of(stream)


class Tidy(Puppet):
    """Ends its run when it is aborted, as a `finally` would: with no state."""

    async def abort(self, ctx):
        ctx.emit(END)
        return await super().abort(ctx)


def test_wait_answers_when_the_hook_is_idle_and_a_retry_gets_the_same(serve, later):
    door = serve()
    reply = later(door.turn, "r1", "work")
    door.emit(START, via="r1")
    entry = door.say("All done.")
    door.emit(END, via="r1")
    door.until_state("r1", "done")
    assert not reply.done()
    door.hook.working = False
    assert (reply.result()["turn"], reply.result()["answer"]) == (
        {"state": "done"},
        {"entry": entry["id"], "text": "All done."},
    )
    door.stop()
    assert serve().turn("r1", "work") == {**reply.result(), "generation": 2}


def test_wait_needs_no_run_events_and_no_turn_gets_the_answer_of_another(door, later):
    door.say("From before.")
    assert "answer" not in door.turn("instant")
    door.submit("r1", "work")
    door.say("First.")
    door.submit("r2", "work")
    door.submit("r3", "work", whenBusy="steer")
    door.say("Second.")
    replies = [later(door.turn, id, "work") for id in ("r1", "r2", "r3")]
    door.hook.working = False
    assert [reply.result().get("answer", {}).get("text") for reply in replies] == [None, "Second.", "Second."]
    assert [reply.result()["turn"] for reply in replies] == [{"state": "done"}] * 3


def test_wait_gives_the_refusal_when_there_is_no_turn(door):
    assert outcome(door.submit("r1", "raise", wait=True)) == (500, "FAILED", "FAILED")
    assert outcome(door.submit("r2", "refuse", wait=True)) == (409, "BUSY", "REJECTED_BUSY")


def test_a_hook_that_runs_its_queue_with_one_context_has_each_run_named(door):
    stream = door.events()
    for id in ("r1", "r2", "r3"):
        door.submit(id, "work")
    door.emit(START)
    door.say("First.")
    door.emit(END, START, END, START, {**END, "state": "failed"})
    assert caught_up(door, stream) == ["start r1", "end r1", "start r2", "end r2", "start r3", "end r3 failed"]
    records = [door.request(id) for id in ("r1", "r2", "r3")]
    assert [(each["turn"]["state"], "answer" in each) for each in records] == [
        ("done", True),
        ("done", False),
        ("failed", False),
    ]


def test_a_new_start_ends_the_open_run_whose_own_end_then_ends_nothing(door):
    stream = door.events()
    for id in ("r1", "r2"):
        door.submit(id, "work")
        door.emit(START, via=id)
    door.emit(END, via="r1")
    assert caught_up(door, stream) == ["start r1", "end r1", "start r2"]
    assert door.status()["turn"] == {"requestId": "r2", "state": "running"}
    door.emit(END, END, via="r2")
    assert caught_up(door, stream)[3:] == ["end r2"]


def test_runs_that_belong_to_no_input_are_paired_too(door):
    stream = door.events()
    door.emit(END, START, START, END, END, {**START, "requestId": "mine"})
    door.stop()
    assert stream.until_end() == "parking"
    assert runs_of(stream) == ["start", "end", "start", "end", "start mine", "end mine"]


@pytest.mark.parametrize("via", ["r1", None])
def test_a_submit_that_raises_ends_the_run_that_it_started(door, later, via):
    stream = door.events()
    reply = later(door.submit, "r1", "hang")
    door.hook.context("r1")
    door.emit(START, via=via)
    door.hook.finish("r1", ValueError())
    assert reply.result().status_code == 500
    assert stream.until("run_end")["state"] == "failed"


def test_a_submit_that_raises_leaves_the_run_of_another_input_open(door):
    stream = door.events()
    door.submit("r1", "work")
    door.emit(START, via="r1")
    door.submit("r2", "raise")
    assert caught_up(door, stream) == ["start r1"]


@pytest.mark.parametrize("hook", [Puppet, Tidy])
def test_an_abort_ends_the_run_and_the_queue_and_leaves_the_half_answer(runs, serve, later, hook):
    door = serve(hook())
    stream = door.events()
    assert door.http.post("/abort").json() == {"result": "idle"}
    reply = later(door.turn, "r1", "work")
    door.emit(START, delta("Half"), via="r1")
    door.submit("r2")
    assert door.post("/abort").json() == {"result": "aborted"}
    assert runs.messages() == [{**said("Half"), "stopReason": "aborted"}]
    assert reply.result()["turn"] == door.request("r2")["turn"] == {"state": "aborted"}
    assert caught_up(door, stream) == ["start r1", "end r1 aborted"]
    assert door.turn("r3")["turn"] == {"state": "done"}


@pytest.mark.parametrize(("result", "state"), [("aborted", "aborted"), ("idle", "done")])
def test_a_hook_that_is_still_busy_after_its_abort_is_taken_at_its_word(serve, result, state):
    class Hook(Puppet):
        async def abort(self, ctx):
            return result

    door = serve(Hook())
    door.submit("r1", "work")
    door.emit(START, via="r1")
    assert door.post("/abort").json() == {"result": result}
    assert door.request("r1")["turn"] == {"state": "running"}
    door.hook.working = False
    assert door.turn("r1", "work")["turn"] == {"state": state}


def test_an_abort_that_overruns_or_raises_is_reported_and_the_door_goes_on(serve):
    class Hook(Puppet):
        async def abort(self, ctx):
            if self.working:
                raise OSError("cannot stop")
            await ctx.signal.wait()
            self.calls.append("given up")

    door = serve(Hook(), abort_timeout=0.05)
    assert outcome(door.post("/abort"))[:2] == (504, "UNKNOWN")
    until(lambda: "given up" in door.hook.calls)
    door.submit("r1", "work")
    reply = door.post("/abort")
    assert (outcome(reply)[:2], "cannot stop" in reply.json()["message"]) == ((500, "FAILED"), True)


def test_what_needs_turns_is_refused(door):
    door.submit("r1", "work")
    assert outcome(door.post("/abort", requestId="r1"))[:2] == (409, "CONFLICT")
    assert outcome(door.post("/resume", requestId="r1"))[:2] == (409, "CONFLICT")
    assert outcome(door.post("/answer", id="ask-1", answer=None))[:2] == (404, "NOT_FOUND")
    assert door.hook.working


@pytest.mark.parametrize("hook", [Puppet, Tidy])
def test_a_drain_holds_open_turns_and_keeps_the_half_answer(runs, serve, later, hook):
    door = serve(hook())
    stream = door.events()
    reply = later(door.submit, "r1", "work", wait=True)
    door.emit(START, delta("Half"), via="r1")
    door.submit("r2")
    door.stop()
    assert (outcome(reply.result()), reply.result().headers["retry-after"]) == ((503, "PARKING", None), "1")
    assert door.hook.calls == ["open", "abort drain", "close"]
    assert (stream.until_end(), runs_of(stream)) == ("parking", ["start r1", "end r1 held"])
    assert (stream.entries(), runs.messages()) == (runs.entries(), [{**said("Half"), "stopReason": "aborted"}])
    held = {"state": "held", "reason": "server_shutdown_interrupted"}
    assert runs.data("door.turn") == [{"requestId": "r1", **held}, {"requestId": "r2", **held}]
    assert (runs.record()["wakeAt"], serve().turn("r1", "work")["turn"]) == (None, held)


def test_a_turn_that_starts_after_the_hook_looked_idle_is_held_too(runs, door):
    door.submit("r1")
    door.hook.working = True
    door.emit(START, via="r1")
    door.stop()
    assert [turn["state"] for turn in runs.data("door.turn", "r1")] == ["held"]


def test_a_turn_that_starts_after_the_hook_looked_idle_is_counted_once(door):
    door.submit("r1")
    door.hook.working = True
    door.emit(START, via="r1")
    door.say("Late.")
    door.emit(END, via="r1")
    door.hook.working = False
    assert door.turn("r1")["answer"]["text"] == "Late."
    assert 'pidd_turns_total{state="done"} 1\n' in door.http.get("/metrics").text


def test_a_call_that_returns_during_the_stop_leaves_no_turn_open(runs, serve, later):
    class Hook(Puppet):
        async def close(self):
            self.working = True
            self.finish("r1", True)
            while len(await self.ctx.run.entries(kind="door.status")) < 2:
                await asyncio.sleep(0.001)

    door = serve(Hook())
    reply = later(door.submit, "r1", "hang")
    door.hook.context("r1")
    door.stop()
    assert reply.result().status_code in (200, 504)
    assert [turn["reason"] for turn in runs.data("door.turn")] == ["server_shutdown_interrupted"]


def test_deltas_that_no_message_followed_are_not_part_of_the_next_answer(door):
    door.submit("r1", "work")
    door.emit(delta("Stale"))
    door.hook.working = False
    door.turn("r1", "work")
    door.emit(delta("Fresh"))
    assert door.events().snapshot["generation"] == {"message": said("Fresh")}


@pytest.mark.parametrize("seed", range(5))
def test_whatever_a_hook_emits_its_runs_are_paired_and_no_turn_is_left_open(runs, serve, seed):
    chance, door = random.Random(seed), serve()
    streams, ids = [door.events()], []
    for number in range(80):
        move, some_id = chance.randrange(10), lambda: chance.choice([None, *ids[-3:]])
        if move < 2:
            ids.append(f"r{number}")
            door.submit(ids[-1], chance.choice(["work", "work", "take", "raise", "refuse"]))
        elif move < 7:
            event = chance.choice([START, START, END, {**END, "state": "failed"}, delta("x")])
            door.emit({**event, "requestId": chance.choice([None, some_id()])}, via=some_id())
        elif move == 7:
            door.say("An answer.") if number % 2 else streams.append(door.events())
        elif move == 8:
            door.hook.working = not door.hook.working
        else:
            door.post("/abort")
    assert door.stop() is None
    for stream in streams:
        assert (stream.until_end(), stream.entries()) == ("parking", runs.entries())
        # A reader that joins during a run sees its end first.
        assert re.fullmatch("e?(se)*", "".join(event[0] for event in runs_of(stream)))
    door = serve()
    turns = [door.request(id).get("turn", {}) for id in ids]
    assert [turn for turn in turns if turn.get("state") == "running" or "processLoss" in turn] == []
