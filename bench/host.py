"""`pidd-serve host`: wakes, turns and memory. `python -m bench host`, or `python -m bench.host ROUNDS` for a glance."""

import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from bench.report import number, row, summary, table, timed_ms
from bench.servers import HANG_S, HERE, Server, scratch
from pidd_serve import read_run_status

QUICK_PARKS = ("--park-idle", "0.1")
NO_PARKS = ("--park-idle", "off")
# Between two wakes, so that each finds the host at rest.
_REST_S = 0.3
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

    def __exit__(self, *_):
        self.stop()


def turn(connection, name):
    body = {"requestId": f"r{next(_ids)}", "content": "hello", "wait": True}
    reply = json.loads(connection.call(f"/runs/{name}/submit", body))
    if reply["turn"]["state"] != "done":
        raise RuntimeError(reply)


def wake_ms(host, connection, name):
    host.until_parked(name)
    return timed_ms(turn, connection, name)


def new_run_ms(connection):
    time.sleep(_REST_S)
    return timed_ms(turn, connection, f"new{next(_ids)}")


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


def run(rounds):
    table("A host", "measure", "result", "target")
    with scratch() as root:
        with Host(f"{root}/parks", *QUICK_PARKS) as host, host.connect() as connection:
            turn(connection, "run")
            wakes = [wake_ms(host, connection, "run") for _ in range(rounds * 6)]
            row("a wake, to its answered turn, ms", summary(wakes), "half of Rivet's")
            firsts = [new_run_ms(connection) for _ in range(rounds * 6)]
            row("a new run's first turn, ms", summary(firsts), "half of Rivet's")
        with Host(f"{root}/live", *NO_PARKS) as host, host.connect() as connection:
            turn(connection, "run")
            row("private memory of a live echo run, MiB", number(private_mib(host.holder("run")["pid"])), "8")
            row(
                "a warm turn, ms",
                summary([timed_ms(turn, connection, "run") for _ in range(rounds * 200)]),
                "workerd's",
            )
            rates = [turns_per_second(host, 32, 3000) for _ in range(rounds)]
            row("turns a second, 32 clients on 32 runs", summary(rates), "1.5x workerd's")
        times, sizes = model_wakes(root, rounds * 4)
        row("a model run's wake, to its first provider request, ms", summary(times), "25")
        row("private memory of a live model run, MiB", summary(sizes), "20")


if __name__ == "__main__":
    run(int(sys.argv[1]))
