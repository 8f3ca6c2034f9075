"""`t.call` and `t.send`, between instances in this process."""

import asyncio
import dataclasses
import shutil

import pytest

from pidd_serve import App, Turns, fork_run, read_run_status
from pidd_serve.errors import BadValueError, StepFailed
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from pidd_serve.store.audit import audit
from pidd_serve.testing import TestRun
from pidd_serve.turns.preview import preview
from tests.outbox.apps import RELAY
from tests.support.files import contents, sql
from tests.support.instances import PRELUDE

exec(PRELUDE + RELAY, relay := {"__file__": __file__})


@pytest.fixture
async def run(runs):
    """The fixture `runs` has the checker read every store afterwards."""
    async with TestRun(relay["app"], runs.dir) as run:
        yield run


def phases(run):
    return [entry["data"]["phase"] for entry in run.entries("door.call")]


def inputs(run):
    return [entry["data"] for entry in run.entries("door.input")]


async def test_a_call_gives_the_answer_of_one_input_however_often_it_is_replayed(run):
    assert (await run.turn("call b call c hello"))["text"] == "run heard b heard c did hello"
    (started, done), (input,) = (entry["data"] for entry in run.entries("door.call")), inputs(await run.other("b"))
    assert (started["run"], started["id"], done["phase"]) == ("b", input["requestId"], "done")
    await run.turn("call b again")
    assert len({each["requestId"] for each in inputs(await run.other("b"))}) == 2
    await run.turn("send d hello")
    assert (await run.status())["called"] == ["b", "d"]


async def test_data_goes_out_and_comes_back(runs):
    @dataclasses.dataclass
    class Order:
        count: int

    async def turn(t):
        if t.data:
            return {"twice": t.data["count"] * 2, "long": "x" * 5000}
        return str((await t.call("price", "shop", "", data=Order(21)))["twice"])

    async with TestRun(turn, runs.dir) as run:
        assert (await run.turn("go"))["text"] == "42"


async def test_a_send_does_not_wait_and_keeps_its_order(runs):
    async def turn(t):
        if t.text == "go":
            return [await t.send(f"note {n}", run, str(n)) for n, run in enumerate(["b", "b", "run", "b"])]
        await t.ask("go", "Go?")

    async with TestRun(turn, runs.dir) as run:
        ids = (await run.turn("go"))["data"]
        sent = [(each["requestId"], each["content"]) for each in inputs(await run.other("b"))]
        assert sent == [(ids[n], str(n)) for n in (0, 1, 3)] and inputs(run)[1]["requestId"] == ids[2]
        assert phases(run) == ["sent"] * 4


async def test_a_callee_that_fails_or_is_aborted_raises_step_failed(run):
    text = (await run.turn("call b fail"))["text"]
    assert text.startswith("CallFailed: ") and "'b'" in text and "told to" in text
    waiting = await run.turn("call b ask")
    await (await run.other("b")).abort()
    assert (await run.outcome(waiting["requestId"]))["text"].startswith("CallAborted: ")


async def test_a_held_callee_shows_in_the_status_until_it_is_resumed(run):
    assert (await run.turn("call b hold", "r"))["state"] == "waiting"
    await run.restart()
    (call,) = (await run.status())["calls"]
    assert (call["requestId"], call["run"], call["held"]["reason"]) == ("r", "b", "effect_interrupted")
    await (await run.other("b")).resume(call["id"])
    assert (await run.outcome("r"))["text"] == "run heard b did hold"
    assert phases(run) == ["started", "held", "resumed", "done"] and "calls" not in await run.status()


async def test_an_abort_reaches_down_a_chain_and_spares_other_turns(run):
    await run.turn("call b call c ask")
    c = await run.other("c")
    await c.submit("later", "bystander")
    await run.abort()
    for name in ("b", "c"):
        other = await run.other(name)
        assert (await other.outcome(inputs(other)[0]["requestId"]))["state"] == "aborted"
    assert (await c.outcome("bystander"))["state"] == "done"


