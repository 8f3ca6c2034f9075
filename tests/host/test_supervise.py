import asyncio
import os
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from pidd_serve import open_run
from pidd_serve.run.layout import Layout
from pidd_serve.util import clock
from tests.host.apps import ERRANDS
from tests.host.sockets import Caller, call
from tests.support import is_alive, until
from tests.support.instances import Client

pytestmark = pytest.mark.slow

SOON = ("--park-idle", "0.05", "--park-threshold", "0.05")


def supervise(runs, *flags, **options):
    return runs.start(*flags, command="supervise", **options)


def until_parked(host, times):
    until(lambda: host.log().count("reason=park") >= times, f"{times} parks")


def ended(runs, request_id):
    """Watches the store, since a request would be a nudge."""
    return until(lambda: [turn for turn in runs.data("door.turn", request_id) if turn["state"] == "done"])[0]


def test_a_turn_that_asks_and_sleeps_has_no_process_in_either_wait_and_needs_no_nudge(runs):
    host = supervise(runs.app(ERRANDS), *SOON)
    until_parked(host, 1)
    assert call(host.address, "/submit", requestId="r", content="ask 1")[1]["generation"] == 2
    until_parked(host, 2)
    assert (runs.record()["holder"], runs.record()["wakeAt"]) == (None, None)

    assert call(host.address, "/answer", id=runs.data("door.ask")[0]["id"], answer="yes")[0] == 200
    ended(runs, "r")
    deadline = max(turn.get("wakeAt") or 0 for turn in runs.data("door.turn", "r"))
    assert runs.messages()[-1]["content"][0]["text"] == "ask in 4"
    assert runs.entries("door.turn")[-1]["at"] >= deadline > 0
    until_parked(host, 4)
    assert host.stop() == 0 and runs.record()["generation"] == 4


def test_a_deadline_set_by_another_program_wakes_the_run_once(runs):
    host = supervise(runs.app(ERRANDS), *SOON)
    until_parked(host, 1)
    time.sleep(0.3)  # For the supervisor's first look at the record.
    deadline = clock.now_ms() + 300

    async def set_wake(reader):
        async with open_run(runs.dir) as run:
            await run.set_wake(deadline)
            reader.execute("PRAGMA schema_version").fetchall()

    # As `log --follow` may, this keeps the writer from moving its log into the store when it closes.
    with closing(sqlite3.connect(f"{Layout(runs.dir).store.as_uri()}?mode=ro", uri=True)) as reader:
        asyncio.run(set_wake(reader))
    until_parked(host, 2)
    (woken,) = runs.notes("woken")
    assert float(woken) >= deadline and runs.record()["wakeAt"] is None


def test_work_goes_on_unaided_after_a_crash_a_deploy_and_the_supervisors_own_death(runs):
    flags = ("--listen", f"unix:{runs.root / ('deep' * 30)}/door.sock", "--drain-timeout", "0")
    (runs.root / ("deep" * 30)).mkdir()
    runs.app(ERRANDS.replace("replay=True", "replay=True, lanes=Lanes(restart_backoff=0)"))
    (runs.root / "door").symlink_to(runs.root / ("deep" * 30))
    host = supervise(runs, *flags)
    assert host.address == flags[1]
    assert call(f"unix:{runs.root}/door/door.sock", "/submit", requestId="r", content="gate g")[0] == 200
    for times, number in enumerate((signal.SIGKILL, signal.SIGTERM), 1):
        runs.reached("g", times)
        os.kill(runs.record()["holder"]["pid"], number)
    runs.reached("g", 3)

    orphan = runs.record()["holder"]["pid"]
    host.kill()
    until(lambda: not is_alive(orphan), "the instance drains")
    assert runs.record()["holder"] is None
    runs.open_gate("g")
    supervise(runs, *flags)
    assert ended(runs, "r")["serverRestarts"] == 3


def test_ctrl_c_reaches_both_processes_and_still_counts_once(runs):
    host = supervise(runs.app(ERRANDS), "--drain-timeout", "300", start_new_session=True)
    host.submit("r", "gate g")
    runs.reached("g")
    os.killpg(host.pid, signal.SIGINT)
    until(lambda: host.submit("probe", whenBusy="reject").status_code == 503)
    time.sleep(0.2)  # Time for a forwarded copy to do its harm.
    runs.open_gate("g")
    assert host.wait() == 0
    assert runs.data("door.turn", "r")[-1]["state"] == "done"


@pytest.fixture
def draining(runs):
    """A supervisor whose instance has had a signal of its own, and leaves new connections to the next."""
    host = supervise(runs.app(ERRANDS), "--drain-timeout", "300")
    connected = Client(host.address)
    with connected.http:
        connected.submit("r", "gate g")
        runs.reached("g")
        os.kill(runs.record()["holder"]["pid"], signal.SIGINT)
        until(lambda: connected.submit("probe", whenBusy="reject").status_code == 503)
        connected.status()  # The 503 can leave a loop turn before the instance stops accepting.
    yield host
    runs.open_gate("g")  # An orphan would wait there.


def test_clients_that_wait_for_the_next_instance_are_answered_once_none_is_coming(runs, draining):
    waiting = Caller(draining.address).send("/submit", requestId="new", content="hello")
    draining.process.send_signal(signal.SIGINT)
    assert waiting.reply()[1]["error"] == "PARKING"
    runs.open_gate("g")
    assert draining.wait() == 0
    assert runs.data("door.turn", "r")[-1]["state"] == "done"


