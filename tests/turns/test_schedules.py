"""Schedules, on a clock that the test moves."""

import shutil
from datetime import datetime

import pytest

from pidd_serve import App, BadRequestError, ConflictError, QueueFullError, TooLargeError, Turns, UsageError, fork_run
from pidd_serve.limits import MAX_SCHEDULE_BYTES
from pidd_serve.protocol.schedules import next_tick
from pidd_serve.testing import TestRun
from tests.turns.support import DAY_S, data

HOUR_S = 3600


async def echo(t):
    return {"text": t.text, "data": t.data}


def ms(time):
    return int(datetime.fromisoformat(time).timestamp() * 1000)


def set_clock(run, time):
    run.skip(((time if isinstance(time, int) else ms(time)) - run.now_ms()) / 1000 + 0.002)


async def next_at(run):
    return (await run.schedules())[0]["nextAt"]


async def tick_times(run, id="job"):
    return [int(tick["requestId"].split("-")[-2]) for tick in await run.ticks(id)]


def skipped(run):
    return [each["reason"] for each in data(run, "door.schedule") if each["phase"] == "skipped"]


# In New York the clocks go from 02:00 to 03:00 on 14 March 2027, and from 02:00 back to 01:00 on 7 November.
@pytest.mark.parametrize(
    ("cron", "start", "times"),
    [
        ("0 9 * * *", "03-13T00:00-05", ["03-13T09:00-05", "03-14T09:00-04", "03-15T09:00-04"]),
        ("30 2 * * *", "03-13T00:00-05", ["03-13T02:30-05", "03-14T03:00-04", "03-15T02:30-04"]),
        ("30 * * * *", "03-14T01:00-05", ["03-14T01:30-05", "03-14T03:30-04", "03-14T04:30-04"]),
        ("0 9 * * *", "11-06T00:00-04", ["11-06T09:00-04", "11-07T09:00-05", "11-08T09:00-05"]),
        ("30 1 * * *", "11-06T00:00-04", ["11-06T01:30-04", "11-07T01:30-04", "11-08T01:30-05"]),
        ("30 1 * * *", "11-07T01:10-05", ["11-08T01:30-05", "11-09T01:30-05"]),
        ("30 * * * *", "11-07T01:00-04", ["11-07T01:30-04", "11-07T01:30-05", "11-07T02:30-05"]),
        ("@daily", "11-06T12:00-04", ["11-07T00:00-04", "11-08T00:00-05"]),
    ],
)
async def test_ticks_are_right_across_both_changes_of_daylight_saving(serve, cron, start, times):
    run = await serve(echo)
    set_clock(run, f"2027-{start}")
    await run.put_schedule("job", "report", cron=cron, tz="America/New_York", data=[1])
    for _ in times:
        set_clock(run, await next_at(run))
        assert (await run.ticks("job"))[-1]["data"] == {"text": "report", "data": [1]}
    assert await tick_times(run) == [ms(f"2027-{time}") for time in times]


@pytest.mark.parametrize(
    ("zone", "cron", "times"),
    [
        ("Europe/Berlin", "0 30 2 * * *", ["03-27T02:30+01", "03-28T03:00+02", "03-29T02:30+02"]),
        ("Europe/Berlin", "0 30 2 * * *", ["10-30T02:30+02", "10-31T02:30+02", "11-01T02:30+01"]),
        ("Europe/Berlin", "*/40 2 * * *", ["10-31T02:00+02", "10-31T02:40+02", "10-31T02:00+01", "10-31T02:40+01"]),
        ("Australia/Lord_Howe", "*/30 9 * * *", ["10-02T09:30+10:30", "10-03T09:00+11", "10-03T09:30+11"]),
        ("America/Santiago", "0 0 * * *", ["09-04T00:00-04", "09-05T01:00-03", "09-06T00:00-03"]),
        ("America/Santiago", "*/30 0 * * 0", ["08-29T00:30-04", "09-12T00:00-03"]),
    ],
)
def test_seconds_midnight_and_half_hours_follow_the_same_rules(zone, cron, times):
    ticks = [ms(f"2027-{time}") for time in times]
    assert [next_tick({"cron": cron, "tz": zone}, tick) for tick in ticks[:-1]] == ticks[1:]


