"""What an operator does to a machine with the shipped units: deleting, restoring, rebooting and reading the log."""

import shutil
import sys

import pytest

from tests.host.sockets import call
from tests.host.test_host_systemd import SERVICE, UnitHost
from tests.host.test_systemd import APP, SOON, UnitRun, machine  # noqa: F401
from tests.support import until

pytestmark = pytest.mark.real

LIFECYCLE = "/etc/pidd-serve/lifecycle"


def test_a_run_whose_directory_has_gone_answers_503_until_it_is_restored_or_removed(machine):  # noqa: F811
    run = UnitRun(machine, "demo", **SOON)
    answer = run.submit("r", "hello", wait=True)["answer"]
    run.parked()
    aside = run.dir.rename(machine.dir / "state/aside")
    machine.reboot()
    status, body = run.call("/submit", requestId="r", content="hello")
    assert (status, body["error"]) == (503, "UNAVAILABLE") and f"{LIFECYCLE} remove demo" in body["message"]

    machine.run("systemctl", "stop", run.socket, run.service)
    run.dir.rmdir()
    aside.rename(run.dir)
    machine.run("systemctl", "start", run.socket)
    assert run.submit("r", "hello", wait=True)["answer"] == answer

    token = machine.token("demo")
    machine.run(LIFECYCLE, "remove", "demo")
    assert not run.dir.exists()
    new = UnitRun(machine, "demo", **SOON)
    assert new.call("/request?id=r")[0] == 404 and machine.token("demo") != token


def test_a_host_whose_directory_has_gone_does_not_start_afresh(machine):  # noqa: F811
    host = UnitHost(machine, PIDD_MAX_LIVE=2)
    host.said("ada", "r", "hello")
    machine.run("systemctl", "stop", SERVICE)
    shutil.rmtree(host.dir)
    status, body = call(host.address, "/runs/ada/submit", host.token, requestId="r", content="hello")
    assert status == 503 and f"{LIFECYCLE} remove .host" in body["message"]


def test_a_harness_in_the_runs_own_settings_wins_over_the_default(machine):  # noqa: F811
    (machine.dir / "state/shared.py").write_text(APP)
    machine.path("/etc/pidd-serve/default.env").write_text("PIDD_APP=/var/lib/shared.py:app\n")
    own, plain = UnitRun(machine, "own", None, PIDD_EXEC='"tr a-z A-Z"'), UnitRun(machine, "plain", None, PIDD_EXEC="")
    assert own.submit("r", "hello", wait=True)["answer"]["text"] == "HELLO"
    assert plain.submit("r", "hello", wait=True)["answer"]["text"] == "hello in 1"
    assert UnitHost(machine, PIDD_EXEC="rev").said("ada", "r", "hello") == "olleh"


@pytest.mark.parametrize("place", ["/var/lib/private/pidd-serve/demo", "/var/lib/pidd-serve/demo"])
def test_a_run_that_is_put_onto_a_new_server_by_hand_is_served(machine, runs, place):  # noqa: F811
    door = runs.start()
    answer = door.turn("r")["answer"]
    door.stop()
    shutil.copytree(runs.dir, machine.dir / "state/copy")
    machine.run("sh", "-c", f"mkdir -p /var/lib/private/pidd-serve/demo {place}; cp -a /var/lib/copy/. {place}")
    run = UnitRun(machine, "demo", **SOON)
    assert run.submit("r", "hello", wait=True)["answer"] == answer

    run.parked()
    old = machine.token("demo")
    machine.run("sh", "-c", "rm -r /etc/pidd-serve/tokens; chmod 755 /var/lib/private")
    assert call(machine.address("demo"), "/status", old)[0] == 401
    assert run.call("/status")[0] == 200


def test_a_boot_opens_only_the_runs_that_have_work_and_takes_none_for_a_copy(machine):  # noqa: F811
    idle, asking, far, worker = (UnitRun(machine, name, **SOON) for name in ("idle", "asking", "far", "worker"))
    idle.submit("r", "hello", wait=True)
    asking.submit("r", "ask")
    far.submit("r", "sleep 3600")
    worker.parked()
    worker.submit("r", "gate g")
    worker.reached("g")
    records = [run.parked() for run in (idle, asking, far)]

    for boots in (2, 3):
        machine.reboot()
        worker.reached("g", boots)
        assert [line.split()[0] for line in machine.live()] == [worker.service]
        assert [machine.record(run.name) for run in (idle, asking, far)] == records
        assert machine.run("systemctl", "is-active", "pidd-serve-wake-far.timer") == "active\n"
    (ask,) = asking.call("/status")[1]["asks"]
    assert asking.call("/answer", id=ask["id"], answer="yes")[0] == 200
    asking.turn_in("r", "done")


def test_the_journal_knows_which_lines_are_warnings(machine):  # noqa: F811
    raising = UnitRun(machine, "raising", APP.replace("    word, _", "    1 / 0\n    word, _"))
    failing = UnitRun(machine, "failing", None, PIDD_EXEC="false", PIDD_LOG_FORMAT="json")
    UnitRun(machine, "wrong", None, PIDD_MAX_BODY="much")
    for run in (raising, failing):
        assert run.submit("r", "hello", wait=True)["turn"]["state"] == "failed"

    def warnings():
        return machine.run("journalctl", "-p", "warning", "-t", "pidd-serve", "-o", "cat")

    until(lambda: all(text in warnings() for text in ("1 / 0", '"event": "turn failed"', "PIDD_MAX_BODY must")))
    assert "serving" not in warnings() and "<4>" not in warnings()


def test_the_command_that_log_prints_resumes_the_turn(machine):  # noqa: F811
    run = UnitRun(machine, "demo", APP.replace("    word, _", "    (HERE / 'mended').stat()\n    word, _"), **SOON)
    assert run.submit("r", "hello", wait=True)["turn"]["state"] == "failed"
    run.parked()
    (run.dir / "mended").touch()
    printed = machine.run(f"{sys.prefix}/bin/pidd-serve", "log", "/var/lib/pidd-serve/demo")
    command = printed[printed.index("pidd-serve resume") :].splitlines()[0]
    machine.run("sh", "-c", f"PATH={sys.prefix}/bin:$PATH; {command}")
    run.turn_in("r", "done")
