"""`--acp` as a process, whose event loop and pipes are not those of a door in the test's own."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.harnesses.support import answer, start

pytestmark = pytest.mark.real


def test_a_turn_finishes_after_a_five_megabyte_line(runs):
    agent = [sys.executable, "-IS", str(Path(__file__).with_name("scripted_agent.py")), "."]
    door = start(runs, "--acp", shlex.join(agent))
    assert answer(door, "r1", json.dumps([["say", "x", 5_000_000]])) == "x" * 5_000_000