@pytest.mark.parametrize("timing", [{"cron": "0 * * * *"}, {"every": HOUR_S}])
async def test_a_day_of_downtime_makes_one_tick_and_a_clock_that_is_set_back_none(serve, timing):
    run = await serve(echo)
    set_clock(run, "2027-06-01T00:00Z")
    first = (await run.put_schedule("job", "report", **timing))["nextAt"]
    await run.stop()
    set_clock(run, first + int(24.5 * HOUR_S * 1000))
    await run.start()
    following = first + 25 * HOUR_S * 1000
    assert (await tick_times(run), await next_at(run), (await run.status())["wakeAt"]) == (
        [first],
        following,
        following,
    )
    set_clock(run, first - 1000)
    await run.crash()
    await run.put_schedule("job", "report", **timing)
    set_clock(run, following - 60_000)
    assert await tick_times(run) == [first]
    set_clock(run, following)
    assert (await tick_times(run), skipped(run)) == ([first, following], [])


async def test_a_tick_is_skipped_while_the_last_is_unfinished_or_the_queue_is_full(serve, monkeypatch):
    run = await serve(lambda t: t.ask("go", "Go on?"))
    await run.put_schedule("job", "report", every=DAY_S)
    for _ in range(2):
        run.skip(DAY_S)
        assert [tick["state"] for tick in await run.ticks("job")] == ["waiting"]
    await run.answer("yes")
    with monkeypatch.context() as patch:
        patch.setattr("pidd_serve.turns.runner.MAX_QUEUED_TURNS", 0)
        run.skip(DAY_S)
        await run.status()
    run.skip(DAY_S)
    assert [tick["state"] for tick in await run.ticks("job")] == ["done", "waiting"]
    assert skipped(run) == ["unfinished", "queue_full"]


async def test_a_tick_attaches_a_file_as_any_input_does(serve):
    run = await serve(echo)
    with pytest.raises(BadRequestError, match="relative to work/"):
        await run.put_schedule("job", [{"type": "file", "path": "../marker"}], every=HOUR_S)
    await run.put_schedule("job", [{"type": "file", "path": "report.txt"}], every=HOUR_S)
    (run.dir / "marker").write_text("outside")
    (run.dir / "work/report.txt").symlink_to("../marker")
    run.skip(HOUR_S)
    assert not await run.ticks("job") and "not a file in work/" in data(run, "door.schedule")[-1]["message"]
    (run.dir / "marker").replace(run.dir / "work/report.txt")
    run.skip(HOUR_S)
    (tick,) = await run.ticks("job")
    assert tick["state"] == "done" and skipped(run) == ["invalid"]
    with pytest.raises(UsageError, match="needs a request's id"):
        await run.outcome(tick)


async def test_a_repeated_put_changes_nothing_and_a_delete_ends_the_ticks(serve):
    run = await serve(echo)
    first = await run.put_schedule("job", "report", every=DAY_S)
    run.skip(HOUR_S)
    assert await run.put_schedule("job", "report", every=DAY_S) == first and len(run.entries()) == 1
    assert (await run.put_schedule("job", "other", every=DAY_S))["nextAt"] == first["nextAt"]
    assert (await run.put_schedule("job", "other", every=2 * DAY_S))["nextAt"] > first["nextAt"] + DAY_S * 1000
    assert [(await run.delete_schedule("job"))["result"] for _ in range(2)] == ["deleted", "absent"]
    run.skip(3 * DAY_S)
    assert (await run.ticks("job"), await run.schedules(), (await run.status())["wakeAt"]) == ([], [], None)


