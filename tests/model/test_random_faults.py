"""Instances forked from a warmed agent, under random faults of the provider, aborts and kills.

PIDD_SOAK_SEED picks other ones.
"""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.model.given import PROTOCOLS, call, image, text
from tests.model.hosted import error
from tests.support import Client, is_alive, until
from tests.support.instances import clean_env

pytestmark = pytest.mark.real

FAULTS = [
    *(f"status {code} 0" for code in (408, 429, 500, 529, 401)),
    *(f"error {code}" for code in (400, 403, 404, 413, 422, 429, 500, 502)),
    *(f"finish {reason}" for reason in ("content_filter", "refusal", "model_context_window_exceeded", "odd")),
    *("cut", "drop", "empty", "think empty", "think cut", 'half note {"text": "hal', 'break {"message": "lost"}'),
    error(429, "Request too large on tokens per min"),
]
ODD_REPLIES = ["call no_such_tool", 'call note {"text": ', 'length note {"te', "say \ud83d", "think say \0", "say  "]
# The provider would say 401 to any request, whatever it held.
LASTING_FAULTS = [fault for fault in FAULTS if "401" not in fault]


class Forks:
    def __init__(self, runs, model):
        self._socket, self._pid, self.door = runs.root / "door.sock", None, None
        command = [sys.executable, Path(__file__).with_name("template.py"), runs.dir, self._socket, model]
        self._template = subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env=clean_env())
        self.holds = json.loads(self._template.stdout.readline())

    def start(self):
        print(file=self._template.stdin, flush=True)
        self._pid, self.door = int(self._template.stdout.readline()), Client(f"unix:{self._socket}")

        def answers():
            with contextlib.suppress(httpx.TransportError):
                return self.door.status()

        until(answers, "the door answers")

    def kill(self):
        if self._pid:
            self.door.http.close()
            os.kill(self._pid, signal.SIGKILL)
            until(lambda: not is_alive(self._pid), "the instance has gone")
            self._pid = None

    def close(self):
        self.kill()
        self._template.communicate()


@pytest.fixture(params=PROTOCOLS)
def forks(request, runs, provider):
    with contextlib.closing(Forks(runs, request.param)) as forks:
        yield forks


def play(chance, number, forks, provider, poisons):
    """Run one turn that goes badly."""
    id, content = f"r{number}", f"turn {number}"
    notes = (call("note", text=f"{number}.{index}") for index in range(9))
    kind = chance.choice(["faults", "poisoned input", "poisoned result", "abort", "kill"])
    print(number, kind)
    if kind == "poisoned input":
        poisons[content := f"poison<{number}>"] = chance.choice(LASTING_FAULTS)
    elif kind == "poisoned result":
        poisons[f"poison<{number}>"] = chance.choice(LASTING_FAULTS)
        provider.scripts = ["think " + call("note", text=f"poison<{number}>"[::-1])]
    else:
        options = (
            [next(notes), f"think {next(notes)}\n{next(notes)}", *chance.sample(FAULTS, 2), chance.choice(ODD_REPLIES)]
            for _ in range(chance.randint(1, 3))
        )
        provider.scripts = [*map(chance.choice, options)]
    print(" ", ascii(provider.scripts), poisons.get(f"poison<{number}>"))
    if chance.random() < 0.2:
        content = [text(content), image()]
    if kind in ("abort", "kill"):
        provider.scripts += chance.choice([["hang"], ["think hang"], ["pings"], []])
        left = chance.randint(0, len(provider.scripts))  # It is stopped wherever it is by then.
        forks.door.submit(id, content)
        until(
            lambda: len(provider.scripts) <= left or forks.door.request(id)["turn"]["state"] in ("done", "failed"),
            "it is under way",
        )
        if kind == "abort":
            forks.door.post("/abort")
        else:
            forks.kill()
            provider.scripts = []
            forks.start()
    reply = forks.door.turn(id, content)
    if reply["turn"]["state"] == "done":
        assert reply["answer"]["text"].strip() and not reply["answer"]["text"].startswith("half an")
    else:
        turn = forks.door.request(id)["turn"]
        assert turn["state"] == "aborted" or (turn["state"] == "failed" and turn["reason"] != "error"), turn


def test_after_any_faults_aborts_and_kills_a_plain_turn_succeeds(forks, provider, runs, request):
    """It also shows that `warm()` leaves nothing behind, and nothing of the SDKs for a child to import."""
    assert forks.holds == {"threads": 1, "opened": []} and not provider.requests
    forks.start()
    late = json.loads(forks.door.turn("first", call("imported"))["answer"]["text"].removeprefix("got: "))
    assert not [name for name in late if name.startswith(("openai", "anthropic", "pydantic", "genai"))]

    poisons = {}
    provider.judge = lambda each: next((fault for word, fault in poisons.items() if word in str(each.body)), None)
    chance = random.Random(seed := f"{request.node.name} {os.environ.get('PIDD_SOAK_SEED', '')}")
    print("seed", seed)
    for number in range(25):
        play(chance, number, forks, provider, poisons)
        provider.scripts = []
        reply = forks.door.turn(f"plain{number}", f"hello {number}")
        assert reply["turn"]["state"] == "done", forks.door.request(f"plain{number}")["turn"]
        assert reply["answer"]["text"] == f"got: hello {number}"
    assert {each.refused for each in provider.requests} <= {None, *poisons.values()}, "a request broke the protocol"
    assert len(written := runs.notes("run")) == len(set(written)), "an effect ran twice"
