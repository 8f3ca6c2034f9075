"""The shipped units and nginx files, under real systemd and nginx."""

import json
import re
import sys

import pytest

from tests.host.test_host_systemd import PROXY, STATE, UnitHost
from tests.host.test_systemd import SOON, UnitRun, machine  # noqa: F401
from tests.support.instances import PRELUDE
from tests.support.tools import need

pytestmark = pytest.mark.real

COMMAND = f"{sys.prefix}/bin/pidd-serve"
FAILS_ONCE = """
async def turn(t):
    await t.step("read", (t.run.work / "mended").read_text)

app = App(Turns(turn, replay=True))
"""


def resume_as_log_says(box, dir):
    (command,) = re.findall("to resume it: (.*)", box.run(COMMAND, "log", dir))
    box.run("sh", "-c", command)


def check_files(box, base, token):
    def curl(path, *options):
        return box.run("curl", "-s", "--path-as-is", "-H", f"Authorization: Bearer {token}", base + path, *options)

    (box.dir / "big").write_bytes(data := b"0123456789" * 2_000_000)
    name = "/files/%D0%B6%20%3F%2541.bin"
    assert json.loads(curl(name, "-T", "big"))["path"] == "ж ?%41.bin"
    curl(name, "-o", "copy")
    assert (box.dir / "copy").read_bytes() == data
    assert json.loads(curl("/files?limit=1"))["files"][0]["bytes"] == len(data)
    assert json.loads(curl("/files/a/../b"))["error"] == "BAD_REQUEST"
    # If nginx gathered the body first, it would wait for these terabytes.
    assert (
        json.loads(curl("/files/f", "-X", "PUT", "-H", f"Content-Length: {10**12}", "-d", "x"))["error"] == "TOO_LARGE"
    )


def test_a_parked_run_takes_files_through_nginx_and_the_command_that_log_prints(machine):  # noqa: F811
    nginx, _ = need("nginx"), need("curl")
    run = UnitRun(machine, "demo", PRELUDE + FAILS_ONCE, **SOON)
    machine.start_nginx(nginx)
    assert run.submit("r", "go", wait=True)["turn"]["state"] == "failed"
    check_files(machine, f"{PROXY}/runs/demo", machine.token("demo"))
    machine.run(
        "sh", "-c", "echo > /var/lib/pidd-serve/demo/work/mended; chmod 644 /var/lib/pidd-serve/demo/work/mended"
    )
    run.parked()
    resume_as_log_says(machine, "/var/lib/pidd-serve/demo")
    run.turn_in("r", "done")


def test_so_does_a_hosts_run(machine):  # noqa: F811
    nginx, _ = need("nginx"), need("curl")
    host = UnitHost(machine)
    machine.start_nginx(nginx, "nginx-host.conf")
    check_files(machine, f"{PROXY}/runs/ada", host.token)
    host.call("/runs/ada/submit", requestId="r", content="fail", wait=True)
    resume_as_log_says(machine, f"{STATE}/runs/ada")
    assert machine.run(COMMAND, "log", f"{STATE}/runs/ada").count("r is queued") == 2
