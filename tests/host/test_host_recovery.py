"""A host after a kill, a lost index, or a full disk."""

import os
import resource
import shutil
import signal

import pytest

from tests.host.hosts import DESK, NO_PARKS, QUICK_PARKS, Host, refusal
from tests.support.waiting import is_alive, until

pytestmark = pytest.mark.slow


def forget_index(root):
    for file in root.glob("index.sqlite*"):
        file.unlink()


@pytest.mark.parametrize("lost", ["nothing", "the index", "the index's log"])
def test_after_a_kill_only_the_runs_with_work_are_opened(runs, lost):
    host = Host(runs.app(DESK), *NO_PARKS)
    for name in ("idle", "deleted", "gone"):
        host.run(name).turn("r1")
    host.http.delete("/runs/deleted")
    for name, text in (("asking", "ask"), ("later", "sleep 3600"), ("working", "gate work"), ("soon", "sleep 1.5")):
        host.run(name).submit("r1", text)
        host.run(name).until_state("r1", "running" if name == "working" else "waiting")
    processes = host.processes()
    for pid in (host.process.pid, *processes):
        os.kill(pid, signal.SIGKILL)
    until(lambda: not any(map(is_alive, processes)))
    host.process.wait()
    shutil.rmtree(host.root / "runs" / "gone")
    if lost == "the index":
        forget_index(host.root)
    elif lost == "the index's log":
        (host.root / "index.sqlite-wal").unlink()
    before = len(host.opened())
    runs.open_gate("work")

    host = Host(runs, *NO_PARKS)
    assert runs.reached("woke") == ["soon"]
    expected = {"asking": "asking", "gone": "broken", "later": "sleeping"}
    until(lambda: host.states() == {**expected, "idle": "idle", "soon": "idle", "working": "idle"})
    assert {"working"} <= set(host.opened()[before:]) <= {"soon", "working"}
    assert [ask["run"] for ask in host.get("/asks")["asks"]] == ["asking"]
    assert refusal(host.run("deleted").submit("r1")) == (410, "GONE")
    assert refusal(host.run("gone").submit("r1")) == (503, "UNAVAILABLE")
    assert ("rebuilding the index" in host.log()) == (lost != "nothing")


def test_the_instances_of_a_killed_host_drain_and_the_next_host_takes_over(runs):
    host = Host(runs.app(DESK), *NO_PARKS, "--drain-timeout", "60")
    host.run("ada").submit("r1", "gate work")
    host.run("ada").submit("r2", "sleep 0")
    runs.reached("work")
    processes = host.processes()
    host.process.kill()

    host = Host(runs, *NO_PARKS)
    runs.open_gate("work")
    assert runs.reached("woke") == ["ada"]
    assert runs.notes("work") == [""]
    until(lambda: not any(map(is_alive, processes)), "no process is left over")


def test_the_host_goes_on_without_its_index_its_log_of_names_or_its_template(runs):
    host = Host(runs.app(DESK), *QUICK_PARKS)
    host.run("deleted").turn("r1")
    host.http.delete("/runs/deleted")
    host.run("ada").submit("r1", "gate work")
    runs.reached("work")
    forget_index(host.root)
    os.kill(host.template_pid(), signal.SIGKILL)

    assert host.run("bob").turn("r1")["turn"]["state"] == "done"
    runs.open_gate("work")
    assert host.run("ada").turn("r1", "gate work")["generation"] <= 2 and runs.notes("work") == [""]
    assert host.states() == {"ada": "idle", "bob": "idle"} and (host.root / "index.sqlite").exists()
    assert host.process.stop() == 0

    (host.root / "names.log").unlink()
    shutil.move(host.root / "runs" / "bob", host.root / "trash" / "bob")  # As a deletion that was cut leaves it.
    Host(runs).process.stop()
    (host.root / "index.sqlite").write_bytes(b"damaged" * 1000)
    with open(host.root / "names.log", "a") as names:
        names.write("-ada")  # A line that was never finished.
    host = Host(runs)
    assert host.states() == {"ada": "idle"} and os.listdir(host.root / "trash") == []
    assert refusal(host.run("deleted").submit("r1")) == refusal(host.run("bob").submit("r1")) == (410, "GONE")