@pytest.mark.parametrize(
    ("text", "cycle"),
    [("call run x", "run -> run"), ("call b call run x", "run -> b -> run"), ("call b call c call b x", "b -> c -> b")],
)
async def test_a_cycle_of_calls_fails_at_the_call_that_closes_it(run, text, cycle):
    answer = (await run.turn(text))["text"]
    assert "CallCycle: " in answer and f": {cycle}. " in answer and answer.count("heard") == text.count("call") - 1
    for name in ("run", "b", "c"):
        assert not [each for each in (await run.other(name)).entries("pi.user") if each["model"][0]["content"] == "x"]


async def test_of_two_turns_that_started_apart_and_wait_for_each_other_one_fails(run):
    b = await run.other("b")
    await run.turn("then b one", "r"), await b.turn("then run two", "r")
    await asyncio.gather(run.answer("go"), b.answer("go"))
    done, failed = sorted([await run.outcome("r"), await b.outcome("r")], key=lambda turn: turn["state"])
    assert done["state"] == "done" and failed["state"] == "failed" and "cycle" in failed["message"]


async def test_calls_that_only_meet_are_no_cycle(runs):
    async def turn(t):
        if t.text == "top":
            return await asyncio.gather(t.call("l", "left", "side"), t.call("r", "right", "side"))
        return await t.call("down", "bottom", "ask") if t.text == "side" else await t.ask("go", "Go?")

    async with TestRun(turn, runs.dir) as run:
        await run.turn("top", "r")
        for _ in range(2):
            await (await run.other("bottom")).answer("yes")
        assert (await run.outcome("r"))["data"] == ["yes", "yes"]


async def test_a_call_that_lost_a_race_goes_on_and_is_no_part_of_a_cycle(runs):
    async def turn(t):
        if t.text == "race":
            call = asyncio.ensure_future(t.call("slow", "b", "back"))
            await t.sleep("patience", 100)
            call.cancel()
            return await t.ask("go", "Go?")
        if t.text == "back":
            await t.ask("go", "Go?")
            return await t.call("back", "run", "hello")
        return "hi"

    async with TestRun(turn, runs.dir) as run:
        await run.turn("race", "r")
        run.skip(101)
        assert (await run.outcome("r"))["asks"] and "calls" not in await run.status()
        b = await run.other("b")
        waiting = await b.answer("go")
        assert waiting["state"] == "waiting" and (await run.answer("end"))["text"] == "end"
        assert (await b.outcome(waiting["requestId"]))["text"] == "hi" and phases(run) == ["started", "closed"]


async def test_an_answer_that_comes_while_the_caller_has_failed_is_there_at_its_resume(runs):
    mended = []

    def check():
        assert mended

    async def turn(t):
        if t.text == "ask":
            return await t.ask("go", "Go?")
        call = asyncio.ensure_future(t.call("question", "b", "ask"))
        await t.sleep("pause", 0.01)
        await t.step("check", check)
        return await call

    async with TestRun(turn, runs.dir) as run:
        assert (await run.turn("go", "r"))["state"] == "failed"
        b = await run.other("b")
        await b.outcome(inputs(b)[0]["requestId"])
        await b.answer("yes")
        mended.append(await run.other("b"))
        assert (await run.resume("r"))["text"] == "yes" and len(inputs(b)) == 1


def caller(*calls):
    async def turn(t):
        if t.run.id == "run":
            for verb, *arguments in calls:
                await getattr(t, verb)(*arguments)
            await t.ask("go", "Go?")
        return "ok"

    return turn


@pytest.mark.parametrize("verb", ["call", "send"])
@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        (("q", "b", "other"), "replay_diverged"),
        (("q", "c", "x"), "replay_diverged"),
        (("new", "b", "x"), "code_changed"),
    ],
)
async def test_a_replay_that_contradicts_a_stored_call_is_held_and_a_check_sends_nothing(runs, verb, changed, reason):
    async with TestRun(caller((verb, "q", "b", "x")), runs.dir) as run:
        await run.turn("go", "r")
        await run.stop()
        before, new = contents(runs.dir), App(Turns(caller((verb, *changed)), replay=True))
        assert [found.reason for found in await preview(runs.dir, new)] in ([reason], [None])
        assert contents(runs.dir) == before
        await run.start(new)
        assert (await run.answer("go"))["reason"] == reason and len(phases(run)) == 1 + (verb == "call")
        if changed[0] == "q":
            assert (await run.resume("r", accept=True))["state"] == "done"
        assert len(inputs(await run.other("b"))) == 1 and not inputs(await run.other("c"))


