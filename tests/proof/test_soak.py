"""Mixed load on a supervised run, through random kills, drains and parks. PIDD_SOAK_SEED picks other ones."""

import contextlib
import itertools
import json
import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from tests.proof.ledger import Journal, Ledger, verify_ended
from tests.proof.story import TURNS_APP, live_children
from tests.support import Client, Stream, is_alive, until
from tests.support.instances import http_client

# No turn may run out of restarts, since each must end `done`.
APP = TURNS_APP.replace("restart_backoff=0.01", "restart_backoff=0, restarts=10_000")
ARGS = "--park-idle", "0.1", "--park-threshold", "0.1", "--drain-timeout", "0.05"
SUBMITTERS = 4
# A client gives a connection up this soon, so that a lull leaves the run free to park.
PATIENCE_S = 0.3


class Over(Exception):
    pass


class Load:
    """Clients that send everything again until it is answered."""

    def __init__(self, address):
        self.address, self.ledger = address, Ledger()
        self.running, self.over = threading.Event(), False

    def pace(self):
        time.sleep(0.005)
        self.running.wait()
        if self.over:
            raise Over

    def call(self, http, route, **body):
        while True:
            self.pace()
            with contextlib.suppress(httpx.TransportError):
                response = http.request("POST" if body else "GET", route, content=json.dumps(body), timeout=PATIENCE_S)
                if response.status_code != 503:
                    # An abort may close an ask before its answer comes.
                    assert response.status_code in ((200, 409) if route == "/answer" else (200,)), response.text
                    self.ledger.replies.append(response.json())
                    return response.json()

    def submit(self, http, name, dice):
        for number in itertools.count():
            body = {
                "requestId": f"{name}-{number}",
                "content": dice.choice(["simple", "simple", "simple", "pay", "flaky", "timer"]),
                "whenBusy": dice.choice(["followUp", "followUp", "steer"]),
            }
            self.call(http, "/submit", **body)
            if dice.random() < 0.1:
                self.call(http, "/abort", requestId=body["requestId"])
            elif dice.random() < 0.25:
                self.call(http, "/submit", **body, wait=True)

    def approve(self, http):
        while True:
            for ask in self.call(http, "/status")["asks"]:
                self.call(http, "/answer", id=ask["id"], answer="yes")

    def follow(self, http):
        """The ledger gets each entry once and in order, over all connections."""
        seen = self.ledger.entries
        while True:
            self.pace()
            stream, params = None, {"after": len(seen)}
            with (
                contextlib.suppress(httpx.TransportError, StopIteration, AssertionError),
                http.stream("GET", "/events", params=params, timeout=PATIENCE_S) as response,
            ):
                if response.status_code == 400:
                    raise RuntimeError(f"lost: entry {len(seen)} was shown")
                if response.status_code == 200:
                    stream = Stream(response)
                    while self.running.is_set() and not self.over:
                        stream.until("run_end")
            seen += stream.entries() if stream else []

    def run(self, client, *args):
        with http_client(self.address) as http, contextlib.suppress(Over):
            client(http, *args)


def instance_of(host):
    def child():
        lists = (path.read_text() for path in Path(f"/proc/{host.pid}/task").glob("*/children"))
        with contextlib.suppress(OSError):  # A thread has just ended.
            return next((pid for pid in map(int, " ".join(lists).split()) if is_alive(pid)), 0)

    return until(child, "the supervisor has started an instance")


def disturb(runs, host, load, dice):
    """End the instance that is up, in one of the ways. Returns which, or None if it had parked by itself."""
    how = dice.choices(["kills", "kills while opening", "drains", "parks"], [4, 1, 3, 2])[0]
    pid = instance_of(host)
    try:
        handle = os.pidfd_open(pid)
    except ProcessLookupError:
        return None
    if how != "kills while opening":
        until(lambda: not is_alive(pid) or ((runs.record() or {}).get("holder") or {}).get("pid") == pid, "it opens")
    time.sleep(dice.uniform(0, 0.5))
    alive = is_alive(pid)
    with contextlib.suppress(ProcessLookupError):
        if how == "parks":
            load.running.clear()
        else:
            signal.pidfd_send_signal(handle, signal.SIGTERM if how == "drains" else signal.SIGKILL)
    os.close(handle)
    until(lambda: not is_alive(pid), f"the instance is gone after one of the {how}")
    load.running.set()
    return how if alive else None


@pytest.mark.timeout(2 * 3600)
@pytest.mark.parametrize(
    "rounds", [pytest.param(25, marks=pytest.mark.proof), pytest.param(1000, marks=pytest.mark.soak)]
)
def test_nothing_is_lost_repeated_or_stranded(rounds, runs, count):
    seed = os.environ.get("PIDD_SOAK_SEED", "1")
    print(f"seed {seed}")
    host = runs.app(APP).start(*ARGS, command="supervise")
    load, dice, done = Load(host.address), random.Random(seed), Counter()
    clients = [(load.approve,), (load.follow,)]
    clients += [(load.submit, f"c{number}", random.Random(f"{seed}-{number}")) for number in range(SUBMITTERS)]
    with ThreadPoolExecutor(len(clients)) as pool:
        futures = [pool.submit(load.run, *client) for client in clients]
        try:
            load.running.set()
            while done.total() < rounds and not any(future.done() for future in futures):
                done.update(filter(None, [disturb(runs, host, load, dice)]))
        finally:
            load.over = True
            load.running.set()
    for future in futures:
        future.result()

    # From here on the run hears only the answers that it asks for, and has to wake itself for the rest.
    def at_rest():
        turn, asks = read_store(Layout(runs.dir), lambda reads: (reads.leading_turn(), reads.open_asks()))
        for ask in asks:
            with contextlib.suppress(httpx.TransportError), (door := Client(host.address)).http:
                door.post("/answer", id=ask.id, answer="yes")
        return turn is None

    until(at_rest, "no turn is stranded")
    assert host.stop() == 0
    journal = Journal(runs.dir)
    for name in ("effects", "turns"):
        load.ledger.notes[name] = runs.notes(name)
    load.ledger.verify(journal)
    assert load.ledger.entries == journal.entries[: len(load.ledger.entries)], "a stream missed or repeated an entry"
    verify_ended(journal)
    turns = journal.turns()
    assert {turn["state"] for turn in turns.values()} <= {"done", "aborted"}
    assert all(turn.get("failureRetries", 0) <= 1 for turn in turns.values()), "a deploy was charged as a failure"
    assert not live_children(runs), "a child outlived its instance"
    assert "Traceback" not in host.log()
    assert len(turns) > rounds, "the load was too light to show anything"
    for what, number in {
        **done,
        "turns": len(turns),
        "turns continued after a cut": sum(bool(turn.get("serverRestarts")) for turn in turns.values()),
        "effects": len(journal.effects("started")),
        "effects cut and not repeated": len(journal.effects("interrupted")),
        "replies borne out": len(load.ledger.replies),
        "streamed entries borne out": len(load.ledger.entries),
    }.items():
        count(f"soak: {what}", number)
