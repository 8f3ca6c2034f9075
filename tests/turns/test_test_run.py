"""What `TestRun` itself promises. The rest of this directory uses it."""

import pytest

from pidd_serve import App, AppError, BadRequestError, HeldError, Turns, UsageError
from pidd_serve.testing import TestRun
from pidd_serve.util import clock
from tests.turns.support import DAY_S


async def turn(t):
    return t.text


async def test_it_leaves_no_directory_and_no_moved_clock_behind():
    before = clock.now_ms()
    async with TestRun(turn) as run:
        run.skip(DAY_S)
        await run.turn("hello")
        assert run.entries()[0]["at"] >= before + DAY_S * 1000
    assert (run.dir.exists(), clock.now_ms() < before + DAY_S * 1000) == (False, True)


async def test_it_raises_what_a_client_or_an_operator_would_be_told():
    async def broken(run):
        raise OSError("no data")

    with pytest.raises(AppError, match="no data"):
        async with TestRun(App(Turns(turn, replay=True), seed=broken)):
            pass
    async with TestRun(turn) as run:
        with pytest.raises(HeldError):
            await TestRun(turn, run.dir).__aenter__()
        with pytest.raises(BadRequestError, match="requestId"):
            await run.turn("hello", "two words")
        with pytest.raises(UsageError, match="No ask is open"):
            await run.answer("yes")
