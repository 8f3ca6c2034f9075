"""Ordinary turn code, across real restarts: a replay sees what the first pass saw, or the turn is held."""

import re
import shutil

import pytest

from pidd_serve import fork_run
from tests.support import cli, until
from tests.support.instances import Client

ENDS = ("done", "failed", "held", "aborted")
APP = """
    app = App(Turns(turn, replay=True, lanes=Lanes(restart_backoff=0, failure_delay=(0, 0))))

    def notes(name):
        path = HERE / f"{name}.notes"
        return path.read_text().splitlines() if path.exists() else []

    def pay(amount):
        note("paid", amount)
        return amount

    def once(name, error):
        if not notes(name):
            note(name)
            raise error
"""


def serve(runs, source, *args, **options):
    return runs.app(source + APP).start(*args, **options)


def restart_and_answer(runs, door, answer="yes", source=None, **options):
    ask = door.until_ask()
    assert door.stop() == 0
    door = serve(runs, source, **options) if source else runs.start(**options)
    assert door.post("/answer", id=ask["id"], answer=answer).status_code == 200
    return door


def ending(door, request_id="r1"):
    turn = door.until_state(request_id, *ENDS)
    return {**turn, "text": door.request(request_id).get("answer", {}).get("text")}


def test_branches_that_share_a_list_take_the_same_items(runs):
    source = """
    async def turn(t):
        seats, got = list("ABCD"), []

        async def book(who, seconds):
            for n in range(2):
                seat = seats.pop(0)
                await t.effect(f"{who}-{n}", lambda: time.sleep(seconds) or note("booked", f"{who}{seat}"))
                got.append(f"{who}{seat}")

        await asyncio.gather(book("x", 0.05), book("y", 0))
        await t.ask("go", "Go on?")
        return " ".join(sorted(got))
    """
    door = serve(runs, source)
    door.submit("r1")
    assert ending(restart_and_answer(runs, door))["text"] == " ".join(sorted(runs.notes("booked")))


@pytest.mark.parametrize("depth", [9, 200])
def test_a_race_has_the_same_winner_however_deep_it_is(runs, depth):
    source = f"""
    async def turn(t):
        deep = asyncio.ensure_future(t.step("deep", int))
        for _ in range({depth}):
            deep = asyncio.gather(deep)
        flat = asyncio.ensure_future(t.step("flat", gate, "flat"))
        done, _ = await asyncio.wait([deep, flat], return_when=asyncio.FIRST_COMPLETED)
        winner = "flat" if flat in done else "deep"
        (HERE / "flat.open").touch()
        await flat
        await t.effect("pay-" + winner, pay, winner)
        await t.ask("go", "Go on?")
        return winner
    """
    door = serve(runs, source)
    door.submit("r1")
    assert (ending(restart_and_answer(runs, door))["text"], runs.notes("paid")) == ("deep", ["deep"])


@pytest.mark.parametrize("indent", ["", "    "], ids=["after the handler", "inside the handler"])
def test_resume_keeps_a_failure_that_an_effect_rests_on(runs, indent):
    source = f"""
    async def turn(t):
        try:
            price = await t.step("quote", lambda: once("quote", OSError()) or 99)
        except StepFailed:
            price = 42
            await t.effect("pay", pay, price)
        {indent}await t.step("receipt", once, "receipt", OSError())
        return f"Paid {{price}}."
    """
    door = serve(runs, source)
    assert door.turn("r1")["turn"]["state"] == "failed"
    door.post("/resume", requestId="r1")
    assert (ending(door)["text"], runs.notes("paid")) == ("Paid 42.", ["42"])


def test_an_effect_whose_result_cannot_be_stored_is_done(runs):
    source = """
    import datetime

    async def turn(t):
        for n in range(3):
            try:
                return await t.effect(f"charge-{n}", lambda: {"amount": pay(5), "at": datetime.datetime.now()})
            except StepFailed:
                pass
        return "nothing was charged"
    """
    door = serve(runs, source)
    for _ in range(2):
        failed = door.turn("r1")["turn"]
        assert failed["state"] == "failed" and "did take place" in failed["message"]
        door.post("/resume", requestId="r1")
    assert runs.notes("paid") == ["5"]
    assert [effect["phase"] for effect in runs.data("door.effect")] == ["started", "done"]


def test_a_time_out_that_began_before_the_step_it_cut_fires_again(runs):
    source = """
    async def turn(t):
        try:
            async with asyncio.timeout(1.5):
                await t.step("slow", asyncio.sleep, 1.2)
                await t.step("hang", gate, "hang")
        except TimeoutError:
            if await t.ask("anyway", "Pay anyway?") != "yes":
                return "Cancelled."
        await t.effect("pay", pay, 5)
    """
    door = serve(runs, source)
    door.submit("r1")
    door.until_ask()
    runs.open_gate("hang")
    assert (ending(restart_and_answer(runs, door, "no"))["text"], runs.notes("paid")) == ("Cancelled.", [])


