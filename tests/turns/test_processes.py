"""Turns on real processes: kills, parks, deploys, streams and clocks."""

import time

import pytest

from pidd_serve.protocol.wire import text_of
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from tests.support import until
from tests.turns.scripted import MOVABLE_CLOCK, move_clock

pytestmark = pytest.mark.slow

# However late the test's first request is, the run does not park before the gate "sent" is open.
UP_UNTIL_SENT = 'on_open=lambda run: run.set_wake(time.time() * 1000), on_wake=lambda run: gate("sent")'


def test_an_effect_that_is_killed_midway_is_held_and_has_acted_once(runs):
    door = runs.app("""
        app = App(Turns(lambda t: t.effect("pay", gate, "pay"), replay=True))
    """).start()
    door.submit("r1")
    runs.reached("pay")
    door.kill()
    turn = runs.start().turn("r1")["turn"]
    assert (turn["state"], turn["reason"], len(runs.notes("pay"))) == ("held", "effect_interrupted", 1)
    assert [effect["phase"] for effect in runs.data("door.effect")] == ["started", "interrupted"]


@pytest.mark.parametrize(("replay", "state"), [(True, "done"), (False, "held")])
def test_a_kill_in_mid_answer_leaves_an_aborted_message_and_the_queue_goes_on(runs, replay, state):
    door = runs.app(f"""
        async def turn(t):
            t.stream("Half ")
            await gate("half")
            t.stream("and half.")

        app = App(Turns(turn, replay={replay}))
    """).start()
    door.submit("r1")
    door.submit("r2")
    until(lambda: read_store(Layout(runs.dir), lambda reads: reads.partial_pieces()), "the partial answer is stored")
    door.kill()
    runs.open_gate("half")
    door = runs.start()
    assert door.turn("r2")["answer"]["text"] == "Half and half."
    cut = runs.messages()[1]
    assert (text_of(cut["content"]), cut["stopReason"]) == ("Half ", "aborted")
    assert (door.request("r1")["turn"]["state"], door.status()["busy"]) == (state, {"kind": "idle"})


def test_a_run_does_not_park_while_a_step_runs_beside_a_sleep(runs):
    door = runs.app(f"""
        async def turn(t):
            try:
                await asyncio.gather(t.sleep("nap", 3600), t.step("silent", time.sleep, 1))
            finally:
                note("finally")

        app = App(Turns(turn, replay=True), {UP_UNTIL_SENT})
    """).start("--park-idle", "0.2", "--park-threshold", "0.2")
    door.submit("r1")
    door.submit("r2")
    runs.open_gate("sent")
    assert door.wait() == 0
    _, running, waiting = [entry for entry in runs.entries("door.turn") if entry["data"]["requestId"] == "r1"]
    assert (waiting["data"]["state"], waiting["at"] - running["at"] >= 1000) == ("waiting", True)
    assert (runs.record()["wakeAt"], len(runs.notes("finally"))) == (waiting["data"]["wakeAt"], 1)


def test_without_replay_a_wait_keeps_the_instance_up(runs):
    door = runs.app(f"""
        async def turn(t):
            await t.sleep("nap", 1)
            return "woke"

        app = App(Turns(turn, replay=False), {UP_UNTIL_SENT})
    """).start("--park-idle", "0.3", "--park-threshold", "0.05")
    door.submit("r1")
    runs.open_gate("sent")
    assert door.wait() == 0
    assert [turn["state"] for turn in runs.data("door.turn")] == ["queued", "running", "waiting", "running", "done"]


STUCK = """
    from pidd_serve.util import system

    async def turn(t):
        if t.text != "stuck":
            earlier = system.process(int((HERE / "stuck.notes").read_text()))
            return f"Overlaps: {earlier is not None and not earlier.zombie}"
        note("stuck", os.getpid())
        await t.step("stuck", time.sleep, 60)

    app = App(Turns(turn, replay=True))
"""


def test_an_abort_is_answered_before_the_abort_timeout_gives_up_on_a_stuck_thread(runs):
    door = runs.app(STUCK).start("--abort-timeout", "600")
    door.submit("r1", "stuck")
    door.submit("r2")
    runs.reached("stuck")
    assert door.post("/abort", requestId="r1").json() == {"result": "aborted"}
    assert [door.request(id)["turn"]["state"] for id in ("r1", "r2")] == ["aborted", "queued"]
    door.kill()


def test_a_stuck_thread_never_overlaps_the_next_turn(runs):
    door = runs.app(STUCK).start("--abort-timeout", "1", command="supervise")
    door.submit("r1", "stuck")
    door.submit("r2")
    runs.reached("stuck")
    assert door.post("/abort", requestId="r1").json() == {"result": "aborted"}
    until(lambda: runs.data("door.turn", "r2")[-1]["state"] == "done")
    assert text_of(runs.messages()[-1]["content"]) == "Overlaps: False"
    assert "still running a whole --abort-timeout" in door.log()
    assert runs.data("door.turn", "r1")[-1]["state"] == "aborted"


def test_a_stalled_thread_fails_its_turn_and_ends_the_instance(runs):
    door = runs.app("""
        app = App(Turns(lambda t: t.step("stuck", time.sleep, 60), replay=True))
    """).start("--abort-timeout", "0.2", "--stall-timeout", "0.2")
    door.submit("r1")
    assert (door.wait(), runs.data("door.turn")[-1]["reason"]) == (75, "stalled")