@pytest.mark.parametrize("stopping", [False, True])
def test_a_draining_instance_frees_the_address_when_its_supervisor_dies(runs, draining, stopping):
    if stopping:
        draining.process.terminate()
        draining.status()
    draining.kill()

    def refused():
        try:
            Caller(draining.address).socket.close()
        except ConnectionError:
            return True

    until(refused)
    successor = runs.spawn("--listen", draining.address, command="supervise")
    until(lambda: " supervising " in successor.log())
    runs.open_gate("g")
    assert successor.ready().until_state("r", "done")


def test_a_signal_drains_and_a_second_skips_the_wait(runs):
    host = supervise(runs.app(ERRANDS), "--drain-timeout", "300", "--listen", f"unix:{runs.root}/door.sock")
    host.submit("r", "block")
    child = int(runs.reached("block")[0])
    host.process.terminate()
    until(lambda: host.submit("probe", whenBusy="reject").status_code == 503)
    assert call(host.address, "/submit", requestId="new", content="hello")[1]["error"] == "PARKING"
    assert host.stop() == 0
    assert not is_alive(child) and runs.record()["holder"] is None
    assert not (runs.root / "door.sock").exists()


def test_an_instance_that_cannot_run_its_watchdog_is_killed_with_its_children(runs):
    host = supervise(runs.app(ERRANDS), "--drain-timeout", "0", "--abort-timeout", "0.01")
    host.submit("r", "block")
    child, instance = int(runs.reached("block")[0]), runs.record()["holder"]["pid"]
    os.kill(instance, signal.SIGSTOP)
    assert host.stop() == 75
    assert not is_alive(instance) and not is_alive(child)


def test_clients_hear_why_starts_fail_and_the_run_recovers_unaided(runs):
    host = supervise(runs.app(ERRANDS), *SOON)
    until_parked(host, 1)
    store = Layout(runs.dir).store
    good = store.read_bytes()
    store.write_bytes(b"not a database" * 100)

    began = time.monotonic()
    for _ in range(3):
        status, body = call(host.address, "/status")
        assert (status, body["error"]) == (503, "UNAVAILABLE") and "run.sqlite" in body["message"]
    runs.app("raise RuntimeError('a bad deploy')")
    until(lambda: "a bad deploy" in call(host.address, "/status")[1]["message"])
    store.write_bytes(good)  # Only now: an instance that had loaded the good app would open.
    pauses = [float(line.rpartition("=")[2]) for line in host.log().splitlines() if "instance failed" in line]
    assert pauses == [min(0.25 * 2**n, 30) for n in range(len(pauses))]
    assert time.monotonic() - began >= sum(min(pause, 2) for pause in pauses[:-1])

    runs.app(ERRANDS)
    until_parked(host, 2)
    assert call(host.address, "/submit", requestId="r", content="hello", wait=True)[1]["turn"]["state"] == "done"


def test_a_client_hears_of_instances_that_die_before_they_can_speak(runs):
    address = f"unix:{runs.root / 'door.sock'}"
    runs.app("note('loaded'); os._exit(3)").spawn("--listen", address, command="supervise")
    runs.reached("loaded")
    status, body = call(address, "/status")
    assert (status, body["error"]) == (503, "UNAVAILABLE") and "exited 3" in body["message"]
    runs.app(ERRANDS)
    until(lambda: call(address, "/status")[0] == 200)


def test_an_app_that_releases_with_work_due_is_not_restarted_in_a_tight_loop(runs):
    runs.app("""
        async def turn(t): ...
        async def on_open(run):
            note("opened", time.monotonic())
            await run.set_wake(1)
            await run.release()
        app = App(hook=Turns(turn, replay=True), on_open=on_open)
    """).spawn(command="supervise")
    times = [float(each) for each in runs.reached("opened", 4)]
    assert times[3] - times[2] >= 0.75


def test_a_run_has_one_supervisor_and_none_beside_a_live_instance(runs):
    instance = runs.start()
    refused = runs.spawn(command="supervise")
    assert refused.wait() == 76 and "held by another process" in refused.log()
    instance.stop()
    until_parked(supervise(runs, *SOON), 1)
    refused = runs.spawn(command="supervise")
    assert refused.wait() == 76 and "has a supervisor already" in refused.log()


@pytest.mark.parametrize(
    "flags, named",
    [(["--listen", "0.0.0.0:0"], "--token-file"), (["--app", "missing.py:app"], "missing.py")],
)
def test_a_usage_error_ends_the_supervisor_with_one_message(runs, flags, named):
    host = runs.spawn(*flags, command="supervise")
    assert host.wait() == 2
    (message,) = [line for line in host.log().splitlines() if line.startswith("pidd-serve:")]
    assert named in message


def test_a_run_whose_directory_has_gone_is_not_started_afresh(runs):
    door = runs.start("--park-idle", "0.1", command="supervise")
    answer = door.turn("r")["answer"]
    until(lambda: runs.record()["holder"] is None)
    aside = runs.dir.rename(runs.root / "aside")
    again = {"requestId": "r", "content": "hello", "wait": True}
    status, body = call(door.address, "/submit", **again)
    assert status == 503 and "its data has gone" in body["message"]
    aside.rename(runs.dir)
    until(lambda: call(door.address, "/submit", **again)[1].get("answer") == answer)
