"""Each fault, at each point of `prune` and of `redact`. Nothing may be lost, and a repeat must finish the work."""

import asyncio
import contextlib
import signal
import subprocess
import sys

import httpx
import pytest

from pidd_serve.testing import TestRun
from tests.proof.test_sweep import each_mode, faults  # noqa: F401
from tests.retention.support import app, assert_sound, command, entries, mend, store_bytes
from tests.support import HANG_S, Runs
from tests.support.files import adopt
from tests.support.instances import COMMAND, clean_env
from tests.support.tools import ROOT

pytestmark = [pytest.mark.proof, pytest.mark.timeout(600)]

KEY = "sk-live-4f9QZ71"
# The command, with slices so small that a prune takes several commits.
IN_SLICES = (
    sys.executable,
    "-c",
    "import sys; from pidd_serve import limits; limits.READERS_WAIT_S = 0;"
    "limits.PARKED_PRUNE_SLICE = limits.LIVE_PRUNE_SLICE = 12, 10**6; limits.SHRINK_SLICE_PAGES = 16;"
    "from pidd_serve.cli.main import main; sys.exit(main(sys.argv[4:]))",
)
FIRST = {"r1": f"{KEY} " * 2000, "r2": "tools", "r3": "read me", "reader": "recall 3", "r4": KEY, "asking": "ask"}


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    async def make():
        async with TestRun(app, root / "run", replay=False) as run:
            await run.signal("paid", 5)
            for id, text in FIRST.items():
                await run.turn(text, id)

    (root := tmp_path_factory.mktemp("upkeep")).joinpath("text").write_text(KEY)
    asyncio.run(make())
    return root


async def go_on(dir):
    async with TestRun(app, dir, replay=False) as run:
        for id, text in FIRST.items():
            await run.submit(text, id)
        assert len((await run.status())["asks"]) == 1 and (await run.status())["queued"] == 0
        assert (await run.answer("yes"))["text"] == "yes"
        mend(dir)
        assert "read me" in (await run.resume("reader"))["text"]
        assert (await run.turn("receive paid"))["text"] == "5"


@each_mode
@pytest.mark.parametrize("name", ["prune", "redact"])
def test_a_fault_loses_nothing_and_a_repeat_finishes(faults, state, name, mode):  # noqa: F811
    results = []
    for fault in faults(state):
        adopt(dir := fault.root / "run")
        words = [name, dir, *(("--before", "0") if name == "prune" else ("--text-file", fault.root / "text"))]
        options = {"env": clean_env(fault.env), "capture_output": True, "text": True, "timeout": HANG_S}
        cut = subprocess.run([*IN_SLICES, *COMMAND, *words], **options)
        if fault.lines() and mode.startswith("kill"):
            assert cut.returncode == -signal.SIGKILL
        assert "Traceback" not in cut.stderr and "damaged" not in cut.stderr, cut.stderr
        assert_sound(dir)
        assert cut.returncode != 0 or name == "prune" or KEY.encode() not in store_bytes(dir)
        assert command(*words) == 0
        assert KEY.encode() not in store_bytes(dir)
        left = entries(dir)
        results.append([entry for entry in left if entry["kind"] != "door.redacted"])
        assert results[-1] == results[0] and (name == "prune" or left[-1]["kind"] == "door.redacted")
        asyncio.run(go_on(dir))
        assert_sound(dir)


@pytest.mark.parametrize("mode", ["kill-before", "kill-after"])
def test_a_kill_of_a_live_run_in_a_prune_loses_nothing_and_a_repeat_finishes(faults, state, mode):  # noqa: F811
    results = []
    for fault in faults(state):
        with contextlib.closing(Runs(fault.root)) as runs:
            door = runs.spawn("--app", f"{ROOT}/tests/retention/support.py:app", env=fault.env, wrapper=IN_SLICES)
            with contextlib.suppress(AssertionError, httpx.TransportError):
                door.ready().post("/prune", before=0)
            if fault.lines():
                assert door.wait() == -signal.SIGKILL
        assert_sound(runs.dir)
        assert command("prune", runs.dir, "--before", "0") == 0
        assert len(store_bytes(runs.dir)) < len(store_bytes(state / "run"))
        results.append(entries(runs.dir))
        assert results[-1] == results[0]
        asyncio.run(go_on(runs.dir))
        assert_sound(runs.dir)
