"""JSON that comes with an input, and JSON that a turn answers with."""

import datetime
import json
from dataclasses import dataclass

import pytest

from pidd_serve import MismatchError
from pidd_serve.access.view import CHAT


@dataclass
class Receipt:
    total: int
    day: datetime.date


async def echo_data(t):
    await t.ask("go", "Go on?")
    return t.data


@pytest.mark.parametrize("value", [{"a": [1, None]}, [], {}, 0, False, 1.5, {"role": "user", "name": "Ada"}])
async def test_data_goes_in_outlasts_a_restart_and_comes_out(serve, value):
    run = await serve(echo_data)
    await run.turn("hello", data=value)
    await run.restart()
    turn = await run.answer("yes")
    assert (turn["state"], turn["text"], json.dumps(turn["data"])) == ("done", "", json.dumps(value))


async def test_a_text_answer_has_no_data(serve):
    async def turn(t):
        return repr(t.data)

    outcome = await (await serve(turn)).turn("hello")
    assert outcome["text"] == "None" and "data" not in outcome


async def test_a_typed_answer_is_json_beside_the_streamed_text(serve):
    async def turn(t):
        t.stream("Paid.")
        return [Receipt(5, datetime.date(2027, 1, 4))]

    outcome = await (await serve(turn)).turn("pay")
    assert (outcome["text"], outcome["data"]) == ("Paid.", [{"total": 5, "day": "2027-01-04"}])


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (iter(int, 1), "callable_iterator"),
        ({"x": float("nan")}, "not JSON"),
        ({"role": "user", "content": ""}, "message"),
    ],
)
async def test_an_answer_that_cannot_be_stored_fails_its_turn(serve, value, named):
    async def turn(t):
        return value

    outcome = await (await serve(turn)).turn("hello")
    assert outcome["state"] == "failed" and named in outcome["message"]


async def test_data_is_part_of_the_duplicate_check(serve):
    run = await serve(echo_data)
    await run.submit("pay", "r1", data={"a": 1, "b": 2})
    await run.submit("pay", "r1", data={"b": 2, "a": 1})
    for other in (None, {"a": 1}):
        with pytest.raises(MismatchError):
            await run.submit("pay", "r1", data=other)
    assert len(run.entries("door.input")) == 1


async def test_a_chat_token_sees_no_data(serve):
    run = await serve(echo_data)
    await run.turn("hello", "r1", data={"margin": "hidden"})
    await run.answer("yes")
    record = await run._instance.request("r1")
    entries = [json.dumps(entry).encode() for entry in run.entries()]
    assert record["answer"]["data"] == {"margin": "hidden"}
    assert "hidden" not in repr((CHAT.record(record), CHAT.entries(entries)))
