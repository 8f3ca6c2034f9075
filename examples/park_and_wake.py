"""A reminder that has no process while it waits, and is woken twice: by a request, then by its deadline.

Run it with `.venv/bin/python examples/park_and_wake.py`.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import httpx

from pidd_serve import App, Turn, Turns, door_entries, read_run_status


async def remind(t: Turn) -> str:
    await t.sleep("wait", 2)
    return f"Reminder: {t.text}"


app = App(hook=Turns(remind, replay=True))


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"Never happened: {what}")
        time.sleep(0.02)
    print(what)


def main(run: Path) -> None:
    def parked(generation: int) -> bool:
        record = read_run_status(run)
        return record is not None and record["generation"] >= generation and record["holder"] is None

    def done() -> bool:
        return any(entry["data"].get("state") == "done" for entry in door_entries(run, "tea"))

    flags = [
        "--app",
        f"{__file__}:app",
        "--listen",
        f"unix:{run}/door",
        "--park-idle",
        "0.1",
        "--park-threshold",
        "0.1",
    ]
    supervisor = subprocess.Popen([sys.executable, "-m", "pidd_serve", "supervise", run, *flags])
    try:
        wait_for("The new run has nothing to do, so it parked.", lambda: parked(1))
        with httpx.Client(transport=httpx.HTTPTransport(uds=f"{run}/door"), base_url="http://run", timeout=60) as door:
            door.post("/submit", json={"requestId": "tea", "content": "the tea is ready"}).raise_for_status()
            wait_for("A request woke it. Its turn sleeps, so it parked again.", lambda: parked(2))
            wait_for("The deadline woke it, and the turn ended.", done)
            reply = door.get("/request", params={"id": "tea"}).json()
    finally:
        supervisor.terminate()
        supervisor.wait()
    print(reply["answer"]["text"])
    assert reply["answer"]["text"] == "Reminder: the tea is ready" and reply["generation"] >= 3


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch, "run"))
