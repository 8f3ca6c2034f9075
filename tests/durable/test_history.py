"""Nothing in a conversation stops a durable agent's later turns."""

import pytest

pytest.importorskip("pydantic_ai")

from pydantic_ai import Agent, UserPromptPart
from pydantic_ai.capabilities import Hooks, ModelFallback, ProcessHistory, RaiseContentFilterError
from pydantic_ai.models import infer_model

from pidd_serve.testing import TestRun
from tests.durable.given import listen, shop, turns
from tests.model.given import ANTHROPIC, CHAT, call, image, text
from tests.model.scripted import SUMMARY

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("provider")]


def heard(provider):
    return str(provider.requests[-1].dialogue())


@pytest.mark.parametrize("kind", ["plain", "anthropic", "listens", "falls back"])
async def test_a_full_context_has_its_oldest_turns_summarised(provider, kind):
    extra = {"listens": [Hooks(event=listen)], "falls back": [ModelFallback(infer_model(ANTHROPIC))]}.get(kind, [])
    model = ANTHROPIC if kind == "anthropic" else CHAT
    agent = Agent(model, system_prompt="Be brief.", instructions="Be kind.", capabilities=extra)
    provider.max_bytes = 9000
    async with TestRun(turns(agent), replay=False) as run:
        for number in range(5):
            assert (await run.turn(f"say <{number}> " + "x" * 1000))["state"] == "done"
        asked = next(request for request in provider.requests if request.is_summary)
        assert "Assistant: <0>" in asked.messages[-1].text and SUMMARY not in str(run.entries())
        before = len(provider.requests)
        for _ in range(2):
            assert all(words in heard(provider) for words in ("Be brief.", "Be kind.", SUMMARY, "<4>"))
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
        before = len(provider.requests)
        await run.crash()
        assert (await run.answer(True))["text"] == "got: paid"
    assert done == ["y" * 2000, 5] and "xxx" not in heard(provider) and SUMMARY in heard(provider)
    assert len(provider.requests) == before + 1, "the summary was not kept for the rest of the turn"


async def test_a_long_history_is_summarised_and_each_summary_goes_into_the_next(provider, monkeypatch):
    for module in ("durable.history", "durable.model_calls", "model.view"):
        monkeypatch.setattr(f"pidd_serve.harnesses.{module}.MAX_VIEW_MESSAGES", 16)
    provider.summary = "First."
    async with TestRun(turns(Agent(CHAT)), replay=False) as run:
        for number in range(20):
            await run.turn(f"say <{number}>")
            provider.summary = "Second." if "First." in heard(provider) else provider.summary
    first, second = (each.messages[-1].text for each in provider.requests if each.is_summary)
    assert "Summary of what came before: First." in second and "First." not in heard(provider)
    for number in range(20):
        assert sum(f"<{number}>" in text for text in (first, second, heard(provider))) == 1


@pytest.mark.parametrize("listens", [False, True])
@pytest.mark.parametrize(
    ("model", "script"),
    [
        *((model, "cut") for model in (CHAT, ANTHROPIC, "openai:scripted")),
        (CHAT, "finish insufficient_system_resource"),
        (ANTHROPIC, "finish model_context_window_exceeded"),
    ],
)
async def test_a_reply_that_broke_off_is_no_answer(provider, model, script, listens):
    agent = Agent(model, capabilities=[Hooks(event=listen)] if listens else [])
    async with TestRun(turns(agent, failures=1), replay=False) as run:
        await run.turn("I am Ada")
        provider.scripts = [script, "say whole"]
        assert (await run.turn("go"))["text"] == "whole"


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


@pytest.mark.parametrize(
    ("verdict", "extra"),
    [("status 400", []), ("finish content_filter", []), ("finish content_filter", [RaiseContentFilterError()])],
)
async def test_an_input_that_the_provider_refuses_stops_no_later_turn(provider, verdict, extra):
    provider.judge = lambda request: verdict if "taboo" in str(request.dialogue()) else None
    async with TestRun(turns(Agent(CHAT, capabilities=extra))) as run:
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
    assert SUMMARY in heard(provider) and not any("secret" in str(each.body) for each in provider.requests)


async def test_pruning_keeps_the_history_that_a_waiting_turn_reads(provider):
    async with TestRun(turns(shop()[0])) as run:
        await run.turn("I am Ada")
        run.skip(3600)
        await run.turn(call("refund", cents=5))
        await run._instance.prune(60)
        await run.restart()
        assert (await run.answer(True))["state"] == "done" and "Ada" in heard(provider)
