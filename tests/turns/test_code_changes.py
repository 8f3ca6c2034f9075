"""New code meets the steps that old code stored."""

import asyncio

import pytest

from tests.turns.support import DAY_S, Gate, data, effects, until


async def original(t):
    await t.step("quote", int)
    await t.effect("reserve", int)
    await t.ask("approve", "Pay?")
    await t.effect("pay", int)


async def other_kind(t):
    await t.effect("quote", int)


async def other_question(t):
    await t.ask("approve", "Pay twice?")


async def renamed_effect(t):
    await t.effect("hold", int)


async def swallowing(t):
    try:
        await renamed_effect(t)
    except BaseException:
        return "carried on"


@pytest.mark.parametrize(
    ("edited", "named"),
    [(other_kind, "'quote'"), (other_question, "'approve'"), (renamed_effect, "'reserve'"), (swallowing, "'hold'")],
)
async def test_code_that_does_not_fit_holds_the_turn_until_code_that_fits_resumes_it(serve, edited, named):
    run = await serve(original)
    await run.turn("hello", "r1")
    await run.restart(edited)
    held = await run.answer("yes")
    assert (held["state"], held["reason"], named in held["message"]) == ("held", "code_changed", True)
    await run.restart(original)
    assert (await run.resume("r1"))["state"] == "done"
    assert [name for name, phase in effects(run) if phase == "started"] == ["reserve", "pay"]


async def test_steps_may_be_added_removed_and_reordered(serve):
    async def edited(t):
        await t.step("new", int)
        answer = await t.ask("approve", "Pay?")
        await t.effect("reserve", int)
        await t.effect("pay", int)
        t.stream(answer)

    run = await serve(original)
    await run.turn("hello")
    await run.restart(edited)
    assert (await run.answer("yes"))["text"] == "yes"


async def test_a_new_effect_waits_for_a_slow_branch_to_reach_the_stored_one(serve):
    slow = Gate()

    async def edited(t):
        async def behind():
            await t.step("slow", slow.wait)
            await original(t)

        await asyncio.gather(behind(), t.effect("notify", int))

    run = await serve(original)
    await run.turn("hello")
    await run.restart(edited)
    answering = asyncio.create_task(run.answer("yes"))
    await slow.reached()
    await asyncio.sleep(0.2)
    assert len(effects(run)) == 2
    slow.open()
    await until(answering.done)
    assert answering.result()["state"] == "done"


@pytest.mark.parametrize("verb", ["effect", "sleep"])
async def test_a_replay_waits_for_a_branch_that_is_busy_on_its_way_to_what_it_stored(serve, verb):
    detour = Gate()

    async def turn(t):
        async def behind():
            if t.run.generation > 1:
                await detour.wait()
            await getattr(t, verb)("behind", int if verb == "effect" else DAY_S)

        async def ahead():
            await t.ask("approve", "Pay?")
            if verb == "effect":
                await t.effect("pay", int)

        await asyncio.gather(behind(), ahead(), t.ask("go", "Go on?"))

    run = await serve(turn)
    first = await run.turn("hello")
    await run.restart()
    answering = asyncio.create_task(run.answer("yes"))
    await detour.reached()
    await asyncio.sleep(0.3)
    meanwhile = data(run, "door.turn")[-1]["state"]
    detour.open()
    second = await answering
    assert (meanwhile, second["state"], second.get("wakeAt")) == ("running", "waiting", first.get("wakeAt"))
