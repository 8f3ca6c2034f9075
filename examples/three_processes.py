"""Three processes pick up one conversation in turn. The first is stopped, the second is killed, and nothing is lost.

Run it with `.venv/bin/python examples/three_processes.py`.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx

from pidd_serve import App, Turn, Turns, read_run_status


async def turn(t: Turn) -> str:
    """Everything that it knows of earlier turns comes from the run."""
    inputs = await t.run.entries(kind="door.input")
    return f"Process {t.run.generation} has heard: {', '.join(entry['data']['content'] for entry in inputs)}"


app = App(hook=Turns(turn, replay=True))


@contextlib.contextmanager
def instance(dir: Path, app: str = f"{__file__}:app") -> Iterator[tuple[subprocess.Popen, httpx.Client]]:
    command = [sys.executable, "-m", "pidd_serve", "run", dir, "--app", app, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command) as process:
        try:
            # The run's record says who holds it, and where that process listens.
            while not ((record := read_run_status(dir)) and record["holder"] and record["holder"]["alive"]):
                assert process.poll() is None, "the instance did not start"
                time.sleep(0.02)
            with httpx.Client(base_url=record["holder"]["address"], timeout=60, trust_env=False) as http:
                yield process, http
        finally:
            process.kill()


def say(http: httpx.Client, request_id: str, text: str) -> str:
    reply = http.post("/submit", json={"requestId": request_id, "content": text, "wait": True})
    answer = reply.raise_for_status().json()["answer"]["text"]
    print(f"{request_id}: {answer}")
    return answer


def main(dir: Path) -> None:
    with instance(dir) as (process, http):
        assert say(http, "r1", "red") == "Process 1 has heard: red"
        process.terminate()
        assert process.wait() == 0

    with instance(dir) as (process, http):
        second = say(http, "r2", "green")
        assert second == "Process 2 has heard: red, green"
        process.kill()

    with instance(dir) as (process, http):
        # A client that is unsure sends the same id again. It gets the stored answer, and no turn runs.
        assert say(http, "r2", "green") == second
        assert say(http, "r3", "blue") == "Process 3 has heard: red, green, blue"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary, "run"))
