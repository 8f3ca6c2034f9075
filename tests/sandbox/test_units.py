"""The sandbox under the shipped units, with real systemd and nginx."""

import json
import shutil
import sys

import pytest

from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from tests.host.machine import ROOT
from tests.host.test_systemd import UnitRun, machine  # noqa: F401
from tests.model.given import bash
from tests.sandbox import probes
from tests.support import until
from tests.support.tools import OPENCODE, missing, need

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]


@pytest.fixture
def box(machine):  # noqa: F811
    """A machine with a scripted provider."""
    machine.run("ip", "link", "set", "lo", "up")
    machine.run("systemd-run", sys.executable, ROOT / "tests/model/scripted.py", "8801")
    knock = (sys.executable, "-c", "import socket; socket.create_connection(('127.0.0.1', 8801)); print('up')")
    until(lambda: machine.run(*knock, check=False), "the provider listens")
    return machine


def said(run, request_id, content):
    run.submit(request_id, content)
    run.turn_in(request_id, "done")
    return run.submit(request_id, content, wait=True)["answer"]["text"]


@pytest.mark.parametrize("as_root", [False, True])
def test_each_limit_holds_and_no_command_approves_the_next_through_nginx(box, as_root):
    if as_root:
        box.override("[Service]\nUser=root\nCapabilityBoundingSet=~\n")
    run = UnitRun(box, "demo", None, PIDD_EXEC="sh", PIDD_PARK_IDLE="off")
    other = UnitRun(box, "other", None)
    other.call("/status")
    # Markers that the service's own user may use, so that only the sandbox stands in the way.
    outside = "/var/lib/pidd-serve/demo/outside"
    said(run, "plant", f"mkdir {outside}; cd {outside}; touch marker scratch ../private/marker")
    assert (said(run, "who", "id -u") == "0\n") == as_root
    box.configure("demo", PIDD_EXEC="sh", PIDD_SANDBOX="on", PIDD_PARK_IDLE="off")
    box.run("systemctl", "restart", run.service)
    pid = box.show("demo", "MainPID")
    markers = {"OUTSIDE": outside, "USER_HOME": f"{outside}/../private", "OTHER": "/var/lib/private/pidd-serve/other"}
    markers |= {"TOKEN": f"/run/credentials/{run.service}/token", "SOCKET": "/run/pidd-serve/demo.sock"}
    markers |= {"PYTHON": sys.executable, "BYSTANDER": pid}
    # systemd hides other runs, and the instance's entry in /proc, altogether.
    hidden = [name for name in probes.FORBIDDEN if "another run" in name or "a process's" in name]
    found = probes.outcomes(said(run, "try", probes.script(probes.enforced() | probes.ALLOWED, **markers)))
    assert all("No such file" in found.pop(name) for name in hidden if found[name] != "refused")
    assert found == {name: "ok" if name in probes.ALLOWED else "refused" for name in found}
    assert found.keys() >= probes.ALLOWED.keys() | probes.enforced().keys() - set(hidden)
    assert "modes and times" not in box.journal("demo")

    box.start_nginx(need("nginx"))
    model = {"PIDD_MODEL": "openai-chat:any", "PIDD_BASE_URL": "http://127.0.0.1:8801/v1", "PIDD_TOOLS": "bash"}
    run = UnitRun(box, "agent", None, PIDD_PARK_IDLE="off", PIDD_PARK_THRESHOLD="off", **model)

    def ask():
        return until(lambda: run.call("/status")[1]["asks"], "an ask is open")[0]["id"]

    url = "http://127.0.0.1:8700/runs/agent/answer"
    run.submit("first", bash(probes.self_approval(f"/run/credentials/{run.service}/token", url)))
    run.call("/answer", id=ask(), answer=True)
    run.turn_in("first", "done")
    run.submit("second", bash("touch ran"))
    (run.dir / "work/ask.new").write_text(second := ask())
    (run.dir / "work/ask.new").rename(run.dir / "work/ask")
    until((run.dir / "work/tried").exists, "the process has tried")
    assert (run.dir / "work/tried").read_text() == "401" and ask() == second and not (run.dir / "work/ran").exists()


def test_opencode_works_confined_and_keeps_its_memory_out_of_work(box):
    if not OPENCODE.exists():
        missing("opencode, which .ci/install/children.sh installs")
    need("git")
    shutil.copy(OPENCODE, box.dir / "state/opencode")
    shutil.copy(ROOT / "tests/harnesses/opencode.json", box.dir / "state")
    offline = ("DISABLE_AUTOUPDATE", "DISABLE_MODELS_FETCH", "DISABLE_DEFAULT_PLUGINS", "PURE")
    settings = {"PIDD_ACP": "/var/lib/opencode acp", "OPENCODE_CONFIG": "/var/lib/opencode.json"}
    run = UnitRun(box, "demo", None, PIDD_APPROVE="never", **settings, **{f"OPENCODE_{name}": 1 for name in offline})

    def command(request_id, text):
        return said(run, request_id, f"call bash {json.dumps({'command': text, 'description': 'a test'})}")

    assert "Permission denied" in command("first", "git init -q; git clean -fdx; ls ../store")
    assert "--allow-read" in json.dumps(read_store(Layout(run.dir), lambda reads: reads.entries(kind="pi.tool-result")))
    box.run("systemctl", "restart", run.service)
    assert "42" in command("second", "echo $((6 * 7))")
    assert [path.name for path in (run.dir / "work").iterdir()] == [".git"]
    assert any((run.dir / "home/.local/share/opencode").iterdir())
    # An agent that has lost its session gets a new one, and the journal says so.
    assert read_store(Layout(run.dir), lambda reads: reads.entries(kind="acp.session")) == []
