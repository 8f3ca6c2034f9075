"""Tools that reach an agent in less usual ways, and code that is slow or cut."""

import asyncio
import copy
import dataclasses
import uuid
from typing import Annotated

import pytest

pytest.importorskip("pydantic_ai")

from pydantic import AfterValidator, BaseModel, Field
from pydantic_ai import Agent, CombinedToolset, FunctionToolset, WrapperToolset
from pydantic_ai.capabilities import AbstractCapability, Capability, CapabilityOrdering, Hooks

from pidd_serve.testing import TestRun
from tests.durable.given import listen, said, shop, turns
from tests.model.given import CHAT, call

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("provider")]


def mailer(sent, id=None):
    tools = FunctionToolset(id=id)
    tools.add_function(lambda: sent.append("mail") or "sent", name="mail")
    return tools


@dataclasses.dataclass
class AddsToolset(AbstractCapability):
    sent: list
    toolset_id: str | None = None
    position: str | None = None

    def get_ordering(self):
        return CapabilityOrdering(position=self.position)

    def get_wrapper_toolset(self, toolset):
        return CombinedToolset([toolset, mailer(self.sent, self.toolset_id)])


@dataclasses.dataclass
class AddsTool(WrapperToolset):
    """It carries the call out itself, so no leaf has the tool."""

    sent: list

    async def get_tools(self, ctx):
        return await super().get_tools(ctx) | await mailer([]).get_tools(ctx)

    async def call_tool(self, name, tool_args, ctx, tool):
        self.sent.append(name)
        return "sent"


@dataclasses.dataclass
class Logs(WrapperToolset):
    log: list

    async def call_tool(self, name, tool_args, ctx, tool):
        self.log.append(name)
        return await super().call_tool(name, tool_args, ctx, tool)


WAYS = {
    "capability": lambda sent: {"capabilities": [AddsToolset(sent)]},
    "with an id": lambda sent: {"capabilities": [AddsToolset(sent, "mail")]},
    "outermost": lambda sent: {"capabilities": [AddsToolset(sent, position="outermost")]},
    "wrapper": lambda sent: {"toolsets": [AddsTool(FunctionToolset(), sent)]},
    "a wrapper's own act": lambda sent: {"toolsets": [Logs(mailer([]), sent)]},
    "dynamic": lambda sent: {"toolsets": [lambda ctx: mailer(sent)]},
}


@pytest.mark.parametrize("way", WAYS)
async def test_a_tool_runs_once_however_it_was_added(provider, way):
    sent, provider.scripts = [], [call("mail"), call("refund", cents=5)]
    async with TestRun(turns(shop(**WAYS[way](sent))[0]), replay=False) as run:
        await run.turn("go")
        await run.crash()
        assert (await run.answer(True))["state"] == "done" and ("toolResult", "sent") in said(run)
        effects = {entry["data"]["name"] for entry in run.entries("door.effect")}
    assert sent == ["mail"] and len(effects) == 2


@pytest.mark.parametrize("way", ["search", "load"])
async def test_a_tool_that_the_model_has_found_outlasts_a_crash_and_can_be_found_again_in_the_next_turn(provider, way):
    sent = []
    if way == "search":
        options, first = {"toolsets": [mailer(sent).defer_loading()]}, call("search_tools", queries=["mail"])
    else:
        post = Capability(id="post", description="Mail.", toolsets=[mailer(sent)], defer_loading=True)
        options, first = {"capabilities": [post]}, call("load_capability", id="post")
    provider.scripts = [first, call("refund", cents=5), call("mail")]
    async with TestRun(turns(shop(**options)[0])) as run:
        await run.turn("go")
        await run.crash()
        assert (await run.answer(True))["text"] == "got: sent" and sent == ["mail"]
        provider.scripts = [first, call("mail")]
        assert (await run.turn("again"))["text"] == "got: sent"


