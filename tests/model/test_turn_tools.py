"""Functions that take the turn, and so are turn code."""

import asyncio
import itertools
from typing import Annotated

import pytest
from pydantic import BaseModel

from pidd_serve import StepFailed, Tool, Turn, TurnFailed
from pidd_serve.testing import TestRun
from tests.harnesses.support import start
from tests.model.agents import lines, questions, results, with_tools
from tests.model.given import CHAT, call

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("provider")]


class Order(BaseModel):
    number: int


async def test_the_model_does_not_see_the_turn_wherever_it_is_among_the_parameters(provider):
    async def first(t: Turn, a: int, /) -> list:
        """Has it first.

        Args:
            t: The turn.
            a: A number.
        """
        return [a, t.request_id, isinstance(t, Turn)]

    async def between(a: int, turn: "Turn", *rest: int) -> list:
        return [a, turn.request_id, *rest]

    async def optional(order: Order, *, t: Annotated[Turn | None, "ours"] = None) -> list:
        return [order.number, t.request_id]

    def sync(t: Turn, **more: str) -> list:
        return [t.run.work.name, t.request_id]

    script = lines(call("first", a=1), call("between", a=2, rest=[3]), call("optional", number=4), call("sync", t="x"))
    async with TestRun(with_tools(first, between, optional, sync)) as run:
        await run.turn(script, "r")
        assert [text for _, text in results(run)] == ['[1, "r", true]', '[2, "r", 3]', '[4, "r"]', '["work", "r"]']
    shown = {name: tool["parameters"]["properties"] for name, tool in provider.requests[0].tools.items()}
    assert [[*each] for each in shown.values()] == [["a"], ["a", "rest"], ["number"], []]
    assert shown["first"]["a"]["description"] == "A number."


async def test_a_module_may_import_the_turn_for_its_type_checker_alone():
    module = {}
    exec("from __future__ import annotations\nasync def who(t: Turn) -> str: return t.request_id", module)
    async with TestRun(with_tools(module["who"])) as run:
        assert (await run.turn(call("who"), "r"))["text"] == "got: r"


async def test_each_call_has_names_of_its_own_and_its_waits_survive_restarts(provider):
    paid, quotes = [], itertools.count(10)

    async def refund(t: Turn, order: int) -> str:
        cents = await t.step("quote", quotes.__next__)
        if await t.ask(name="confirm", question=f"{cents} for {order}?"):
            await t.sleep("cool off", 3600)
            await t.effect("pay", paid.append, (order, cents))
        return f"settled {order}"

    provider.scripts = [lines(call("refund", order=1), call("refund", order=2)), call("refund", order=1)]
    async with TestRun(with_tools(refund)) as run:
        outcome = await run.turn("go", "r")
        for question, answer in [("10 for 1?", True), ("11 for 2?", False), ("12 for 1?", True)]:
            assert questions(outcome) == [question]
            await run.crash()
            await run.answer(answer, outcome["asks"][0]["id"])
            run.skip(3601)
            await run.restart()
            outcome = await run.outcome("r")
        assert (outcome["text"], paid) == ("got: settled 1", [(1, 10), (1, 12)])
        assert len(results(run)) == len(provider.requests) == 3


async def test_an_approval_comes_before_the_functions_own_asks_and_its_rule_may_read_the_turn():
    async def refund(t: Turn) -> str:
        return await t.ask("approve", "To which card?")

    async with TestRun(with_tools(Tool(refund, approve=lambda t: t.request_id == "r"))) as run:
        assert questions(await run.turn(call("refund"), "r"))[0]["tool"] == "refund"
        assert questions(await run.answer(True)) == ["To which card?"]
        assert (await run.answer("mine"))["text"] == "got: mine"


def test_a_run_parks_on_a_functions_ask_and_the_next_process_takes_the_answer(runs, provider):
    runs.app(f"""
        from pidd_serve import ModelAgent, Turn

        async def refund(t: Turn) -> str:
            card = await t.ask("card", "To which card?")
            await t.effect("pay", note, "paid", card)
            return card

        app = App(Turns(ModelAgent({CHAT!r}, tools=[refund]), replay=True))
    """)
    door = start(runs, "--park-threshold", "0.5")
    door.submit("r", call("refund"))
    assert door.wait() == 0 and runs.record()["status"] == "sleeping"
    (opened,) = runs.data("door.ask")
    door = start(runs)
    door.post("/answer", id=opened["id"], answer="mine")
    assert door.turn("r", call("refund"))["answer"]["text"] == "got: mine"
    assert (runs.notes("paid"), len(provider.requests)) == (["mine"], 2)


