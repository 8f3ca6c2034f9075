"""Real `pidd-serve` processes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import httpx

from pidd_serve import PiddError, read_run_status
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from pidd_serve.store.audit import audit
from tests.support.streams import Stream
from tests.support.waiting import HANG_S, until

COMMAND = [sys.executable, "-m", "pidd_serve"]

# The start of every test app. `note` and `gate` let it talk with its test through files beside the run.
PRELUDE = '''
import asyncio, os, signal, subprocess, sys, time
from pathlib import Path
from pidd_serve import App, Lanes, Turns
from pidd_serve.errors import *

HERE = Path(__file__).parent

def note(name, line=""):
    with open(HERE / f"{name}.notes", "a") as file:
        file.write(f"{line}\\n")

async def gate(name):
    """Say that we have got this far, and wait for the test to open the gate."""
    note(name)
    while not (HERE / f"{name}.open").exists():
        await asyncio.sleep(0.005)
'''


def clean_env(extra=None):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PIDD_", "LISTEN_"))}
    return {**kept, **(extra or {})}


def cli(*args, env=None, **options):
    """Run the command to its end."""
    command = [*COMMAND, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=HANG_S, env=clean_env(env), **options)


def http_client(address, token=None, *, pooled=True, **options):
    """A park under a supervisor can close a pooled connection just as it is reused. A new one waits for the wake."""
    path = address.removeprefix("unix:") if address.startswith("unix:") else None
    limits = httpx.Limits(max_connections=100, max_keepalive_connections=20 if pooled else 0)
    return httpx.Client(
        base_url="http://localhost" if path else address,
        # Loading certificates would double a test's time.
        transport=httpx.HTTPTransport(uds=path, verify=False, limits=limits),
        headers={"Authorization": f"Bearer {token}"} if token else {},
        timeout=HANG_S,
        trust_env=False,
        **options,
    )


class Client:
    """The door's routes."""

    def __init__(self, address, token=None, *, pooled=True):
        self.address = address
        self.http = http_client(address, token, pooled=pooled)
        # Collecting an open stream takes the pool's lock, which deadlocks if it happens in the middle of a request.
        self._streams = []

    def post(self, route, **body):
        return self.http.post(route, content=json.dumps(body))

    def submit(self, request_id, content="hello", **fields):
        return self.post("/submit", requestId=request_id, content=content, **fields)

    def turn(self, request_id, content="hello", **fields):
        """Submit and wait. Returns the reply's body."""
        return _ok(self.submit(request_id, content, wait=True, **fields))

    def status(self):
        return _ok(self.http.get("/status"))

    def request(self, request_id):
        return _ok(self.http.get("/request", params={"id": request_id}))

    def until_state(self, request_id, *states):
        """Wait for a turn to be in one of some states. Returns the turn."""

        def look():
            turn = self.request(request_id).get("turn", {})
            return turn.get("state") in states and turn

        return until(look, f"{request_id} is {' or '.join(states)}")

    def until_ask(self):
        return until(lambda: self.status()["asks"], "an ask is open")[0]

    def events(self, headers=None, **params):
        request = self.http.build_request("GET", "/events", params=params, headers=headers)
        self._streams.append(stream := Stream(self.http.send(request, stream=True)))
        return stream


class Instance(Client):
    """A process of the command. Its standard output and error go to one file."""

    def __init__(self, command, log_path, token, **options):
        self._log_path, self._token = log_path, token
        self.http = None
        with open(log_path, "wb") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)
        self.pid = self.process.pid

    def ready(self):
        """Wait for the start-up line, and connect to the address that it gives."""

        def serving():
            exited = self.process.poll() is not None
            for line in self.log().splitlines(keepends=True):
                if " serving  " in line and line.endswith("\n"):
                    return line.partition("address=")[2].partition("  harness=")[0]
                if '"event": "serving"' in line and line.endswith("\n"):
                    return json.loads(line)["address"]
            assert not exited, f"exit {self.process.returncode} before serving:\n{self.log()}"

        super().__init__(
            until(serving, "the instance serves"), self._token, pooled="supervise" not in self.process.args
        )
        return self

    def log(self):
        return self._log_path.read_text()

    def wait(self):
        """Wait for the exit, and return its code."""
        return self.process.wait(HANG_S)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.process.kill()
        self.wait()


class Runs:
    """One test's run, in `dir`, and the processes that it starts."""

    def __init__(self, root):
        self.root = Path(root)
        self.dir = self.root / "run"
        self.instances = []
        self.tampered = False  # The test edits a store by hand, so the checker may find fault with it.
        self._app = []

    def app(self, source):
        """Use an app in the instances that start from now on. `source` follows PRELUDE, and defines `app`."""
        path = self.root / "test_app.py"
        path.write_text(PRELUDE + textwrap.dedent(source))
        self._app = ["--app", f"{path}:app"]
        return self

    def spawn(self, *args, command="run", dir=None, env=None, token=None, wrapper=(), **options):
        """Start a process without waiting for it. `wrapper` goes before the command, as `strace` would."""
        listen = [] if "--listen" in args else ["--listen", "127.0.0.1:0"]
        words = [*wrapper, *COMMAND, command, dir or self.dir, *listen, *self._app, *args]
        env = clean_env({"PYTHONDONTWRITEBYTECODE": "1", **(env or {})})  # An app may be rewritten within a second.
        log_path = self.root / f"instance-{len(self.instances) + 1}.log"
        self.instances.append(Instance(list(map(str, words)), log_path, token, env=env, **options))
        return self.instances[-1]

    def start(self, *args, **options):
        return self.spawn(*args, **options).ready()

    def record(self):
        return read_run_status(self.dir)

    def entries(self, kind=None):
        return read_store(Layout(self.dir), lambda reads: reads.entries(kind=kind))

    def data(self, kind, request_id=None):
        return [each["data"] for each in self.entries(kind) if request_id in (None, each["data"].get("requestId"))]

    def messages(self):
        return [entry["model"][0] for entry in self.entries() if "model" in entry]

    def notes(self, name):
        path = self.root / f"{name}.notes"
        return path.read_text().split("\n")[:-1] if path.exists() else []

    def reached(self, name, times=1):
        """Wait until the app has noted `name`, or come to that gate, so many times. Returns the notes."""
        return until(lambda: len(notes := self.notes(name)) >= times and notes, f"{name} is reached {times} times")

    def open_gate(self, name):
        (self.root / f"{name}.open").touch()

    def close(self):
        for instance in self.instances:
            if instance.http:
                instance.http.close()
            if instance.process.poll() is None:
                # Two signals skip the drain, and still let the instance end its children.
                instance.process.send_signal(signal.SIGTERM)
                instance.process.send_signal(signal.SIGINT)
                try:
                    instance.process.wait(3)
                except subprocess.TimeoutExpired:
                    instance.kill()
            print(f"--- process {instance.pid}, exit {instance.process.returncode}\n{instance.log()[-5000:]}")
        for store in [] if self.tampered else self.root.glob("**/store/run.sqlite"):
            with contextlib.suppress(PiddError):  # Some tests leave a store that cannot be read at all.
                assert not (found := audit(store).violations), "\n".join(map(str, found))


def _ok(response):
    assert response.status_code == 200, f"{response.status_code} {response.text}"
    return response.json()
