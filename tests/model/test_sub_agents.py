"""`ModelAgent.run`: agents that work inside a turn, each in a conversation of its own."""

import asyncio

import pytest

from pidd_serve import App, BadValueError, ModelAgent, Tool, Turn, TurnFailed
from pidd_serve.testing import TestRun
from tests.model.agents import lines, messages, questions, results, served, with_tools
from tests.model.conftest import Door
from tests.model.given import CHAT, PROTOCOLS, call, image, text
from tests.model.scripted import SUMMARY
from tests.model.test_mcp import SMALL

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("provider")]


def add(a: int, b: int) -> int:
    return a + b


@pytest.mark.parametrize("model", PROTOCOLS)
def test_a_sub_agent_and_the_runs_conversation_see_nothing_of_each_other(runs, provider, model):
    helper, main = ModelAgent(model, system="You add.", tools=[add]), ModelAgent(model)

    async def turn(t):
        if t.text != "sum":
            return await main(t)
        first = await helper.run(t, "first", "think " + call("add", a=1, b=2))
        return first + ", " + await helper.run(t, "second", [image(), text("look")])

    door = Door(runs, App(served(turn)))
    try:
        door.say("earlier")
        stream = door.events()
        assert door.say("sum") == "got: 3, got: look"
        stream.until("run_end")
        stream.close()
        door.say("later")
    finally:
        door.stop()
    assert not [event for event in stream.events if "toolName" in event or "changes" in event]
    _, _, first, second, later = provider.requests
    assert [role for role, _ in first.dialogue()] == ["system", "user", "assistant", "tool"]
    assert {*second.dialogue()} <= {("system", "You add."), ("user", "look"), ("user", "")}
    assert any(message.images for message in second.messages)
    assert [said for _, said in later.dialogue()] == ["earlier", "got: earlier", "sum", "got: 3, got: look", "later"]


async def test_sub_agents_side_by_side_each_wait_for_their_approval_across_restarts(provider):
    paid = []

    def refund(order: int) -> int:
        paid.append(order)
        return order

    clerk = ModelAgent(CHAT, tools=[Tool(refund, approve=True)])

    async def turn(t):
        return " ".join(await asyncio.gather(*(clerk.run(t, f"clerk-{n}", call("refund", order=n)) for n in range(3))))

    async with TestRun(served(turn)) as run:
        asks = {ask["question"]["arguments"]["order"]: ask["id"] for ask in (await run.turn("go"))["asks"]}
        for order in (2, 0, 1):
            await run.restart()
            outcome = await run.answer(True, asks[order])
        assert (outcome["text"], paid, len(provider.requests)) == ("got: 0 got: 1 got: 2", [2, 0, 1], 6)
        assert [each["role"] for each in messages(run)] == ["user", "assistant"]


async def test_sub_agents_side_by_side_share_one_server_and_one_budget(provider):
    helper = ModelAgent(CHAT, mcp=[SMALL], approve="never", token_budget=8 * 110)

    async def turn(t):
        await asyncio.gather(*(helper.run(t, f"helper-{n}", call("grow")) for n in range(4)))
        return "finished"

    async with TestRun(served(turn)) as run:
        assert (await run.turn("go"))["text"] == "finished"
        after_calls = [request for request in provider.requests if request.messages[-1].role == "tool"]
        assert ["grown" in request.tools for request in after_calls] == [True] * 4
        assert ((await run.turn("again"))["reason"], len(provider.requests)) == ("token_budget", 8)


async def test_a_tool_may_run_a_sub_agent_whose_own_tool_asks(provider):
    async def confirm(t: Turn, what: str) -> str:
        return await t.ask("confirm", what)

    helper = ModelAgent(CHAT, tools=[confirm])

    async def delegate(t: Turn, task: str) -> str:
        return await helper.run(t, "helper", call("confirm", what=task))

    async with TestRun(with_tools(delegate)) as run:
        assert questions(await run.turn(lines(call("delegate", task="A?"), call("delegate", task="B?")))) == ["A?"]
        await run.crash()
        assert questions(await run.answer("a")) == ["B?"]
        await run.restart()
        assert (await run.answer("b"))["text"] == "got: got: b"
        assert (results(run), len(provider.requests)) == ([(False, "got: a"), (False, "got: b")], 6)


