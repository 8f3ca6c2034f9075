"""A host's runs whose schedules are all due at once. `python -m bench.ticks RUNS` takes another size."""

import asyncio
import contextlib
import sqlite3
import sys
import time
from collections import Counter
from pathlib import Path

from bench.host import QUICK_PARKS, Host
from bench.report import number, row, table
from bench.servers import HANG_S, scratch
from pidd_serve import HostClient
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from pidd_serve.util.clock import now_ms

_CLIENTS = 4


async def fill(root, names):
    """Each run gets a schedule that is not due for a year."""

    async def create(share):
        for name in share:
            await client.create(name)
            await client.run(name).put_schedule("job", "tick", every=365 * 86400)

    with Host(root, *QUICK_PARKS) as host, host.connect():
        async with HostClient(root) as client:
            await asyncio.gather(*(create(names[n::_CLIENTS]) for n in range(_CLIENTS)))


def bring_forward(root, names, due):
    """How long the filling takes is not known ahead, so the moment is set afterwards. The host then reads it anew."""
    for name in names:
        with contextlib.closing(sqlite3.connect(Layout(root / "runs" / name).store)) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute("UPDATE timers SET due = ?", (due,))
    for part in root.glob("index.*"):
        part.unlink()


def turns_of(root, name):
    """When each of a run's turns was done. Fails if a tick was skipped, which one that came twice may be."""
    entries = read_store(Layout(root / "runs" / name), lambda reads: reads.entries())
    kinds = Counter(entry["kind"] for entry in entries)
    if kinds["door.input"] > 1 or kinds["door.schedule"] > 1:
        raise RuntimeError(f"{name} has ticked more than once")
    return [entry["at"] for entry in entries if entry["kind"] == "door.turn" and entry["data"]["state"] == "done"]


def run(rounds, count=10_000):
    names = [f"run{n:06}" for n in range(count)]
    with scratch() as dir:
        root = Path(dir, "root")
        asyncio.run(fill(root, names))
        bring_forward(root, names, due := now_ms() + 5000 + 10 * count)
        with Host(root, *QUICK_PARKS) as host, host.connect():
            time.sleep(max(due - now_ms(), 0) / 1000)
            for name in names:
                give_up = time.monotonic() + HANG_S + count / 10
                while not turns_of(root, name):
                    if time.monotonic() > give_up:
                        raise RuntimeError(f"{name} never ticked")
                    time.sleep(0.5)
        late_s = [(at - due) / 1000 for name in names for at in turns_of(root, name)]
    table("Runs that are due at the same moment", "runs", "ticks", "the first, s", "the last, s", "ticks a second")
    row(f"{count:,}", f"{len(late_s):,}", number(min(late_s)), number(max(late_s)), number(count / max(late_s)))


if __name__ == "__main__":
    run(1, *map(int, sys.argv[1:]))
