"""A tool round, beside a bare pydantic-ai `Agent` and one on DBOS. `python -m bench.tool_round [REPEATS]`.

A round lasts from the start of a reply that calls a tool to the arrival of the next request, as the provider sees it.
"""

import contextlib
import functools
import itertools
import os
import subprocess
import sys
from pathlib import Path

from bench.report import interleaved, ratio, row, summary, table
from bench.servers import CACHE, HERE, scratch
from tests.model.given import ANTHROPIC, CHAT, call
from tests.model.scripted import Scripted

DBOS = "dbos==3.9.0"
KINDS, SIZES = ("ours", "bare", "dbos"), (10, 200)
# Each adds two messages, so the history starts that much shorter than the size that is reported.
ROUNDS = 5


def install_dbos():
    """Beside this environment, so that all three run the same pydantic-ai."""
    target = CACHE / DBOS
    if not target.exists():
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", target, DBOS], check=True)
    return target


@contextlib.contextmanager
def contender(kind, model, provider):
    urls = {"OPENAI_BASE_URL": f"{provider.url}/v1", "ANTHROPIC_BASE_URL": provider.url, "no_proxy": "127.0.0.1"}
    env = os.environ | urls | {"OPENAI_API_KEY": "none", "ANTHROPIC_API_KEY": "none", "PYDANTIC_AI_NO_BANNER": "1"}
    if kind == "dbos":
        env["PYTHONPATH"] = str(install_dbos())
    with scratch() as root:
        command = [sys.executable, "-m", "bench.peers.agents", kind, model, root]
        with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env=env, cwd=HERE.parent) as process:
            try:
                yield process
            finally:
                process.kill()


def cpu_ms(process):
    """Of its threads that are alive, which leaves out the few microseconds of a tool's own."""
    times = []
    for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat"):
        with contextlib.suppress(OSError):
            times.append(int(path.read_text().split()[0]))
    return sum(times) / 1e6


def turn(process, provider, size):
    """The mean time of a round in one turn, and its mean CPU time."""
    provider.requests, provider.scripts, cpu = [], [call("add", a=1, b=2)] * ROUNDS, []
    provider.judge = lambda request: cpu.append(cpu_ms(process))
    print(size - ROUNDS + 1, file=process.stdin, flush=True)
    if not process.stdout.readline() or provider.requests[-1].messages[-1].text != "3":
        raise RuntimeError(f"{process.args[3]} did not run its tool")
    waits = [after.at - before.answered_at for before, after in itertools.pairwise(provider.requests)]
    return sum(waits) * 1000 / ROUNDS, (cpu[-1] - cpu[0]) / ROUNDS


def run(rounds):
    table("A tool round, in ms", "protocol", "messages", "clock", "ours", "bare Agent", "on DBOS", "/ bare", "/ DBOS")
    for model in (CHAT, ANTHROPIC):
        with Scripted() as provider, contextlib.ExitStack() as stack:
            processes = {kind: stack.enter_context(contender(kind, model, provider)) for kind in KINDS}
            for size in SIZES:
                measures = {kind: functools.partial(turn, each, provider, size) for kind, each in processes.items()}
                interleaved(2, measures)  # The first turns import and build.
                samples = interleaved(4 * rounds, measures)
                for place, clock in enumerate(("wall", "CPU")):
                    ours, bare, dbos = times = [[each[place] for each in samples[kind]] for kind in KINDS]
                    ratios = (f"{ratio(ours, peer):.2f}x" for peer in (bare, dbos))
                    row(model.partition(":")[0], size, clock, *map(summary, times), *ratios)


if __name__ == "__main__":
    run(int(sys.argv[1]) if sys.argv[1:] else 5)
