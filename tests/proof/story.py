"""One run's life, which uses every feature, in chapters of one instance each.

A chapter holds whatever befalls its instance, and may be played again from any point of itself.
"""

import contextlib
import sqlite3
from collections.abc import Callable
from typing import NamedTuple

from pidd_serve.run.layout import Layout
from pidd_serve.util import system
from tests.proof.keeper import Keeper
from tests.proof.ledger import verify_ended
from tests.support import until

SEED = """
    async def seed(run):
        (run.work / "notes").mkdir()  # This raises unless the slate is clean.
        (run.work / "notes" / "brief.txt").write_text("the brief")
        await run.append("seeded", {"n": 1})
        await run.append("seeded", {"n": 2})
"""

TURNS_APP = (
    SEED
    + """
    from pidd_serve import retrying
    from pidd_serve.util import system

    async def act(t, name):
        async def effect():
            note("effects", f"{t.request_id} {name}")
            await asyncio.sleep(0.002)
            if name == "declined":
                raise ValueError("no funds")

        try:
            await t.effect(name, effect)
        except (EffectInterrupted, StepFailed):
            pass

    async def simple(t):
        await act(t, "greet")
        return f"did {t.request_id}"

    async def pay(t):
        async def look_up():
            child = subprocess.Popen(["sleep", "20"], start_new_session=True, env={"PATH": os.defpath})
            t.adopt(child.pid)
            note("children", f"{child.pid} {system.process(child.pid).started}")
            return os.urandom(4).hex()

        await t.history(10)
        quote = await t.step("quote", look_up)
        call = {"type": "toolCall", "id": "c1", "name": "pay", "arguments": {"quote": quote}}
        await t.append_message("call", {"role": "assistant", "content": [call], "stopReason": "toolUse"})
        t.stream("Checking. ")
        # A step that ran again would give another quote, and so another question: the turn would be held.
        answer = await t.ask("approve", f"Pay {quote}?")
        await t.steers()
        await t.sleep("cool off", 0.03)
        await asyncio.gather(act(t, "charge"), act(t, "declined"))
        result = {"role": "toolResult", "toolCallId": "c1", "toolName": "pay", "content": "paid"}
        await t.append_message("result", result)
        return f"paid after {answer}"

    async def flaky(t):
        await act(t, "before")
        if not await t.run.recall(t.request_id):
            await t.run.remember(t.request_id, True)
            raise TransientError("try later", retry_after=0.01)
        return "got through"

    async def broken(t):
        await act(t, "before")
        if not (HERE / "mended.open").exists():
            raise TurnFailed("broken", "mend it")
        return "mended"

    async def timer(t):
        await t.run.set_wake(time.time() * 1000 + 20)
        return "set"

    async def collect(t):
        got = [await t.receive(name, "paid") for name in ("early", "awaited")]
        try:
            await t.ask("hurry", "Quick?", timeout=0)
        except TimeoutError:
            return got

    async def daily(t):
        async def fetch():
            if not await t.run.recall(t.request_id):
                await t.run.remember(t.request_id, True)
                raise OSError("try later")

        await t.step("fetch", retrying(fetch, attempts=2, delay=0))
        await t.run.submit("remind", "reminder", at=time.time() * 1000 + 30, data=t.data)

    async def remind(t):
        return t.data

    async def slow(t):
        t.stream("Half ")
        await t.step("wait", gate, t.request_id)
        return await simple(t)

    async def stuck(t):
        async def effect():
            note("effects", f"{t.request_id} hang")
            await gate("stuck")

        await t.effect("hang", effect)

    async def turn(t):
        note("turns", t.request_id)
        return await globals()[t.text](t)

    async def on_wake(run):
        await run.set_status("paused", "woken")

    app = App(Turns(turn, replay=True, lanes=Lanes(restart_backoff=0.01)), seed=seed, on_wake=on_wake)
"""
)

