"""The memory that a large file takes on its way up and down, and the time that a search takes."""

import asyncio
import filecmp
import os
import sqlite3
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from urllib.parse import quote

from bench.report import interleaved, number, row, summary, table, timed_ms
from bench.servers import Server, scratch
from pidd_serve import DoorClient
from pidd_serve.protocol.codec import encode
from pidd_serve.protocol.wire import assistant_message
from pidd_serve.run.layout import Layout
from pidd_serve.store.counters import Counters
from pidd_serve.store.reads import Reads
from pidd_serve.store.tx import Tx

FILE_BYTES = 10**9
MESSAGES = 100_000
TEXTS = {
    "English": "Could you look at invoice {} and tell me whether the delivery address matches the one on the order?",
    "Russian": "Посмотрите, пожалуйста, счёт {} и скажите, совпадает ли адрес доставки с адресом в нашем заказе?",  # noqa: RUF001
}
QUERIES = {"no match": "refund", "no match, Cyrillic": "возврат", "JSON's own word": "text", "a full page": "7"}


async def up_and_down(address, token_file, source, copy):
    async with DoorClient(address, token_file=token_file) as door:
        started = time.perf_counter()
        await door.upload("large", source)
        uploaded = time.perf_counter()
        await door.download("large", copy)
        return uploaded - started, time.perf_counter() - uploaded


def transfer(command):
    with scratch() as dir:
        source, copy, served = (Path(dir, name) for name in ("source", "copy", "served"))
        with source.open("wb") as file:
            for _ in range(1000):
                file.write(os.urandom(FILE_BYTES // 1000))
        with Server("turns", served, command=command) as server:
            server.connect().close()
            path, token_file = ("/runs/ada", served / "token") if command == "host" else ("", None)
            while token_file and not token_file.exists():
                time.sleep(0.01)
            seconds = asyncio.run(up_and_down(f"http://127.0.0.1:{server.port}{path}", token_file, source, copy))
            peak = server.memory_mib("VmHWM")
            server.stop()
        if not filecmp.cmp(source, copy, shallow=False):
            raise RuntimeError("the file came back changed")
    return *(FILE_BYTES / 1e6 / each for each in seconds), peak


def fill(dir, text):
    """Writes the entries of so many turns straight into a store, as real turns would take minutes."""
    with Server("turns", dir) as server:
        server.status()
        server.stop()
    with closing(sqlite3.connect(Layout(dir).store)) as db, db:
        tx = Tx(db, Reads(db).newest_id(), Counters(), int(time.time() * 1000))
        for index in range(MESSAGES // 2):
            said = text.format(index)
            turn = tx.admit(f"r{index}", encode(said), b"", "followUp", None)
            tx.settle(turn, "ACCEPTED")
            tx.move_turn(turn, "queued")
            tx.move_turn(turn, "running")
            tx.append_message("pi.user", encode({"role": "user", "content": said}))
            tx.append_message("pi.assistant", encode(assistant_message(said)))
            tx.end_turn(turn, "done")
        tx.flush()


def search(rounds):
    table(f"Searching {MESSAGES:,} messages, ms", "messages in", *QUERIES)
    for language, text in TEXTS.items():
        with scratch() as dir:
            fill(f"{dir}/run", text)
            with Server("turns", f"{dir}/run") as server, server.connect() as connection:
                calls = {
                    name: partial(timed_ms, connection.call, f"/entries?q={quote(q)}") for name, q in QUERIES.items()
                }
                row(language, *map(summary, interleaved(rounds, calls).values()))


def run(rounds):
    search(rounds)
    table(f"A file of {FILE_BYTES / 1e9:g} GB", "through", "up, MB/s", "down, MB/s", "the server's peak memory, MiB")
    row("a door", *map(number, transfer("run")))
    row("a host's front", *map(number, transfer("host")))