async def test_a_replay_that_drops_a_call_is_held(runs):
    async with TestRun(caller(("call", "q", "b", "x")), runs.dir) as run:
        await run.turn("go")
        await run.restart(caller())
        assert "stored call 'q'" in (await run.answer("go"))["message"]


async def test_a_check_passes_a_turn_that_waits_for_a_call(run):
    await run.turn("call b ask")
    await run.stop()
    assert await preview(run.dir, relay["app"]) == []


async def test_bad_arguments_and_what_is_too_large_are_named(runs):
    async def turn(t):
        if t.text == "much":
            return "x" * 3000
        for arguments, why in [
            (("../b", "x"), "cannot be a run's name"),
            (("b", {"a": 1}), "as data="),
            (("b", "x" * 3000), "--max-body"),
        ]:
            with pytest.raises(BadValueError, match=why):
                await t.call(why, *arguments)
        with pytest.raises(StepFailed, match="--max-body"):
            await t.call("much", "b", "much")

    async with TestRun(turn, runs.dir, max_body=2000) as run:
        assert (await run.turn("go"))["state"] == "done" and len(inputs(await run.other("b"))) == 1


@pytest.mark.parametrize("text", ["call b ask", "call b hold"])
async def test_a_callee_that_is_restored_fails_the_call(run, runs, text):
    await run.turn(text, "r")
    await (b := await run.other("b")).stop()
    shutil.copytree(b.dir.rename(runs.root / "original"), b.dir)
    await b.start()
    assert (await run.outcome("r"))["text"].startswith("RunRestored: ")


async def test_a_copy_sends_nothing_that_its_original_had_yet_to_send(runs):
    async with TestRun(relay["app"], runs.dir, webhooks=True) as run:
        await (await run.other("b")).stop()
        sent = (await run.turn("send b hello"))["text"]
    async with TestRun(relay["app"], shutil.copytree(runs.dir, runs.root / "copy"), webhooks=True) as copy:
        copy.skip(3600)
        assert not inputs(await copy.other("b")) and not await copy.webhooks()
        assert [entry["data"]["id"] for entry in copy.entries("door.outbox")] == [sent]


async def test_pruning_both_runs_loses_no_answer_that_is_on_its_way(run):
    await run.turn("call b hello"), await run.turn("call b ask", "r")
    await run._instance.prune(0)
    await run.stop()
    await (b := await run.other("b")).answer("yes")
    await b._instance.prune(0)
    await run.start()
    run.skip(60)
    assert (await run.outcome("r"))["text"] == "run heard yes" and len(inputs(run)) == 1


async def test_a_fork_inherits_no_call_and_no_message(run, runs):
    await (await run.other("b")).stop()
    await run.turn("call b x")
    await run.stop()
    fork_run(run.dir, copy := runs.root / "copy")
    count = "SELECT (SELECT count(*) FROM outbox) + (SELECT count(*) FROM calls)"
    stored = [read_store(Layout(dir), lambda reads: reads.select(count).fetchone()) for dir in (run.dir, copy)]
    assert stored == [(2,), (0,)] and read_run_status(copy)["wakeAt"] is None


@pytest.mark.parametrize(
    ("damage", "rule"),
    [
        ("DELETE FROM calls", "nothing-strands"),
        ("DELETE FROM steps", "call-once"),
        ("INSERT INTO outbox VALUES (1, 'webhooks', 'm', 0, '{}')", "nothing-strands"),
    ],
)
async def test_the_checker_knows_calls_and_the_outbox(run, runs, damage, rule):
    await run.turn("call b ask")
    await run.stop()
    sql(run.dir, damage)
    runs.tampered = True
    assert rule in [found.rule for found in audit(Layout(run.dir).store).violations]
