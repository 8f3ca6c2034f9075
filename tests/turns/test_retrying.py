"""A step's own policy for its failures."""

import datetime
import functools

import pytest

from pidd_serve import BadValueError, StepFailed, TransientError, TurnFailed, Turns, retrying
from tests.turns.support import DAY_S, effects


class Flaky:
    def __init__(self, *errors):
        self.errors, self.calls = list(errors), 0

    async def __call__(self, day) -> datetime.date:
        self.calls += 1
        if self.errors:
            raise self.errors.pop(0)
        return datetime.date(2027, 1, day)


@pytest.mark.parametrize("replay", [False, True])
async def test_a_step_gets_more_tries_than_the_lanes_allow_and_the_code_around_it_waits(serve, replay):
    fetch = Flaky(*[OSError("down")] * 4)

    async def turn(t):
        try:
            return (await t.step("get", functools.partial(retrying(fetch, attempts=5, on=OSError, delay=0), 4))).day
        finally:
            await t.effect("unlock", lambda: fetch.calls)

    run = await serve(Turns(turn, replay=replay), replay=True)
    assert ((await run.turn("go"))["data"], fetch.calls, len(effects(run))) == (4, 5, 2)


async def test_the_count_and_the_deadline_outlast_the_process(serve):
    fetch = Flaky(*[OSError("down")] * 3)
    run = await serve(lambda t: t.step("get", retrying(fetch, attempts=3, delay=lambda n: n * DAY_S), 4))
    turn = await run.turn("go", "r1")
    for failures in (1, 2):
        assert (turn["state"], turn["message"], fetch.calls) == ("waiting", "OSError: down", failures)
        assert run._instance.activity().due_in_s == pytest.approx(failures * DAY_S, abs=60)
        assert not run._instance.activity().working
        await run.restart()
        run.skip(failures * DAY_S)
        turn = await run.outcome("r1")
    assert (turn["state"], fetch.calls) == ("failed", 3) and "'get' failed with OSError: down" in turn["message"]
    assert (await run.resume("r1"))["data"] == "2027-01-04"


@pytest.mark.parametrize(
    ("error", "on", "calls"),
    [(KeyError(), OSError, 1), (TransientError(), OSError, 2), (KeyError(), [OSError, KeyError], 2)],
)
async def test_only_the_named_and_the_transient_are_tried_again(serve, error, on, calls):
    fetch = Flaky(error, error, error)

    async def turn(t):
        with pytest.raises(StepFailed):
            await t.step("get", retrying(fetch, attempts=2, on=on, delay=0), 4)

    assert ((await (await serve(turn)).turn("go"))["state"], fetch.calls) == ("done", calls)


async def test_a_retry_after_is_heeded_and_a_turns_own_failure_is_final(serve):
    fetch = Flaky(TransientError(retry_after=DAY_S), TurnFailed("no"))
    run = await serve(lambda t: t.step("get", retrying(fetch, attempts=9, delay=0), 4))
    assert (await run.turn("go", "r1"))["state"] == "waiting"
    run.skip(DAY_S)
    assert ((await run.outcome("r1"))["reason"], fetch.calls) == ("no", 2)


async def test_an_effect_is_never_retrying(serve):
    run = await serve(lambda t: t.effect("pay", retrying(Flaky()), 4))
    assert "at most once" in (await run.turn("go"))["message"] and effects(run) == []


@pytest.mark.parametrize("bad", [{"attempts": 0}, {"attempts": 2.5}, {"on": "OSError"}, {"delay": -1}, {"delay": "1s"}])
def test_a_bad_policy_is_named(bad):
    with pytest.raises(BadValueError, match=next(iter(bad))):
        retrying(int, **bad)


def test_a_direct_call_says_that_it_would_not_be_retried():
    with pytest.raises(BadValueError, match=r"t\.step"):
        retrying(int)()
