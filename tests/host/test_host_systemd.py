"""The host's units under real systemd, behind the shipped config under real nginx."""

import json
import sys

import pytest

from pidd_serve import door_entries, make_token, read_run_status
from tests.host.hosts import DESK
from tests.host.machine import ROOT
from tests.host.sockets import Caller, call
from tests.host.test_systemd import machine  # noqa: F401
from tests.support import until
from tests.support.instances import PRELUDE
from tests.support.tools import need

pytestmark = pytest.mark.real

SERVICE, SOCKET = "pidd-serve-host.service", "pidd-serve-host.socket"
SOCKET_FILE, STATE = "/run/pidd-serve-host.sock", "/var/lib/pidd-serve-host"
PROXY = "http://127.0.0.1:8700"
# The service can write only in its own directory, so that is where the notes and gates are.
APP = PRELUDE + f'HERE = Path("{STATE}")\n' + DESK


class UnitHost:
    def __init__(self, box, **settings):
        self.box, self.dir, self.app = box, box.dir / "state/private/pidd-serve-host", box.dir / "state/desk.py"
        self.app.write_text(APP)
        settings = {
            "PIDD_PARK_IDLE": 0.2,
            "PIDD_PARK_THRESHOLD": 0.2,
            **(settings or {"PIDD_APP": "/var/lib/desk.py:app"}),
        }
        box.path("/etc/pidd-serve/host.env").write_text(
            "".join(f"{name}={value}\n" for name, value in settings.items())
        )
        box.run("systemctl", "enable", "--now", SOCKET)
        self.token = box.path("/etc/pidd-serve/host.token").read_text().strip()

    @property
    def address(self):
        return f"unix:{self.box.path(SOCKET_FILE)}"

    def call(self, route, **body):
        status, reply = call(self.address, route, self.token, **body)
        assert status == 200, reply
        return reply

    def said(self, name, request_id, content):
        return self.call(f"/runs/{name}/submit", requestId=request_id, content=content, wait=True)["answer"]["text"]

    def record(self, name):
        return read_run_status(self.dir / "runs" / name)

    def until_parked(self, name):
        return until(lambda: (record := self.record(name)) and not record["holder"] and record, f"{name} parks")

    def until_done(self, name, request_id):
        """Watches the store, since a request would be a nudge."""
        dir = self.dir / "runs" / name
        until(lambda: door_entries(dir, request_id)[-1]["data"].get("state") == "done", f"{request_id} is done")

    def show(self, property):
        return self.box.run("systemctl", "show", "--value", "-p", property, SERVICE).strip()

    def journal(self):
        return self.box.run("journalctl", "--no-pager", "-u", SERVICE)


def test_the_hosts_service_is_as_hardened_as_a_runs():
    def limits(unit):
        lines = (ROOT / "systemd" / unit).read_text().partition("\nDynamicUser=")[2].partition("[Install]")[0]
        return [line for line in lines.splitlines() if not line.startswith(("User=", "StateDirectory="))]

    assert limits(SERVICE) == limits("pidd-serve@.service") and "ProtectProc=invisible" in limits(SERVICE)


