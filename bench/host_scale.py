"""A host with very many parked runs and streams. `python -m bench.host_scale RUNS STREAMS` takes other sizes."""

import contextlib
import json
import os
import shutil
import sys
import time
from pathlib import Path

from bench.host import QUICK_PARKS, Host, turn, wake_ms
from bench.report import number, row, summary, table, timed_ms
from bench.servers import scratch


def fill(root, count):
    """One real run, and links to its store under the other names, which are only ever read."""
    with Host(root, *QUICK_PARKS) as host, host.connect() as connection:
        turn(connection, "woken")
    for n in range(count - 1):
        store = root / f"runs/run{n:06}/store/run.sqlite"
        store.parent.mkdir(parents=True)
        if n % 50_000:  # A file can have only so many links.
            os.link(root / f"runs/run{n - n % 50_000:06}/store/run.sqlite", store)
        else:
            shutil.copy(root / "runs/woken/store/run.sqlite", store)
    with Host(root) as host, host.connect() as connection:
        while True:
            with contextlib.suppress(RuntimeError):  # It answers 503 until it has read them all.
                if json.loads(connection.call(f"/runs?after=run{count - 3:06}"))["runs"][0]["updatedAt"]:
                    return


def parked_runs(root, count, rounds):
    fill(root, count)
    starts = []
    for _ in range(rounds):
        with Host(root) as host, host.connect():
            starts.append((time.perf_counter() - host.started) * 1000)
    with Host(root, *QUICK_PARKS) as host, host.connect() as connection:
        connection.call("/runs?limit=1")
        afters = (f"run{n * count // (rounds * 4):06}" for n in range(rounds * 4))
        pages = [timed_ms(connection.call, f"/runs?after={after}") for after in afters]
        wakes = [wake_ms(host, connection, "woken") for _ in range(rounds * 6)]
    row(f"{count:,}", summary(starts), summary(pages), summary(wakes))


def open_streams(root, count):
    """Each on a run of its own."""
    with Host(root) as host, contextlib.ExitStack() as streams:
        with host.connect() as connection:
            connection.call("/runs?limit=1")
        before = host.memory_mib()
        for n in range(count):
            stream = streams.enter_context(host.connect())
            stream.send(f"/runs/run{n:06}/events?tail=1")
            next(stream.chunks())
        kib = (host.memory_mib() - before) * 1024 / count
        with host.connect() as connection:
            live = connection.call("/metrics").decode().partition("\npidd_live_instances ")[2].split()[0]
    row(f"{count:,}", live, number(kib))


def run(rounds, runs=100_000, streams=10_000):
    with scratch() as root:
        table("A host's parked runs", "runs", "start, ms (1,000)", "a page of the list, ms (20)", "a wake, ms")
        for count in (100, runs):
            parked_runs(Path(root, str(count)), count, rounds)
        table("Open streams on parked runs", "streams", "instances (0)", "KiB each (40)")
        open_streams(Path(root, str(runs)), streams)


if __name__ == "__main__":
    run(2, *map(int, sys.argv[1:]))
