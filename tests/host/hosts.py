"""Real `pidd-serve host` processes."""

import sys

from pidd_serve import read_run_status
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from pidd_serve.util import system
from tests.support.instances import Client
from tests.support.waiting import until

QUICK_PARKS = ("--park-idle", "0.05", "--park-threshold", "0.05")
NO_PARKS = ("--park-idle", "off", "--park-threshold", "off")

# The text of a turn says what it does. Each open is noted, with the instance's process.
DESK = """
VERSION = "v1"

async def turn(t):
    word, _, rest = t.text.partition(" ")
    if word == "gate":
        await t.step("gate", gate, rest)
    elif word == "sleep":
        await t.sleep("nap", float(rest))
        await t.effect("woke", note, "woke", t.run.id)
    elif word == "ask":
        return await t.ask("go", "Go?", of="user" if rest == "user" else None)
    elif word == "fail":
        raise ValueError("told to")
    elif word == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    elif word == "pay":
        await t.effect("pay", gate, "pay")
    elif word == "block":
        await gate("before")
        note("block")
        time.sleep(300)
    elif word == "flood":
        while True:
            t.stream("x" * 4000)
            await asyncio.sleep(0)
    elif word == "long":
        return "x" * int(rest)
    t.stream(f"{VERSION}: {t.text}")
    return f"{VERSION}: {t.text}"

async def on_open(run):
    note("opened", f"{run.id} {os.getpid()}")
    if (HERE / f"{run.id}.refused").exists():
        raise RuntimeError("no database")

app = App(hook=Turns(turn, replay=True), on_open=on_open)
"""

# Goes before the command, and shortens the time for which a request waits for an instance.
IMPATIENT = (
    sys.executable,
    "-c",
    "import sys; from pidd_serve import limits; limits.OPENING_WAIT_S = 1.5;"
    "from pidd_serve.cli.main import main; sys.exit(main(sys.argv[4:]))",
)


class Host:
    """A host on the test's one root. `runs` is the fixture.

    An idle run parks only if the test asks for that, or a slow machine would change its generation and its process.
    """

    def __init__(self, runs, *flags, env=None, **options):
        options["env"] = {"PIDD_PARK_IDLE": "off", **(env or {})}
        self._runs, self.root = runs, runs.root / "root"
        self.process = runs.start(*flags, command="host", dir=self.root, **options)
        self.address, self.log = self.process.address, self.process.log
        self.token = (self.root / "token").read_text().strip()
        self.http = self.process.http
        self.http.headers["Authorization"] = f"Bearer {self.token}"
        self._clients = {}

    def run(self, name, token=None):
        if (name, token) not in self._clients:
            self._clients[name, token] = Client(f"{self.address}/runs/{name}", token or self.token)
        return self._clients[name, token]

    def get(self, route, **params):
        reply = self.http.get(route, params=params)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def listed(self, **params):
        return {run["name"]: run for run in self.get("/runs", **params)["runs"]}

    def states(self):
        return {name: run["state"] for name, run in self.listed().items()}

    def live(self):
        return {name for name, run in self.listed().items() if run["live"]}

    def until_parked(self):
        until(lambda: not self.live(), "all runs are parked")

    def metrics(self):
        lines = self.http.get("/metrics").text.splitlines()
        return {name: float(value) for name, _, value in (line.rpartition(" ") for line in lines if line[0] != "#")}

    def opened(self):
        """The run of each instance so far."""
        return [line.split()[0] for line in self._runs.notes("opened")]

    def pid_of(self, name):
        return read_run_status(self.root / "runs" / name)["holder"]["pid"]

    def entries(self, name):
        return read_store(Layout(self.root / "runs" / name), lambda reads: reads.entries())

    def template_pid(self):
        (pid,) = children_of(self.process.pid)
        return pid

    def processes(self):
        """The templates and their forks."""
        templates = children_of(self.process.pid)
        return templates + [pid for template in templates for pid in children_of(template)]


def children_of(parent):
    def parent_of(pid):
        try:
            with open(f"/proc/{pid}/stat") as stat:
                return int(stat.read().rpartition(")")[2].split()[1])
        except OSError:
            return None

    return [each.pid for each in system.live_processes() if parent_of(each.pid) == parent]


def refusal(reply):
    return reply.status_code, reply.json()["error"]
