"""The half answer across parks and cuts, and the final message."""

import asyncio

import pytest

from pidd_serve import TransientError, Turns
from tests.turns.support import DAY_S, Gate, eager, ended, said


async def test_a_park_keeps_the_half_answer_and_the_replay_does_not_repeat_it(serve):
    async def turn(t):
        t.think("Hm. ")
        t.stream("One. ")
        await t.step("inside", t.stream, "Two. ")
        t.stream("Three. ")
        t.stream(await t.ask("next", "What next?"))
        await t.sleep("nap", DAY_S)
        t.stream("Five.")

    run = await serve(turn)
    await run.turn("hello", "r1")
    await run.restart()
    await run.answer("Four. ")
    await run.stop()
    run.skip(DAY_S + 1)
    await run.start()
    await run.outcome("r1")
    assert said(run) == [("One. Two. Three. Four. Five.", "stop")]
    assert run.entries("pi.assistant")[0]["model"][0]["content"][0] == {"type": "thinking", "thinking": "Hm. "}


async def test_after_cuts_the_final_answer_has_each_piece_once(serve):
    first, second = Gate(), Gate()

    async def turn(t):
        async def say(text, gate):
            t.stream(text)
            await gate.wait()

        t.think("Hm. ")
        t.stream("One. ")
        await t.step("two", t.stream, "Two. ")
        t.stream("Three. ")
        await asyncio.gather(t.step("four", say, "Four. ", first), t.step("quiet", first.wait))
        await say("Five.", second)

    run = await serve(eager(turn))
    await run.submit("hello", "r1")
    await first.reached(2)
    await run.restart()
    first.open()
    await second.reached()
    await run.restart()
    second.open()
    await run.outcome("r1")
    assert said(run) == [
        ("One. Two. Three. Four. ", "aborted"),
        ("Four. Five.", "aborted"),
        ("One. Two. Three. Four. Five.", "stop"),
    ]


@pytest.mark.parametrize("error", [TransientError, ValueError])
async def test_what_a_failed_step_streamed_is_no_part_of_the_final_answer(serve, error):
    errors = [error]

    async def turn(t):
        def flaky():
            t.stream("Wrong. " if errors else "Right.")
            if errors:
                raise errors.pop()

        t.stream("Start. ")
        await t.step("flaky", flaky)

    run = await serve(eager(turn))
    if (await run.turn("hello", "r1"))["state"] == "failed":
        await run.resume("r1")
    stop_reason = "error" if error is ValueError else "aborted"
    assert said(run) == [("Start. Wrong. ", stop_reason), ("Start. Right.", "stop")]


async def test_text_before_an_ask_that_is_asked_anew_is_not_repeated(serve):
    async def turn(t):
        t.stream("Start. ")
        t.stream(await t.ask("next", "What next?"))

    run = await serve(Turns(turn, replay=False))
    await run.turn("hello", "r1")
    await run.crash()
    await run.resume("r1")
    assert (await run.answer("End."))["text"] == "Start. End."


async def test_each_of_two_branches_is_heard_once_across_parks(serve):
    async def turn(t):
        async def ask(name):
            t.stream(await t.ask(name, name))

        async def nap():
            await t.sleep("nap", DAY_S)
            t.stream("Woke.")

        await asyncio.gather(nap(), ask("a"), ask("b"))

    run = await serve(turn)
    await run.turn("hello", "r1")
    for answer in ("A. ", "B. "):
        await run.restart()
        await run.answer(answer)
    await run.stop()
    run.skip(DAY_S + 1)
    await run.start()
    assert (await run.outcome("r1"))["text"] == "A. B. Woke."


async def test_what_is_returned_or_appended_takes_the_place_of_what_was_streamed(serve):
    async def turn(t):
        if t.text == "nothing":
            return None
        t.stream("dra")
        await t.step("think", int)
        t.stream("ft")
        if t.text == "appended":
            await t.append_message("first", {"role": "assistant", "content": "First."})
            return t.stream("Second.")
        return "Final." if t.text == "text" else {"role": "assistant", "content": "Cut", "stopReason": "length"}

    run = await serve(turn)
    texts = [(await run.turn(text))["text"] for text in ("text", "message", "appended", "nothing")]
    assert texts == ["Final.", "Cut", "Second.", None]
    assert said(run) == [("Final.", "stop"), ("Cut", "length"), ("First.", "stop"), ("Second.", "stop")]


