"""`durable(agent)` under `TestRun`, which replays each turn after every verb."""

import asyncio
import dataclasses
import sys
from datetime import timedelta

import pytest

pytest.importorskip("pydantic_ai")

from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    DeferredToolRequests,
    FunctionToolset,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    UsageLimits,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls, Hooks, ModelFallback
from pydantic_ai.models import infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

from pidd_serve import App, UsageError
from pidd_serve.pydantic_ai import durable
from pidd_serve.testing import TestRun
from pidd_serve.turns.preview import preview
from tests.durable.given import listen, messages, said, shop, turns
from tests.harnesses.support import served
from tests.model.given import ANTHROPIC, CHAT, KEY, PNG, PROTOCOLS, call, image, text

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("provider")]


@pytest.mark.parametrize("model", PROTOCOLS)
async def test_the_next_turn_sees_the_conversation_and_the_system_prompt(provider, model):
    agent, done = shop(model, system_prompt="Be brief.")
    async with TestRun(turns(agent)) as run:
        assert (await run.turn("think " + call("note", words="a")))["text"] == "got: noted a"
        await run.restart()
        assert (await run.turn("again"))["text"] == "got: again"
        assert [role for role, _ in said(run)] == ["user", "assistant", "toolResult", "assistant", "user", "assistant"]
        assert [each["usage"]["totalTokens"] for each in messages(run) if each["role"] == "assistant"] == [110] * 3
    assert done == ["a"] and len(provider.requests) == 3
    dialogue = provider.requests[-1].dialogue()
    assert dialogue[0] == ("system", "Be brief.")
    assert dialogue[-3:] == [("tool", "noted a"), ("assistant", "got: noted a"), ("user", "again")]


async def test_usage_has_the_cost_where_the_price_is_known():
    async with TestRun(turns(Agent("openai-chat:gpt-4o"))) as run:
        await run.turn("hello")
        assert messages(run)[-1]["usage"]["cost"] > 0


@pytest.mark.parametrize("output_type", [str, [str, DeferredToolRequests]])
async def test_an_approval_is_an_ask_and_a_refusal_runs_nothing(output_type):
    agent, done = shop(output_type=output_type)
    async with TestRun(turns(agent)) as run:
        (ask,) = (await run.turn(call("refund", cents=5)))["asks"]
        assert (ask["question"]["tool"], ask["question"]["arguments"]) == ("refund", {"cents": 5})
        assert ask["choices"] == [True, False] and "of" not in ask
        assert "did not allow" in (await run.answer(False))["text"] and done == []
        assert messages(run)[2]["outcome"] == "denied"
        await run.turn(call("refund", cents=6))
        await run.crash()
        assert (await run.answer(True))["text"] == "got: paid" and done == [6]


async def test_a_tool_may_ask_for_approval_itself_or_have_a_person_give_its_result():
    agent = Agent(CHAT)

    @agent.tool
    def wire(ctx: RunContext, cents: int) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired(metadata={"why": "large"})
        return "wired"

    @agent.tool_plain
    def phone() -> str:
        raise CallDeferred

    async with TestRun(turns(agent)) as run:
        assert (await run.turn(call("wire", cents=5)))["asks"][0]["question"]["metadata"] == {"why": "large"}
        assert (await run.answer(True))["text"] == "got: wired"
        assert "choices" not in (await run.turn(call("phone")))["asks"][0]
        assert (await run.answer("no reply"))["text"] == "got: no reply"


async def test_a_handler_of_the_agents_own_waits_for_a_signal_or_its_time_out():
    tokens = []
    handler = HandleDeferredToolCalls(lambda ctx, requests, token: tokens.append(token), timeout=timedelta(hours=1))
    agent, done = shop(capabilities=[handler])
    async with TestRun(turns(agent)) as run:
        assert (await run.turn(call("refund", cents=5), "r"))["asks"] == []
        await run.crash()
        await run.signal(tokens[0], {"approvals": {messages(run)[1]["content"][0]["id"]: True}})
        assert (await run.outcome("r"))["text"] == "got: paid"
        await run.turn(call("refund", cents=6), "late")
        run.skip(3601)
        assert "No signal arrived" in (await run.outcome("late"))["text"]
    assert done == [5] and len(tokens) == 2


