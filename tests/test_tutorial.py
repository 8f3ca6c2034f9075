"""The tutorial's commands, as printed, but for the ports."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from tests.support import HANG_S, until
from tests.support.instances import clean_env
from tests.support.tools import ROOT, need

pytestmark = pytest.mark.real

TUTORIAL = ROOT / "docs/tutorial.md"


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Terminals:
    def __init__(self, dir, port):
        self.dir, self.servers = dir, {}
        outer_make = {"MAKEFLAGS": "", "ARGS": ""}
        self.env = clean_env({"PIDD_LISTEN": f"127.0.0.1:{port}", "no_proxy": "127.0.0.1", **outer_make})
        (dir / "variables").touch()

    def start(self, commands, **options):
        """Every shell has the variables that the last one left."""
        script = f"set -a; . ./variables; set -e\n{commands}\nexport -p >variables"
        return subprocess.Popen(["bash", "-c", script], cwd=self.dir, env=self.env, text=True, **options)

    def run(self, commands):
        shell = self.start(commands, stdout=subprocess.PIPE)
        printed = shell.communicate(timeout=HANG_S)[0]
        assert shell.returncode == 0, commands
        return printed

    def serve(self, commands, port):
        self.stop(port)
        with open(self.dir / "served", "a") as log:
            self.servers[port] = self.start(commands, stdout=log, start_new_session=True)
        until(lambda: listens(port), commands)

    def stop(self, port):
        if server := self.servers.pop(port, None):
            os.killpg(server.pid, signal.SIGTERM)
            server.wait(HANG_S)
            until(lambda: not listens(port), "the server stops")


def test_the_tutorial_works_as_printed(tmp_path):
    need("make"), need("curl")
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        door, receiver = one.getsockname()[1], two.getsockname()[1]
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "pidd_serve").mkdir()
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv/bin").symlink_to(f"{sys.prefix}/bin")
    (tmp_path / ".venv/pyvenv.cfg").symlink_to(f"{sys.prefix}/pyvenv.cfg")
    (tmp_path / ".venv/lib").symlink_to(f"{sys.prefix}/lib")
    (tmp_path / ".venv/.run").touch()
    page = re.sub("870[01]", lambda port: str(door if port[0] == "8700" else receiver), TUTORIAL.read_text())

    terminals, last, printed, checked = Terminals(tmp_path, door), "", "", 0
    try:
        for kind, text in re.findall(r"```(\w+)\n(.*?)\n```", page, re.DOTALL):
            if kind == "python":
                (tmp_path / text.split()[1]).write_text(text)
            elif kind == "text":
                # A reader is slower than we are. Each command that has an output may be repeated.
                until(lambda: text in printed + terminals.run(last) + (tmp_path / "served").read_text(), text)  # noqa: B023
                checked += 1
            elif re.search("make run|pidd-serve host|receiver.py", text):
                terminals.serve(text, receiver if "receiver.py" in text else door)
            else:
                last, printed = text, terminals.run(text)
    finally:
        for port in (door, receiver):
            terminals.stop(port)
    assert checked == 6
    assert (tmp_path / "refunds.txt").read_text() == "ada 30\n"
