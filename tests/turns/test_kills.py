"""`kill -9` at random moments, through many turns of many steps."""

import collections
import random
import time

import pytest

from pidd_serve.protocol.wire import text_of
from tests.support import until

APP = """
    async def act(t, name):
        note("effects", f"{t.request_id} {name}")
        await asyncio.sleep(0.002)

    async def turn(t):
        t.stream("One. ")
        await t.step("look", time.sleep, 0.002)
        await t.effect("reserve", act, t, "reserve")
        await asyncio.gather(t.sleep("nap", 0.003), t.step("check", t.stream, "Two. "))
        answer = await t.ask("approve", t.request_id)
        await asyncio.gather(t.effect("pay", act, t, "pay"), t.effect("mail", act, t, "mail"))
        await t.append_message("receipt", {"role": "toolResult", "content": t.request_id})
        return answer

    app = App(Turns(turn, replay=True, lanes=Lanes(restart_backoff=0)))
"""


@pytest.mark.parametrize("count", [24, pytest.param(400, marks=[pytest.mark.real, pytest.mark.timeout(900)])])
def test_no_effect_starts_twice_and_every_turn_ends(runs, count):
    chance = random.Random(0)
    ids = [f"r{number}" for number in range(count)]
    door = runs.app(APP).start()
    for id in ids:
        door.submit(id)

    def answer_for_a_while():
        """Returns whether the run is idle. The kill follows a random answer by a random delay."""
        for _ in range(chance.randint(1, 5)):
            status = until(lambda: (status := door.status()) and (status["asks"] or "turn" not in status) and status)
            if not status["asks"]:
                return True
            (ask,) = status["asks"]
            assert door.post("/answer", id=ask["id"], answer=ask["question"]).status_code == 200
        time.sleep(chance.random() * 0.03)

    while not answer_for_a_while():
        door.kill()
        door = runs.start()

    acted = collections.Counter(runs.notes("effects"))
    receipts = collections.Counter(text_of(entry["model"][0]["content"]) for entry in runs.entries("pi.tool-result"))
    assert max(acted.values()) == 1
    ends = collections.Counter()
    for id in ids:
        record = door.request(id)
        ends[end := (record["turn"]["state"], record["turn"].get("reason"))] += 1
        if end != ("held", "effect_interrupted"):
            assert (end, record["answer"]["text"], receipts[id]) == (("done", None), id, 1)
            assert all(acted[f"{id} {name}"] for name in ("reserve", "pay", "mail"))
    print(f"{len(runs.instances) - 1} kills: {dict(ends)}")
    assert len(runs.instances) > count // 8