PLAIN_APP = """
    class Hook:
        harness = "plain"
        task = None

        async def submit(self, input, ctx):
            note("dispatched", input.request_id)
            if input.text == "raise":
                raise ValueError("no")
            if input.text == "late":
                await ctx.signal.wait()
            elif input.text == "refuse":
                return False
            else:
                self.task = asyncio.create_task(self.work(input, ctx))
            return True

        async def work(self, input, ctx):
            ctx.emit({"type": "run_start", "inputs": []})
            if input.text == "slow":
                await asyncio.sleep(3600)
            await ctx.run.append_message({"role": "assistant", "content": "plainly"})
            ctx.emit({"type": "run_end", "inputs": []})

        async def abort(self, ctx):
            return "aborted" if self.task and self.task.cancel() else "idle"

        async def close(self):
            pass

        def busy(self):
            return bool(self.task and not self.task.done())

    app = App(Hook())
"""

# Every other turn ends `done`. A plain hook's turn is in the journal only if it was cut.
UNDONE = {"withdrawn": "aborted", "cancelled": "aborted", "stuck": "held", "p-quick": "held", "p-slow": "held"}


def answer_of(keeper, request_id, content):
    reply = keeper.submit(request_id, content, wait=True)
    assert reply["turn"]["state"] == "done", reply
    return reply["answer"]["text"]


def birth(keeper):
    assert answer_of(keeper, "hello", "simple") == answer_of(keeper, "hello", "simple") == "did hello"
    keeper.submit("hello", "other", expect=[422])


def payment(keeper):
    keeper.submit("pay", "pay")
    keeper.until(lambda: keeper.status()["asks"], "the ask is open")
    keeper.submit("next", "simple")
    keeper.submit("steer", "simple", whenBusy="steer")
    keeper.submit("withdrawn", "simple")
    keeper.post("/abort", requestId="withdrawn")
    keeper.submit("busy", "simple", whenBusy="reject", expect=[409])
    keeper.submit("tick", "simple", answers=False, parks=["door.ask"], expect=[409])


def approval(keeper):
    keeper.post("/answer", id=keeper.runs.data("door.ask")[0]["id"], answer="yes")
    assert answer_of(keeper, "pay", "pay") == answer_of(keeper, "steer", "simple") == "paid after yes"
    assert answer_of(keeper, "next", "simple") == "did next"


def setbacks(keeper):
    assert answer_of(keeper, "flaky", "flaky") == "got through"
    keeper.submit("broken", "broken", wait=True)
    keeper.runs.open_gate("mended")
    keeper.post("/resume", requestId="broken", expect=[200, 409])
    assert answer_of(keeper, "broken", "broken") == "mended"


def interruptions(keeper):
    keeper.submit("cancelled", "slow")
    keeper.until(lambda: keeper.runs.notes("cancelled"), "the turn is at its gate")
    keeper.post("/abort", requestId="cancelled")
    assert answer_of(keeper, "timer", "timer") == "set"
    keeper.until(
        lambda: (record := keeper.runs.record())["detail"] == "woken" and not record["wakeAt"], "the wake is over"
    )
    keeper.submit("deployed", "slow")
    keeper.submit("behind", "simple")
    keeper.until(lambda: keeper.runs.notes("deployed"), "the turn is at its gate")


def continuation(keeper):
    keeper.runs.open_gate("deployed")
    assert answer_of(keeper, "deployed", "slow") == "did deployed"
    assert answer_of(keeper, "behind", "simple") == "did behind"
    keeper.submit("stuck", "stuck")
    keeper.submit("last", "simple")
    keeper.until(lambda: "stuck hang" in keeper.runs.notes("effects") or keeper.state("stuck") == "held", "it hangs")


def recovery(keeper):
    assert keeper.submit("stuck", "stuck", wait=True)["turn"]["reason"] == "effect_interrupted"
    assert answer_of(keeper, "last", "simple") == "did last"
    keeper.post("/resume", requestId="stuck", expect=[200, 409])
    assert keeper.submit("stuck", "stuck", wait=True)["turn"]["reason"] == "effect_interrupted"