DIES_IN_OPENING = """
async def on_open(run):
    if deaths := list(HERE.glob("death-*")):
        deaths[0].unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    await gate("open")

app = App(hook=Turns(turn, replay=True), on_open=on_open)
"""


@pytest.mark.parametrize(("deaths", "state"), [(1, "working"), (3, "broken")])
def test_a_run_is_broken_only_if_its_instances_keep_dying_as_they_open(runs, deaths, state):
    host = Host(runs.app(DESK + DIES_IN_OPENING), *NO_PARKS)
    runs.open_gate("open")
    host.run("ada").submit("r1", "gate work")
    runs.reached("work")
    (runs.root / "open.open").unlink()
    for number in range(deaths):
        (runs.root / f"death-{number}").touch()
    os.kill(host.pid_of("ada"), signal.SIGKILL)
    runs.reached("open", 2)
    assert host.states() == {"ada": state}
    for gate in ("open", "work"):
        runs.open_gate(gate)
    until(lambda: host.states() != {"ada": "broken"})


def test_a_death_in_opening_is_followed_up_although_its_request_cannot_be_repeated(runs):
    host = Host(runs.app(DESK + DIES_IN_OPENING), *QUICK_PARKS)
    runs.open_gate("open")
    host.run("ada").turn("r1")
    host.until_parked()
    for number in range(3):
        (runs.root / f"death-{number}").touch()
    assert refusal(host.run("ada").post("/abort")) == (503, "UNAVAILABLE")
    until(lambda: host.states() == {"ada": "broken"})
    assert host.run("ada").turn("r2")["answer"]


def test_a_host_that_cannot_write_refuses_and_loses_nothing(runs):
    host = Host(runs.app(DESK), *QUICK_PARKS)
    host.run("ada").submit("r1", "sleep 1")
    host.until_parked()
    resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))

    for name in ("ada", "new"):
        reply = host.run(name).submit("r2")
        assert refusal(reply) == (503, "UNAVAILABLE") and "Cannot write to" in reply.text
    assert host.http.get("/health").status_code == 503
    assert not (host.root / "runs" / "new").exists()

    resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert runs.reached("woke") == ["ada"]
    assert host.http.get("/health").status_code == 200
    assert host.run("new").turn("r2")["turn"]["state"] == "done"


@pytest.mark.real
def test_a_full_disk_loses_nothing_and_a_deletion_frees_it(runs):
    disk = runs.root / "root"
    disk.mkdir()
    script = f'mount -t tmpfs -o size=4m none {disk} && cp -p {runs.root}/token {disk} && exec "$@"'
    for place in (runs.root, disk):
        (place / "token").touch(0o600)
        (place / "token").write_text("t" * 40)
    host = Host(runs.app(DESK), *QUICK_PARKS, wrapper=("unshare", "-rm", "sh", "-c", script, "sh"))
    host.run("kept").turn("r1")
    host.until_parked()
    taken = []
    while (reply := host.run(f"run{len(taken)}").submit("r1", "x" * 100_000)).is_success:
        taken.append(f"run{len(taken)}")
    assert refusal(reply)[0] == 503 and len(taken) > 1
    host.until_parked()
    inside = f"/proc/{host.process.pid}/root{disk}"
    with open(f"{inside}/runs/{taken[0]}/work/filler", "wb", 0) as filler, pytest.raises(OSError, match="No space"):
        while True:
            filler.write(b"x" * 4096)

    assert host.http.get("/health").status_code == 503
    reply = host.run("kept").submit("r2")
    assert reply.status_code == 503 and "disk" in reply.text
    for name in taken[:2]:
        assert host.http.delete(f"/runs/{name}").status_code == 200
    for name in ("kept", *taken[2:]):
        until(lambda name=name: host.run(name).http.get("/request?id=r1").json().get("status") == "ACCEPTED")
    assert host.http.get("/health").status_code == 200
