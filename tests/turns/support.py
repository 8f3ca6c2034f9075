"""Helpers for turns that run in the test's own process."""

import asyncio

from pidd_serve import Lanes, Turns
from pidd_serve.protocol.wire import text_of
from pidd_serve.util.tasks import poll_until
from tests.support import HANG_S

DAY_S = 86400


def eager(fn, **lanes):
    """`Turns` whose retries do not wait."""
    return Turns(fn, replay=True, lanes=Lanes(**{"restart_backoff": 0, "failure_delay": (0, 0), **lanes}))


async def until(condition):
    assert await poll_until(condition, HANG_S), f"never happened: {condition}"


class Gate:
    """A place where turn code waits for its test."""

    def __init__(self):
        self.arrivals = 0
        self._opened = asyncio.Event()

    async def wait(self, result=None):
        self.arrivals += 1
        await self._opened.wait()
        return result

    async def reached(self, times=1):
        await until(lambda: self.arrivals >= times)

    def open(self):
        self._opened.set()


async def race(**branches):
    """The names of the branches that end first. The others are cancelled."""
    tasks = {asyncio.ensure_future(work): name for name, work in branches.items()}
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    for task in done:
        task.result()
    return "+".join(sorted(tasks[task] for task in done))


async def ended(run, request_id):
    """The outcome of a turn, once no wait is left."""
    async with asyncio.timeout(HANG_S):
        while (turn := await run.outcome(request_id))["state"] in ("queued", "waiting"):
            await asyncio.sleep(0.005)
    return turn


def data(run, kind):
    return [entry["data"] for entry in run.entries(kind)]


def states(run, request_id):
    return [turn["state"] for turn in data(run, "door.turn") if turn["requestId"] == request_id]


def effects(run):
    return [(effect["name"], effect["phase"]) for effect in data(run, "door.effect")]


def said(run):
    """Each assistant message, as its text and its stop reason."""
    messages = [entry["model"][0] for entry in run.entries("pi.assistant")]
    return [(text_of(message["content"]), message["stopReason"]) for message in messages]


def syncs(run):
    return sum(run._instance.context.store.counters.commit_seconds.counts)
