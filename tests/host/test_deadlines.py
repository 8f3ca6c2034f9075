"""Signals, later input and schedules over HTTP, and that each host wakes a parked run for them."""

import time

import pytest

from pidd_serve import BadRequestError, ForbiddenError, HostClient, MismatchError, NotFoundError, make_token
from tests.host.hosts import QUICK_PARKS, Host
from tests.support.waiting import until

pytestmark = pytest.mark.slow

APP = """
    from pidd_serve import retrying

    async def fetch():
        if not (HERE / "tried.notes").exists():
            note("tried")
            raise OSError("down")

    async def turn(t):
        if t.text == "wait":
            return await t.receive("wait", "paid")
        if t.text == "patient":
            await t.step("fetch", retrying(fetch, delay=1))
            try:
                await t.receive("wait", "never", timeout=1)
            except TimeoutError:
                pass
        note(t.text, t.run.generation)

    app = App(Turns(turn, replay=True), schedules=SCHEDULES)
"""


def wakes_for_each_deadline(runs, door):
    """It watches the app's notes, since a request would be a nudge."""
    door.submit("r1", "patient")
    runs.reached("patient")
    door.submit("r2", "later", at=time.time() * 1000 + 1000)
    runs.reached("later")
    assert door.http.put("/schedules/job", json={"content": "tick", "every": 1}).status_code == 200
    until(lambda: len(set(runs.notes("tick"))) > 1, "a tick has woken the run")
    assert door.http.delete("/schedules/job").json()["result"] == "deleted"


def test_supervise_wakes_a_run_for_each_kind_of_deadline(runs):
    wakes_for_each_deadline(runs, runs.app(APP.replace("SCHEDULES", "None")).start(*QUICK_PARKS, command="supervise"))


def test_a_host_wakes_a_run_for_each_kind_of_deadline(runs):
    wakes_for_each_deadline(runs, Host(runs.app(APP.replace("SCHEDULES", "None")), *QUICK_PARKS).run("ada"))


async def test_a_client_signals_and_schedules_under_a_host(runs):
    host = Host(runs.app(APP.replace("SCHEDULES", "{'daily': {'content': 'x', 'cron': '0 0 29 2 *'}}")), *QUICK_PARKS)
    async with HostClient(host.address, host.token) as client:
        ada = client.run("ada")
        sender = client.run("ada", token=make_token(host.token, run="ada", scope="signal", subject="bank"))
        for call in (sender.signal("paid"), ada.put_schedule("job", "x", every=60), ada.schedules()):
            with pytest.raises(NotFoundError):
                await call
        assert host.listed() == {}

        assert host.http.put("/runs/ada").status_code in (200, 201)
        until(lambda: host.listed()["ada"]["wakeAt"], "a run that nobody has written to has its app's schedule")
        await ada.submit("wait", "r1")
        host.until_parked()
        assert host.states() == {"ada": "sleeping"}
        for _ in range(2):
            assert (await sender.signal("paid", {"cents": 5}, id="s1"))["id"] == "s1"
        assert (await ada.wait("r1"))["answer"]["data"] == {"cents": 5}
        assert [each["data"]["by"] for each in host.entries("ada") if each["kind"] == "door.signal"] == ["bank"]
        for error, call in (
            (MismatchError, sender.signal("paid", id="s1")),
            (ForbiddenError, sender.schedules()),
            (ForbiddenError, sender.delete_schedule("job")),
            (BadRequestError, ada.put_schedule("job", "x", cron="0 9 * * *", tz="Berlin")),
        ):
            with pytest.raises(error):
                await call

        job = await ada.put_schedule("job", "x", cron="0 9 29 2 *", tz="Europe/Berlin")
        assert [(each["id"], each["tz"]) for each in await ada.schedules()] == [("daily", "UTC"), ("job", job["tz"])]
        assert (await ada.delete_schedule("job"))["result"] == "deleted"
