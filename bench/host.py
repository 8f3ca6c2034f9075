"""`pidd-serve host` beside workerd and Rivet. `python -m bench host`, or `python -m bench.host ROUNDS` for a glance.

Each is tuned in its own favour, and has the machine to itself while it is measured. A turn is two commits to the run's
own store. workerd syncs them before it replies, as we do. Rivet does not, so its times are for a weaker promise.
Neither peer checks a token, keeps a conversation or gives a run a process.
"""

import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from bench.report import interleaved, number, ratio, row, summary, table, timed_ms
from bench.servers import HANG_S, HERE, Server, install_peers, scratch
from pidd_serve import read_run_status

QUICK_PARKS = ("--park-idle", "0.1")
NO_PARKS = ("--park-idle", "off")
# Between two wakes, so that each finds the host at rest.
_REST_S = 0.3
# Rivet replies to an unload before it has finished.
_UNLOAD_S = 2
_SAMPLES, _WARM_UPS = 8, 10
CONTENDERS = ("pidd-serve", "workerd", "workerd-threads", "rivet")
_ids = itertools.count()


class Host(Server):
    def __init__(self, root, *flags):
        super().__init__("turns", root, *flags, command="host")
        self.root = Path(root)

    def connect(self):
        connection = super().connect()
        connection.call("/health")
        self.token = (self.root / "token").read_text().strip()
        connection.headers = f"Authorization: Bearer {self.token}\r\n"
        return connection

    def holder(self, name):
        return read_run_status(self.root / "runs" / name)["holder"]

    def until_parked(self, name):
        deadline = time.monotonic() + HANG_S
        while self.holder(name):
            if time.monotonic() > deadline:
                raise RuntimeError(f"{name} never parked")
            time.sleep(0.02)
        time.sleep(_REST_S)

    def unload(self, connection, names):
        for name in names:
            if self.holder(name):
                self.until_parked(name)

    def woke(self, reply):
        return reply["generation"] == 2

    def __exit__(self, *_):
        self.stop()


class Peer(Server):
    token = "none"

    def unload(self, connection, names):
        for name in names:
            connection.call(f"/runs/{name}/unload", {})
        time.sleep(_UNLOAD_S)

    def woke(self, reply):
        return reply["woke"]

    def __exit__(self, *_):
        self.stop()  # Rivet's engine must end before its directory goes.


@contextlib.contextmanager
def fresh(contender, *our_flags):
    with scratch() as dir:
        server = Host(f"{dir}/root", *our_flags) if contender == "pidd-serve" else Peer(contender, f"{dir}/root")
        with server, server.connect() as connection:
            yield server, connection


def turn(connection, name):
    body = {"requestId": f"r{next(_ids)}", "content": "hello", "wait": True}
    reply = json.loads(connection.call(f"/runs/{name}/submit", body))
    if reply["turn"]["state"] != "done":
        raise RuntimeError(reply)
    return reply


def wake_ms(host, connection, name):
    host.until_parked(name)
    return timed_ms(turn, connection, name)


def cold_turns(contender):
    """The ms of new runs' first turns, and of their turns after they were unloaded."""
    with fresh(contender, *QUICK_PARKS) as (server, connection):

        def wake(connection, name):
            if not server.woke(turn(connection, name)):
                raise RuntimeError(f"{contender} had not unloaded {name}")

        def times(work):
            for name in names[:_WARM_UPS]:  # The peers compile their code as they run it.
                work(connection, name)
            samples = []
            for name in names[_WARM_UPS:]:
                time.sleep(_REST_S)
                samples.append(timed_ms(work, connection, name))
            return samples

        names = [f"run{n}" for n in range(_WARM_UPS + _SAMPLES)]
        firsts = times(turn)
        server.unload(connection, names)
        return {"new": firsts, "wake": times(wake)}


def warm_turns(contender):
    with fresh(contender, *NO_PARKS) as (server, connection):
        times = [timed_ms(turn, connection, "run") for _ in range(300)][100:]
        return {"warm": times, "rate": [turns_per_second(server, 32, 3000)]}