async def test_a_megabyte_in_small_deltas_grows_the_store_by_a_few(serve):
    async def turn(t):
        for number in range(100_000):
            t.stream("0123456789")
            if number % 1000 == 0:
                await t.step(f"step-{number}", int)

    run = await serve(turn)
    assert len((await run.turn("hello"))["text"]) == 1_000_000
    assert sum(path.stat().st_size for path in (run.dir / "store").iterdir()) < 8_000_000
    await run.stop()
    assert sum(path.stat().st_size for path in (run.dir / "store").iterdir()) < 3_000_000


@pytest.mark.parametrize("own_blocks", [False, True])
@pytest.mark.parametrize("cut", ["crash", "restart", "retry"])
async def test_of_two_steps_that_stream_at_once_each_is_in_the_answer_once(serve, cut, own_blocks):
    slow_began, quick_ended, slow_may_end, errors = Gate(), Gate(), Gate(), [TransientError] * (cut == "retry")

    async def turn(t):
        def say(text, block):
            change = {"type": "text_delta", "delta": text, **({"contentIndex": block} if own_blocks else {})}
            t.emit({"type": "message_update", "changes": [change]})

        async def quick():
            say("a", 1)
            await slow_began.reached()
            say("b", 1)

        async def slow():
            say("1", 0)
            slow_began.arrivals += 1
            await quick_ended.reached()
            say("2", 0)
            await slow_may_end.wait()
            if errors:
                raise errors.pop()

        async def branch():
            await t.step("quick", quick)
            say("c", 1)
            quick_ended.arrivals += 1

        await asyncio.gather(branch(), t.step("slow", slow))

    run = await serve(eager(turn))
    await run.submit("hello", "r1")
    await slow_may_end.reached()
    if cut != "retry":
        await getattr(run, cut)()
    slow_may_end.open()
    text = (await ended(run, "r1"))["text"]
    assert ([*filter(str.isalpha, text)], [*filter(str.isdigit, text)]) == ([*"abc"], [*"12"])


async def test_a_step_that_is_cut_keeps_the_text_of_the_steps_that_it_had_finished(serve):
    gate = Gate()

    async def turn(t):
        async def outer():
            await t.step("inner", t.stream, "Inner. ")
            t.stream("Outer.")
            await gate.wait()

        await t.step("outer", outer)

    run = await serve(eager(turn))
    await run.submit("hello", "r1")
    await gate.reached()
    await run.crash()
    gate.open()
    assert (await ended(run, "r1"))["text"] == "Inner. Outer."


async def test_a_message_that_a_step_appends_through_the_run_ends_what_was_kept(serve):
    gate = Gate()

    async def turn(t):
        async def say():
            t.stream("Second.")
            await gate.wait()

        t.stream("First.")
        await t.step("append", t.run.append_message, {"role": "assistant", "content": "First."})
        await t.step("say", say)

    run = await serve(eager(turn))
    await run.submit("hello", "r1")
    await gate.reached()
    await run.restart()
    gate.open()
    assert (await ended(run, "r1"))["text"] == "Second."


async def test_deltas_from_several_threads_keep_their_order_and_come_before_the_steps_end(serve):
    async def turn(t):
        def count(letter):
            for number in range(1000):
                t.stream(f"{letter}{number} ")

        await asyncio.gather(*(t.step(letter, count, letter) for letter in "abc"))
        await t.ask("more", "More?")

    run = await serve(turn)
    await run.turn("hello", "r1")
    await run.crash()
    words = (await run.answer("no"))["text"].split()
    for letter in "abc":
        assert [word for word in words if word[0] == letter] == [f"{letter}{number}" for number in range(1000)]
