"""What a scoped token adds to a submit, and what tokens add to a start."""

import functools
import os
import time
from pathlib import Path

from bench.load import per_second
from bench.report import interleaved, ratio, row, summary, table
from bench.servers import Server, scratch
from pidd_serve import make_token

_SUBMITS = 4000


def cpu_us(server):
    tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1000


def submits(server, mode, clients, token):
    """Submits a second, and the server's CPU time for each."""
    before = cpu_us(server)
    rate = per_second(server, mode, clients, _SUBMITS, token)
    return rate, (cpu_us(server) - before) / _SUBMITS


def first_reply_ms(dir, flags, token):
    with Server("turns", dir, *flags) as server, server.connect() as connection:
        connection.headers = f"Authorization: Bearer {token}\r\n"
        connection.call("/status")
        took = (time.perf_counter() - server.started) * 1000
        server.stop()
        return took


def run(rounds):
    with scratch() as dir:
        root, token_file = os.urandom(32).hex(), Path(dir, "token")
        token_file.touch(0o600)
        token_file.write_text(root)
        flags = "--token-file", token_file
        tokens = {"root": root, "chat": make_token(root, run="*", scope="chat", subject="ada", ttl=86400)}

        table("Submits with a token", "measure", "root token", "chat token", "cost", "target")
        with Server("turns", f"{dir}/run", *flags) as server:
            for clients in (1, 32):
                measures = {name: functools.partial(submits, server, "wait", clients, tokens[name]) for name in tokens}
                measures["chat"]()  # It loads PyJWT.
                samples = interleaved(rounds, measures)
                (root_rate, root_cpu), (chat_rate, chat_cpu) = (zip(*samples[name], strict=True) for name in tokens)
                slower, dearer = ratio(root_rate, chat_rate) - 1, ratio(chat_cpu, root_cpu) - 1
                row(
                    f"turns a second, {clients} at once",
                    summary(root_rate),
                    summary(chat_rate),
                    f"{slower:+.0%}",
                    "10%",
                )
                row(
                    f"CPU for each, µs, {clients} at once",
                    summary(root_cpu),
                    summary(chat_cpu),
                    f"{dearer:+.0%}",
                    "10%",
                )

        table("Exec to the first reply", "with", "ms", "against no token")
        starts = {"no token": ((), ""), "the root token": (flags, root), "a scoped token": (flags, tokens["chat"])}
        measures = {name: functools.partial(first_reply_ms, f"{dir}/start", *how) for name, how in starts.items()}
        samples = interleaved(rounds * 4, measures)
        for name in starts:
            row(name, summary(samples[name]), f"{ratio(samples[name], samples['no token']):.2f}x")