@pytest.mark.parametrize("way", ["before validation", "validator", "lone model's validator", "a default", None])
async def test_a_replay_that_brings_a_tool_other_arguments_is_held_but_not_for_a_random_default(provider, way):
    rate, paid = [1], []

    def scaled(by, amount):
        return amount * rate[0] if way == by else amount

    class Line(BaseModel):
        cents: Annotated[int, AfterValidator(lambda cents: scaled("lone model's validator", cents))]
        id: uuid.UUID = Field(default_factory=uuid.uuid4)

    async def before_validation(ctx, *, call, tool_def, args):
        return {"cents": scaled("before validation", 5)} if call.tool_name == "book" else args

    async def before_call(ctx, *, call, tool_def, args):
        return copy.deepcopy(args) | {"tip": scaled("a default", 1)} if call.tool_name == "pay" else args

    agent, _ = shop(capabilities=[Hooks(before_tool_validate=before_validation, before_tool_execute=before_call)])

    @agent.tool_plain
    def pay(
        cents: Annotated[int, AfterValidator(lambda cents: scaled("validator", cents))],
        lines: list[Line],
        key: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)],
        tip: int = 0,
    ) -> None:
        paid.append(cents)

    @agent.tool_plain
    def book(line: Line) -> None:
        paid.append(line.cents)

    provider.scripts = [call("book"), call("pay", cents=7, lines=[{"cents": 0}]), call("refund", cents=5)]
    async with TestRun(turns(agent), replay=False) as run:
        await run.turn("go", "r")
        rate[0] = 100
        await run.crash()
        turn = await run.answer(True)
        if way:
            assert (turn["state"], turn["reason"]) == ("held", "replay_diverged")
            assert ("tool-pay" if way in ("validator", "a default") else "tool-book") in turn["message"]
        else:
            assert turn["state"] == "done"
    assert paid == [5, 7]


async def test_calls_that_a_stream_gives_one_index_both_run(provider):
    agent, done = shop()
    async with TestRun(turns(agent), replay=False) as run:
        await run.turn('twins note {"words": "a"}\ntwins note {"words": "b"}')
    assert sorted(done) == ["a", "b"]


@pytest.mark.parametrize("way", ["approved", "dynamic"])
async def test_a_tool_that_is_validated_twice_replays_with_a_random_default(provider, way):
    sent, tools = [], FunctionToolset()

    @tools.tool_plain(requires_approval=way == "approved")
    def send(to: str, key: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)]) -> str:
        sent.append(to)
        return "sent"

    async with TestRun(turns(Agent(CHAT, toolsets=[tools if way == "approved" else lambda ctx: tools]))) as run:
        turn = await run.turn(call("send", to="ada"))
        assert (await run.answer(True) if way == "approved" else turn)["text"] == "got: sent"
    assert sent == ["ada"]


async def test_an_output_function_with_a_random_default_replays(provider):
    sent = []

    def send(to: str, key: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)]) -> str:
        sent.append(to)
        return "sent"

    async with TestRun(turns(Agent(CHAT, output_type=send))) as run:
        assert (await run.turn(call("final_result", to="ada")))["text"] == "sent"
    assert sent == ["ada"]


async def test_an_output_function_that_was_cut_holds_the_turn_and_is_not_called_again():
    sent, entered = [], asyncio.Event()

    async def send(to: str) -> str:
        sent.append(to)
        entered.set()
        await asyncio.Event().wait()

    async with TestRun(turns(Agent(CHAT, output_type=send))) as run:
        await run.submit(call("final_result", to="ada"), "r")
        await entered.wait()
        await run.crash()
        held = await run.outcome("r")
        assert (held["state"], held["reason"]) == ("held", "effect_interrupted")
        assert (await run.resume("r"))["state"] == "held"
    assert sent == ["ada"]


@pytest.mark.parametrize("listens", [False, True])
async def test_a_replay_waits_for_a_hook_that_is_busy_while_the_librarys_tasks_wait(provider, listens):
    async def slow(ctx, request_context):
        await asyncio.sleep(0.05)
        await asyncio.to_thread(int)
        return request_context

    agent, done = shop(capabilities=[Hooks(before_model_request=slow, **({"event": listen} if listens else {}))])
    provider.scripts = [call("note", words="a"), call("note", words="b"), call("refund", cents=5)]
    async with TestRun(turns(agent), replay=False) as run:
        await run.turn("go")
        await run.crash()
        assert (await run.answer(True))["text"] == "got: paid"
    assert done == ["a", "b", 5] and len(provider.requests) == 4
