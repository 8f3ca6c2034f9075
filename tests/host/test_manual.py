"""The examples, and the recipes in the manual."""

import re
import subprocess
import sys

import pytest

from tests.support import HANG_S, cli
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["park_and_wake.py", "local_place.py"])
def test_the_example_passes_its_own_checks(name):
    subprocess.run([sys.executable, ROOT / "examples" / name], check=True, timeout=HANG_S)


def test_a_backup_of_a_live_run_can_be_served(runs):
    recipe = re.search(r"## Back up.*?```sh\n(.*?)\n", (ROOT / "docs/backups.md").read_text(), re.S)[1]
    live = runs.start(dir=runs.root / "runs/demo")
    before = live.turn("before")["answer"]
    (runs.root / "runs/demo/work/notes").write_text("kept")
    _, *words = recipe.partition("#")[0].split()
    assert cli(*words, cwd=runs.root).returncode == 0
    backup = runs.root / words[-1]
    live.turn("after")

    restored = runs.start(dir=backup)
    assert restored.request("before")["answer"] == before
    assert restored.http.get("/request?id=after").status_code == 404
    assert restored.turn("new")["generation"] == 2
    assert (backup / "work/notes").read_text() == "kept"
