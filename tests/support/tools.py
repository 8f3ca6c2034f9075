"""Programs beyond Python, which only the tests marked `real` or `proof` may need."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Downloads and builds that outlive a test run.
CACHE = Path(os.environ.get("PIDD_TEST_CACHE") or ROOT / ".cache")
AXE = CACHE.absolute() / "axe" / "node_modules" / "axe-core" / "axe.min.js"
OPENCODE = CACHE.absolute() / "opencode" / "node_modules" / ".bin" / "opencode"


def missing(what):
    """Skip the test, or in CI fail it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need(program):
    return shutil.which(program) or missing(program)
