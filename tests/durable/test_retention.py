"""A pydantic-ai agent's turn keeps its conversation through a prune."""

import pytest

pytest.importorskip("pydantic_ai")

from pidd_serve.testing import TestRun
from tests.durable.test_agent import shop, turns
from tests.model.given import call

pytestmark = pytest.mark.real


async def test_a_turn_that_waits_for_an_approval_keeps_what_it_has_read(provider):
    agent, done = shop()
    async with TestRun(turns(agent)) as run:
        await run.turn("my name is Ada")
        await run.turn(call("refund", cents=5))
        assert (await run._instance.prune(0))["requests"] == 1
        await run.restart()
        assert (await run.answer(True))["text"] == "got: paid" and done == [5]
    assert ("user", "my name is Ada") in provider.requests[-1].dialogue()
