"""Doors that drive `scripted_agent.py`. Most run in this process, so that the SDK is loaded once."""

import json
import sys
from pathlib import Path

import pytest

from pidd_serve import App, Lanes, Turns
from pidd_serve.harnesses.acp.agent import AcpAgent
from tests.harnesses.support import served
from tests.support import HANG_S


@pytest.fixture
def bound(monkeypatch):
    """Sets one of the harness's time bounds. Until a test does, none can be missed on a busy machine."""

    def bound(name, seconds):
        monkeypatch.setattr(f"pidd_serve.harnesses.acp.{name}", seconds)

    for name in ("connection.CANCEL_WAIT_S", "connection.EXIT_WAIT_S", "prompt._PENDING_QUIET_S"):
        bound(name, HANG_S / 2)
    monkeypatch.setattr("pidd_serve.harnesses.child.LEAVE_WAIT_S", HANG_S / 2)
    return bound


def argv(runs, *can):
    return [sys.executable, "-IS", str(Path(__file__).with_name("scripted_agent.py")), str(runs.root), *can]


def agent(runs, *can, approve=True, **options):
    turns = Turns(AcpAgent(argv(runs, *can), approve=approve), replay=True, lanes=Lanes(failure_delay=(0, 0)))
    options.setdefault("sandbox", "off")  # The scripted agent keeps its notes beside the run.
    return served(runs, App(turns), **options)


def script(*steps):
    return json.dumps(steps)


def received(runs, method):
    messages = map(json.loads, runs.notes("agent"))
    return [message["params"] for message in messages if message.get("method") == method]
