"""What steps, effects and replays cost."""

import json
import re
import time

from bench.report import row, summary, table
from bench.servers import Server, scratch

COUNT = 1000
REPLAYS = (
    ("1,000 steps", "replay", 1000),
    ("10,000 steps", "replay", 10_000),
    ("10,000 steps side by side", "replay-together", 10_000),
    ("10,000 steps of 10 kB each", "replay-large", 10_000),
)


def commits(connection):
    return int(re.search(rb"^pidd_commit_\w*seconds_count\S* (\d+)", connection.call("/metrics"), re.MULTILINE)[1])


def each(connection, verb, round):
    """Milliseconds and syncs for one step or effect. The turn's own two syncs are left out."""
    before = commits(connection)
    seconds = float(connection.turn(f"{verb}-{round}", f"{verb} {COUNT}")["answer"]["text"])
    return seconds * 1000 / COUNT, (commits(connection) - before - 2) / COUNT


def replay(kind, count):
    """From the answer that wakes a turn with so many finished steps, to its end: ms, and the peak of memory in MiB."""
    with scratch() as root:
        with Server("verbs", f"{root}/run") as server, server.connect() as connection:
            connection.call("/submit", {"requestId": "r", "content": f"{kind} {count}"})
            while not (asks := json.loads(connection.call("/status"))["asks"]):
                time.sleep(0.05)
        with Server("verbs", f"{root}/run") as server, server.connect() as connection:
            connection.call("/status")
            started = time.perf_counter()
            connection.call("/answer", {"id": asks[0]["id"], "answer": True})
            connection.turn("r", f"{kind} {count}")
            return (time.perf_counter() - started) * 1000, server.memory_mib("VmHWM")


def run(rounds):
    table("Steps", "measure", "ms", "syncs", "peak memory, MiB")
    with scratch() as root, Server("verbs", f"{root}/run") as server, server.connect() as connection:
        for title, verb in (("a step", "steps"), ("an effect", "effects")):
            times, syncs = zip(*(each(connection, verb, round) for round in range(rounds)), strict=True)
            row(title, summary(times), f"{max(syncs):.2f}", "")
    for title, kind, count in REPLAYS:
        times, peaks = zip(*(replay(kind, count) for _ in range(min(rounds, 3))), strict=True)
        row(f"replaying {title}", summary(times), "", f"{max(peaks):.1f}")