async def test_an_abort_during_an_approval_keeps_the_result_of_the_call_beside_it(provider):
    agent, done = shop()
    async with TestRun(turns(agent)) as run:
        await run.turn(f"{call('note', words='a')}\n{call('refund', cents=5)}")
        await run.abort()
        assert (await run.turn("next"))["text"] == "got: next"
    assert done == ["a"] and ("tool", "noted a") in provider.requests[-1].dialogue()


@pytest.mark.parametrize("call_id", ["call_{messages}_{index}", "same_{index}"])
async def test_calls_run_side_by_side_and_each_keeps_its_result(provider, call_id):
    agent, both, provider.call_id = Agent(CHAT), asyncio.Barrier(2), call_id

    @agent.tool_plain
    async def meet(who: str) -> str:
        await both.wait()
        return who

    provider.scripts = [f"{call('meet', who=one)}\n{call('meet', who=other)}" for one, other in ("ab", "cd")]
    async with TestRun(turns(agent)) as run:
        assert (await run.turn("go"))["state"] == "done"
        assert sorted(words for role, words in said(run) if role == "toolResult") == [*"abcd"]
    assert [words for role, words in provider.requests[-1].dialogue() if role == "tool"] == [*"abcd"]


async def test_a_retry_goes_to_the_model_and_any_other_error_fails_the_turn():
    agent, tries = Agent(CHAT), []

    @agent.tool_plain
    def picky(broken: bool) -> str:
        tries.append(broken)
        raise ValueError("a bug") if broken else ModelRetry("Try another.")

    async with TestRun(turns(agent)) as run:
        assert "Try another." in (await run.turn(call("picky", broken=False)))["text"]
        assert messages(run)[2]["isError"]
        assert "broken" in (await run.turn(call("picky", broken="perhaps")))["text"]
        failed = await run.turn(call("picky", broken=True))
        assert failed["state"] == "failed" and "a bug" in failed["message"]
    assert tries == [False, True]


async def test_toolsets_need_no_ids():
    done = []

    def toolset(name):
        tools = FunctionToolset()
        tools.add_function(lambda: done.append(name), name=name)
        return tools

    agent = Agent(CHAT, toolsets=[toolset("plain"), toolset("guarded").approval_required().prefixed("my")])
    agent.toolset(lambda ctx: toolset("dynamic"))
    async with TestRun(turns(agent, toolsets=[toolset("added")])) as run:
        await run.turn("\n".join(map(call, ["plain", "my_guarded", "dynamic", "added"])))
        assert (await run.answer(True))["state"] == "done"
    assert sorted(done) == ["added", "dynamic", "guarded", "plain"]


MCP_SERVER = """
from pathlib import Path
from mcp.server.mcpserver import MCPServer

server, log = MCPServer("log"), Path(__file__).with_name("log")

@server.tool()
def write(words: str) -> str:
    with log.open("a") as file:
        file.write(words)
    return "written"

server.run()
"""


async def test_a_tool_of_an_mcp_server_is_an_effect(tmp_path):
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai.mcp import MCPToolset

    (tmp_path / "server.py").write_text(MCP_SERVER)
    tools = MCPToolset(StdioTransport(sys.executable, [str(tmp_path / "server.py")], keep_alive=False))
    async with TestRun(turns(shop(toolsets=[tools])[0]), replay=False) as run:
        await run.turn(f"{call('write', words='once')}\n{call('refund', cents=5)}")
        await run.crash()
        assert (await run.answer(True))["state"] == "done"
        assert ("toolResult", "written") in said(run)
    assert (tmp_path / "log").read_text() == "once"


@dataclasses.dataclass
class Verdict:
    cents: int


