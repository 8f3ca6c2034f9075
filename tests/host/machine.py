"""A machine in namespaces, with real systemd as PID 1 and the shipped units. It needs root, and no pytest."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from pidd_serve import read_run_status

ROOT = Path(__file__).parents[2]
BOX = Path(__file__).with_name("box")
COMMAND_TIMEOUT_S = 300


def lacking():
    """What this host lacks to boot a machine, if anything."""
    if os.geteuid() != 0:
        return "root"
    return None if shutil.which("systemctl") and shutil.which("nsenter") else "systemd and util-linux"


class Machine:
    """`with Machine(dir) as machine: machine.add("a", "b", PIDD_PARK_IDLE=1)`. Keep `dir` short, for sockets."""

    def __init__(self, dir):
        self.dir = Path(dir)

    def __enter__(self):
        self.dir.mkdir(parents=True, exist_ok=True)
        self._box("up")
        try:
            self.run(ROOT / "deploy/install.sh", sys.prefix)
        except BaseException:
            self._box("down")
            raise
        return self

    def __exit__(self, *_):
        self._box("down")

    def run(self, *command, check=True):
        """Run a command inside, and return its output."""
        return self._box("exec", *command, check=check)

    def spawn(self, *command):
        return subprocess.Popen([BOX, "exec", self.dir, *command], stdout=subprocess.PIPE, text=True)

    def reboot(self):
        """Kill everything at once, and boot again."""
        self.run("cp", "-a", "/etc/group", "/etc/pidd-serve", self.dir / "etc")
        self._box("down")
        self._box("up")

    def path(self, inside):
        """A path inside, as seen from outside."""
        init = Path((self.dir / "cgroup").read_text().strip(), "init.scope/cgroup.procs").read_text().split()[0]
        return Path(f"/proc/{init}/root{inside}")

    def add(self, *names, **settings):
        """Add runs, with these variables."""
        for name in names:
            self.configure(name, **settings)
        self.run("systemctl", "enable", "--now", *(f"pidd-serve@{name}.socket" for name in names))

    def configure(self, name, **settings):
        lines = [f"{variable}={value}\n" for variable, value in settings.items()]
        self.path(f"/etc/pidd-serve/runs/{name}.env").write_text("".join(lines))

    def override(self, text):
        """As `systemctl edit pidd-serve@.service` does."""
        (self.dir / "units/pidd-serve@.service.d").mkdir()
        (self.dir / "units/pidd-serve@.service.d/override.conf").write_text(text)
        self.run("systemctl", "daemon-reload")

    def start_nginx(self, program, site="nginx.conf"):
        """With the shipped configuration, as its first lines say to install it."""
        (self.dir / "nginx.conf").write_text(
            "user www-data; pid /run/nginx.pid; error_log /run/nginx.log; events {}"
            f"http {{ access_log off; include {self.dir}/site.conf; }}"
        )
        (self.dir / "site.conf").write_text((ROOT / "deploy" / site).read_text())
        self.run("mkdir", "-p", "/var/lib/nginx", "/var/log/nginx")
        self.run("usermod", "-aG", "pidd_clients", "www-data")
        self.run(program, "-c", self.dir / "nginx.conf")

    def address(self, name):
        """Works from outside, until the next reboot."""
        return f"unix:{self.path(f'/run/pidd-serve/{name}.sock')}"

    def token(self, name):
        return self.path(f"/etc/pidd-serve/tokens/{name}").read_text().strip()

    def run_dir(self, name):
        return self.dir / "state/private/pidd-serve" / name

    def record(self, name):
        """Its holder's pid is one inside the machine, so `alive` means nothing here."""
        return read_run_status(self.run_dir(name))

    def show(self, name, property):
        return self.run("systemctl", "show", "--value", "-p", property, f"pidd-serve@{name}.service").strip()

    def live(self):
        """The services that have a process, or are about to."""
        states = "--state=active,activating,deactivating"
        return self.run(
            "systemctl", "list-units", "--plain", "--no-legend", states, "pidd-serve@*.service"
        ).splitlines()

    def journal(self, name):
        return self.run("journalctl", "--no-pager", "-u", f"pidd-serve@{name}.*")

    def _box(self, verb, *command, check=True):
        done = subprocess.run(
            [BOX, verb, self.dir, *command], capture_output=True, text=True, timeout=COMMAND_TIMEOUT_S
        )
        if check and done.returncode:
            raise RuntimeError(f"box {verb} {command} exited {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout
