"""Inputs that carry `at`, and inputs that a run sends itself."""

import asyncio
import datetime
import shutil

import pytest

from pidd_serve import (
    App,
    BadRequestError,
    ConflictError,
    QueueFullError,
    Turns,
    UsageError,
    fork_run,
    open_run,
    read_run_status,
)
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from pidd_serve.run.summary import summary
from pidd_serve.testing import TestRun
from pidd_serve.turns.preview import preview
from tests.support.hooks import AcceptsAtOnce
from tests.turns.support import DAY_S, Gate, data, said, states, until

DAY_MS = DAY_S * 1000


async def echo(t):
    return t.text


def texts(run):
    return [text for text, _ in said(run)]


async def test_a_later_input_blocks_nothing_and_is_the_runs_deadline(serve):
    run = await serve(echo)
    at = run.now_ms() + DAY_MS
    await run.submit("second", "r2", at=at + 1)
    await run.submit("first", "r1", at=at)
    await run.submit("first", "r1", at=at + DAY_MS)  # A repeat, whose sender has worked the time out anew.
    assert (await run.outcome(await run.submit("now", when_busy="reject")))["text"] == "now"
    status = await run.status()
    assert (status["busy"]["kind"], status["queued"], status["later"], status["wakeAt"]) == ("idle", 0, 2, at)
    assert (await run.outcome("r1"))["wakeAt"] == at
    await run.stop()
    assert (read_run_status(run.dir)["wakeAt"], read_store(Layout(run.dir), summary)["state"]) == (at, "sleeping")
    run.skip(DAY_S + 1)
    await run.start()
    await run.outcome("r2")
    assert (texts(run), (await run.status())["wakeAt"]) == (["now", "first", "second"], None)
    assert states(run, "r1") == ["queued", "queued", "running", "done"]


async def test_when_its_time_comes_it_joins_the_queue_as_a_new_input_would(serve):
    async def turn(t):
        return await t.ask("go", "Go on?") if t.text == "ask" else t.text

    run = await serve(turn)
    await run.submit("later", "later", at=run.now_ms() + DAY_MS)
    await run.submit("steer", when_busy="steer", at=run.now_ms() + DAY_MS)
    await run.turn("ask")
    await run.submit("sooner")
    run.skip(DAY_S)
    await run.status()
    await run.restart()
    await run.answer("asked")
    await run.outcome("later")
    assert texts(run) == ["asked", "steer", "sooner", "later"]


async def test_it_can_be_aborted_alone_or_with_the_queue(serve):
    run = await serve(echo)
    at = run.now_ms() + DAY_MS
    for days, id in enumerate(("r1", "r2")):
        await run.submit("never", id, at=at + days * DAY_MS)
    assert (await run.abort("r1"), (await run.status())["wakeAt"]) == ("aborted", at + DAY_MS)
    assert (await run.abort(), (await run.status())["wakeAt"]) == ("aborted", None)
    run.skip(3 * DAY_S)
    assert [(await run.outcome(id))["state"] for id in ("r1", "r2")] == ["aborted"] * 2 and not said(run)


async def test_it_counts_toward_a_chat_tokens_quota_and_the_queues_limit(serve, monkeypatch):
    monkeypatch.setattr("pidd_serve.door.quota.MAX_CHAT_QUEUED_TURNS", 1)
    monkeypatch.setattr("pidd_serve.turns.runner.MAX_QUEUED_TURNS", 2)
    run = await serve(echo)
    body = {"content": "x", "at": run.now_ms() + DAY_MS}
    await run._instance.submit({"requestId": "r1", **body}, "ada", limited=True)
    await run.restart()
    with pytest.raises(QueueFullError, match="chat token"):
        await run._instance.submit({"requestId": "r2", **body}, "ada", limited=True)
    await run.submit("x", at=body["at"])
    with pytest.raises(QueueFullError, match="limit of 2"):
        await run.submit("x", at=body["at"])


async def test_a_past_time_runs_now_and_a_bad_one_is_refused(serve):
    run = await serve(echo)
    for bad in (run.now_ms() / 1000, "tomorrow", -1, True, 1e20):
        with pytest.raises(BadRequestError, match="at must be"):
            await run.submit("x", at=bad)
    with pytest.raises(BadRequestError, match="reject"):
        await run.submit("x", when_busy="reject", at=run.now_ms())
    assert run.entries() == []
    assert (await run.outcome(await run.submit("x", at=datetime.datetime(2020, 1, 1))))["state"] == "done"


async def test_a_fork_leaves_it_to_its_source_and_a_restore_holds_it_until_its_time(tmp_path):
    async with TestRun(echo, tmp_path / "source") as source:
        await source.submit("pay", "r1", at=(at := source.now_ms() + DAY_MS))
    fork_run(tmp_path / "source", tmp_path / "fork")
    shutil.copytree(tmp_path / "source", tmp_path / "copy")
    for name, state in (("fork", "aborted"), ("copy", "held")):
        async with TestRun(echo, tmp_path / name) as run:
            assert ((await run.outcome("r1"))["state"], (await run.status())["wakeAt"]) == (state, None)
    async with TestRun(echo, tmp_path / "copy") as run:
        assert (await run.resume("r1"))["wakeAt"] == at
        run.skip(DAY_S)
        assert (await run.outcome("r1"))["text"] == "pay"


async def test_a_turn_that_is_replayed_sends_its_follow_up_once(serve):
    async def turn(t):
        if t.data:
            return t.data
        await t.run.submit("remind", request_id=f"{t.request_id}-reminder", at=run.now_ms() + DAY_MS, data=[1])
        await t.step("more", int)
        await t.ask("go", "Go on?")

    run = await serve(turn, replay=True)
    await run.turn("order", "r1")
    assert await preview(run.dir, run._app) == []
    await run.answer("yes")
    run.skip(DAY_S)
    assert (await run.outcome("r1-reminder"))["data"] == [1] and len(run.entries("door.input")) == 2


async def test_an_input_from_inside_is_taken_during_an_open_and_a_drain(serve):
    gate = Gate()

    async def turn(t):
        if t.text == "first":
            await gate.wait()
            await t.run.submit("second", "r2")
        return t.text

    run = await serve(App(Turns(turn, replay=True), on_open=lambda run: run.submit("first", "r1")))
    await gate.reached()
    stopping = asyncio.create_task(run.stop())
    await asyncio.sleep(0)
    gate.open()
    await stopping
    assert texts(run) == ["first"] and read_run_status(run.dir)["wakeAt"] is not None
    await run.start()
    assert (await run.outcome("r2"))["text"] == "second" and len(run.entries("door.input")) == 2


class Plain(AcceptsAtOnce):
    async def submit(self, input, ctx):
        await ctx.run.append("got", input.data)
        return True


async def test_a_plain_hook_takes_ticks_but_nothing_for_later(serve):
    run = await serve(echo)
    await run.submit("x", "r1", at=run.now_ms() + DAY_MS)
    await run.restart(App(Plain()))
    assert ((await run.outcome("r1"))["state"], (await run.status())["wakeAt"]) == ("held", None)
    with pytest.raises(ConflictError, match="Turns"):
        await run.submit("x", at=run.now_ms() + DAY_MS)
    await run.put_schedule("job", "x", every=DAY_S, data=[1])
    run.skip(DAY_S)
    await until(lambda: data(run, "got") == [[1]])


async def test_a_run_that_is_not_served_says_where_to_submit(tmp_path):
    async with open_run(tmp_path / "run") as run:
        with pytest.raises(UsageError, match="on_open"):
            await run.submit("x", "r1")
