"""The shipped units and install script, under real systemd, and the shipped config under real nginx."""

import json
import sys
import time

import pytest

from pidd_serve import door_entries
from pidd_serve.run.layout import Layout
from tests.host.apps import ERRANDS
from tests.host.machine import Machine, lacking
from tests.host.sockets import call
from tests.support import until
from tests.support.instances import PRELUDE
from tests.support.tools import missing, need

pytestmark = pytest.mark.real

SOON = {"PIDD_PARK_IDLE": 0.2, "PIDD_PARK_THRESHOLD": 0.2}
# A service can write only in its run, so that is where the notes and gates are.
APP = PRELUDE + 'HERE = Path(os.environ["STATE_DIRECTORY"])\n' + ERRANDS


class UnitRun:
    def __init__(self, machine, name, source=APP, **settings):
        self.machine, self.name, self.dir = machine, name, machine.run_dir(name)
        self.service, self.socket = f"pidd-serve@{name}.service", f"pidd-serve@{name}.socket"
        self.app = machine.dir / "state" / f"{name}.py"
        if source:
            self.app.write_text(source)
            settings["PIDD_APP"] = f"/var/lib/{name}.py:app"
        machine.add(name, **settings)

    def call(self, route, **body):
        return call(self.machine.address(self.name), route, self.machine.token(self.name), **body)

    def submit(self, request_id, content, **fields):
        status, body = self.call("/submit", requestId=request_id, content=content, **fields)
        assert status == 200, body
        return body

    def parked(self):
        """Wait until there is no process. Returns the record."""

        def look():
            before = self.machine.record(self.name)
            resting = before and before["holder"] is None and self.machine.show(self.name, "ActiveState") == "inactive"
            return resting and before == self.machine.record(self.name) and before

        return until(look, f"{self.name} parks")

    def turn_in(self, request_id, state):
        """Watches the store, since a request would be a nudge."""

        def look():
            return [each for each in door_entries(self.dir, request_id) if each["data"].get("state") == state]

        return until(look, f"{request_id} is {state}")[-1]

    def deadline(self, request_id):
        """From the journal, since the record's is gone once it has passed."""
        return self.turn_in(request_id, "waiting")["data"]["wakeAt"]

    def reached(self, gate, times=1):
        notes = self.dir / f"{gate}.notes"
        until(lambda: notes.exists() and notes.read_text().count("\n") >= times, f"{gate} is reached {times} times")
        return notes.read_text().split()


@pytest.fixture
def machine(tmp_path):
    if what := lacking():
        missing(what)
    with Machine(tmp_path / "box") as machine:
        yield machine
        print(machine.run("journalctl", "--no-pager", "-n", "80", "-o", "short-precise"))


def test_the_units_timer_wakes_a_run_for_a_later_input_and_for_a_tick(machine):
    run = UnitRun(machine, "demo", None, **SOON)
    run.submit("later", "hello", at=time.time() * 1000 + 3000)
    run.turn_in("later", "done")
    put = "-X", "PUT", "--json", '{"content": "tick", "every": 3}', "http://localhost/schedules/job"
    machine.run(
        "curl", "-sf", "--unix-socket", "/run/pidd-serve/demo.sock", "--oauth2-bearer", machine.token("demo"), *put
    )
    parked = run.parked()
    until(lambda: machine.record("demo")["wakeAt"] > parked["wakeAt"], "a tick has moved the schedule on")


def test_a_turn_that_asks_and_sleeps_has_no_process_in_either_wait_and_needs_no_nudge(machine):
    run = UnitRun(machine, "demo", **SOON)
    assert run.parked()["generation"] == 1
    assert run.submit("r", "ask 2")["generation"] == 2
    assert run.parked()["wakeAt"] is None
    assert machine.live() == []

    (ask,) = run.call("/status")[1]["asks"]
    answered_in = run.call("/answer", id=ask["id"], answer="yes")[1]["generation"]
    assert run.turn_in("r", "done")["at"] >= run.deadline("r")
    record = run.parked()
    assert (record["generation"], record["wakeAt"]) == (answered_in + 1, None)

    run.submit("far", "sleep 1e10")
    run.parked()
    assert machine.live() == []
    assert "pidd-serve-wake-demo.timer" in machine.run("systemctl", "list-timers")


