"""What `check --app` and a host's deploy make of a turn that has used signals, time-outs, types and retries."""

import asyncio
import contextlib
import datetime

import pytest

from pidd_serve import App, Turns, retrying
from pidd_serve.testing import TestRun
from pidd_serve.turns.preview import preview
from tests.support.files import contents


def today() -> datetime.date:
    return datetime.date(2030, 1, 2)


def count() -> list[datetime.timedelta]:
    raise ConnectionError("down")


def app(signal="paid", day=today):
    async def turn(t):
        await t.step("day", day)
        await t.receive("payment", signal)
        with contextlib.suppress(TimeoutError):
            await t.ask("quick", "Anybody?", timeout=0)
        await t.run.submit("later", request_id="later", at=4_000_000_000_000)
        await asyncio.gather(
            t.receive("parcel", "shipped", timeout=600),
            t.ask("slow", "Happy?", timeout=600),
            t.step("count", retrying(count, delay=600)),
        )

    return App(Turns(turn, replay=True), schedules={"job": {"content": "tick", "every": 600}})


@pytest.mark.parametrize(
    ("change", "reasons"), [({}, []), ({"signal": "other"}, ["replay_diverged"]), ({"day": count}, ["replay_diverged"])]
)
async def test_only_a_real_difference_is_found_and_nothing_is_written(runs, change, reasons):
    async with TestRun(app(), runs.dir) as run:
        await run.signal("paid")
        assert (await run.turn("go"))["state"] == "waiting"
    before = contents(runs.dir)
    assert [found.reason for found in await preview(runs.dir, app(**change))] == reasons
    assert contents(runs.dir) == before
