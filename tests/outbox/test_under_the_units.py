"""Webhooks under the shipped units and real systemd."""

import json
import sys

import pytest
from standardwebhooks import Webhook

from tests.host.test_host_systemd import SERVICE, UnitHost
from tests.host.test_systemd import UnitRun, machine  # noqa: F401
from tests.support import until

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

# The machine has a network of its own, so the receiver must run in it.
RECEIVER = """
import http.server, json, os

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        with open("/run/post.new", "w") as file:
            json.dump([body, dict(self.headers)], file)
        os.rename("/run/post.new", "/run/post-" + json.loads(body)["data"]["run"])
        self.send_response(204)
        self.end_headers()

http.server.HTTPServer(("127.0.0.1", 8801), Handler).serve_forever()
"""
SETTINGS = {"PIDD_EXEC": "sh", "PIDD_SANDBOX": "on", "PIDD_WEBHOOK": "http://127.0.0.1:8801/hook"}


def test_a_run_and_the_host_each_sign_with_a_secret_of_their_own_that_no_command_can_read(machine):  # noqa: F811
    machine.run("ip", "link", "set", "lo", "up")
    machine.path("/run/receiver.py").write_text(RECEIVER)
    machine.run("systemd-run", sys.executable, "/run/receiver.py")
    run, host = UnitRun(machine, "lone", None, **SETTINGS), UnitHost(machine, **SETTINGS)
    read = "cat /run/credentials/{}/webhook-secret 2>&1; true".format
    run.submit("r", read(run.service), wait=True), host.said("hosted", "r", read(SERVICE))

    files = {"lone": "webhook-secrets/lone", "hosted": "host.webhook-secret"}
    files = {name: machine.path(f"/etc/pidd-serve/{file}") for name, file in files.items()}
    for name, file in files.items():
        until((post := machine.path(f"/run/post-{name}")).exists, f"{name} has posted")
        event = Webhook(file.read_text().strip()).verify(*json.loads(post.read_text()))
        assert "Permission denied" in event["data"]["answer"]["text"] and file.stat().st_mode & 0o777 == 0o600
    assert files["lone"].read_text() != files["hosted"].read_text()
    machine.run("/etc/pidd-serve/lifecycle", "remove", "lone")
    assert not files["lone"].exists()