async def test_a_sync_function_that_calls_a_verb_is_stopped_and_told_to_be_async(caplog):
    paid = []

    def refund(t: Turn) -> None:
        if t.ask("confirm", "Pay?"):
            paid.append(1)

    async with TestRun(with_tools(refund)) as run:
        assert "Define the tool with async def" in (await run.turn(call("refund")))["text"]
    assert not paid and "t.ask was called from a sync function" in caplog.text


async def test_a_failure_goes_to_the_model_and_is_logged_once_over_all_passes(provider, caplog):
    async def price(t: Turn) -> None:
        async def look_up():
            raise KeyError("tea")

        async with asyncio.TaskGroup() as group:
            group.create_task(look_up())

    provider.scripts = [call("price"), call("ask_user", question="What now?")]
    async with TestRun(with_tools(price, "ask")) as run:
        questions(await run.turn("go"))
        await run.restart()
        assert (await run.answer("nothing"))["state"] == "done"
        assert results(run)[0] == (True, "KeyError: 'tea'")
    assert caplog.text.count("tool failed") == 1 and "in look_up" in caplog.text


async def test_a_function_may_fail_the_turn():
    async def refund(t: Turn) -> None:
        raise TurnFailed("fraud", "Call the bank.")

    async with TestRun(with_tools(refund)) as run:
        assert (await run.turn(call("refund")))["reason"] == "fraud"
        assert (await run.turn("hello"))["text"] == "got: hello"


async def test_an_effect_that_was_cut_is_not_repeated_and_the_model_is_told():
    entered, calls = asyncio.Event(), []

    async def pay():
        calls.append(entered.set())
        await asyncio.Event().wait()

    async def refund(t: Turn) -> None:
        await t.effect("pay", pay)

    async with TestRun(with_tools(refund), abort_timeout=0.2) as run:
        request = await run.submit(call("refund"))
        await entered.wait()
        await run.crash()
        assert "outcome is unknown" in (await run.outcome(request))["text"] and len(calls) == 1


async def test_a_resume_does_not_pay_in_a_call_that_the_model_was_told_had_failed():
    paid, prices = [], {}

    async def refund(t: Turn) -> str:
        try:
            cents = await t.step("quote", lambda: prices["tea"])
        except StepFailed:
            return "no price"
        await t.effect("pay", paid.append, cents)
        return "paid"

    async with TestRun(with_tools(refund, max_steps=1)) as run:
        assert (await run.turn(call("refund"), "r"))["reason"] == "max_steps"
        prices["tea"] = 3
        await run.resume("r")
        assert (results(run), paid) == ([(False, "no price")], [])


async def test_a_deploy_that_takes_the_turn_from_a_function_does_not_run_a_finished_call_again(provider):
    calls = []

    async def refund(t: Turn) -> str:
        return "old"

    before = with_tools(refund, "ask")

    async def refund() -> None:
        calls.append(1)

    provider.scripts = [call("refund"), call("ask_user", question="More?")]
    async with TestRun(before) as run:
        questions(await run.turn("go"))
        await run.restart(with_tools(refund, "ask"))
        assert ((await run.answer("no"))["text"], calls) == ("got: no", [])


async def test_a_message_that_a_function_appends_keeps_its_place_in_each_request(provider):
    async def announce(t: Turn) -> str:
        await t.append_message("news", {"role": "assistant", "content": "On it."})
        return await t.ask("sure", "Sure?")

    provider.scripts = [call("announce"), "say done", "say again"]
    async with TestRun(with_tools(announce)) as run:
        questions(await run.turn("go"))
        await run.restart()
        assert (await run.answer("yes"))["text"] == "done"
        await run.turn("next")
    first, second, third = (request.dialogue() for request in provider.requests)
    assert second[: len(first)] == first and third[: len(second)] == second
    assert second[2:4] == [("tool", "yes"), ("assistant", "On it.")]
