"""`Tool`: which calls of a Python function need an approval, which may be repeated, and what its failures leave."""

import asyncio
import functools
from datetime import date

import pytest

from pidd_serve import ModelAgent, Tool, TransientError, UsageError
from pidd_serve.testing import TestRun
from tests.model.agents import lines, questions, results, served, with_tools
from tests.model.given import CHAT, KEY, call
from tests.model.test_mcp import SMALL

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("provider")]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    def refund(order: int, cents: int = 500) -> str:
        paid.append((order, cents))
        return "paid"

    return refund


@pytest.mark.parametrize(
    ("wrap", "approve"),
    [
        (lambda fn: fn, "always"),
        (Tool, "always"),
        (lambda fn: Tool(fn, approve=lambda cents: False, effect=False), "always"),
        (lambda fn: Tool(fn, approve=True), None),
        (lambda fn: Tool(fn, approve=True), "never"),
    ],
)
async def test_a_function_that_needs_approval_runs_only_once_a_person_allows_it(refund, paid, wrap, approve):
    async with TestRun(with_tools(wrap(refund), approve=approve)) as run:
        (question,) = questions(await run.turn(call("refund", order=7)))
        assert (question["tool"], question["arguments"], paid) == ("refund", {"order": 7}, [])
        await run.restart()
        assert (await run.answer(True))["text"] == "got: paid"
        questions(await run.turn(call("refund", order=8)))
        assert "did not allow" in (await run.answer(False))["text"]
        assert paid == [(7, 500)]


@pytest.mark.parametrize("options", [{}, {"approve": "never"}])
async def test_a_function_otherwise_runs_at_once(refund, options):
    async with TestRun(with_tools(refund, **options)) as run:
        assert (await run.turn(call("refund", order=7)))["text"] == "got: paid"


async def over_100(cents):
    return cents > 100


@pytest.mark.parametrize(
    "rule",
    [
        lambda cents: cents > 100,
        lambda cents, order: cents > 100,
        lambda cents, /, limit=100: cents > limit,
        lambda **given: given["cents"] > 100,
        lambda *given: given[1] > 100,
        lambda given: given["cents"] > 100,
        over_100,
    ],
)
async def test_a_rule_decides_from_the_validated_arguments_and_the_defaults(refund, paid, rule):
    async with TestRun(with_tools(Tool(refund, approve=rule))) as run:
        waiting = await run.turn(lines(call("refund", order=1, cents="100"), call("refund", order=2)))
        assert (questions(waiting)[0]["arguments"], paid) == ({"order": 2}, [(1, 100)])


@pytest.mark.parametrize(
    ("rule", "logged"),
    [
        (lambda cents: 1 / 0, "ZeroDivisionError"),
        (lambda misspelt: misspelt in (1, 2), "To get one, name it: order, cents"),
        (lambda misspelt: not misspelt, "To get one, name it: order, cents"),
    ],
)
async def test_a_broken_rule_asks_and_arguments_that_do_not_fit_trouble_nobody(refund, paid, caplog, rule, logged):
    async with TestRun(with_tools(Tool(refund, approve=rule))) as run:
        assert "order: Input should be a valid integer" in (await run.turn(call("refund", order="x")))["text"]
        assert questions(await run.turn(call("refund", order=1))) and not paid
        assert logged in caplog.text


async def test_a_waiting_turn_follows_its_stored_plan_under_other_settings(refund, paid, provider):
    provider.scripts = [call("refund", order=1, cents=1), call("refund", order=2)]
    async with TestRun(with_tools(Tool(refund, approve=lambda cents: cents > 100))) as run:
        questions(await run.turn("go"))
        await run.restart(with_tools(Tool(refund, effect=False), "files", approve="always", max_steps=1, system="New."))
        assert (await run.answer(True))["text"] == "got: paid"
        assert paid == [(1, 1), (2, 500)]


async def test_a_replay_of_a_finished_call_does_not_need_its_server(provider):
    provider.scripts = [call("grow"), call("ask_user", question="More?")]
    async with TestRun(with_tools("ask", mcp=[SMALL], approve="never")) as run:
        questions(await run.turn("go"))
        await run.restart(with_tools("ask", mcp=["false"]))
        ended = await run.answer("yes")
        assert ended["reason"] == "mcp_failed" and results(run)[-1] == (False, "yes")


@pytest.mark.parametrize(("effect", "starts", "said"), [(True, 1, "outcome is unknown"), (False, 2, "got: found")])
async def test_a_call_that_was_cut_is_made_again_only_if_it_is_no_effect(effect, starts, said):
    entered, calls = asyncio.Event(), []

    async def look_up() -> str:
        calls.append(entered.set())
        if len(calls) == 1:
            await asyncio.Event().wait()
        return "found"

    async with TestRun(with_tools(Tool(look_up, effect=effect)), abort_timeout=0.2) as run:
        request = await run.submit(call("look_up"))
        await entered.wait()
        await run.crash()
        assert said in (await run.outcome(request))["text"]
        assert (len(calls), bool(run.entries("door.effect"))) == (starts, effect)


@pytest.mark.parametrize(("effect", "said"), [(True, "TransientError: busy"), (False, "found")])
async def test_a_transient_error_retries_a_step_and_never_an_effect(effect, said):
    errors = [TransientError("busy")]

    def look_up() -> str:
        if errors:
            raise errors.pop()
        return "found"

    async with TestRun(served(ModelAgent(CHAT, tools=[Tool(look_up, effect=effect)]), failures=1)) as run:
        await run.turn(call("look_up"))
        assert results(run) == [(effect, said)]


async def test_what_a_function_raises_is_logged_with_its_traceback_and_without_keys(caplog):
    def price(item: str) -> int:
        return {}[item]

    async def connect() -> None:
        raise RuntimeError("no connection") from ValueError(f"bad key {KEY}")

    async with TestRun(with_tools(price, connect)) as run:
        await run.turn(lines(call("price", item="tea"), call("connect")))
        assert results(run) == [(True, "KeyError: 'tea'"), (True, "RuntimeError: no connection")]
    assert caplog.text.count("tool failed") == 2 and "tool=price" in caplog.text
    assert "return {}[item]" in caplog.text and "KeyError: 'tea'" in caplog.text
    assert "ValueError: bad key [masked]" in caplog.text and KEY not in caplog.text


async def test_a_sync_wrapper_around_an_async_function_is_not_taken_to_have_run():
    async def book(day: date) -> None: ...

    async with TestRun(with_tools(functools.wraps(book)(lambda **given: book(**given)))) as run:
        assert "coroutine, which was not run" in (await run.turn(call("book", day="2030-01-01")))["text"]


def test_a_tool_that_cannot_work_is_refused_when_it_is_made(refund):
    def pages():
        yield "one"

    for make, said in [
        (lambda: Tool(refund, approve="always"), "approve must be True, False or a function"),
        (lambda: Tool(refund, approve=lambda order, amount: True), "'amount', which is not a parameter"),
        (lambda: Tool(refund, effect="no"), "effect must be True or False"),
        (lambda: Tool(lambda: 1), "made with def"),
        (lambda: Tool(pages), "is a generator"),
        (lambda: ModelAgent(CHAT, tools=[refund, Tool(refund)]), "Two tools are named refund"),
    ]:
        with pytest.raises(UsageError, match=said):
            make()
