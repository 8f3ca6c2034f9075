"""The agent's features in combination: limits, types, servers, approvals, restarts and a host."""

import pytest
from pydantic import BaseModel

from pidd_serve import ModelAgent, Turn
from pidd_serve.testing import TestRun
from tests.host.hosts import Host
from tests.model.agents import lines, questions, results, served, with_tools
from tests.model.given import CHAT, call
from tests.model.mcp_given import SMALL
from tests.model.test_cost import PRICE, SONNET

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("provider")]


class Price(BaseModel):
    cents: int


async def test_a_sub_agents_answers_that_do_not_fit_count_towards_its_parents_limit(provider):
    assessor = ModelAgent(SONNET, output=Price)

    async def assess(t: Turn) -> Price:
        return await assessor.run(t, "assess", "How much?")

    provider.scripts = [call("assess"), *[call("final_result", cents="many")] * 3]
    async with TestRun(served(ModelAgent(SONNET, tools=[assess], max_cost=2.5 * PRICE))) as run:
        assert ((await run.turn("go"))["reason"], len(provider.requests)) == ("max_cost", 3)


async def test_a_servers_calls_wait_for_their_approvals_across_restarts(provider):
    async with TestRun(with_tools(mcp=[SMALL])) as run:
        asked = questions(await run.turn(lines(call("ls", say="one"), call("ls", say="two"))))
        assert [each["arguments"] for each in asked] == [{"say": "one"}]
        await run.restart()
        assert [each["arguments"] for each in questions(await run.answer(False))] == [{"say": "two"}]
        await run.crash()
        assert (await run.answer(True))["state"] == "done"
        assert [failed for failed, _ in results(run)] == [True, False]
        assert results(run)[1][1].startswith("ls two") and len(provider.requests) == 2


HOSTED = f"""
from pidd_serve import ModelAgent, Tool, Turn

async def refund(t: Turn) -> str:
    card = await t.ask("card", "To which card?")
    await t.effect("pay", note, "paid", card)
    return card

clerk = ModelAgent({CHAT!r}, tools=[Tool(refund, approve=True)], mcp=[{SMALL!r}])

async def delegate(t: Turn, task: str) -> str:
    return await clerk.run(t, "clerk", task)

app = App(Turns(ModelAgent({CHAT!r}, tools=[delegate]), replay=True))
"""


def test_a_hosted_run_parks_on_each_ask_of_a_sub_agent_that_has_a_server(runs, provider):
    env = {"OPENAI_BASE_URL": f"{provider.url}/v1"}
    host = Host(runs.app(HOSTED), "--park-threshold", "0.2", env=env)
    door, task = host.run("ada"), call("delegate", task=lines(call("ls", say="hi"), call("refund")))
    door.submit("r", task)
    for answer in (True, True, "mine"):
        ask = door.until_ask()
        host.until_parked()
        door.post("/answer", id=ask["id"], answer=answer)
    assert door.turn("r", task)["answer"]["text"] == "got: got: mine"
    assert (runs.notes("paid"), len(provider.requests)) == (["mine"], 4)
