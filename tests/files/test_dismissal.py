"""`POST /abort` on a held or failed turn."""

import asyncio

import pytest

from pidd_serve import App, ForbiddenError, Turns
from pidd_serve.access.grants import Grant
from pidd_serve.door.instance import Instance
from pidd_serve.door.spec import RunSpec
from pidd_serve.options import Options
from tests.files.support import APP
from tests.host.hosts import refusal


def test_a_failed_turn_is_dismissed_for_good_but_not_by_chat(place):
    door = place.door
    assert door.turn("r", "fail")["turn"]["state"] == "failed"
    assert refusal(place.scoped("chat").post("/abort", requestId="r")) == (403, "FORBIDDEN")
    assert door.post("/abort").json() == {"result": "idle"} and door.request("r")["turn"]["state"] == "failed"
    approver = place.scoped("approve")
    assert [approver.post("/abort", requestId="r").json()["result"] for _ in range(2)] == ["aborted", "idle"]
    assert door.turn("r", "fail")["turn"] == {"state": "aborted"}
    assert refusal(door.post("/resume", requestId="r")) == (409, "CONFLICT")


async def test_chat_cannot_dismiss_a_turn_that_fails_while_its_abort_waits_for_the_commit(runs):
    instance = Instance(RunSpec(str(runs.dir), Options()))
    life = asyncio.create_task(instance.serve(APP))
    await instance.ready()
    await instance.submit({"requestId": "r", "content": "fail", "wait": True})
    with pytest.raises(ForbiddenError):  # No route has looked at the turn first.
        await instance.abort("r", Grant(("chat",)))
    instance.stop("drain")
    await life


def test_steers_go_with_their_turn_and_one_that_is_dismissed_alone_stays_so(serve, runs):
    async def turn(t):
        await t.ask("wait", "Steered?")
        await t.steers()
        await t.step("read", (runs.root / t.text).read_text)

    door = serve(App(Turns(turn, replay=True)))
    for name in ("a", "b"):
        door.submit(name, name)
        ask = door.until_ask()
        door.submit(f"steer-{name}", whenBusy="steer")
        door.post("/answer", id=ask["id"], answer=True)
        door.until_state(f"steer-{name}", "failed")
    door.post("/abort", requestId="a")
    door.post("/abort", requestId="steer-b")
    (runs.root / "b").touch()
    door.post("/resume", requestId="b")
    door.until_state("b", "done")
    assert {door.request(id)["turn"]["state"] for id in ("a", "steer-a", "steer-b")} == {"aborted"}


@pytest.mark.slow
def test_a_plain_hooks_held_turn_is_dismissed_too(runs):
    runs.app("""
        class Hook:
            async def submit(self, input, ctx):
                ctx.emit({"type": "run_start"})
                return True
            def busy(self): return True
            async def abort(self, ctx): return "idle"
            async def close(self): pass

        app = App(Hook())
    """)
    door = runs.start()
    door.submit("r")
    door.until_state("r", "running")
    door.kill()
    door = runs.start()
    assert door.status()["held"] and door.post("/abort", requestId="r").json() == {"result": "aborted"}
    assert door.status()["held"] == [] and door.post("/abort", requestId="r").status_code == 409
