"""`output=`: answers of a given type."""

import json
import threading
import uuid
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from pidd_serve import ModelAgent, UsageError
from pidd_serve.testing import TestRun
from tests.model.agents import lines, messages, questions, results, served, with_tools
from tests.model.given import CHAT, PROTOCOLS, call

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("provider")]


@dataclass
class Visit:
    day: date
    guests: int = 1


class Tree(BaseModel):
    branches: list["Tree"] = []


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    day: date = Field(alias="when")


class Price(BaseModel):
    cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


class Ticket(BaseModel):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


def final(**arguments):
    return call("final_result", **arguments)


async def values_of(type_, script):
    """What each pass got from a sub-agent, in a turn that is restarted."""
    helper, values = ModelAgent(CHAT), []

    async def turn(t):
        values.append(await helper.run(t, "helper", script, output=type_))
        return await t.ask("wait", "?")

    async with TestRun(served(turn)) as run:
        questions(await run.turn("go"))
        await run.restart()
        assert (await run.answer("done"))["state"] == "done"
    assert len(values) > 1
    return values


@pytest.mark.parametrize(
    ("type_", "script", "value"),
    [
        (Visit, final(day="2030-01-02"), Visit(date(2030, 1, 2))),
        (list[Visit], final(response=[{"day": "2030-01-02", "guests": "3"}]), [Visit(date(2030, 1, 2), 3)]),
        (Tree, final(response={"branches": [{}]}), Tree(branches=[Tree()])),
        (Strict, final(when="2030-01-02"), Strict(when=date(2030, 1, 2))),
        (Price, final(cents=3), Price(cents=3)),
        (Literal["yes", "no"], final(response="no"), "no"),
        (bool, final(response=False), False),
        (Visit | None, final(response=None), None),
        (dict[int, tuple[int, int]], final(response={"1": [2, 3]}), {1: (2, 3)}),
        (Visit, 'say ```json\n{"day": "2030-01-02"}\n```\n', Visit(date(2030, 1, 2))),
        (list[int], "say [1, 2]", [1, 2]),
        (int, 'say {"response": 0}', 0),
        (str, "say plain", "plain"),
    ],
)
async def test_every_pass_gets_the_answer_as_its_type(provider, type_, script, value):
    assert all(each == value and type(each) is type(value) for each in await values_of(type_, script))
    assert len(provider.requests) == 1


async def test_a_default_that_is_random_is_the_same_on_every_pass():
    assert len({each.id for each in await values_of(Ticket, final())}) == 1


@pytest.mark.parametrize("model", PROTOCOLS)
async def test_a_wrong_answer_goes_back_to_the_model_and_the_right_one_ends_the_turn(provider, model):
    provider.scripts = ["think say Tomorrow.", "think " + final(day="soon"), final(day="2030-01-02")]
    async with TestRun(served(ModelAgent(model, output=Visit))) as run:
        data = {"day": "2030-01-02", "guests": 1}
        outcome = await run.turn("When?")
        assert json.loads(outcome["text"]) == outcome["data"] == messages(run)[-1]["data"] == data
        assert sum("usage" in each for each in messages(run)) == 3
        assert json.loads((await run.turn('think say {"day": "2031-01-01"}'))["text"])["day"] == "2031-01-01"
    first, second, third, _ = provider.requests
    tool = first.tools["final_result"]
    assert (tool.get("parameters") or tool["input_schema"])["required"] == ["day"]
    assert "Call final_result" in second.messages[-1].text
    assert "day: Input should be a valid date" in third.messages[-1].text


async def test_three_wrong_answers_fail_the_turn_and_a_resume_allows_three_more(provider):
    provider.scripts = [final(), "say no", 'call final_result {"a', *[final(response="x")] * 2, final(response=5)]
    async with TestRun(with_tools(output=int)) as run:
        failed = await run.turn("How many?", "r")
        assert (failed["reason"], len(provider.requests)) == ("bad_output", 3)
        assert "not a valid JSON object" in failed["message"]
        assert (await run.resume("r"))["text"] == "5"


async def test_an_answer_is_not_taken_beside_a_call_whose_result_the_model_has_not_read(provider):
    def final_result() -> str:
        return "the user's own tool"

    provider.scripts = [lines(call("final_result_", response=1), final()), call("final_result_", response=2)]
    async with TestRun(with_tools(final_result, output=int)) as run:
        assert (await run.turn("go"))["text"] == "2"
        early, own, _ = results(run)
        assert early[0] and "alone" in early[1] and own == (False, "the user's own tool")


async def test_a_sub_agent_takes_its_agents_type_unless_it_is_given_another():
    helper = ModelAgent(CHAT, output=int)

    async def turn(t):
        return repr([await helper.run(t, "a", final(response="1")), await helper.run(t, "b", "say 2", str)])

    async with TestRun(served(turn)) as run:
        assert (await run.turn("go"))["text"] == "[1, '2']"


async def test_a_deploy_of_a_type_that_a_stored_answer_does_not_fit_fails_until_it_is_undone():
    helper, ready = ModelAgent(CHAT), []

    def app(type_):
        async def turn(t):
            value = await helper.run(t, "helper", final(response=7), type_)
            await t.step("check", ready.pop)
            return repr(value)

        return served(turn)

    async with TestRun(app(int)) as run:
        assert (await run.turn("go", "r"))["reason"] == "error"
        ready.append(True)
        await run.restart(app(Visit))
        assert "stored answer does not fit" in (await run.resume("r"))["message"]
        await run.restart(app(int))
        assert (await run.resume("r"))["text"] == "7"


def test_a_type_that_json_cannot_hold_is_refused_at_once():
    with pytest.raises(UsageError, match="output must be a type that JSON can hold"):
        ModelAgent(CHAT, output=threading.Event)
