"""Which files a host pins as the app's own."""

import json
import sysconfig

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
