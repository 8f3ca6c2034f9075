"""A run is seeded once, and then forked. The fork has the files and the conversation, and goes its own way.

Run it with `.venv/bin/python examples/seed_and_fork.py`. It needs no server: `TestRun` holds each run in this process.
"""

import asyncio
import tempfile
from pathlib import Path

from pidd_serve import App, Run, Turn, Turns, fork_run
from pidd_serve.testing import TestRun


async def seed(run: Run) -> None:
    """Called for a new run only, before anything can see it."""
    (run.work / "list.txt").write_text("bread\n")
    await run.append_message({"role": "user", "content": "Keep my shopping list."})


def add(path: Path, item: str) -> list[str]:
    with open(path, "a") as file:
        file.write(f"{item}\n")
    return path.read_text().splitlines()


async def turn(t: Turn) -> str:
    if t.text == "caviar" and await t.ask("sure", "Really?") != "yes":
        return "Left out."
    return ", ".join(await t.effect("add", add, t.run.work / "list.txt", t.text))


app = App(hook=Turns(turn, replay=True), seed=seed)


async def main(original: Path, fork: Path) -> None:
    async with TestRun(app, original) as run:
        assert (await run.turn("milk"))["text"] == "bread, milk"
        assert (await run.turn("caviar", "luxury"))["state"] == "waiting"

    fork_run(original, fork)

    async with TestRun(app, fork) as run:
        # A fork never repeats what the original is about to do.
        assert (await run.outcome("luxury"))["state"] == "aborted"
        in_fork = (await run.turn("rice"))["text"]
        assert run.entries("pi.user")[0]["model"][0]["content"] == "Keep my shopping list."
    async with TestRun(app, original) as run:
        in_original = (await run.answer("yes"))["text"]

    print(f"original: {in_original}\nfork:     {in_fork}")
    assert (in_original, in_fork) == ("bread, milk, caviar", "bread, milk, rice")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary, "original"), Path(temporary, "fork")))
