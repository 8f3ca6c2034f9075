import socket
import time

import pytest

from pidd_serve.limits import FIRST_BYTE_GRACE_S
from pidd_serve.options import Options, park_seconds
from pidd_serve.util import clock
from tests.host.apps import ERRANDS, PATIENT
from tests.host.sockets import Caller, call, request_bytes

SOON = ("--park-idle", "0.05", "--park-threshold", "0.05")


def assert_stays_up(instance):
    """Several parking periods pass. No event marks that something has not happened."""
    time.sleep(0.4)
    assert instance.process.poll() is None and "stopped" not in instance.log()


def parked(runs, instance):
    assert instance.wait() == 0
    assert "reason=park" in instance.log()
    record = runs.record()
    assert record["holder"] is None
    return record["status"], record["wakeAt"]


def serve_one(held, text, *flags):
    """The request is in the queue before the instance starts, so that it cannot park first."""
    caller = Caller(held.address).send("/submit", requestId=text.replace(" ", "-"), content=text)
    instance = held.spawn(*flags)
    assert caller.reply()[0] == 200
    return instance


def test_parking_is_on_by_default_only_where_something_can_wake_the_run():
    for setting in (Options().park_idle, Options().park_threshold):
        assert park_seconds(setting, inherited=True) == 60
        assert park_seconds(setting, inherited=False) is None


def test_an_idle_run_parks_and_keeps_the_apps_deadline_and_status(runs, held):
    runs.app(ERRANDS)
    assert parked(runs, runs.spawn("--park-idle", "0")) == ("sleeping", None)
    before = clock.now_ms()
    status, wake_at = parked(runs, serve_one(held, "wake 3600", *SOON))
    assert status == "sleeping" and before <= wake_at - 3_600_000 <= clock.now_ms()
    assert parked(runs, serve_one(held, "status paused", *SOON)) == ("paused", wake_at)
    assert runs.notes("woken") == []


def test_a_long_sleep_parks_at_its_deadline_with_turns_queued_behind_it(runs, held):
    runs.app(ERRANDS)
    stream = Caller(held.address).send("/events")
    instance = held.start("--park-idle", "off", "--park-threshold", "5")
    instance.submit("long", "sleep 3600")
    instance.submit("behind")
    deadline = instance.until_state("long", "waiting")["wakeAt"]
    assert_stays_up(instance)
    stream.socket.close()
    assert parked(runs, instance) == ("sleeping", deadline)
    assert runs.data("door.turn", "behind")[-1]["state"] == "queued"


def test_a_wait_under_the_threshold_keeps_the_instance_up(runs, held):
    runs.app(ERRANDS)
    instance = serve_one(held, "sleep 0.6", "--park-idle", "0.05", "--park-threshold", "5")
    assert parked(runs, instance) == ("sleeping", None)
    assert runs.data("door.turn")[-1]["state"] == "done"


def test_an_ask_parks_with_no_deadline_unless_that_is_turned_off(runs, held):
    runs.app(ERRANDS)
    assert parked(runs, serve_one(held, "ask", *SOON)) == ("sleeping", None)
    instance = held.start("--park-idle", "0.05", "--park-threshold", "off")
    assert_stays_up(instance)
    assert instance.status()["asks"][0]["question"] == "Go?"


def test_work_and_open_requests_hold_off_a_park_and_an_idle_connection_does_not(runs, held):
    runs.app(ERRANDS)
    instance = serve_one(held, "gate g", *SOON)
    runs.reached("g")
    assert_stays_up(instance)

    slow, request = Caller(held.address), request_bytes("/submit", requestId="slow", content="hello")
    slow.socket.sendall(request[:-5])
    runs.open_gate("g")
    assert_stays_up(instance)

    with Caller(held.address).send("/status").socket as kept:
        assert kept.recv(4096).startswith(b"HTTP/1.1 200")
        slow.socket.sendall(request[-5:])
        assert slow.reply()[0] == 200
        assert parked(runs, instance) == ("sleeping", None)


def test_a_connection_that_never_speaks_delays_a_park_only_briefly(runs, held):
    with Caller(held.address).socket as silent:
        assert parked(runs, held.spawn(*SOON)) == ("sleeping", None)
        assert silent.recv(1) == b""


def test_a_connection_that_has_long_been_silent_still_gets_its_grace_when_a_park_is_due(runs, held):
    runs.app(PATIENT + ERRANDS)
    quiet = Caller(held.address)
    instance = serve_one(held, "gate g", *SOON)
    time.sleep(FIRST_BYTE_GRACE_S)
    runs.open_gate("g")
    assert_stays_up(instance)
    assert quiet.send("/submit", requestId="late", content="hello").reply()[0] == 200
    assert parked(runs, instance) == ("sleeping", None)


def test_an_instance_woken_by_a_scrape_alone_parks_at_once(runs, held):
    with Caller(held.address).send("/metrics").socket as scrape:
        instance = held.spawn("--park-idle", "3600")
        assert scrape.recv(4096).startswith(b"HTTP/1.1 200")
        assert parked(runs, instance) == ("sleeping", None)


def test_a_request_waits_while_the_run_opens(runs, held):
    runs.app("""
        async def turn(t): ...
        app = App(hook=Turns(turn, replay=True), on_open=lambda run: gate("open"))
    """)
    held.spawn()
    runs.reached("open")
    caller = Caller(held.address).send("/status")
    caller.socket.settimeout(0.2)
    with pytest.raises(TimeoutError):
        caller.socket.recv(1, socket.MSG_PEEK)
    caller.socket.settimeout(None)
    runs.open_gate("open")
    assert caller.reply()[1]["generation"] == 1
    assert call(held.address, "/status")[0] == 200


@pytest.mark.soak
def test_a_request_is_told_when_opening_takes_over_ten_seconds(runs, held):
    runs.app("""
        async def turn(t): ...
        app = App(hook=Turns(turn, replay=True), on_open=lambda run: gate("open"))
    """)
    held.spawn()
    began, caller = time.monotonic(), Caller(held.address).send("/status")
    status, body = caller.reply()
    assert (status, body["error"]) == (503, "OPENING") and time.monotonic() - began >= 10
    assert caller.headers["Retry-After"]
