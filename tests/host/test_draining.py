import signal
import time

import pytest

from pidd_serve.limits import FIRST_BYTE_GRACE_S
from pidd_serve.util import clock
from tests.host.apps import ERRANDS, PATIENT
from tests.host.sockets import Caller, call
from tests.support import is_alive, until

pytestmark = pytest.mark.slow

FEW_DESCRIPTORS = ["sh", "-c", 'ulimit -n 128; exec "$@"', "sh"]


def begin_drain(instance, number=signal.SIGTERM):
    """Returns the first refusal. A probe that comes before the signal is refused as busy, and leaves nothing."""
    instance.process.send_signal(number)

    def refused():
        reply = instance.submit("probe", whenBusy="reject")
        return reply if reply.status_code != 409 else None

    return until(refused, "the drain has begun")


def states(runs, request_id):
    return [turn["state"] for turn in runs.data("door.turn", request_id)]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_drain_finishes_the_running_turn_and_starts_no_other(runs, number):
    instance = runs.app(ERRANDS).start("--drain-timeout", "300")
    stream = instance.events()
    waiter = Caller(instance.address).send("/submit", requestId="running", content="gate g", wait=True)
    runs.reached("g")
    next_waiter = Caller(instance.address).send("/submit", requestId="next", content="hello", wait=True)
    until(lambda: instance.status()["queued"])

    refusal = begin_drain(instance, number)
    assert (refusal.status_code, refusal.json()["error"]) == (503, "PARKING") and refusal.headers["Retry-After"]
    runs.open_gate("g")

    assert waiter.reply()[1]["answer"]["text"] == "gate in 1"
    assert next_waiter.reply()[1]["error"] == "PARKING"
    assert stream.until_end() == "parking"
    assert instance.wait() == 0
    assert states(runs, "next") == ["queued"] and states(runs, "probe") == []
    record = runs.record()
    assert (record["status"], record["holder"]) == ("sleeping", None) and record["wakeAt"] <= clock.now_ms()


@pytest.mark.parametrize("timeout, signals", [("0.1", 1), ("300", 2)], ids=["time-out", "second signal"])
def test_a_turn_that_outlasts_the_drain_is_interrupted_and_its_children_killed(runs, timeout, signals):
    instance = runs.app(ERRANDS).start("--drain-timeout", timeout)
    instance.submit("long", "block")
    child = int(runs.reached("block")[0])
    instance.submit("next")
    if signals == 2:
        begin_drain(instance)
    assert instance.stop() == 0
    assert not is_alive(child)
    turn = runs.data("door.turn", "long")[-1]
    assert (turn["state"], turn["reason"], turn["lane"]) == ("waiting", "server_shutdown_interrupted", "server_restart")
    assert states(runs, "next") == ["queued"]
    assert runs.record()["wakeAt"] <= clock.now_ms()


def test_a_draining_turn_leaves_its_next_effect_to_the_next_instance(runs):
    instance = runs.app(ERRANDS).start("--drain-timeout", "300")
    instance.submit("order", "pay g")
    runs.reached("g")
    begin_drain(instance)
    runs.open_gate("g")
    assert instance.wait() == 0
    assert runs.notes("paid") == []
    runs.start().until_state("order", "done")
    assert runs.notes("paid") == ["2"] and len(runs.notes("g")) == 1


def test_a_waiting_turn_is_not_interrupted_by_a_drain_or_a_crash(runs):
    instance = runs.app(ERRANDS).start("--drain-timeout", "300")
    instance.submit("asker", "ask")
    ask = instance.until_ask()
    assert instance.stop() == 0
    assert runs.record()["wakeAt"] is None
    runs.start().kill()
    instance = runs.start()
    assert instance.status()["asks"] == [ask]
    instance.post("/answer", id=ask["id"], answer="yes")
    instance.until_state("asker", "done")
    assert not any("reason" in turn or turn.get("serverRestarts") for turn in runs.data("door.turn"))


@pytest.mark.parametrize("what", ["loop", "interpreter"])
def test_a_stop_is_bounded_when_user_code_blocks(runs, what):
    instance = runs.app(ERRANDS).start("--drain-timeout", "0.05", "--abort-timeout", "0.05")
    Caller(instance.address).send("/submit", requestId="stuck", content=f"block {what}").socket.close()
    child = int(runs.reached("block")[0])
    assert instance.stop() == 75
    until(lambda: not is_alive(child))
    assert instance.log().count("blocks the event loop") == 1 and "Traceback" not in instance.log()


