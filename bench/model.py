"""What `--model` adds to a provider's own time, against the tests' scripted provider. `python -m bench.model`."""

import contextlib
import functools
import itertools
import multiprocessing
import re
import statistics
import time
from pathlib import Path

import httpx

from bench import tool_round
from bench.report import interleaved, ratio, row, summary, table
from bench.servers import HANG_S, Server, scratch
from pidd_serve import fork_run
from pidd_serve.harnesses.model.limits import MAX_VIEW_MESSAGES
from tests.model.scripted import Scripted

DELTAS, TOOL_ROUNDS = 500, 20
# Summaries make the view grow and shrink. The middle one has it at its fullest.
HISTORIES = (10, MAX_VIEW_MESSAGES // 2 - 1, 5000)


def serve(dir, provider, *flags):
    return Server("turns", dir, "--model", "openai-chat:scripted", "--base-url", f"{provider.url}/v1", *flags)


def _read_deltas(server, results):
    lags = []
    with server.connect() as reader, server.connect() as writer:
        reader.snapshot("?tail=1")
        writer.call("/submit", {"requestId": "drip", "content": f"drip {DELTAS}"})
        for chunk in reader.stream:
            now = time.perf_counter()
            lags += [(now - float(sent)) * 1000 for sent in re.findall(rb'"delta":"([\d.]+) "', chunk)]
            if b'"run_end"' in chunk:
                break
    results.send(lags)


def delta_ms():
    """For each delta, from the provider's write to a client's read. That takes in the SDK and two sockets."""
    with scratch() as root, Scripted() as provider, serve(f"{root}/run", provider) as server:
        with server.connect() as connection:
            connection.turn("warm")
        # In a process of its own, or it would wait for the interpreter's lock, which the provider holds.
        ours, theirs = multiprocessing.Pipe()
        reader = multiprocessing.get_context("fork").Process(target=_read_deltas, args=(server, theirs))
        reader.start()
        theirs.close()
        lags = ours.recv()
        reader.join()
    if len(lags) != DELTAS:
        raise RuntimeError(f"{len(lags)} of {DELTAS} deltas arrived")
    return lags


def tool_round_ms(call="call ls {}", tools="files"):
    """For each round, from one request to the provider to the next, with a reply that comes at once."""
    flags = ("--tools", tools, "--approve", "never")
    with scratch() as root, Scripted() as provider, serve(f"{root}/run", provider, *flags) as server:
        with server.connect() as connection, contextlib.suppress(RuntimeError):
            connection.call("/status")  # With bash it is refused, and by then the token has been written.
        provider.scripts = [call] * (TOOL_ROUNDS + 1)
        body = '{"requestId": "r", "content": "go", "wait": true}'
        token = Path(root, "run/token")
        headers = {"Authorization": f"Bearer {token.read_text().strip()}"} if tools == "bash" else {}
        reply = httpx.post(f"http://127.0.0.1:{server.port}/submit", content=body, headers=headers, timeout=HANG_S)
        if reply.json()["turn"]["state"] != "done":
            raise RuntimeError(reply.text)
        return [(after.at - before.at) * 1000 for before, after in itertools.pairwise(provider.requests[1:])]


def make_history(dir, turns):
    """By real turns, so that it has the summaries of a run of that age."""
    with Scripted() as provider, serve(dir, provider) as server:
        with server.connect() as connection:
            for number in range(turns):
                connection.turn(f"old-{number}", f"This is message number {number}.")
                provider.requests.clear()
        server.stop()


def first_request_ms(history):
    """From the start of the process to the provider's first request, on a copy of the run in `history`."""
    with scratch() as root, Scripted() as provider:
        fork_run(history, f"{root}/run")
        with serve(f"{root}/run", provider) as server, server.connect() as connection:
            connection.turn("new")
            return (provider.requests[0].at - server.started) * 1000


def run(rounds):
    table("The model harness", "measure", "ms")
    lags = delta_ms()
    row("a delta, from the provider to a client", summary(lags))
    row("the same, 99th percentile", f"{statistics.quantiles(lags, n=100)[-1]:.3g}")
    row("a tool round with ls", summary(tool_round_ms()))
    row("a tool round with bash", summary(tool_round_ms('call bash {"command": "true"}', "bash")))
    with scratch() as root:
        for turns in HISTORIES:
            make_history(Path(root, str(turns)), turns)
        wakes = {turns: functools.partial(first_request_ms, Path(root, str(turns))) for turns in HISTORIES}
        samples = interleaved(rounds, wakes)
    for turns, times in samples.items():
        slower = ratio(times, samples[HISTORIES[0]])
        row(f"from a wake to the first request, after {turns:,} turns", f"{summary(times)} ({slower:.2f}x)")
    tool_round.run(rounds)


if __name__ == "__main__":
    run(5)
