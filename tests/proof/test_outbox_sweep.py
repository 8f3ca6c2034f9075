"""A fault at each commit of a caller and of its callee: one input for each call, and every webhook, in order."""

import contextlib
import itertools

import httpx
import pytest

from pidd_serve.protocol.states import END_STATES
from tests.host.hosts import NO_PARKS, Host
from tests.outbox.receiver import Receiver
from tests.proof.keeper import Keeper
from tests.proof.ledger import Journal
from tests.proof.story import CHAPTERS
from tests.proof.test_sweep import faults  # noqa: F401
from tests.support import until

pytestmark = [pytest.mark.proof, pytest.mark.timeout(1200)]

# One host serves all trials. The runs of trial N are caller-N and callee-N, and the first instance of the victim
# arms the fault for its own process. The mode `kill-front` strikes between a commit and all that follows from it.
APP = """
from pidd_serve.store.writer import Store

async def turn(t):
    callee = t.run.id.replace("caller", "callee")
    if t.text == "start":
        await t.send("note", callee, "first")
        return await t.call("question", callee, "second")
    if t.text == "wait":
        return await t.call("question", callee, "ask")
    return await t.ask("go", "Go?") if t.text == "ask" else f"did {t.text}"

async def on_open(run):
    role, _, at = run.id.partition("-")
    log = HERE / f"fault-{at}.log"
    if role != os.environ["VICTIM"] or run.generation > 1:
        return
    if os.environ["FAULT_MODE"] != "kill-front":
        return os.environ.update(FAULT_AT=at, FAULT_LOG=str(log), FAULT_ROOT=f"{run.dir}/")
    publish, commits = Store._publish, []

    def kill_first(store, tx, *rest):
        commits.extend([1] * bool(tx.writes))
        if len(commits) == int(at) and not log.exists():
            log.write_text("front")
            os.kill(int((HERE / "front").read_text()), signal.SIGKILL)
        publish(store, tx, *rest)

    Store._publish = kill_first

app = App(Turns(turn, replay=True, lanes=Lanes(restart_backoff=0.01)), on_open=on_open)
"""


@pytest.fixture
def receiver(tmp_path):
    with contextlib.closing(Receiver(tmp_path)) as receiver:
        yield receiver


def check_webhooks(receiver, run, entries):
    """The receiver has all that the journal calls for and nothing else, and none came after a later one."""
    data = [entry["data"] for entry in entries if entry["kind"] in ("door.turn", "door.ask")]
    due = [
        (f"turn.{each['state']}" if "state" in each else "ask.opened", each["requestId"])
        for each in data
        if each.get("state") in END_STATES or each.get("phase") == "requested"
    ]
    bodies = [(post.id, body) for post in receiver.posts if (body := receiver.verified(post))["data"]["run"] == run]
    came = [(body["type"], body["data"]["requestId"]) for (_, body), _ in itertools.groupby(bodies)]
    assert came == due, f"webhooks of {run}"


class Trials:
    def __init__(self, runs, *flags, env):
        self._runs, self._flags, self._env, self._host = runs, flags, env, None

    def host(self):
        if self._host is None or self._host.process.process.poll() is not None:
            self._host = Host(self._runs, *self._flags, env=self._env, wrapper=["sh", "-c", self._note_pid, "sh"])
        return self._host

    @property
    def _note_pid(self):
        return f'echo $$ > "{self._runs.root}/front"; exec "$@"'

    def call(self, route, **body):
        """Send it until it is answered."""

        def attempt():
            with contextlib.suppress(httpx.TransportError):
                reply = self.host().http.request("POST" if body else "GET", route, json=body or None)
                assert reply.status_code in (200, 503), reply.text
                return reply.status_code == 200 and [reply.json()]

        return until(attempt, f"{route} is answered")[0]

    def play(self, caller, callee):
        answer = self.call(f"/runs/{caller}/submit", requestId="answered", content="start", wait=True)["answer"]
        assert answer["text"] == "did second"
        self.call(f"/runs/{caller}/submit", requestId="aborted", content="wait")
        until(lambda: self.call(f"/runs/{callee}/status")["asks"], "the callee asks")
        self.call(f"/runs/{caller}/abort", requestId="aborted")
        for name in (caller, callee, caller):
            until(lambda: (run := self.call(f"/runs/{name}"))["state"] == "idle" and not run["wakeAt"])  # noqa: B023


@pytest.mark.parametrize("mode", ["kill-before", "kill-after", "sync-fails", "kill-front"])
@pytest.mark.parametrize("victim", ["caller", "callee"])
def test_calls_and_webhooks_outlast_a_fault_at_every_commit(runs, receiver, shim, victim, mode, count):
    env = {"LD_PRELOAD": str(shim), "FAULT_MODE": mode, "VICTIM": victim}
    trials = Trials(runs.app(APP), *NO_PARKS, "--max-live", "4", *receiver.flags, env=env)
    for at in itertools.count(1):
        print(f"point {at}")
        names = f"caller-{at}", f"callee-{at}"
        trials.play(*names)
        struck = (runs.root / f"fault-{at}.log").exists()
        caller, callee = (Journal(runs.root / "root/runs" / name) for name in names)
        made = [entry["data"] for entry in caller.entries if entry["kind"] == "door.call"]
        taken = [entry["data"] for entry in callee.entries if entry["kind"] == "door.input"]
        assert [each["content"] for each in taken] == ["first", "second", "ask"], "one input for each call"
        assert [each["requestId"] for each in taken] == list(dict.fromkeys(each["id"] for each in made))
        assert [turn["state"] for turn in callee.turns().values()] == ["done", "done", "aborted"]
        for name, journal in zip(names, (caller, callee), strict=True):
            check_webhooks(receiver, name, journal.entries)
        if not struck:
            break
        count(f"fault points of the outbox: {mode}")
    assert at > 8, "the fault does not see the store's commits"


@pytest.mark.parametrize("mode", ["kill-after", "disk-full"])
def test_a_lone_run_posts_every_webhook_through_a_fault_at_every_point(before, faults, receiver):  # noqa: F811
    chapter = CHAPTERS["approval"]
    for fault in faults(before("approval")):
        receiver.posts.clear()
        old = len(Journal(fault.root / "run").entries)
        with Keeper(fault.root, chapter.app, *chapter.args, *receiver.flags, env=fault.env) as keeper:
            chapter.play(keeper)
            keeper.until(lambda: keeper.status()["wakeAt"] is None, "all is delivered")
            keeper.drain()
            check_webhooks(receiver, "run", keeper.verify().entries[old:])
