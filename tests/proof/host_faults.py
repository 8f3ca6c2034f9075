"""What befalls a host in its soak."""

import contextlib
import math
import os
import signal
import time
from pathlib import Path

from pidd_serve import read_run_status
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from pidd_serve.util import system
from tests.host.hosts import Host, children_of, refusal
from tests.support import until

# So few instances that most wakes must first park another run.
_FLAGS = "--park-idle", "0.2", "--park-threshold", "0.1", "--drain-timeout", "0.05", "--max-live", "16"


class Faults:
    """Keeps a host on one address. Each fault returns whether it found something to strike."""

    def __init__(self, runs, load_of, dice):
        """`load_of(host)` gives the clients, whose pauses are among the faults."""
        self._runs, self._dice = runs, dice
        self.hosts = []
        self._start()
        self.load = load_of(self.host)
        # One round: what is counted, the fault, and how often it comes.
        self._round = [
            ("kills of an instance", self.kill_instance, 8),
            ("kills of the template", self.kill_template, 2),
            ("kills of the front", self.kill_front, 2),
            ("kills of all processes", self.kill_all, 1),
            ("restarts", self.restart, 1),
            ("deploys", self.deploy, 2),
            ("broken deploys", self.deploy_broken_code, 1),
            ("lulls in which all runs parked", self.lull, 1),
        ]

    @property
    def host(self):
        return self.hosts[-1]

    def round(self):
        """Yields the name of each fault once it has struck."""
        faults = [(name, fault) for name, fault, times in self._round for _ in range(times)]
        for name, fault in self._dice.sample(faults, len(faults)):
            time.sleep(self._dice.uniform(0, 0.6))
            until(fault, f"there is a chance for one of the {name}")
            yield name

    def processes(self):
        """The program of each process that this test has caused, by pid. They all name its directory."""
        found = {}
        for process in system.live_processes():
            if words := self._command_of(process.pid):
                found[process.pid] = Path(words[0]).name
        return found

    def kill(self, pid):
        with contextlib.suppress(ProcessLookupError), contextlib.ExitStack() as stack:
            stack.callback(os.close, handle := os.pidfd_open(pid))
            if self._command_of(pid):  # The id has not passed to a stranger.
                signal.pidfd_send_signal(handle, signal.SIGKILL)
                return True
        return False

    def kill_instance(self):
        for name in self._dice.sample(self.load.names, len(self.load.names)):
            dir = self.host.root / "runs" / name
            if name in self.load.created and (holder := read_run_status(dir)["holder"]) and self.kill(holder["pid"]):
                return True
        return False

    def kill_template(self):
        return any(map(self.kill, children_of(self.host.process.pid)))

    def kill_front(self):
        self.host.process.kill()
        return self._start()

    def kill_all(self):
        for pid, program in self.processes().items():
            if program != "child":  # Those are left for the next host to find.
                self.kill(pid)
        self.host.process.wait()
        return self._start()

    def restart(self):
        assert self.host.process.stop() == 0
        return self._start()

    def deploy(self):
        reply = self.host.http.post("/deploy")
        assert reply.status_code == 200, reply.text
        return True

    def deploy_broken_code(self):
        app = self._runs.root / "test_app.py"
        good = app.read_text()
        self._replace(app, "raise RuntimeError('a bad deploy')")
        assert refusal(self.host.http.post("/deploy")) == (422, "DEPLOY_FAILED")
        self._replace(app, good)
        return True

    def lull(self):
        """With no request and no restart to help it, the host must see to every deadline that has passed."""
        self.load.running.clear()
        began = time.time() * 1000
        for name in set(self.load.created):
            dir = self.host.root / "runs" / name
            until(lambda dir=dir: (read_run_status(dir)["wakeAt"] or math.inf) > began, f"{name} is woken")
        self.host.until_parked()
        # Any run's park makes the host look at its deadlines, so only now does one depend on the timer alone.
        self.load.nap(self.host.http, 1)
        napper = Layout(self.host.root / "runs" / self.load.napper)
        until(lambda: read_store(napper, lambda reads: reads.leading_turn() is None), "the timer wakes a run")
        self.load.running.set()
        return True

    def _start(self):
        self.hosts.append(Host(self._runs, *_FLAGS, "--listen", f"unix:{self._runs.root}/host.sock"))
        return True

    def _replace(self, file, text):
        (draft := file.with_suffix(".new")).write_text(text)
        draft.replace(file)

    def _command_of(self, pid):
        with contextlib.suppress(OSError):
            words = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
            if {str(self._runs.root / "root"), str(self._runs.root / "child")} & set(words):
                return words
        return None