async def test_an_output_type_gives_data_and_a_validator_is_asked_once(provider):
    agent, seen = Agent(CHAT, output_type=Verdict), []

    @agent.output_validator
    def not_the_first(verdict: Verdict) -> Verdict:
        seen.append(verdict.cents)
        if len(seen) == 1:
            raise ModelRetry("Less.")
        return verdict

    provider.scripts = [call("final_result", cents=cents) for cents in (9, 5, 1)]
    async with TestRun(turns(agent)) as run:
        assert (await run.turn("judge", "r"))["text"] == '{"cents": 5}'
        assert (await run._instance.request("r"))["answer"]["data"] == {"cents": 5} and seen == [9, 5]
        assert (await run.turn("again"))["text"] == '{"cents": 1}'
    assert "unknown" not in str(provider.requests[-1].dialogue())


async def test_an_output_function_runs_once():
    sent = []

    def send(to: str) -> str:
        sent.append(to)
        return f"Sent to {to}."

    async with TestRun(turns(Agent(CHAT, output_type=send))) as run:
        assert (await run.turn(call("final_result", to="ada")))["text"] == "Sent to ada."
    assert sent == ["ada"]


async def test_text_that_a_validator_rejects_is_followed_by_a_note_that_chat_does_not_see(provider):
    agent = Agent(CHAT)

    @agent.output_validator
    def loud(words: str) -> str:
        if words == "bad":
            raise ModelRetry("Again.")
        return words.upper()

    provider.scripts = ["say bad", "say good"]
    async with TestRun(turns(agent)) as run:
        assert (await run.turn("go"))["text"] == "GOOD"
        assert [each.get("internal") for each in messages(run)] == [None, None, True, None]


@pytest.mark.parametrize("deps", ["r", lambda t: t.request_id])
async def test_deps_are_a_value_or_a_function_of_the_turn(deps):
    agent = Agent(CHAT, deps_type=str)

    @agent.tool
    def whose(ctx: RunContext[str]) -> str:
        return ctx.deps

    async with TestRun(turns(agent, deps=deps)) as run:
        assert (await run.turn(call("whose"), "r"))["text"] == "got: r"


async def test_an_agent_that_a_tool_runs_is_part_of_its_effect(provider):
    def inner(messages, info):
        asked.append(messages)
        return ModelResponse([TextPart("inner")])

    agent, helper, asked = Agent(CHAT), Agent(FunctionModel(inner)), []

    @agent.tool_plain
    async def delegate() -> str:
        return (await helper.run("say inner")).output

    async with TestRun(turns(agent)) as run:
        assert (await run.turn(call("delegate")))["text"] == "got: inner"
    assert len(asked) == 1


@pytest.mark.parametrize("fault", ["status 503 0", "status 429 0", "drop", "cut"])
async def test_a_passing_fault_is_retried_and_no_tool_runs_again(provider, fault):
    agent, done = shop()
    provider.scripts = [call("note", words="a"), fault]
    async with TestRun(turns(agent, failures=1)) as run:
        assert (await run.turn("go"))["text"] == "got: noted a"
        assert any(entry["data"].get("lane") for entry in run.entries("door.turn"))
    assert done == ["a"] and len(provider.requests) == 3


async def test_a_refusal_fails_the_turn_until_it_is_resumed(provider):
    agent, done = shop()
    provider.scripts = [call("note", words="a"), "status 401"]
    async with TestRun(turns(agent, failures=3)) as run:
        failed = await run.turn("go", "r")
        assert failed["reason"] == "provider_rejected" and KEY not in failed["message"]
        assert (await run.resume("r"))["text"] == "got: noted a" and done == ["a"]


@pytest.mark.parametrize("capability", [True, False])
async def test_the_agents_own_fallback_comes_before_a_retry(provider, capability):
    other = infer_model(ANTHROPIC)
    agent = Agent(CHAT, capabilities=[ModelFallback(other)]) if capability else Agent(FallbackModel(CHAT, other))
    async with TestRun(turns(agent, failures=2)) as run:
        provider.scripts = ["status 503 0"]
        assert (await run.turn("one"))["text"] == "got: one" and messages(run)[-1]["model"].startswith("anthropic")
        provider.scripts = ["status 503 0"] * 3
        assert (await run.turn("two"))["text"] == "got: two"


