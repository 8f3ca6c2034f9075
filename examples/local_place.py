"""A host program that gives each of two jobs a run of its own, and collects how they ended.

Run it with `.venv/bin/python examples/local_place.py`.
"""

import asyncio
import tempfile
from pathlib import Path

import httpx

from pidd_serve import App, PlaceOutcome, Turn, Turns, local_place


async def count_words(t: Turn) -> None:
    if words := t.text.split():
        await t.run.set_status("done", {"words": len(words)})
    else:
        await t.run.set_status("failed", {"code": "EMPTY", "message": "There was nothing to count."})


app = App(hook=Turns(count_words, replay=True))


async def job(dir: Path, text: str) -> PlaceOutcome:
    # Each instance is another process, which imports this file to find `app`.
    async with local_place(dir, app=f"{__file__}:app") as place, httpx.AsyncClient(trust_env=False) as http:
        reply = await http.post(f"{place.address}/submit", json={"requestId": "job", "content": text}, timeout=60)
        reply.raise_for_status()
        return await place.outcome()


async def main(runs: Path) -> None:
    good, bad = await asyncio.gather(job(runs / "good", "one two three"), job(runs / "bad", "   "))
    print(good, bad, sep="\n")
    assert (good.status, good.detail) == ("complete", {"words": 3})
    assert (bad.status, bad.code) == ("failed", "EMPTY")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
