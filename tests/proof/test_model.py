"""The model in spec/, searched in full by spin, and each of its built-in bugs."""

import re
import shutil
import subprocess

import pytest

from tests.support.tools import ROOT, need

pytestmark = [pytest.mark.proof, pytest.mark.timeout(1200)]

MODEL = ROOT / "spec" / "door.pml"
ENDLESS = "acceptance cycle"  # A run in which a turn never ends.
BUGS = {
    "ACK_BEFORE_SYNC": "never_erased",
    "ERASE_A_LEFTOVER": "never_erased",
    "DISPATCH_BEFORE_COMMIT": "admitted_first",
    "REDISPATCH_UNKNOWN": "dispatched_once",
    "ACT_BEFORE_INTENT": "intent_first",
    "REPLAY_A_CUT_EFFECT": "effect_once",
    "IGNORE_THE_FENCE": "one_writer",
    "CONTINUE_TWICE": "one_continuation",
    "DEPLOY_IS_A_FAILURE": "separate_budgets",
    "SKIP_THE_QUEUE": "one_at_a_time",
    "LATE_RESULT_WINS": "an_end_stands",
    "SKIP_THE_DIGEST": "same_replay",
    "ANSWER_PAST_AN_EFFECT": "same_replay",
    "NO_RECOVERY": ENDLESS,
    "NO_WAKE_FOR_A_WAIT": ENDLESS,
}


def search(dir, *defines, optimise="-O0"):
    def run(*command):
        result = subprocess.run(command, cwd=dir, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    shutil.copy(MODEL, dir)
    run(need("spin"), *(f"-D{name}" for name in defines), "-a", MODEL.name)
    run(need("gcc"), optimise, "-w", "-DMEMLIM=2048", "-o", "pan", "pan.c")
    return run("./pan", "-a", "-m10000")


def test_the_model_keeps_every_rule_in_every_state(tmp_path, count):
    output = search(tmp_path, optimise="-O1")
    assert "errors: 0" in output and "not completed" not in output and "too small" not in output, output
    # A rule that holds because its code is never reached would prove nothing. An instance itself never ends.
    unreached = re.findall(r'door\.pml:\d+, state \d+, "(.*)"', output)
    assert set(unreached) <= {"-end-"}, output
    count("model: states", int(float(re.search(r"(\S+) states, stored", output)[1])))


@pytest.mark.parametrize("bug", BUGS)
def test_a_broken_model_is_caught(bug, tmp_path, count):
    assert re.search(rf"pan:1: (assertion violated )?{BUGS[bug]}", output := search(tmp_path, bug)), output
    count("model: broken variants caught")


def test_every_bug_in_the_model_is_tried():
    assert set(re.findall(r"(?:ifn?def |defined\()(\w+)", MODEL.read_text())) - {"FAULTS"} == BUGS.keys()
