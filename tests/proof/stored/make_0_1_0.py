"""Has release 0.1.0 store a run in each situation of `situations.py`, and a model's conversations.

Run `python -m tests.proof.stored.make_0_1_0 CHECKOUT` with a checkout of that release. It only adds missing runs.
"""

import contextlib
import functools
import sys
import tempfile
from pathlib import Path

import httpx

from pidd_serve.run.layout import Layout
from tests.model.given import ANTHROPIC, KEY, bash, call
from tests.model.scripted import Scripted
from tests.proof.stored.make import HERE, dump
from tests.support import Runs, until

TOKEN = "a-token-of-enough-length"
MODEL = "--model", ANTHROPIC, "--tools", "files,bash,ask"
APPROVAL = "think " + "\n".join((call("write", path="a.txt", content="a"), bash("echo approved")))


def app(name="app"):
    return "--app", f"{HERE / 'situations.py'}:{name}"


def until_asked(door, question):
    return until(lambda: [ask for ask in door.status()["asks"] if ask["question"] == question], question)[0]


def die_of(door, text, request_id="r"):
    with contextlib.suppress(httpx.TransportError):
        door.submit(request_id, text)
    door.wait()


def stop_at(state, text, start):
    door = start(*app())
    door.submit("r", text)
    door.until_state("r", state)
    return door


def ask_again(text, start):
    if text == "catch a cut":
        die_of(start(*app()), text)
    door = start(*app())
    door.submit("r", text)
    if text == "ask wins":
        door.post("/answer", id=door.until_ask()["id"], answer="yes")
    until_asked(door, "Go on?")
    door.until_state("r", "waiting")


def queue(start):
    door = stop_at("waiting", "ask", start)
    door.submit("q1", "first")
    door.submit("q2", "second")
    door.submit("s", "steer", whenBusy="steer")


def held(start):
    die_of(start(*app()), "cut effect")
    start(*app()).until_state("r", "held")


def plain(start):
    door = start(*app("plain"))
    door.turn("done", "hello")
    door.submit("working", "work")
    die_of(door, "die", "dispatched")


def conversation(start):
    door = start(*MODEL, "--approve", "never")
    door.turn("r1", "think hello")
    door.turn("r2", bash("echo hi"))


def model_waits(script, start):
    door = start(*MODEL)
    door.turn("r1", "hello")
    door.submit("r", script)
    door.until_ask()
    door.until_state("r", "waiting")


PLAYS = {
    "asking": functools.partial(stop_at, "waiting", "ask"),
    "asking-inside-a-step": functools.partial(stop_at, "waiting", "ask inside"),
    "asleep": functools.partial(stop_at, "waiting", "sleep"),
    "retrying": functools.partial(stop_at, "waiting", "retry"),
    "failed": functools.partial(stop_at, "failed", "fail"),
    "crashed-in-a-step": lambda start: die_of(start(*app()), "cut step"),
    "crashed-in-an-effect": lambda start: die_of(start(*app()), "cut effect"),
    "ask-won": functools.partial(ask_again, "ask wins"),
    "sleep-won": functools.partial(ask_again, "sleep wins"),
    "timed-out": functools.partial(ask_again, "time out"),
    "caught-a-cut": functools.partial(ask_again, "catch a cut"),
    "side-by-side": functools.partial(ask_again, "side by side"),
    "queue": queue,
    "held": held,
    "wake": lambda start: start(*app("waking")),
    "plain-hook": plain,
    "model-conversation": conversation,
    "model-approval": functools.partial(model_waits, APPROVAL),
    "model-question": functools.partial(model_waits, call("ask_user", question="Which?")),
}


def store(play, path, checkout, provider):
    env = {"STORING_RUNS": "1", "ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": KEY, "no_proxy": "127.0.0.1"}
    with tempfile.TemporaryDirectory() as root, contextlib.closing(Runs(root)) as runs:
        (token := runs.root / "token").touch(0o600)
        token.write_text(TOKEN)
        play(functools.partial(runs.start, "--token-file", token, token=TOKEN, env=env, cwd=checkout))
        runs.instances[-1].stop()
        lines = list(dump(Layout(runs.dir).store))
        assert "PRAGMA user_version = 1;" in lines, f"{checkout} is not release 0.1.0"
        path.write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    with Scripted() as provider:
        for name, play in PLAYS.items():
            if not (path := HERE / "0.1.0" / f"{name}.sql").exists():
                store(play, path, Path(sys.argv[1]), provider)
