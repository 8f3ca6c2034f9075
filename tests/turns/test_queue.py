"""The queue, the three whenBusy modes, steers and history."""

import asyncio

import pytest

from pidd_serve import BusyError, ConflictError, NotFoundError, QueueFullError, TurnFailed
from pidd_serve.limits import MAX_QUEUED_TURNS
from pidd_serve.protocol.wire import text_of
from tests.turns.support import Gate, data, eager, ended, states, until


async def test_turns_run_in_order_with_unread_steers_first_and_through_a_crash(serve):
    order = []

    async def turn(t):
        if t.text == "first":
            await t.ask("go", "Go on?")
        order.append(t.text)

    run = await serve(turn)
    await run.turn("first")
    for text, mode in (("f1", "followUp"), ("s1", "steer"), ("f2", "followUp"), ("s2", "steer")):
        await run.submit(text, text, mode)
    await run.crash()
    status = await run.status()
    assert (status["busy"], status["queued"], order) == ({"kind": "busy"}, 4, [])
    await run.answer(True)
    await run.outcome("f2")
    assert order == ["first", "s1", "s2", "f1", "f2"]
    assert (await run.status())["busy"] == {"kind": "idle"}
    assert {status["status"] for status in data(run, "door.status")} == {"ACCEPTED"}


async def test_reject_writes_nothing_while_a_turn_waits_and_leaves_the_id_free(serve):
    run = await serve(lambda t: t.ask("go", "Go on?"))
    await run.outcome(await run.submit("first", when_busy="reject"))
    before = run.entries()
    with pytest.raises(BusyError):
        await run.submit("second", "r2", "reject")
    assert run.entries() == before
    await run.answer("yes")
    assert (await run.outcome(await run.submit("other", "r2", "reject")))["state"] == "waiting"


async def test_the_queue_refuses_one_past_its_limit_until_there_is_room(serve):
    run = await serve(lambda t: t.ask("go", "Go on?"))
    await run.turn("first")
    await asyncio.gather(*(run.submit("", f"q{number}") for number in range(MAX_QUEUED_TURNS)))
    with pytest.raises(QueueFullError, match="10,000"):
        await run.submit("", "extra")
    await run.submit("", "q7")
    assert await run.abort("q7") == "aborted"
    await run.submit("", "extra")
    assert (await run.status())["queued"] == MAX_QUEUED_TURNS


async def test_no_end_blocks_the_queue_and_a_resumed_turn_goes_to_its_back(serve):
    gate, order = Gate(), []

    async def turn(t):
        order.append(t.text)
        if order == ["fails"]:
            raise TurnFailed("no")
        await gate.wait()

    run = await serve(turn)
    for text in ("fails", "runs", "queued"):
        await run.submit(text, text)
    await gate.reached()
    for refused in ("runs", "queued"):
        with pytest.raises(ConflictError, match=refused):
            await run.resume(refused)
    with pytest.raises(NotFoundError):
        await run.resume("unknown")
    resuming = asyncio.create_task(run.resume("fails"))
    await until(lambda: states(run, "fails")[-1] == "queued")
    gate.open()
    assert (await resuming)["state"] == "done"
    assert order == ["fails", "runs", "queued", "fails"]
    with pytest.raises(ConflictError, match="is done"):
        await run.resume("fails")


async def test_steers_that_are_read_end_with_their_turn_and_are_the_same_on_a_replay(serve):
    gate, seen = Gate(), []

    async def turn(t):
        early = await t.steers()
        await gate.wait()
        late = await t.steers()
        seen.append([[steer.text for steer in read] for read in (early, late)])
        await t.ask("go", "Go on?")
        return t.text

    run = await serve(eager(turn))
    await run.submit("main", "main")
    await gate.reached()
    await run.submit("left", "s1", "steer")
    await run.crash()
    gate.open()
    await run.outcome("main")
    await run.submit("unread", "s2", "steer")
    await run.restart()
    await run.answer(True)
    assert seen[:2] == 2 * [[[], ["left"]]]
    assert (await run.outcome("s1"))["text"] == "main"
    await run.outcome("s2")
    assert (await run.answer(True))["text"] == "unread"
    assert [entry["model"][0]["content"] for entry in run.entries("pi.user")] == ["main", "left", "unread"]


async def test_a_call_that_found_no_steer_finds_none_after_a_crash(serve):
    gate, seen = Gate(), []

    async def turn(t):
        await (gate.wait() if seen else asyncio.sleep(0))
        seen.append(await t.steers())
        await asyncio.sleep(0.05)
        await gate.wait()
        return (await t.steers())[0].text

    run = await serve(turn)
    await run.submit("hello", "r1")
    await gate.reached()
    await run.crash()
    await run.submit("go left", "s1", "steer")
    gate.open()
    assert ((await ended(run, "r1"))["text"], seen) == ("go left", [[], []])


async def test_a_steer_fails_with_its_turn_and_is_taken_up_again_with_it(serve):
    gate = Gate()

    async def turn(t):
        await t.ask("go", "Go on?")
        (steer,) = await t.steers()
        await t.step("flaky", lambda: 1 / gate.arrivals)
        return steer.text

    run = await serve(turn)
    await run.turn("main", "main")
    await run.submit("left", "steer", "steer")
    await run.answer(True)
    assert (await run.outcome("steer"))["reason"] == "error"
    gate.arrivals = 1
    assert (await run.resume("main"))["text"] == (await run.outcome("steer"))["text"] == "left"
    assert states(run, "steer") == ["queued", "running", "failed", "running", "done"]


async def test_history_is_the_same_on_a_replay_and_holds_no_queued_input(serve):
    gate, seen = Gate(), []

    async def turn(t):
        if t.text == "second":
            seen.append([[text_of(message["content"]) for message in await t.history(n)] for n in (None, 1)])
            t.stream("half")
            await gate.wait()
        return t.text.upper()

    run = await serve(eager(turn))
    await run.turn("first")
    await run.submit("second", "r2")
    await run.submit("third")
    await gate.reached()
    await run.restart()
    await gate.reached(2)
    assert seen == 2 * [[["first", "FIRST", "second"], ["second"]]]


@pytest.mark.parametrize("room", [0, 300, 10**6])
async def test_the_whole_history_is_the_journals_whatever_its_reader_and_pruning_do(serve, monkeypatch, room):
    monkeypatch.setattr("pidd_serve.store.transcript.MAX_KEPT_TRANSCRIPT_CHARS", room)

    async def turn(t):
        history = await t.history()
        assert history == [entry["model"][0] for entry in await t.run.entries(messages=True)]
        history[0]["content"] = "changed"
        if t.text == "fail":
            raise ValueError
        return str(len(history))

    run = await serve(turn)
    assert [(await run.turn(text, text))["text"] for text in ("a", "b", "fail", "c")] == ["1", "3", None, "6"]
    run.skip(1)
    await run._instance.prune(0)
    assert (await run.turn("d"))["text"] == "6"
    await run.abort("fail")
    run.skip(1)
    await run._instance.prune(0)
    assert (await run.turn("e"))["text"] == "1"


async def test_history_is_the_same_after_a_crash_that_follows_a_message_at_once(serve, monkeypatch):
    monkeypatch.setattr("pidd_serve.turns.replay.recorder.SAVE_SOON_S", 60)
    gate, seen = Gate(), []

    async def turn(t):
        seen.append(len(await t.history()))
        await t.run.append_message({"role": "user", "content": "A note."})
        await gate.wait()

    run = await serve(turn)
    await run.submit("hello")
    await gate.reached()
    await run.crash()
    await gate.reached(2)
    assert seen == [1, 1]