def test_a_reload_deploys_and_a_restart_a_kill_and_a_reboot_lose_nothing(machine):  # noqa: F811
    host = UnitHost(machine)
    assert host.said("ada", "r1", "hello") == "v1: hello"
    assert machine.run("sh", "-c", f"systemd-analyze verify {SERVICE} {SOCKET} 2>&1") == ""
    pid = host.show("MainPID")
    assert machine.path(f"/proc/{pid}/status").read_text().partition("Uid:")[2].split()[0] != "0"

    host.app.write_text("raise RuntimeError('a bad deploy')")
    with pytest.raises(RuntimeError, match="systemctl"):
        machine.run("systemctl", "reload", SERVICE)
    until(lambda: "a bad deploy" in host.journal())
    assert host.said("bob", "r1", "hello") == "v1: hello"
    host.app.write_text(APP.replace('"v1"', '"v2"'))
    machine.run("systemctl", "reload", SERVICE)
    assert host.said("ada", "r2", "hello") == "v2: hello" and host.show("MainPID") == pid

    # A stop drains, and a client that comes meanwhile waits for the next host.
    host.call("/runs/ada/submit", requestId="r3", content="gate work")
    until((host.dir / "work.notes").exists)
    machine.run("systemctl", "restart", "--no-block", SERVICE)
    until(lambda: host.show("SubState") == "stop-sigterm")
    waiting = Caller(host.address).send("/runs/ada/request?id=r3", host.token)
    (host.dir / "work.open").touch()
    assert waiting.reply()[1]["turn"]["state"] == "done" and (host.dir / "work.notes").read_text() == "\n"

    host.call("/runs/ada/submit", requestId="r4", content="sleep 2")
    machine.run("kill", "-9", host.show("MainPID"))
    host.until_done("ada", "r4")

    idle = host.until_parked("bob")
    host.call("/runs/ada/submit", requestId="r5", content="sleep 3")
    machine.reboot()
    host.until_done("ada", "r5")
    assert host.record("bob") == idle and host.said("bob", "r1", "hello") == "v1: hello"
    send = (f"{sys.prefix}/bin/pidd-serve", "send", f"{STATE}/runs/bob", "hi", "--token-file")
    assert "v2: hi" in machine.run(*send, "/etc/pidd-serve/host.token")

    machine.run("systemctl", "disable", "--now", SOCKET)
    until(lambda: host.show("ActiveState") == "inactive")
    assert not machine.path(SOCKET_FILE).exists()


def test_a_host_that_cannot_start_says_why_and_recovers_unaided(machine):  # noqa: F811
    host = UnitHost(machine, PIDD_APP="/var/lib/later.py:app")
    status, body = call(host.address, "/runs", host.token)
    assert (status, body["error"]) == (503, "UNAVAILABLE") and "later.py" in body["message"]
    host.app.rename(host.app.with_name("later.py"))
    until(lambda: host.show("ActiveState") == "active", "it starts with no request")
    assert host.said("ada", "r1", "hello") == "v1: hello"


def test_streams_waits_bodies_and_tokens_pass_through_nginx(machine):  # noqa: F811
    nginx, _ = need("nginx"), need("curl")
    host = UnitHost(machine)
    machine.start_nginx(nginx, "nginx-host.conf")
    name = "ada@example.com"
    root, chat = host.token, make_token(host.token, run=name, scope="chat")

    def curl(path, token, *options):
        bearer = ("--oauth2-bearer", token) if token else ()
        reply = machine.run("curl", "-s", "-w", "\n%{http_code}", PROXY + path, *bearer, *options)
        body, _, status = reply.rpartition("\n")
        return int(status), json.loads(body)

    hello = ("-d", '{"requestId":"a&b","content":"hello","wait":true}')
    assert curl(f"/runs/{name}/submit", None, *hello)[0] == 401
    assert curl("/runs/other/submit", chat, *hello)[0] == curl("/runs", chat)[0] == 403
    assert curl("/runs", root)[1]["runs"] == [] and curl("/health", None)[0] == 200
    assert curl(f"/runs/{name}/submit", chat, "-H", f"Origin: {PROXY}", *hello)[1]["answer"]["text"] == "v1: hello"
    assert curl("/runs/ada%40example.com/request?id=a%26b", root)[1]["turn"]["state"] == "done"
    assert curl("/runs/a%0d%0ab/submit", root, *hello)[1]["error"] == "BAD_REQUEST"

    follow = ("curl", "-sN", "-m", "60", "--oauth2-bearer", chat)
    ask = ("-d", '{"requestId":"r2","content":"ask","wait":true}')
    with machine.spawn(*follow, f"{PROXY}/runs/{name}/events?tail=1") as stream:
        assert any('"snapshot"' in line for line in stream.stdout)
        with machine.spawn(*follow, f"{PROXY}/runs/{name}/submit", *ask) as waiter:
            (ask,) = until(lambda: host.call("/asks")["asks"])
            host.until_parked(name)
            machine.run("systemctl", "reload", SERVICE)
            host.call(f"/runs/{name}/answer", id=ask["id"], answer="granted")
            assert json.load(waiter.stdout)["answer"]["text"] == "granted"
        assert any("granted" in line for line in stream.stdout)
        machine.run("systemctl", "restart", SERVICE)
        assert '"parking"' in stream.stdout.read()

    for size, expected in ((2_000_000, 200), (17 << 20, 413)):
        (machine.dir / "big").write_text(json.dumps({"requestId": f"big{size}", "content": "x" * size}))
        status, body = curl("/runs/big/submit", root, "-d", "@big")
        assert status == expected, body
    assert "--max-body" in body["message"]
    machine.run("systemctl", "stop", SOCKET)
    assert curl("/runs", root)[1]["error"] == "UNAVAILABLE"


