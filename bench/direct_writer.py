"""What `process/direct_writer.py` saves, in the server's CPU time."""

import contextlib
import functools
import os
import threading
from pathlib import Path

from bench.load import per_second
from bench.report import interleaved, ratio, row, summary, table
from bench.servers import HERE, Server, scratch

REQUESTS, READERS, DELTAS = 10_000, 100, 1000


def cpu_us(server):
    """Of all threads. The scheduler counts nanoseconds, where /proc/PID/stat has hundredths of a second."""
    tasks = Path(f"/proc/{server.process.pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1000


def per_request(server):
    before = cpu_us(server)
    per_second(server, "duplicate", 8, REQUESTS)
    return (cpu_us(server) - before) / REQUESTS


def per_event(server):
    def read_to_the_end(reader):
        tail = b""
        while b'"run_end"' not in tail:
            tail = tail[-16:] + reader.socket.recv(1 << 20)

    with contextlib.ExitStack() as stack:
        connection, *readers = (stack.enter_context(server.connect()) for _ in range(READERS + 1))
        for reader in readers:
            reader.snapshot("?tail=0")
        threads = [threading.Thread(target=read_to_the_end, args=[reader]) for reader in readers]
        for thread in threads:
            thread.start()
        before = cpu_us(server)
        connection.turn(os.urandom(8).hex(), f"paced {DELTAS}")
        for thread in threads:
            thread.join()
        return (cpu_us(server) - before) / DELTAS / READERS


def run(rounds):
    table("The direct writer, µs of the server's CPU", "for each", "with it", "ASGI alone", "ratio")
    with scratch() as root, contextlib.ExitStack() as stack:
        servers = {
            name: stack.enter_context(Server("turns", f"{root}/{name}", "--app", f"{HERE / name}.py:verbs"))
            for name in ("apps", "asgi_only")
        }
        for title, measure in (("duplicate submit", per_request), (f"event and reader, of {READERS}", per_event)):
            measures = {name: functools.partial(measure, server) for name, server in servers.items()}
            direct, asgi = interleaved(rounds, measures).values()
            row(title, summary(direct), summary(asgi), f"{ratio(asgi, direct):.2f}")
