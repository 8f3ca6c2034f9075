"""Which files a host pins as the app's own."""

import json
import subprocess
import sys
import sysconfig

import pytest

from pidd_serve.process.hosted.sources import Sources


def test_the_packages_of_an_environment_that_is_layered_under_ours_are_libraries(tmp_path, monkeypatch):
    """As under `uv run --with`."""
    (packages := tmp_path / ".venv/lib/site-packages").mkdir(parents=True)
    for dir in (tmp_path, packages):
        monkeypatch.syspath_prepend(dir)
    sources = Sources("shop")
    assert not sources.is_own(f"{packages}/library/__init__.py")
    assert sources.is_own(f"{packages}/shop/app.py") and sources.is_own(f"{tmp_path}/helpers.py")


def test_the_standard_library_is_known_although_sysconfig_names_a_link_to_it(tmp_path, monkeypatch):
    """As with Homebrew's Python."""
    get_path = sysconfig.get_path
    (link := tmp_path / "link").symlink_to(get_path("stdlib"))
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(link) if name == "stdlib" else get_path(name))
    assert not Sources("shop").is_own(json.__file__)


# Pinning changes how the whole process imports, so it gets one of its own.
LIST_PINNED = """
from pidd_serve.process.hosted.sources import Sources
with (sources := Sources("shop")).pinned(None):
    import shop
print(*sources.files(), sep="\\n")
"""


@pytest.mark.parametrize(
    "statement",
    [
        "import bare.named.module",
        "from bare import (\n  other,  # the first (old)\n  named,\n)",
        "from os import path; from bare import named",
        "from bare \\\r\n  import other, \\\r\n  named",
        "# we import (lazily\n    from bare import named as it",
    ],
)
def test_below_a_directory_with_no_python_only_what_the_app_names_is_pinned(tmp_path, statement):
    for name in ("named", "data"):
        (tmp_path / "bare" / name).mkdir(parents=True)
        (tmp_path / "bare" / name / "module.py").touch()
    (tmp_path / "shop.py").write_text(f"def later(data):\n    {statement}\n")
    pinned = subprocess.check_output([sys.executable, "-c", LIST_PINNED], cwd=tmp_path, text=True).splitlines()
    assert f"{tmp_path}/bare/named/module.py" in pinned and f"{tmp_path}/bare/data/module.py" not in pinned
