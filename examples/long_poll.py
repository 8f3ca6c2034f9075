"""A turn polls a slow job, and holds no process between tries. Nothing has to nudge it.

Run it with `.venv/bin/python examples/long_poll.py`.
"""

import asyncio
import itertools
import os
import tempfile
from pathlib import Path

import httpx

from pidd_serve import App, Turn, Turns, local_place

TRIES = 3
INTERVAL_S = 1.5  # It could as well be an hour.


def job_is_ready(work: Path) -> bool:
    """The slow job, which is ready the third time that it is asked. It notes which process asks."""
    with open(work / "polls", "a") as polls:
        polls.write(f"{os.getpid()}\n")
    return len((work / "polls").read_text().split()) >= TRIES


async def turn(t: Turn) -> str:
    # Each step and each sleep needs a name of its own.
    for number in itertools.count(1):
        if await t.step(f"poll-{number}", job_is_ready, t.run.work):
            break
        await t.sleep(f"pause-{number}", INTERVAL_S)
    await t.run.set_status("done", f"Ready after {number} tries.")
    return "The job is ready."


app = App(hook=Turns(turn, replay=True))


async def main(dir: Path) -> None:
    async with local_place(dir, app=f"{__file__}:app", park_threshold=0.05) as place:
        async with httpx.AsyncClient(base_url=place.address, timeout=60, trust_env=False) as http:
            # A client that waited for the answer would keep the instance up, so this one leaves.
            (await http.post("/submit", json={"requestId": "job-1", "content": "build"})).raise_for_status()
        outcome = await place.outcome()

    pids = (dir / "work" / "polls").read_text().split()
    print(f"{outcome.detail} The polls came from the processes {', '.join(pids)}.")
    assert (outcome.status, len(pids)) == ("complete", TRIES)
    assert len(set(pids)) > 1, "the run never parked"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary, "run")))
