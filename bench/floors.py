"""What the machine and our libraries cost with none of our code."""

import asyncio
import socket
import subprocess
import sys
import time

import aiosqlite
import uvloop

from bench.report import timed_ms
from bench.servers import scratch

DEPENDENCIES = "asyncio, sqlite3, uvloop, httptools, uvicorn, aiosqlite, anyio, starlette.applications"


def import_ms():
    return timed_ms(subprocess.check_call, [sys.executable, "-c", f"import {DEPENDENCIES}"])


def commits_per_second(count=1500):
    """One-row synced commits, each on aiosqlite's thread."""

    async def commit_all(path):
        async with aiosqlite.connect(path, isolation_level=None) as db:
            await db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (x)")
            started = time.perf_counter()
            for _ in range(count):
                await db.execute_insert("INSERT INTO t VALUES ('hello')")
            return count / (time.perf_counter() - started)

    with scratch() as dir, asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        return runner.run(commit_all(f"{dir}/floor.sqlite"))


def writes_ms(readers):
    """One small write to each of so many loopback connections."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        pairs = [(socket.create_connection(listener.getsockname()), listener.accept()[0]) for _ in range(readers)]
    try:
        return timed_ms(lambda: [end.send(b"x" * 700) for _, end in pairs])
    finally:
        for pair in pairs:
            for end in pair:
                end.close()