BAD = {
    "'61 \\* \\* \\* \\*'": {"cron": "61 * * * *"},
    "'every day'": {"cron": "every day"},
    "'0 0 30 2 \\*'": {"cron": "0 0 30 2 *"},
    "cron ''": {"cron": ""},
    "cron '²": {"cron": "² * * * *"},
    "cron '\\*/0": {"cron": "*/0 * * * *"},
    "cron must be": {"cron": 5},
    "'Mars/Olympus'": {"cron": "* * * * *", "tz": "Mars/Olympus"},
    "'Europe'": {"cron": "* * * * *", "tz": "Europe"},
    "'../UTC'": {"cron": "* * * * *", "tz": "../UTC"},
    "tz ''": {"cron": "* * * * *", "tz": ""},
    "tz 'xxx": {"cron": "* * * * *", "tz": "x" * 5000},
    "tz goes with cron": {"every": 5, "tz": "UTC"},
    "every must be": {"every": 0},
    "every must be a number": {"every": "5"},
    "either cron": {},
    "Give one": {"cron": "* * * * *", "every": 5},
    "'zone'": {"cron": "* * * * *", "zone": "UTC"},
}


async def test_a_bad_schedule_is_named_and_nothing_is_stored(serve, monkeypatch):
    run = await serve(echo)
    for named, fields in BAD.items():
        with pytest.raises(BadRequestError, match=named):
            await run.put_schedule("job", "report", **fields)
        with pytest.raises(UsageError, match=f"'job'.*{named}"):
            App(Turns(echo, replay=True), schedules={"job": {"content": "report", **fields}})
    with pytest.raises(BadRequestError, match="'a/b'"):
        await run.put_schedule("a/b", "report", every=5)
    with pytest.raises(TooLargeError):
        await run.put_schedule("job", "x" * MAX_SCHEDULE_BYTES, every=5)
    assert (run.entries(), await run.schedules()) == ([], [])
    monkeypatch.setattr("pidd_serve.run.schedules.MAX_SCHEDULES", 1)
    for every in (DAY_S, HOUR_S):
        await run.put_schedule("job", "report", every=every)
    with pytest.raises(QueueFullError):
        await run.put_schedule("other", "report", every=DAY_S)


async def test_each_open_makes_the_apps_schedules_those_that_it_declares(serve):
    def app(*ids):
        return App(Turns(echo, replay=True), schedules=[{"id": id, "content": id, "every": DAY_S} for id in ids])

    run = await serve(app("a", "b"))
    await run.put_schedule("mine", "report", every=DAY_S)
    before = await run.schedules(), run.entries()
    run.skip(HOUR_S)
    await run.restart()
    assert (await run.schedules(), run.entries()) == before
    for change in (run.put_schedule("a", "x", every=5), run.delete_schedule("a")):
        with pytest.raises(ConflictError, match="App"):
            await change
    await run.stop()
    run.skip(DAY_S)
    await run.start(app("a"))
    assert [len(await run.ticks(id)) for id in ("a", "b", "mine")] == [1, 0, 1]
    await run.restart(app())
    assert [each["id"] for each in await run.schedules()] == ["mine"]


async def test_a_zone_that_this_machine_lacks_skips_ticks_and_stops_nothing(serve, monkeypatch):
    run = await serve(echo)
    await run.put_schedule("job", "report", cron="0 9 * * *", tz="Asia/Tokyo")
    monkeypatch.setattr("zoneinfo.ZoneInfo", {}.__getitem__)
    run.skip(DAY_S)
    assert ((await run.turn("hello"))["state"], skipped(run)) == ("done", ["invalid"])


async def test_a_fork_has_no_schedules_and_a_copy_drops_the_ticks_that_were_due(tmp_path):
    async with TestRun(echo, tmp_path / "source") as source:
        source.skip(-1.5 * DAY_S)
        due = (await source.put_schedule("job", "report", every=DAY_S))["nextAt"]
    fork_run(tmp_path / "source", tmp_path / "fork")
    shutil.copytree(tmp_path / "source", tmp_path / "copy")
    async with TestRun(echo, tmp_path / "fork") as fork:
        assert (await fork.schedules(), await fork.ticks("job")) == ([], [])
    async with TestRun(echo, tmp_path / "copy") as copy:
        assert (await copy.ticks("job"), skipped(copy)) == ([], ["restored"])
        copy.skip(DAY_S)
        assert await tick_times(copy) == [due + DAY_S * 1000]
