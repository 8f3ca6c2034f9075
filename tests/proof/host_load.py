"""The app and the twenty clients of the host's soak. Each client sends a request again until it is answered."""

import contextlib
import itertools
import random
import threading
import time
from functools import partial

import httpx

from tests.proof.ledger import Ledger
from tests.support import Stream
from tests.support.instances import http_client

# A request's id starts with its run's name, and its text says what the turn does.
APP = """
async def act(t, name):
    async def effect():
        note("effects", f"{t.request_id} {name}")
        await asyncio.sleep(0.01)

    try:
        await t.effect(name, effect)
    except EffectInterrupted:
        pass

async def quote(t):
    child = subprocess.Popen([HERE / "child", "600"], executable="sleep", start_new_session=True)
    t.adopt(child.pid)
    note("children", child.pid)
    return os.urandom(4).hex()

async def turn(t):
    word, _, seconds = t.text.partition(" ")
    t.stream("Working. ")
    if word == "ask":
        # A step that ran again would give another question, and the turn would be held.
        await t.ask("approve", f"Pay {await t.step('quote', lambda: quote(t))}?")
    elif word == "sleep":
        await t.sleep("nap", float(seconds))
    elif word == "alarm":
        at = await t.step("when", lambda: int((time.time() + float(seconds)) * 1000))
        await t.run.set_wake(at)
        note("alarms", f"{t.run.id} {at}")
    await act(t, word)
    if word == "fail":
        raise TurnFailed("told_to", "The input asked for it.")
    return f"did {t.request_id}"

async def on_wake(run):
    note("rung", f"{run.id} {int(time.time() * 1000)}")

# No turn may run out of restarts, since each must come to its end.
app = App(hook=Turns(turn, replay=True, lanes=Lanes(restart_backoff=0, restarts=10_000)), on_wake=on_wake)
"""

_SUBMITTERS, _FOLLOWERS = 11, 5
_WORK = ["echo"] * 6 + ["ask", "ask", "sleep 0.3", "fail"]
# After this a client hangs up and asks again.
_PATIENCE_S = 3


class Over(Exception):
    pass


class Follower:
    """One run's stream, over all its connections."""

    def __init__(self, name):
        self.name, self.streams = name, []

    def entries(self):
        return [entry for stream in list(self.streams) for entry in stream.entries()]


class Load:
    def __init__(self, address, token, run_count, seed):
        self._address, self._token, self._seed = address, token, seed
        self.names = [f"run{number:03}" for number in range(run_count)]
        # A quiet run gets one request, which sets a deadline. Only the host can wake it after that.
        self.quiet, self._busy = self.names[: run_count // 5], self.names[run_count // 5 : -1]
        self.napper = self.names[-1]  # It sleeps while no client does anything.
        self.followers = [Follower(name) for name in self._busy[:_FOLLOWERS]]
        self.ledgers = {name: Ledger() for name in self.names}
        self.created = set()  # The runs that have acknowledged something.
        self.refusals, self.lists = [], 0
        self.running, self.over, self.streams_over = threading.Event(), False, False

    def requesters(self, seconds):
        """Fifteen clients, which return once `over` is set. The quiet runs' deadlines are spread over `seconds`."""
        clients = [partial(self._submit, number) for number in range(_SUBMITTERS)]
        clients += [self._approve, self._approve, self._list, partial(self._set_deadlines, seconds)]
        dice = (random.Random(f"{self._seed}-{number}") for number in itertools.count())
        return [partial(self._run, partial(client, dice=next(dice))) for client in clients]

    def readers(self):
        """Five clients, which return once `streams_over` is set and their streams have ended."""
        return [partial(self._run, partial(self._follow, follower)) for follower in self.followers]

    def nap(self, http, seconds):
        ledger = self.ledgers[self.napper]
        body = {"requestId": f"{self.napper}:{len(ledger.replies)}", "content": f"sleep {seconds}"}
        reply = http.post(f"/runs/{self.napper}/submit", json=body)
        assert reply.status_code == 200, reply.text
        ledger.replies.append(reply.json())
        self.created.add(self.napper)

    def _run(self, client):
        with http_client(self._address, self._token) as http, contextlib.suppress(Over):
            client(http=http)

    def _call(self, http, route, accepted=(200,), **body):
        while True:
            time.sleep(0.05)
            self.running.wait()
            if self.over:
                raise Over
            with contextlib.suppress(httpx.TransportError):
                response = http.request("POST" if body else "GET", route, json=body or None, timeout=_PATIENCE_S)
                if response.status_code == 503:
                    self.refusals.append(response.json()["error"])
                    continue
                assert response.status_code in accepted, f"{route}: {response.text}"
                return response.json()

    def _tell(self, http, name, verb, accepted=(200,), **body):
        self.ledgers[name].replies.append(self._call(http, f"/runs/{name}/{verb}", accepted, **body))
        self.created.add(name)

    def _submit(self, client, http, dice):
        def anywhere():
            while True:
                yield dice.choice(self.followers).name if dice.random() < 0.3 else dice.choice(self._busy)

        for number, name in enumerate(itertools.chain(self._busy[client::_SUBMITTERS], anywhere())):
            body = {"requestId": f"{name}:{client}-{number}", "content": dice.choice(_WORK)}
            self._tell(http, name, "submit", **body, wait=dice.random() < 0.3)
            if dice.random() < 0.05:
                self._tell(http, name, "abort", requestId=body["requestId"])
            elif dice.random() < 0.2:
                self._tell(http, name, "submit", **body, wait=True)

    def _set_deadlines(self, seconds, http, dice):
        for name in self.quiet:
            content = f"{dice.choice(['sleep', 'alarm'])} {dice.uniform(0.5, seconds):.2f}"
            self._tell(http, name, "submit", requestId=f"{name}:only", content=content)

    def _approve(self, http, dice):
        while True:
            asks = self._call(http, "/asks")["asks"]
            for ask in dice.sample(asks, len(asks)):
                self.ledgers[ask["run"]].replies.append({"asks": [ask]})
                # The other approver, or an abort, may have closed it.
                self._tell(http, ask["run"], "answer", (200, 409), id=ask["id"], answer="yes")

    def _list(self, http, dice):
        while True:
            known, listed, after = set(self.created), [], ""
            while after is not None:
                page = self._call(http, f"/runs?after={after}&limit={dice.randint(10, 100)}")
                listed, after = listed + page["runs"], page["next"]
            names = [run["name"] for run in listed]
            assert names == sorted(set(names)), "the list is out of order, or shows a run twice"
            assert known <= set(names), f"the list lacks {known - set(names)}"
            assert not (unwell := [run for run in listed if run["state"] in ("broken", "held")]), unwell
            self.lists += 1

    def _follow(self, follower, http):
        route = f"/runs/{follower.name}/events"
        while not self.streams_over:
            time.sleep(0.05)
            if follower.name not in self.created:
                continue
            with (
                contextlib.suppress(httpx.TransportError),
                http.stream("GET", route, params={"after": len(follower.entries())}) as response,
            ):
                if response.status_code != 503:
                    follower.streams.append(stream := Stream(response))
                    assert stream.until_end() == "parking", f"a stream ended with {stream.end}"