def test_a_door_gets_a_token_for_the_bash_of_a_sub_agent_that_a_tool_runs(runs):
    coder = ModelAgent(CHAT, tools=["bash"])

    async def delegate(t: Turn) -> str:
        return await coder.run(t, "coder", call("bash", command="echo hi"))

    door = Door(runs, App(with_tools(delegate)))
    try:
        assert (runs.dir / "token").exists()
        door.submit("r", call("delegate"))
        door.post("/answer", id=door.until_ask()["id"], answer=True)
        assert door.turn("r", call("delegate"))["answer"]["text"] == "got: got: hi\n"
    finally:
        door.stop()


async def test_a_steer_is_left_for_the_runs_own_conversation(provider):
    helper = ModelAgent(CHAT, tools=["ask"])

    async def turn(t):
        return await helper.run(t, "helper", call("ask_user", question="?")) + (await t.steers())[0].text

    async with TestRun(served(turn)) as run:
        questions(await run.turn("go"))
        await run.submit("!", when_busy="steer")
        assert (await run.answer("yes"))["text"] == "got: yes!"
        assert provider.requests[-1].dialogue()[-1] == ("tool", "yes")


async def test_a_sub_agents_summary_is_its_own_and_outlasts_a_restart(provider):
    def page() -> str:
        return "x" * 3000

    helper, main = ModelAgent(CHAT, tools=[page, "ask"]), ModelAgent(CHAT)

    async def turn(t):
        return await helper.run(t, "helper", "read") if t.text == "go" else await main(t)

    provider.max_bytes, provider.scripts = 9000, [*[call("page")] * 3, call("ask_user", question="?")]
    async with TestRun(served(turn)) as run:
        questions(await run.turn("go"))
        await run.restart()
        before = len(provider.requests)
        assert (await run.answer("yes"))["text"] == "got: yes"
        (last,) = provider.requests[before:]
        assert SUMMARY in str(last.dialogue())
        await run.turn("hello")
        assert [said for _, said in provider.requests[-1].dialogue()] == ["go", "got: yes", "hello"]


async def test_a_fallback_leaves_no_half_answer_of_a_sub_agent_in_the_journal():
    helper = ModelAgent(["openai-chat:do:cut", CHAT])
    async with TestRun(served(lambda t: helper.run(t, "helper", "hello"))) as run:
        assert (await run.turn("go"))["text"] == "got: hello"
        assert len(messages(run)) == 2


async def test_each_sub_agent_has_its_own_limit_on_model_calls_which_the_caller_may_catch():
    helper = ModelAgent(CHAT, tools=[add], max_steps=1)

    async def turn(t):
        with pytest.raises(TurnFailed, match="max-steps"):
            await helper.run(t, "first", call("add", a=1, b=1))
        await t.ask("go on", "Go on?")
        return await helper.run(t, "second", call("add", a=2, b=2))

    async with TestRun(served(turn)) as run:
        questions(await run.turn("go", "r"))
        await run.restart()
        assert (await run.answer("yes"))["reason"] == "max_steps"


async def test_an_agent_that_keeps_handing_its_work_to_itself_is_stopped(provider):
    async def delegate(t: Turn) -> str:
        return await agent.run(t, "again", call("delegate"))

    agent = ModelAgent(CHAT, tools=[delegate])
    async with TestRun(served(agent)) as run:
        assert "nest at most 5 deep" in (await run.turn(call("delegate")))["text"]
        assert len(provider.requests) == 2 * (1 + 5)


async def test_bad_arguments_and_a_name_that_is_used_twice_are_refused():
    helper = ModelAgent(CHAT)

    async def turn(t):
        for given, said in [((t, "", "hi"), "name"), ((t, "a", 7), "prompt"), (("a", "hi", int), "the turn first")]:
            with pytest.raises(BadValueError, match=said):
                await helper.run(*given)
        await helper.run(t, "helper", "one")
        await helper.run(t, "helper", "two")

    async with TestRun(served(turn)) as run:
        assert "'helper/model-1' is used twice" in (await run.turn("go"))["message"]