def signals(keeper):
    for _ in range(2):
        keeper.post("/signal", id="s1", name="paid", data=1)
    keeper.submit("collect", "collect")
    keeper.until(lambda: keeper.state("collect") in ("waiting", "done"), "it waits for the second")
    keeper.post("/signal", id="s2", name="paid", data=2)
    assert keeper.submit("collect", "collect", wait=True)["answer"]["data"] == [1, 2]
    assert [each["id"] for each in keeper.runs.data("door.receive")] == ["s1", "s2"]
    keeper.call("PUT", "/schedules/daily", json={"content": "daily", "data": [3], "every": 3600})


def downtime(runs):
    """To a schedule, this is a day without an instance."""
    with contextlib.closing(sqlite3.connect(Layout(runs.dir).store)) as db, db:
        db.execute("UPDATE timers SET due = due - 86400000 WHERE key = 'schedule:daily'")


def ticks(keeper):
    """The wait reads the store, since a request for a record that does not exist yet is refused."""
    keeper.until(lambda: keeper.runs.data("door.input", "reminder"), "the tick has sent its reminder")
    assert keeper.submit("reminder", "remind", data=[3], wait=True)["answer"]["data"] == [3]
    keeper.call("DELETE", "/schedules/daily")


def plain(keeper):
    """A fault in the middle of a dispatch makes its request UNKNOWN, for good."""
    keeper.submit("p-raise", "raise", expect=[500, 504])
    keeper.submit("p-quick", "quick", wait=True, expect=[200, 504])
    keeper.submit("p-refuse", "refuse", expect=[409, 504])
    keeper.submit("p-refuse", "refuse", expect=[409, 504])
    keeper.submit("p-late", "late", expect=[200, 504])
    keeper.submit("p-slow", "slow", expect=[200, 504])


class Chapter(NamedTuple):
    play: Callable
    end: Callable = Keeper.drain
    app: str = TURNS_APP
    more_args: tuple = ()
    interlude: Callable = lambda runs: None  # What befalls the stopped run before the next chapter.

    @property
    def args(self):
        return "--drain-timeout", "0", *self.more_args


CHAPTERS = {
    "birth": Chapter(birth),
    "payment": Chapter(payment, Keeper.park, more_args=("--park-threshold", "0.2")),
    "approval": Chapter(approval),
    "setbacks": Chapter(setbacks),
    "interruptions": Chapter(interruptions),
    "continuation": Chapter(continuation, Keeper.kill),
    "recovery": Chapter(recovery),
    "signals": Chapter(signals, interlude=downtime),
    "ticks": Chapter(ticks),
    "plain": Chapter(plain, app=PLAIN_APP, more_args=("--submit-timeout", "0.2")),
}


def live_children(runs):
    """By their ids and start times, since an id that was noted minutes ago may be another process's by now."""
    return {f"{each.pid} {each.started}" for each in system.live_processes()}.intersection(runs.notes("children"))


def finish(keeper):
    """Give the run the answers that it waits for and nothing else. Every turn must then come to its proper end."""
    runs = keeper.runs
    runs.open_gate("deployed")
    runs.open_gate("stuck")

    def at_rest():
        status = keeper.status()
        for ask in status["asks"]:
            keeper.post("/answer", id=ask["id"], answer="yes")
        # The plain hook's last turn never ends by itself. The stop cuts it.
        return (status["busy"]["kind"] == "idle" and "later" not in status) or status["harness"] == "plain"

    until(at_rest, "no turn is stranded")
    keeper.drain()
    journal = keeper.verify()
    verify_ended(journal)
    for id, turn in journal.turns().items():
        # The effect of `stuck` ends only if no fault has cut it.
        uncut = id == "stuck" and "stuck hang" in journal.effects("done")
        assert turn["state"] == ("done" if uncut else UNDONE.get(id, "done")), turn
        assert turn.get("failureRetries", 0) <= (id == "flaky" or id.startswith("tick-")), (
            f"an interruption was charged as a failure: {turn}"
        )
    assert not live_children(runs), "a child outlived its instance"
    assert [entry["data"] for entry in journal.entries if entry["kind"] == "seeded"] == [{"n": 1}, {"n": 2}]
    assert (runs.dir / "work/notes/brief.txt").read_text() == "the brief"
    assert keeper.runs.record()["holder"] is None
