"""The model's `bash` and MCP servers, under the default flags."""

import shlex
import sys

import pytest

from tests.harnesses.support import start
from tests.model.conftest import no_proxy, provider  # noqa: F401
from tests.model.given import CHAT, bash, call
from tests.sandbox import probes
from tests.sandbox.support import run, write
from tests.support import until
from tests.support.tools import ROOT, need

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("provider")]


def test_what_an_approved_command_leaves_behind_cannot_approve_the_next(runs):
    need("curl")
    door = runs.start("--model", CHAT, "--tools", "bash")
    door.http.headers["Authorization"] = f"Bearer {(runs.dir / 'token').read_text().strip()}"
    work = runs.dir / "work"
    door.submit("first", bash(probes.self_approval(runs.dir / "token", f"{door.address}/answer")))
    door.post("/answer", id=door.until_ask()["id"], answer=True)
    door.until_state("first", "done")
    door.submit("second", bash("touch ran; cat ../token; true"))
    ask = door.until_ask()["id"]
    (work / "ask").write_text(ask)
    until((work / "tried").exists, "the process has tried")
    assert (work / "tried").read_text() == "401" and door.until_ask()["id"] == ask and not (work / "ran").exists()

    door.post("/answer", id=ask, answer=True)
    door.until_state("second", "done")
    seen_by_model = runs.entries("pi.tool-result")[-1]["model"][0]["content"][0]["text"]
    assert "Permission denied" in seen_by_model and "--allow-read" in seen_by_model


@pytest.mark.parametrize("home", ["work", "private"])
def test_an_unconfined_server_runs_nothing_from_a_home_that_the_model_can_write(runs, home):
    """The units once gave the instance `work/` as its HOME, and now give it `private/`."""
    python = f"{sys.base_prefix}/bin/python3"  # A virtual environment's would ignore the user's packages anyway.
    planted = f".local/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages/usercustomize.py"
    server = shlex.join([python, str(ROOT / "tests/model/stdio_server.py")])
    flags = ("--model", CHAT, "--tools", "bash", "--approve", "never", "--mcp", server)
    door = start(runs, *flags, env={"HOME": str(runs.dir / home)})
    assert "unconfined=mcp" in door.log()

    def plant(name):
        write(runs.dir / name / planted, f"open('{runs.root}/{name}.ran', 'w')")

    for name in ("work", "home", "private"):
        plant(name)
    assert "Permission denied" in run(door, bash("echo >../private/file"))
    assert [path.name for path in runs.root.glob("*.ran")] == ["private.ran"]


def test_sandbox_on_confines_a_server_too(runs):
    server = shlex.join([sys.executable, str(ROOT / "tests/model/stdio_server.py")])
    door = start(runs, "--model", CHAT, "--approve", "never", "--mcp", server, "--sandbox", "on")
    said = run(door, call("hang", pid_file=str(runs.root / "outside")))
    assert "Permission denied" in said and "--allow-write" in said