def test_a_wake_timer_fires_once(machine):
    run = UnitRun(machine, "demo", PIDD_PARK_IDLE="off", PIDD_PARK_THRESHOLD=0.2)
    run.submit("r", "sleep 3")
    run.turn_in("r", "done")
    until(lambda: "pidd-serve-wake-demo" not in machine.run("systemctl", "list-units", "--all"), "the timer is gone")
    machine.run("journalctl", "--sync")
    assert machine.run("journalctl", "--no-pager").count("Started pidd-serve-wake-demo.service") == 1


def test_a_deploy_drains_live_runs_and_leaves_parked_ones_alone(machine):
    busy, idle = UnitRun(machine, "busy", PIDD_DRAIN_TIMEOUT=60), UnitRun(machine, "idle", **SOON)
    busy.submit("running", "gate g")
    busy.submit("queued", "hello")
    busy.reached("g")
    idle.parked()
    busy.app.write_text(APP.replace("{word} in", "new {word} in"))

    deploy = machine.spawn("systemctl", "try-restart", "pidd-serve@*.service")
    until(lambda: machine.show("busy", "SubState") == "stop-sigterm")
    (busy.dir / "g.open").touch()
    assert deploy.communicate()[0] == "" and deploy.returncode == 0
    assert busy.submit("running", "gate g", wait=True)["answer"]["text"] == "gate in 1"
    assert busy.submit("queued", "hello", wait=True)["answer"]["text"] == "new hello in 2"
    assert idle.parked()["generation"] == 1


def test_a_kill_and_a_reboot_lose_neither_work_nor_deadlines(machine):
    worker, sleeper = UnitRun(machine, "worker"), UnitRun(machine, "sleeper", **SOON)
    token = machine.token("worker")
    worker.submit("order", "pay g")
    worker.reached("g")
    machine.run("kill", "-9", machine.show("worker", "MainPID"))
    worker.reached("g", 2)
    sleeper.submit("nap", "sleep 8")
    sleeper.parked()
    deadline = sleeper.deadline("nap")

    machine.reboot()
    (worker.dir / "g.open").touch()
    assert worker.turn_in("order", "done")["data"]["serverRestarts"] == 2
    assert worker.reached("paid") == ["3"] and machine.token("worker") == token
    assert sleeper.turn_in("nap", "done")["at"] >= deadline


def test_a_stopped_run_stays_stopped_past_its_deadline_and_a_reboot(machine):
    busy, sleeper = UnitRun(machine, "busy", PIDD_DRAIN_TIMEOUT=0), UnitRun(machine, "sleeper", **SOON)
    busy.submit("work", "gate g")
    busy.reached("g")
    sleeper.submit("nap", "sleep 4")
    sleeper.parked()
    deadline = sleeper.deadline("nap")
    machine.run("systemctl", "disable", "--now", busy.socket, sleeper.socket)
    records = [busy.parked(), sleeper.parked()]
    until(lambda: time.time() * 1000 > deadline + 2000)
    assert not machine.path("/run/pidd-serve/sleeper.sock").exists()
    machine.reboot()
    assert machine.live() == [] and [busy.parked(), sleeper.parked()] == records

    machine.run("systemctl", "enable", "--now", busy.socket, sleeper.socket)
    busy.reached("g", 2)
    sleeper.turn_in("nap", "done")


def test_a_run_that_cannot_open_says_why_does_not_spin_and_recovers_unaided(machine):
    run = UnitRun(machine, "demo", **SOON)
    run.parked()
    store = Layout(run.dir).store
    aside = store.rename(machine.dir / "state/aside")  # Damage could be hidden by a log that our own reads left.

    began = time.monotonic()
    while time.monotonic() - began < 3:
        status, body = run.call("/status")
        assert (status, body["error"]) == (503, "UNAVAILABLE") and "run.sqlite" in body["message"]
    assert machine.journal("demo").count("status=65") <= 4 + (time.monotonic() - began) / 2

    run.app.write_text("raise RuntimeError('a bad deploy')")
    until(lambda: "a bad deploy" in run.call("/status")[1]["message"])
    aside.rename(store)  # Only now: an instance that had loaded the good app would open.
    run.app.write_text(APP)
    until(lambda: machine.record("demo")["generation"] == 2, "the run opens with no request")
    assert run.submit("r", "hello", wait=True)["turn"]["state"] == "done"


