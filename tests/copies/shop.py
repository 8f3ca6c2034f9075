"""A run with work of every kind left to do, and ways to see what a copy of it does."""

import asyncio
import os

from pidd_serve.cli.main import main
from pidd_serve.run.layout import Layout
from pidd_serve.store.audit import audit
from pidd_serve.testing import TestRun

FILES = {"work/notes/brief.txt": "the brief", "home/.session": "a login", "token": "t" * 40}


async def turn(t):
    if t.text == "order":
        await t.ask("go", "Pay?")
    return await t.effect("pay", str, f"paid {t.text}")


def make_run(dir):
    """One turn is done, one asks, and one is queued."""

    async def play():
        async with TestRun(turn, dir, replay=False) as run:
            await run.turn("first", "first")
            await run.turn("order", "order")
            await run.submit("next", "next")

    asyncio.run(play())
    for name, text in FILES.items():
        (dir / name).parent.mkdir(exist_ok=True)
        (dir / name).write_text(text)
    os.chmod(dir / "token", 0o600)
    return dir


def fate(dir):
    """Open a whole run from `make_run`, and answer what it asks. Gives "acts" or "held"."""

    async def play():
        async with TestRun(turn, dir, replay=False) as run:
            assert (await run.outcome("first"))["text"] == "paid first"
            if (await run.status())["asks"]:
                await run.answer("yes")
            outcomes = [await run.outcome(id) for id in ("order", "next")]
            return [each.get("reason") or each["text"] for each in outcomes], len(run.entries("door.restored"))

    assert {name: (dir / name).read_text() for name in FILES} == FILES
    found = asyncio.run(play())
    assert audit(Layout(dir).store).violations == []
    assert found in ((["paid order", "paid next"], 0), (["restored", "restored"], 1))
    return "held" if found[1] else "acts"


def command(*words):
    """In this process. Returns the exit code."""
    return main(list(map(str, words)))
