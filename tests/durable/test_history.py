"""Nothing in a conversation stops a durable agent's later turns."""

import pytest

pytest.importorskip("pydantic_ai")

from pydantic_ai import Agent, UserPromptPart
from pydantic_ai.capabilities import Hooks, ModelFallback, ProcessHistory, RaiseContentFilterError
from pydantic_ai.models import infer_model

from pidd_serve.testing import TestRun
from tests.durable.given import listen, shop, turns
from tests.model.given import ANTHROPIC, CHAT, call, image, text

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("provider")]


def heard(provider):
    return str(provider.requests[-1].dialogue())


@pytest.mark.parametrize("kind", ["plain", "anthropic", "listens", "falls back"])
async def test_a_full_context_loses_its_oldest_turns(provider, kind):
    extra = {"listens": [Hooks(event=listen)], "falls back": [ModelFallback(infer_model(ANTHROPIC))]}.get(kind, [])
    model = ANTHROPIC if kind == "anthropic" else CHAT
    agent = Agent(model, system_prompt="Be brief.", instructions="Be kind.", capabilities=extra)
    provider.max_bytes = 9000
    async with TestRun(turns(agent), replay=False) as run:
        for number in range(5):
            assert (await run.turn(f"say <{number}> " + "x" * 1000))["state"] == "done"
        assert any(request.refused for request in provider.requests)
        before = len(provider.requests)
        for _ in range(2):
            assert all(words in heard(provider) for words in ("Be brief.", "Be kind.", "left out", "<3>", "<4>"))
            assert "<0>" not in heard(provider)
            await run.restart()
            await run.turn("hello")
    assert len(provider.requests) == before + 2, "a later turn was refused again"


async def test_a_context_that_fills_in_mid_turn_repeats_no_tool(provider):
    agent, done = shop()
    provider.max_bytes = 9000
    async with TestRun(turns(agent)) as run:
        await run.turn("say " + "x" * 3000)
        provider.scripts = [call("note", words="y" * 2000), call("refund", cents=5)]
        await run.turn("go")
        assert (await run.answer(True))["text"] == "got: paid"
    assert done == ["y" * 2000, 5] and "xxx" not in heard(provider)


@pytest.mark.parametrize("script", ["x" * 20_000, call("dump")], ids=["input", "result"])
async def test_what_fits_no_context_fails_its_turn_and_costs_no_other_its_history(provider, script):
    agent, provider.max_bytes = Agent(CHAT), 9000
    agent.tool_plain(name="dump")(lambda: "x" * 20_000)
    async with TestRun(turns(agent), replay=False) as run:
        await run.turn("I am Ada")
        assert (await run.turn(script))["reason"] == "context_overflow"
        assert (await run.turn("next"))["text"] == "got: next" and "Ada" in heard(provider)
        before = len(provider.requests)
        assert (await run.turn("last"))["text"] == "got: last" and "Ada" in heard(provider)
    assert len(provider.requests) == before + 1


@pytest.mark.parametrize("verdict", ["status 400", "finish content_filter"])
async def test_an_input_that_the_provider_refuses_stops_no_later_turn(provider, verdict):
    provider.judge = lambda request: verdict if "taboo" in str(request.dialogue()) else None
    async with TestRun(turns(Agent(CHAT, capabilities=[RaiseContentFilterError()]))) as run:
        await run.turn("I am Ada")
        assert (await run.turn("taboo"))["state"] == "failed"
        assert (await run.turn("next"))["state"] == "done" and "Ada" in heard(provider)


async def test_old_images_are_left_out_for_a_model_that_takes_none(provider):
    async with TestRun(turns(Agent(CHAT)), replay=False) as run:
        await run.turn([text("I am Ada"), image()])
        provider.judge = lambda request: "status 400" if any(each.images for each in request.messages) else None
        for _ in range(2):
            assert (await run.turn("next"))["state"] == "done" and "Ada" in heard(provider)
    assert len(provider.requests) == 4


async def test_a_smaller_request_has_passed_the_history_processors(provider):
    def censor(messages):
        for part in (part for message in messages for part in message.parts if isinstance(part, UserPromptPart)):
            part.content = part.content.replace("secret", "-")
        return messages

    provider.max_bytes = 6000
    async with TestRun(turns(Agent(CHAT, capabilities=[ProcessHistory(censor)])), replay=False) as run:
        for _ in range(4):
            assert (await run.turn("secret " + "x" * 1000))["state"] == "done"
    assert "left out" in heard(provider) and not any("secret" in str(each.body) for each in provider.requests)


async def test_pruning_keeps_the_history_that_a_waiting_turn_reads(provider):
    async with TestRun(turns(shop()[0])) as run:
        await run.turn("I am Ada")
        run.skip(3600)
        await run.turn(call("refund", cents=5))
        await run._instance.prune(60)
        await run.restart()
        assert (await run.answer(True))["state"] == "done" and "Ada" in heard(provider)