def test_a_loop_over_a_set_is_held_and_goes_on_only_past_what_is_accepted(runs):
    source = """
    async def turn(t):
        for n, user in enumerate({f"user-{n}" for n in range(30)}):
            await t.effect(f"mail-{n}", pay, user)
            if n == 1:
                await t.ask("go", "Go on?")
    """
    door = serve(runs, source, env={"PYTHONHASHSEED": "1"})
    door.submit("r1")
    door = restart_and_answer(runs, door, env={"PYTHONHASHSEED": "2"})
    for accept, named in ((False, "'mail-0'"), (True, "'mail-0'"), (True, "'mail-1'")):
        held = ending(door)
        assert (held["reason"], named in held["message"], len(runs.notes("paid"))) == ("replay_diverged", True, 2)
        door.post("/resume", requestId="r1", accept=accept)
    assert (ending(door)["state"], len(runs.notes("paid"))) == ("done", 30)
    assert "accepted the difference" in cli("log", runs.dir).stdout


def test_a_step_that_changes_its_argument_fails_at_once(runs):
    source = """
    def discount(order):
        order["total"] -= 30

    async def turn(t):
        order = {"total": 100}
        await t.step("discount", discount, order)
        await t.effect("pay", pay, order["total"])
    """
    door = serve(runs, source)
    for _ in range(2):
        assert "return the new value" in door.turn("r1")["turn"]["message"]
        door.post("/resume", requestId="r1")
    assert runs.notes("paid") == []


def test_steps_are_retried_in_place_each_with_a_budget_of_its_own(runs):
    source = """
    async def turn(t):
        await t.effect("lock", pay, "lock")
        try:
            for name in "abc":
                await t.step(name, once, name, TransientError())
            await asyncio.gather(*(t.step(name, once, name, TransientError()) for name in "def"))
            await t.step("work", pay, "work")
        finally:
            await t.effect("unlock", pay, "unlock")
    """
    turn = serve(runs, source).turn("r1")["turn"]
    assert (turn["state"], turn["failureRetries"], runs.notes("paid")) == ("done", 6, ["lock", "work", "unlock"])


def supervised(runs, source, *args):
    address = f"unix:{runs.root}/door.sock"
    runs.app(source + APP).spawn("--listen", address, "--park-threshold", "0.1", *args, command="supervise")
    until(lambda: (runs.root / "door.sock").exists() and runs.record())
    return Client(address, pooled=False)


def test_a_park_waits_for_a_branch_that_is_busy_outside_a_verb(runs):
    source = """
    async def turn(t):
        async def work():
            await t.step("look", int)
            await asyncio.sleep(1)
            await t.effect("pay", pay, 5)

        branches = [asyncio.create_task(each) for each in (work(), t.sleep("limit", 6200))]
        done, _ = await asyncio.wait(branches, return_when=asyncio.FIRST_COMPLETED)
        branches[1].cancel()
        return "paid" if branches[0] in done else "timed out"
    """
    supervised(runs, source).submit("r1")
    until(lambda: runs.data("door.turn")[-1]["state"] == "done")
    assert (runs.notes("paid"), runs.record()["generation"]) == (["5"], 1)


def test_a_heartbeat_keeps_a_run_up_only_for_the_stall_time_out(runs):
    source = """
    async def turn(t):
        async def beat():
            while True:
                t.alive()
                await asyncio.sleep(0.01)

        heart = asyncio.create_task(beat())
        try:
            return await t.ask("go", "Go on?")
        finally:
            heart.cancel()
    """
    door = supervised(runs, source, "--stall-timeout", "1")
    door.submit("r1")
    until(lambda: runs.record()["holder"] is None, "it parks")
    assert runs.record()["wakeAt"] is None
    door.post("/answer", id=door.until_ask()["id"], answer="yes")
    assert ending(door)["text"] == "yes"


ASKING = """
    async def turn(t):
        await t.effect("reserve", pay, "reserve")
        await t.ask("approve", "Pay?")
        await t.effect("pay", pay, "pay")
"""


@pytest.mark.parametrize(
    ("old", "new", "reason", "named", "paid"),
    [
        ('"approve"', '"confirm"', "replay_diverged", "ask 'approve'", None),
        ('await t.effect("reserve", pay, "reserve")', "", "code_changed", "effect 'pay' would start", ["pay"]),
        ('t.effect("reserve"', 't.effect("hold"', "code_changed", "start 'hold'", ["reserve", "pay"]),
        ('pay, "reserve"', 'pay, "two"', "replay_diverged", "effect 'reserve'", ["pay"]),
        ('await t.effect("reserve"', 'return; await t.effect("reserve"', "replay_diverged", "would answer", []),
    ],
)
def test_a_deploy_that_contradicts_the_past_is_foreseen_and_held_until_accepted(runs, old, new, reason, named, paid):
    door = serve(runs, ASKING)
    door.submit("r1")
    door.until_state("r1", "waiting")
    check = ("check", runs.dir, "--app", f"{runs.root}/test_app.py:app")
    env, before = {"PYTHONDONTWRITEBYTECODE": "1"}, runs.entries()
    assert cli(*check, env=env).returncode == 0
    runs.app(ASKING.replace(old, new) + APP)
    foreseen = cli(*check, env=env)
    assert (foreseen.returncode, "r1 would be held" in foreseen.stdout, runs.entries()) == (65, True, before)

    door = restart_and_answer(runs, door)
    held = ending(door)
    assert (held["reason"], named in held["message"], runs.notes("paid")) == (reason, True, ["reserve"])
    assert re.search("to accept the difference: .* resume .* --accept", cli("log", runs.dir).stdout)
    door.post("/resume", requestId="r1", accept=True)
    if paid is None:
        door, paid = restart_and_answer(runs, door), ["pay"]
    assert (ending(door)["state"], runs.notes("paid")[1:]) == ("done", paid)