@pytest.mark.parametrize(
    "death, named", [("os._exit(0)", "exited 0"), ("os.kill(os.getpid(), signal.SIGSEGV)", "signal 11")]
)
def test_a_client_hears_of_an_app_that_kills_the_interpreter_as_it_loads(machine, death, named):
    run = UnitRun(machine, "demo", PRELUDE + death)
    status, body = run.call("/status")
    assert (status, body["error"]) == (503, "UNAVAILABLE") and named in body["message"]
    run.app.write_text(APP)
    until(lambda: machine.record("demo"), "the run opens with no request")
    assert run.submit("r", "hello", wait=True)["turn"]["state"] == "done"


def test_a_wake_timer_does_not_wait_for_the_clock_to_be_synchronised(machine):
    units = machine.dir / "units"
    (units / "time-sync.target").write_text("[Unit]\nWants=no-ntp.service\nAfter=no-ntp.service\n")
    (units / "no-ntp.service").write_text("[Service]\nType=oneshot\nExecStart=sleep infinity\n")
    machine.run("systemctl", "daemon-reload")
    machine.run("systemctl", "start", "--no-block", "time-sync.target")
    run = UnitRun(machine, "demo", **SOON)
    run.submit("far", "sleep 3600")
    assert run.parked()["wakeAt"]
    assert machine.run("systemctl", "is-active", "pidd-serve-wake-demo.timer") == "active\n"
    assert "time-sync.target" in machine.run("systemctl", "list-jobs")


def test_a_drain_may_outlast_the_units_stop_timeout(machine):
    machine.override("[Service]\nTimeoutStopSec=5\n")
    run = UnitRun(machine, "demo", PIDD_DRAIN_TIMEOUT=300)
    run.submit("r", "gate g")
    run.reached("g")
    machine.run("systemctl", "stop", "--no-block", run.socket)
    until(lambda: machine.show("demo", "SubState") == "stop-sigterm")
    time.sleep(5.5)  # No event marks a kill that has not happened.
    (run.dir / "g.open").touch()
    run.turn_in("r", "done")
    assert run.parked()["generation"] == 1


def test_a_stop_right_after_the_first_start_is_no_failure_and_the_run_is_noted(machine):
    script = machine.path("/etc/pidd-serve/lifecycle")
    script.write_text(script.read_text().replace("\n", '\n[ "$1" != opened ] || exec sleep 300\n', 1))
    run = UnitRun(machine, "demo", PIDD_DRAIN_TIMEOUT=300)
    run.submit("r", "gate g")
    run.reached("g")
    until(lambda: machine.show("demo", "SubState") == "start-post")
    machine.run("systemctl", "stop", "--no-block", run.socket)
    until(lambda: (machine.show("demo", "SubState"), machine.show("demo", "ControlPID")) == ("stop-sigterm", "0"))
    (run.dir / "g.open").touch()
    until(lambda: not machine.live())
    assert machine.show("demo", "Result") == "success"
    assert "PIDD_IF_LOST" in machine.run("cat", "/var/lib/pidd-serve-units/demo.env")


def test_an_abort_kills_a_command_that_has_closed_its_proc_entry(machine):
    """Programs that hold keys do this, and `ProtectProc=` would then hide them from the instance too."""
    (machine.dir / "state/shy.py").write_text(
        "import os, time\nfrom pidd_serve.util.system import hide_from_children\n"
        "hide_from_children()\nprint(os.getpid(), file=open('../shy.notes', 'w'), flush=True)\ntime.sleep(300)\n"
    )
    run = UnitRun(machine, "demo", None, PIDD_EXEC=f"{sys.executable} /var/lib/shy.py", PIDD_PARK_IDLE="off")
    run.submit("r", "hello")
    (pid,) = run.reached("shy")
    assert run.call("/abort", requestId="r") == (200, {"result": "aborted"})
    until(lambda: not machine.path(f"/proc/{pid}").exists(), "the command dies")
    assert machine.record("demo")["generation"] == 1 and machine.record("demo")["holder"]