def live_run_mib(contender, runs=100):
    """What one more live run adds to the private memory of all the server's processes."""
    with fresh(contender, *NO_PARKS, "--max-live", runs + _WARM_UPS) as (server, connection):
        sizes = []
        for count in (_WARM_UPS, runs):
            for _ in range(count):
                turn(connection, f"run{next(_ids)}")
            sizes.append(sum(map(private_mib, family(server.process.pid))))
        return (sizes[1] - sizes[0]) / runs


def family(pid):
    lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    return [pid, *(each for child in " ".join(lists).split() for each in family(child))]


def turns_per_second(host, runs, count):
    """As many clients as runs. The requests go to the runs in rotation."""
    with host.connect() as connection:
        for n in range(runs):
            turn(connection, f"run{n}")
    command = ["wrk", "-t1", f"-c{runs}", "-d300s", "--timeout=120s", "-s", HERE / "load.lua"]
    command += ["-H", f"Authorization: Bearer {host.token}", f"http://127.0.0.1:{host.port}"]
    command += ["--", "wait", os.urandom(4).hex(), str(count), "0", str(runs)]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    if "seconds " not in output:
        raise RuntimeError(output)
    return count / float(output.rpartition("seconds ")[2])


def private_mib(pid):
    """It takes root, since an instance hides its memory from other processes of its user."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Private_")) / 1024


def model_wakes(root, rounds):
    """From a submit to a parked run until the provider has its request, and the instance's memory after the turn."""
    from tests.model.scripted import Scripted

    times, sizes = [], []
    with Scripted() as provider:
        flags = ("--model", "openai-chat:scripted", "--base-url", f"{provider.url}/v1", "--park-idle", "0.3")
        with Host(f"{root}/model", *flags) as host, host.connect() as connection:
            turn(connection, "run")
            for _ in range(rounds):
                host.until_parked("run")
                sent_at = time.perf_counter()
                turn(connection, "run")
                times.append((provider.requests[-1].at - sent_at) * 1000)
                sizes.append(private_mib(host.holder("run")["pid"]))
    return times, sizes


def compare(title, samples, peer, target, *, lower_is_better=True):
    """workerd's column has whichever of its two modes did better. `target` is the gain that we want over `peer`."""
    better = min if lower_is_better else max
    workerd = better(samples["workerd"], samples["workerd-threads"], key=statistics.median)
    columns = {"pidd-serve": samples["pidd-serve"], "workerd": workerd, "Rivet": samples["rivet"]}
    ours, theirs = columns["pidd-serve"], columns[peer]
    gain = ratio(theirs, ours) if lower_is_better else ratio(ours, theirs)
    verdict = f"{gain:.2f}x {peer}, of {target}x: {'met' if gain >= target else 'missed'}"
    row(title, *map(summary, columns.values()), verdict)


def at_most(title, samples, target, peers=("", "")):
    row(title, summary(samples), *peers, f"{target}: {'met' if statistics.median(samples) <= target else 'missed'}")


def run(rounds):
    install_peers()
    table("A host", "measure", "pidd-serve", "workerd", "Rivet, which does not sync", "target")

    def pooled(measure):
        found = interleaved(rounds, {name: partial(measure, name) for name in CONTENDERS})
        return lambda key: {name: [sample for each in found[name] for sample in each[key]] for name in CONTENDERS}

    cold = pooled(cold_turns)
    compare("a wake, to its answered turn, ms", cold("wake"), "Rivet", 2)
    compare("a new run's first turn, ms", cold("new"), "Rivet", 2)
    warm = pooled(warm_turns)
    compare("a warm turn, ms", warm("warm"), "workerd", 1)
    compare("turns a second, 32 clients on 32 runs", warm("rate"), "workerd", 1.5, lower_is_better=False)
    ours, *peers = map(live_run_mib, ("pidd-serve", "workerd", "rivet"))
    at_most("private memory of a live echo run, MiB", [ours], 8, map(number, peers))
    with scratch() as root:
        times, sizes = model_wakes(root, rounds * 4)
    at_most("a model run's wake, to its first provider request, ms", times, 25)
    at_most("private memory of a live model run, MiB", sizes, 20)


if __name__ == "__main__":
    run(int(sys.argv[1]))
