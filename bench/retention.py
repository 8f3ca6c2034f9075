"""A busy run's size under `--retain`, and what pruning a long run does to the turns that it serves meanwhile."""

import os
import shutil
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.history import SIZES, long_run
from bench.report import number, row, table, timed_ms
from bench.servers import Server, scratch

_RETAIN_S = 2
_CONTENT = "x" * 2000
_TURNS_BETWEEN_LOOKS = 4000
_LOOKS = 6
_QUIET_TURNS = 3000


def size_mib(dir):
    return sum(file.stat().st_size for file in Path(dir, "store").iterdir()) / 2**20


def turn_ms(connection, content="hello"):
    return timed_ms(connection.turn, os.urandom(12).hex(), content)


def sizes(*flags):
    with scratch() as root, Server("turns", f"{root}/run", *flags) as server, server.connect() as connection:
        for _ in range(_LOOKS):
            for _ in range(_TURNS_BETWEEN_LOOKS):
                turn_ms(connection, _CONTENT)
            yield number(size_mib(f"{root}/run"))


def show_turns(title, samples, *more):
    row(
        title,
        len(samples),
        *map(number, (statistics.median(samples), statistics.quantiles(samples, n=100)[-1], max(samples))),
        *more,
    )


def prune_beside_turns(dir):
    with Server("turns", dir) as server, server.connect() as connection, server.connect() as operator:
        operator.socket.settimeout(None)
        show_turns("before", [turn_ms(connection) for _ in range(_QUIET_TURNS)], "", number(size_mib(dir)))
        with ThreadPoolExecutor(1) as pool:
            began, samples = time.perf_counter(), []
            pruning = pool.submit(operator.call, "/prune", {"before": 0})
            while not pruning.done() or len(samples) < 2:
                samples.append(turn_ms(connection))
                time.sleep(0.002)
            pruning.result()
        show_turns("while it is pruned", samples, number(time.perf_counter() - began), number(size_mib(dir)))
        server.stop()


def run(rounds, root):
    looks = (f"{_TURNS_BETWEEN_LOOKS * (look + 1):,} turns" for look in range(_LOOKS))
    table(f"MiB of store, for turns of {len(_CONTENT):,} characters", "run", *looks)
    row("keeps all", *sizes())
    row(f"`--retain {_RETAIN_S}s`", *sizes("--retain", f"{_RETAIN_S}s"))
    table(
        f"Turns of a run with {SIZES[-1]:,} entries", "when", "turns", "median, ms", "99%", "slowest", "s", "MiB after"
    )
    with scratch() as copies:
        prune_beside_turns(shutil.copytree(long_run(root, SIZES[-1]), f"{copies}/run"))