def test_a_message_from_an_earlier_turns_task_does_not_cut_the_answer(runs):
    source = """
    tasks, streamed = [], asyncio.Event()

    async def later(run):
        await streamed.wait()
        await run.append_message({"role": "assistant", "content": "A reminder."})

    async def turn(t):
        if t.request_id == "r1":
            return tasks.append(asyncio.create_task(later(t.run)))
        t.stream("Do NOT ")
        streamed.set()
        await tasks[0]
        t.stream("delete the file.")
    """
    door = serve(runs, source)
    door.turn("r1")
    assert door.turn("r2")["answer"]["text"] == "Do NOT delete the file."


def test_a_failed_turn_cannot_be_resumed_in_a_fork(runs):
    source = """
    async def turn(t):
        await t.step("check", once, "check", OSError())
        await t.effect("pay", pay, 5)
    """
    door = serve(runs, source)
    door.turn("r1")
    door.stop()
    fork_run(runs.dir, runs.root / "copy")
    copy, door = runs.start(dir=runs.root / "copy"), runs.start()
    assert [each.post("/resume", requestId="r1").status_code for each in (copy, door)] == [409, 200]
    assert (ending(copy)["state"], ending(door)["state"], runs.notes("paid")) == ("aborted", "done", ["5"])


def test_a_replay_holds_no_stored_result_in_memory(runs):
    source = """
    import tracemalloc

    async def turn(t):
        for n in range(200):
            await t.step(f"step-{n}", lambda: "x" * 100_000)
            await t.sleep(f"nap-{n}", 0)
        await t.ask("go", "Go on?")
        return str(tracemalloc.get_traced_memory()[1])

    tracemalloc.start()
    """
    door = serve(runs, source)
    door.submit("r1")
    assert int(ending(restart_and_answer(runs, door))["text"]) < 200 * 100_000 / 4


def test_an_effect_that_is_never_awaited_is_logged(runs):
    door = serve(runs, "\n    async def turn(t):\n        asyncio.create_task(t.effect('forgotten', pay, 5))\n")
    door.turn("r1")
    until(lambda: "without awaiting the effect 'forgotten'" in door.log())
    assert runs.notes("paid") == []


def test_a_steer_goes_to_the_same_branch(runs):
    source = """
    async def turn(t):
        async def branch(name):
            await t.step(name, gate, name)
            steers = await t.steers()
            (HERE / "a.open").touch()
            return f"{name}{len(steers)}"

        found = await asyncio.gather(branch("a"), branch("b"))
        await t.ask("go", "Go on?")
        return " ".join(found)
    """
    door = serve(runs, source)
    door.submit("r1")
    door.submit("s1", whenBusy="steer")
    runs.open_gate("b")
    assert ending(restart_and_answer(runs, door))["text"] == "a0 b1"


def test_the_log_shows_where_a_step_raised_and_no_key(runs):
    source = """
    def look_up_the_card():
        raise KeyError(len(os.environ["ACME_API_KEY"])) from OSError(os.environ["ACME_API_KEY"])

    async def turn(t):
        try:
            await t.step("card", look_up_the_card)
        finally:
            await t.ask("go", "Go on?")
    """
    env = {"ACME_API_KEY": "sk-0123456789abcdefghij"}
    door = serve(runs, source, env=env)
    door.submit("r1")
    assert "traceback" not in ending(restart_and_answer(runs, door, env=env))
    told = cli("log", runs.dir).stdout
    assert "in look_up_the_card" in told and "in turn" in told and env["ACME_API_KEY"] not in told


def test_a_restored_copy_gives_no_ask_an_id_that_was_used(runs):
    door = serve(runs, "\n    async def turn(t):\n        await t.ask('approve', t.text)\n")
    door.stop()
    shutil.copytree(runs.dir, runs.root / "backup")
    asks = []
    for text, dir in (("pay 5", runs.dir), ("pay 50000", runs.root / "backup")):
        door = runs.start(dir=dir)
        door.submit("r1", text)
        asks.append(door.until_ask())
    assert door.post("/answer", id=asks[0]["id"], answer="yes").status_code == 404