def test_a_plain_hook_is_aborted_then_closed_then_loses_its_children(runs):
    instance = runs.app("""
        class Hook:
            harness, child = "plain", None
            async def submit(self, input, ctx):
                self.child = subprocess.Popen(["sleep", "300"], start_new_session=True)
                ctx.adopt(self.child.pid)
                ctx.emit({"type": "run_start"})
                note("child", self.child.pid)
                return True
            async def abort(self, ctx):
                note("stage", f"abort for {ctx.stopping}")
                await asyncio.sleep(300)
            async def close(self):
                note("stage", f"close with child {self.child.poll()}")
            def busy(self):
                return self.child is not None
        app = App(hook=Hook())
    """).start("--drain-timeout", "0.05", "--abort-timeout", "0.2")
    instance.submit("one")
    assert instance.stop() == 0
    assert runs.notes("stage") == ["abort for drain", "close with child None"]
    assert not is_alive(int(runs.notes("child")[0]))
    turn = runs.data("door.turn", "one")[-1]
    assert (turn["state"], turn["reason"]) == ("held", "server_shutdown_interrupted")


def test_a_stop_does_not_wait_for_an_open_that_hangs(runs):
    instance = runs.app("""
        async def turn(t): ...
        app = App(hook=Turns(turn, replay=True), on_open=lambda run: gate("never"))
    """).spawn("--drain-timeout", "0.05")
    runs.reached("never")
    assert instance.stop() == 0
    assert runs.record()["holder"] is None


def test_on_an_inherited_socket_new_connections_wait_for_the_next_instance(runs, held):
    runs.app(ERRANDS)
    first = held.start("--drain-timeout", "300")
    first.submit("running", "gate g")
    runs.reached("g")
    begin_drain(first)
    first.status()  # The stop is now at least one turn of the event loop old.
    late = Caller(held.address).send("/submit", requestId="late", content="hello", wait=True)
    runs.open_gate("g")
    assert first.wait() == 0
    held.spawn()
    assert late.reply()[1]["answer"]["text"] == "hello in 2"
    assert call(held.address, "/request?id=running")[1]["answer"]["text"] == "gate in 1"


def test_a_stopping_instance_answers_a_connection_that_it_had_accepted(runs, held):
    runs.app(PATIENT + ERRANDS)
    instance = held.start()
    quiet = Caller(held.address)
    instance.status()  # Connections are accepted in order.
    time.sleep(FIRST_BYTE_GRACE_S)  # Its grace counts from the stop, however old it is by then.
    instance.process.terminate()
    until(lambda: runs.record()["holder"] is None)
    status, body = quiet.send("/submit", requestId="late", content="hello").reply()
    assert (status, body["error"]) == (503, "PARKING")
    assert instance.wait() == 0


def test_an_app_that_has_leaked_every_descriptor_still_loses_its_children(runs):
    instance = runs.app("""
        async def turn(t):
            child = subprocess.Popen(["sleep", "300"], start_new_session=True)
            t.adopt(child.pid)
            note("child", child.pid)
            try:
                while True:
                    os.open(os.devnull, os.O_RDONLY)
            except OSError as error:
                return error.strerror
        app = App(hook=Turns(turn, replay=True))
    """).start(wrapper=FEW_DESCRIPTORS)
    assert instance.turn("leak")["answer"]["text"] == "Too many open files"
    assert instance.stop() == 0 and not is_alive(int(runs.notes("child")[0]))


def test_a_crowd_of_idle_clients_leaves_descriptors_for_turns_and_the_stop(runs):
    instance = runs.app(ERRANDS).start("--drain-timeout", "0", wrapper=FEW_DESCRIPTORS)
    instance.status()
    crowd = [Caller(instance.address) for _ in range(150)]
    until(lambda: "cannot accept" in instance.log())
    instance.submit("long", "block")
    child = int(runs.reached("block")[0])
    assert instance.stop() == 0 and not is_alive(child)
    for caller in crowd:
        caller.socket.close()