def test_a_confined_command_cannot_act_through_the_host(machine):  # noqa: F811
    """Every address here is the machine's own, whose network is a loopback that nothing else shares."""
    nginx, _ = need("nginx"), need("curl")
    host = UnitHost(machine, PIDD_EXEC="sh")
    machine.start_nginx(nginx, "nginx-host.conf")
    assert host.said("other", "r1", "echo private >marker; cat marker") == "private\n"
    files = (
        f"/run/credentials/{SERVICE}/token /etc/pidd-serve/host.token {STATE}/names.log {STATE}/runs/other/work/marker"
    )
    assert host.said("agent", "read", f"for f in {files}; do cat $f 2>/dev/null; done; echo $HOME") == (
        f"{STATE}/runs/agent/home\n"
    )

    def attempt(way, where, refusals):
        script = (
            f"token=$(cat /run/credentials/{SERVICE}/token /etc/pidd-serve/host.token 2>/dev/null | head -n1)\n"
            f'ask() {{ path=$1; shift; curl -s -o /dev/null -w "%{{http_code}} " {where}$path "$@" '
            '${token:+--oauth2-bearer "$token"}; }\n'
            f"ask /runs; ask /runs/{way} -X PUT; ask /deploy -X POST\n"
            f"""ask /runs/other/submit -d '{{"requestId":"{way}","content":"true"}}'; true"""
        )
        (machine.dir / "turn").write_text(json.dumps({"requestId": way, "content": script, "wait": True}))
        bearer = f"--oauth2-bearer {host.token}"
        reply = json.loads(machine.run("sh", "-c", f"curl -s {where}/runs/agent/submit {bearer} -d @turn"))
        statuses = reply["answer"]["text"].split()
        assert len(statuses) == 4 and set(statuses) <= refusals
        assert not (host.dir / "runs" / way).exists() and door_entries(host.dir / "runs/other", way) == []
        # Unconfined, the same script does all that it tries.
        assert machine.run("sh", "-c", script).split() == ["200"] * 4

    def listen(lines):
        (machine.dir / f"units/{SOCKET}.d").mkdir(exist_ok=True)
        (machine.dir / f"units/{SOCKET}.d/override.conf").write_text(f"[Socket]\n{lines}\n")
        machine.run("systemctl", "stop", SOCKET, SERVICE)
        machine.run("systemctl", "daemon-reload")
        machine.run("systemctl", "start", SOCKET)

    attempt("proxy", PROXY, {"401"})
    # The socket's mode alone would keep it out. Older kernels let it connect, and newer ones do not.
    listen("SocketMode=0666")
    attempt("unix", f"--unix-socket {SOCKET_FILE} http://localhost", {"401", "000"})
    listen("ListenStream=\nListenStream=127.0.0.1:8701")
    attempt("tcp", "http://127.0.0.1:8701", {"401"})
    machine.run("systemctl", "reload", SERVICE)