@pytest.mark.parametrize("listens", [False, True])
@pytest.mark.parametrize("script", ["status 503 600", f"{call('note', words='a')}\n{call('refund', cents=5)}"])
async def test_no_task_of_the_library_keeps_a_waiting_run_from_parking(script, listens):
    async with TestRun(turns(shop(capabilities=[Hooks(event=listen)] if listens else [])[0], failures=1)) as run:
        assert (await run.turn(script))["state"] == "waiting"
        assert not run._instance.current_turn().notes.get("working")


async def test_a_waiting_turn_is_checked_against_new_code_and_nothing_runs(provider):
    agent, done = shop()
    provider.scripts = [call("note", words="a"), call("refund", cents=5)]
    async with TestRun(turns(agent)) as run:
        await run.turn("go")
        await run.stop()
        assert await preview(run.dir, App(turns(agent))) == []
        assert await preview(run.dir, App(turns(Agent(CHAT))))  # Its tools have gone.
    assert done == ["a"] and len(provider.requests) == 2


async def test_a_usage_limit_fails_the_turn():
    async with TestRun(turns(shop()[0], usage_limits=UsageLimits(request_limit=1))) as run:
        assert (await run.turn(call("note", words="a")))["reason"] == "usage_limit"


async def test_images_go_to_the_model_and_a_key_stays_out_of_the_journal(provider):
    agent, provider.scripts = Agent(ANTHROPIC), [call("look")]

    @agent.tool_plain
    def look() -> list:
        return [KEY, BinaryContent(PNG, media_type="image/png")]

    async with TestRun(turns(agent)) as run:
        assert (await run.turn([text("see"), image()]))["state"] == "done"
        assert messages(run)[2]["content"][-1] == image() and KEY not in str(run.entries())
    assert provider.requests[0].messages[-1].images == [("image/png", image()["data"])]


async def test_an_attached_image_is_shown_once_in_its_turn_and_in_the_next(provider):
    async with TestRun(turns(Agent(CHAT))) as run:
        (run.dir / "work/a.png").write_bytes(PNG)
        await run.turn([text("see"), {"type": "file", "path": "a.png"}])
        await run.turn("again")
    assert [[len(each.images) for each in request.messages] for request in provider.requests] == [[1], [1, 0, 0]]


async def test_a_steer_joins_the_turn(provider):
    async with TestRun(turns(shop()[0])) as run:
        await run.turn(call("refund", cents=5))
        await run.submit("say steered", when_busy="steer")
        assert (await run.answer(True))["text"] == "steered"


async def test_a_model_that_cannot_stream_an_override_and_a_run_option_all_serve():
    plain = FunctionModel(lambda messages, info: ModelResponse([TextPart("plain")]))
    for app in (turns(Agent(plain)), turns(Agent(), model=plain)):
        async with TestRun(app) as run:
            assert (await run.turn("hello"))["text"] == "plain"
    agent = Agent(CHAT)
    with agent.override(model=TestModel(custom_output_text="overridden")):
        async with TestRun(turns(agent)) as run:
            assert (await run.turn("hello"))["text"] == "overridden"


@pytest.mark.parametrize("listens", [False, True])
def test_clients_see_the_reply_while_it_comes(runs, provider, listens):
    agent = Agent(CHAT, capabilities=[Hooks(event=listen)] if listens else [])
    with served(runs, App(turns(agent))) as door:
        stream = door.events()
        door.submit("r", "gate")
        stream.until("message_update")
        provider.gate.set()
        assert door.turn("r", "gate")["turn"]["state"] == "done"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: durable("openai:gpt-5"), "not str"),
        (lambda: durable(Agent()), "needs to have a `model`"),
        (lambda: durable(Agent(CHAT), message_history=[]), "'message_history'"),
    ],
)
def test_what_cannot_be_served_is_refused_at_once(make, cause):
    with pytest.raises(UsageError, match=cause):
        make()
