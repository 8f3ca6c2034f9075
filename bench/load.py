"""Load from wrk, on loopback, bounded in count and in time."""

import os
import subprocess

from bench.servers import HERE

_KNOWN_IDS = 100


def per_second(server, mode, clients, count, token=None):
    prefix, known = os.urandom(4).hex(), _KNOWN_IDS if mode == "duplicate" else 0
    with server.connect() as connection:
        for n in range(1, known + 1):
            connection.call("/submit", {"requestId": f"{prefix}-{n}", "content": "hello", "wait": True})
    command = ["wrk", "-t1", f"-c{clients}", "-d300s", "--timeout=120s", "-s", HERE / "load.lua"]
    command += ["-H", f"Authorization: Bearer {token}"] if token else []
    command += [f"http://127.0.0.1:{server.port}", "--", mode, prefix, str(count), str(known)]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    if "seconds " not in output:
        raise RuntimeError(output)
    return count / float(output.rpartition("seconds ")[2])
