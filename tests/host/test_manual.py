"""The examples, and the recipes in the manual."""

import re
import subprocess
import sys

import pytest

from tests.support import HANG_S
from tests.support.tools import ROOT, need

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["park_and_wake.py", "local_place.py"])
def test_the_example_passes_its_own_checks(name):
    subprocess.run([sys.executable, ROOT / "examples" / name], check=True, timeout=HANG_S)


@pytest.mark.real
def test_a_backup_of_a_live_run_can_be_served(runs):
    need("sqlite3")
    recipe = re.search(r"## Backups.*?```sh\n.*?\n(.*?)```", (ROOT / "docs/operations.md").read_text(), re.S)[1]
    live = runs.start()
    before = live.turn("before")["answer"]
    (runs.dir / "work/notes").write_text("kept")
    backup = runs.root / "backup"
    subprocess.run(["sh", "-ec", f"run={runs.dir} copy={backup}\n{recipe}"], check=True)
    live.turn("after")

    restored = runs.start(dir=backup)
    assert restored.request("before")["answer"] == before
    assert restored.http.get("/request?id=after").status_code == 404
    assert restored.turn("new")["generation"] == 2
    assert (backup / "work/notes").read_text() == "kept"
