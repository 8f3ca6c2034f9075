"""What a turn costs, and the limit on that."""

import asyncio
import logging

import pytest

from pidd_serve import App, ModelAgent, Turn, Turns, create_asgi_app
from pidd_serve.errors import BadValueError
from tests.harnesses.support import ending, start
from tests.model.given import CHAT, call
from tests.support import cli, until

pytestmark = pytest.mark.real

# At $3 and $15 a million, for the scripted provider's 100 tokens in and 10 out.
SONNET, PRICE = "anthropic:claude-sonnet-4-6", 0.00045


def test_a_reply_has_its_cost_where_the_price_is_known(serve, provider, runs):
    serve(SONNET).say("hello")
    assert runs.messages()[-1]["usage"]["cost"] == pytest.approx(PRICE)
    provider.reports_usage = {"prompt_tokens_details": {"cached_tokens": 80}}
    serve("openai-chat:gpt-4o").say("hello")
    usage = runs.messages()[-1]["usage"]
    assert (usage["input"], usage["cacheRead"]) == (20, 80)
    assert usage["cost"] == pytest.approx((20 * 2.5 + 80 * 1.25 + 10 * 10) / 1e6)
    (door := serve(CHAT)).say("hello")
    assert "cost" not in runs.messages()[-1]["usage"]
    assert door.status()["cost"] == pytest.approx(PRICE + usage["cost"])


def test_the_limit_is_each_turns_outlasts_a_kill_and_can_be_raised(runs, provider, serve):
    flags = ("--model", SONNET, "--tools", "files,ask")
    provider.scripts = [call("ls"), call("ask_user", question="More?"), call("ls"), "say other", "say done"]
    door = start(runs, *flags, "--max-cost", "$0.001")
    door.submit("r", "work")
    ask = door.until_ask()
    door.kill()
    door = start(runs, *flags, env={"PIDD_MAX_COST": " 0.001 "})
    door.post("/answer", id=ask["id"], answer="yes")
    state, reason, message = ending(door, "r", "work")
    assert (state, reason, len(provider.requests)) == ("failed", "max_cost", 3) and "$0.00135" in message
    assert door.turn("other", "hello")["answer"]["text"] == "other"
    door.post("/resume", requestId="r")
    assert ending(door, "r", "work")[1] == "max_cost" and len(provider.requests) == 4
    door.stop()
    door = serve(SONNET, tools=["files", "ask"], max_cost=1)
    door.post("/resume", requestId="r")
    assert door.turn("r", "work")["answer"]["text"] == "done"


@pytest.mark.parametrize(("model", "script"), [(SONNET, "cut"), (SONNET, "empty"), ("openai-chat:gpt-4o", "cut")])
def test_a_call_that_fails_counts(serve, provider, model, script):
    provider.scripts = [script]
    turn = serve(model, failures=2, max_cost=0.00001).end("hello")
    assert (turn["reason"], len(provider.requests)) == ("max_cost", 1)


@pytest.mark.parametrize(
    ("model", "content", "script", "limit"),
    [
        ("openai-chat:gpt-4o", "x" * 4000, "pings", "--max-cost=0.002"),  # 1,000 tokens in, at $2.50 a million.
        (SONNET, "hello", f"hang {'x' * 4000}", "--max-cost=0.01"),  # 1,000 out, at $15.
    ],
    ids=["input", "output"],
)
def test_a_call_that_a_kill_cuts_counts(runs, provider, model, content, script, limit):
    provider.scripts = [script]
    door = start(runs, "--model", model, limit)
    stream = door.events()
    door.submit("r", content)
    stream.until("message_update") if script != "pings" else until(lambda: provider.requests, "the request has come")
    door.kill()
    assert ending(start(runs, "--model", model, limit), "r", content)[1] == "max_cost"
    assert len(provider.requests) == 1


def test_under_a_limit_a_call_that_ends_counts_as_reported_and_a_refused_one_as_nothing(serve, provider):
    provider.scripts = ["status 503 0", "big 9000"]
    (door := serve(SONNET, failures=1, max_cost=0.01)).say("x" * 40_000)
    assert door.status()["cost"] == pytest.approx(PRICE)


def test_sub_agents_side_by_side_count_towards_their_parents_limit(serve, provider):
    async def research(t: Turn) -> list[str]:
        return await asyncio.gather(*(ModelAgent(SONNET).run(t, f"part-{n}", "look") for n in range(4)))

    turn = serve(SONNET, tools=[research], max_cost=4.5 * PRICE).end(call("research"))
    assert (turn["reason"], len(provider.requests)) == ("max_cost", 5) and "$0.00225" in turn["message"]


def test_a_sub_agent_with_no_limit_of_its_own_stops_at_its_parents(serve, provider):
    async def research(t: Turn) -> str:
        return await ModelAgent(SONNET, tools=["files"]).run(t, "helper", "look")

    provider.scripts = [call("research"), *[call("ls")] * 20]
    turn = serve(SONNET, tools=[research], max_cost=2.5 * PRICE).end("work")
    assert (turn["reason"], len(provider.requests)) == ("max_cost", 3)


async def test_amounts_that_are_counted_side_by_side_all_arrive(runs):
    async def seed(run):
        await asyncio.gather(*(run.count({"calls": 1, "cost": 0.5}) for _ in range(10)))
        with pytest.raises(BadValueError, match="must be a number"):
            await run.count({"calls": 1, "cost": float("nan")})
        totals.extend([await run.recall("calls"), await run.recall("cost")])

    totals = []
    async with create_asgi_app(
        runs.dir, App(Turns(ModelAgent(CHAT, base_url="http://127.0.0.1:1"), replay=True), seed=seed)
    ):
        assert totals == [10, 5]


def test_a_server_of_ones_own_with_no_price_counts_as_free_and_the_log_says_so(serve, caplog):
    caplog.set_level(logging.WARNING)
    assert serve(tools=["files"], max_cost=0.00001).say(call("ls")) == "got: (empty directory)"
    assert caplog.text.count("price is not known") == 1


@pytest.mark.parametrize("amount", ["0", "-1", "1,50", "nan", "five"])
def test_an_amount_that_is_none_is_refused(tmp_path, amount):
    done = cli("run", tmp_path / "run", "--model", CHAT, f"--max-cost={amount}")
    assert done.returncode == 2 and "--max-cost" in done.stderr and "0.25" in done.stderr