def test_wakes_in_quick_succession_trip_no_limit(machine):
    run = UnitRun(machine, "demo", PIDD_PARK_IDLE=0)
    generation = 0
    while generation < 25:
        generation = run.submit(f"r{time.monotonic()}", "hello", wait=True)["generation"]
        until(lambda: machine.record("demo")["holder"] is None)
    assert "Failed" not in machine.journal("demo")


def test_each_run_has_its_own_token_and_user_and_cannot_reach_another(machine):
    source = PRELUDE + (
        "async def turn(t):\n"
        "    return subprocess.run(t.text, shell=True, capture_output=True, text=True).stdout\n"
        "app = App(hook=Turns(turn, replay=False))\n"
    )
    one, two = UnitRun(machine, "one", source), UnitRun(machine, "two", source)
    users = [run.submit("id", "id -u", wait=True)["answer"]["text"] for run in (one, two)]
    assert len({"0\n", *users}) == 3
    assert call(machine.address("one"), "/status", machine.token("two"))[0] == 401
    paths = "/var/lib/pidd-serve/one /var/lib/pidd-serve/two /etc/pidd-serve/tokens/two /run/pidd-serve/two.sock"
    readable = one.submit("look", f"for p in {paths}; do test -r $p && echo $p; done", wait=True)
    assert readable["answer"]["text"] == "/var/lib/pidd-serve/one\n"
    assert " alive " in machine.run(f"{sys.prefix}/bin/pidd-serve", "status", "/var/lib/pidd-serve/one")
    assert machine.run("sh", "-c", f"systemd-analyze verify {one.service} {one.socket} 2>&1") == ""

    with pytest.raises(RuntimeError):
        machine.run("systemctl", "start", f"pidd-serve@{'n' * 27}.socket")
    until(lambda: "1 to 26 letters" in machine.journal("n" * 27))


def test_a_turn_streams_live_from_a_parked_run_through_nginx(machine):
    nginx, _ = need("nginx"), need("curl")
    run = UnitRun(machine, "demo", APP.replace("    word, _", '    t.stream("live")\n    word, _'), **SOON)
    machine.start_nginx(nginx)
    base, bearer = "http://127.0.0.1:8700/runs", ("-H", f"Authorization: Bearer {machine.token('demo')}")

    def curl(path, *options):
        body, _, status = machine.run("curl", "-s", "-w", "\n%{http_code}", base + path, *options).rpartition("\n")
        return int(status), json.loads(body)

    run.parked()
    with machine.spawn("curl", "-sN", "-m", "60", f"{base}/demo/events?tail=1", *bearer) as stream:
        assert any('"snapshot"' in line for line in stream.stdout)
        origin = ("-H", "Origin: http://127.0.0.1:8700")
        assert curl("/demo/submit", *bearer, *origin, "-d", '{"requestId":"a&b","content":"gate g"}')[0] == 200
        assert any('"delta":"live"' in line for line in stream.stdout)
        assert curl("/demo/request?id=a%26b", *bearer)[1]["turn"]["state"] == "running"
        (run.dir / "g.open").touch()
        assert any('"run_end"' in line for line in stream.stdout)
        machine.run("systemctl", "restart", run.service)
        assert '"parking"' in stream.stdout.read()

    assert curl("/demo/status")[0] == 401
    assert curl("/nobody/status", *bearer)[1]["error"] == "UNAVAILABLE"
    assert curl("/demo/a%0d%0ab", *bearer)[0] == 404
    (machine.dir / "big").write_text(json.dumps({"requestId": "big", "content": "x " * 1_000_000}))
    assert curl("/demo/submit", *bearer, "-d", "@big")[0] == 200
