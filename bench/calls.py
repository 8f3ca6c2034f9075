"""One run calls 100 others, under a host with room for 8. `python -m bench.calls ROUNDS CALLEES` takes other sizes."""

import json
import sys
import time

from bench.host import Host
from bench.report import row, summary, table
from bench.servers import HERE, scratch

MAX_LIVE = 8


def fan_out_s(connection, request_id, callees):
    body = {"requestId": request_id, "content": f"calls {callees}", "wait": True}
    started = time.perf_counter()
    reply = json.loads(connection.call("/runs/caller/submit", body))
    seconds = time.perf_counter() - started
    if reply.get("answer", {}).get("data") != [f"callee-{n}" for n in range(callees)]:
        raise RuntimeError(reply)
    return seconds


def run(rounds, callees=100):
    samples = {"are new": [], "exist": []}
    flags = "--app", f"{HERE / 'apps.py'}:calls", "--max-live", MAX_LIVE
    for _ in range(rounds):
        with scratch() as dir, Host(f"{dir}/root", *flags) as host, host.connect() as connection:
            for number, seconds in enumerate(samples.values()):
                seconds.append(fan_out_s(connection, f"r{number}", callees))
    table(f"One run calls {callees} others, with --max-live {MAX_LIVE}", "the callees", "seconds to all answers")
    for name, seconds in samples.items():
        row(name, summary(seconds))


if __name__ == "__main__":
    run(*map(int, sys.argv[1:] or [3]))