def test_a_stream_that_is_resumed_in_mid_answer_and_after_a_park_adds_up_to_the_final_text(runs):
    door = runs.app("""
        async def turn(t):
            t.stream("One. ")
            await t.step("two", gate, "two")
            t.stream("Two. ")
            t.stream(await t.ask("next", "What next?"))
            return "One. Two. Three."

        app = App(Turns(turn, replay=True))
    """).start()

    def half(stream):
        return text_of(stream.snapshot["generation"]["message"]["content"])

    first = door.events(tail=10)
    door.submit("r1")
    first.until("message_update")
    first.close()
    second = door.events({"Last-Event-ID": first.last_id}, tail=10)
    runs.open_gate("two")
    ask = door.until_ask()
    assert (door.stop(), second.until_end(), half(second) + second.text()) == (0, "parking", "One. Two. ")

    door = runs.start()
    third = door.events({"Last-Event-ID": second.last_id}, tail=10)
    assert third.snapshot["asks"] == [ask]
    door.post("/answer", id=ask["id"], answer="Three.")
    third.until("run_end", requestId="r1")
    assert half(third) + third.text() == door.turn("r1")["answer"]["text"] == "One. Two. Three."
    assert first.entries() + second.entries() + third.entries() == runs.entries()


def test_a_retry_after_of_sixteen_days_fails_at_once_and_can_be_resumed(runs):
    door = runs.app("""
        def call():
            if not (HERE / "quota.open").exists():
                raise TransientError("429 Too Many Requests.", retry_after=16 * 86400)
            return "answered"

        app = App(Turns(lambda t: t.step("call", call), replay=True))
    """).start()
    turn = door.turn("r1")["turn"]
    day = time.strftime("%Y-%m-%d", time.gmtime(runs.entries()[-1]["at"] / 1000 + 16 * 86400))
    assert (turn["state"], turn["reason"], day in turn["message"]) == ("failed", "transient_failure", True)
    runs.open_gate("quota")
    assert door.post("/resume", requestId="r1").status_code == 200
    assert door.turn("r1")["answer"]["text"] == "answered"
    assert door.post("/resume", requestId="r1").status_code == 409


def test_a_clock_that_jumps_a_day_causes_no_time_out_and_fires_a_deadline_once(runs):
    door = runs.app(f"""{MOVABLE_CLOCK}
    async def turn(t):
        for name in ("forward", "back"):
            await t.step(name, gate, name)
        await t.sleep("nap", 3600)
        await t.step("woke", gate, "woke")

    app = App(Turns(turn, replay=True))
    """).start("--stall-timeout", "600")
    door.submit("r1")
    for name, jump in (("forward", 86400), ("back", -86400)):
        runs.reached(name)
        move_clock(runs, jump)
        runs.open_gate(name)
    waiting = door.until_state("r1", "waiting")
    move_clock(runs, -86400)
    assert (door.request("r1")["turn"], runs.notes("woke")) == (waiting, [])
    move_clock(runs, 2 * 86400)
    runs.reached("woke")
    move_clock(runs, -86400)
    runs.open_gate("woke")
    door.until_state("r1", "done")
    assert [turn["state"] for turn in runs.data("door.turn")] == ["queued", "running", "waiting", "running", "done"]


DEPLOYED = """
    async def turn(t):
        await t.effect({effect!r}, note, "reserved")
        await t.ask("approve", "Pay?")
        return {answer!r}

    app = App(Turns(turn, replay=True))
"""


@pytest.mark.parametrize(
    ("effect", "end"), [("reserve", {"state": "done"}), ("renamed", {"state": "held", "reason": "code_changed"})]
)
def test_a_deploy_during_an_ask_goes_on_unless_it_renames_a_finished_effect(runs, effect, end):
    door = runs.app(DEPLOYED.format(effect="reserve", answer="old")).start("--park-threshold", "1")
    door.submit("r1")
    assert door.wait() == 0
    door = runs.app(DEPLOYED.format(effect=effect, answer="new")).start()
    assert door.post("/answer", id=door.until_ask()["id"], answer=True).status_code == 200
    reply = door.turn("r1")
    assert end.items() <= reply["turn"].items()
    assert (reply.get("answer", {"text": "new"})["text"], len(runs.notes("reserved"))) == ("new", 1)


def test_a_stream_shows_each_turn_between_its_start_and_its_end_and_the_harness_is_opened_and_closed_once(runs):
    door = runs.app("""
        class Agent:
            harness = "mine"

            async def open(self, run):
                note("life", "open")

            async def close(self):
                note("life", "close")

            async def __call__(self, t):
                t.emit({"type": "tool_execution_start", "toolCallId": "c1", "toolName": "ls"})
                await t.ask("go", "Go on?")
                t.think("Hm.")

        app = App(Turns(Agent(), replay=True))
    """).start()
    stream = door.events()
    for id, mode in (("r1", "followUp"), ("r2", "followUp"), ("r3", "steer")):
        door.submit(id, whenBusy=mode)
    ask = door.until_ask()
    assert [queued["requestId"] for queued in door.events().snapshot["inbox"]] == ["r3", "r2"]
    assert door.post("/answer", id=ask["id"], answer=True).status_code == 200
    stream.until("run_start", requestId="r3")
    stream.until("tool_execution_start")
    door.post("/abort")
    assert (door.status()["harness"], door.stop(), stream.until_end()) == ("mine", 0, "parking")
    shown = [event for event in stream.events if event["type"].startswith(("run_", "tool_", "message_update"))]
    assert [(event["type"], event.get("requestId"), event.get("state")) for event in shown] == [
        ("run_start", "r1", None),
        ("tool_execution_start", None, None),
        ("message_update", None, None),
        ("run_end", "r1", None),
        ("run_start", "r3", None),
        ("tool_execution_start", None, None),
        ("run_end", "r3", "aborted"),
    ]
    assert runs.notes("life") == ["open", "close"]
