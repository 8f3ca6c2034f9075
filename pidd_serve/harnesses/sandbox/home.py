"""The links in `home/`, by which a confined child finds an allowed path of the user's home where it expects it."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Final

from pidd_serve.options import StrPath

# Lists the links that we made. It is in `home/`, so that it goes along into a copy.
_RECORD: Final = ".pidd-serve-links"
_MAX_RECORD_BYTES: Final = 1 << 20
_DIRECTORY: Final = os.O_RDONLY | os.O_DIRECTORY


def link_allowed(home: Path, allowed: Iterable[StrPath]) -> None:
    """Link to each allowed path that is in the user's home, and remove the links to those that no longer are."""
    wanted = _places(allowed)
    recorded = _recorded(home)
    for place in recorded - wanted.keys():
        with contextlib.suppress(OSError), _parent_of(home, place, make=False) as (directory, name):
            os.readlink(name, dir_fd=directory)  # Raises for anything else, which the child has put there since.
            os.unlink(name, dir_fd=directory)
    if recorded != wanted.keys():
        with _parent_of(home, _RECORD, make=False) as (directory, name), contextlib.suppress(FileNotFoundError):
            try:
                os.unlink(name, dir_fd=directory)
            except IsADirectoryError:
                _set_aside(directory, name)
        with open(home / _RECORD, "x") as file:
            json.dump(sorted(wanted), file)
    for place, target in wanted.items():
        with _parent_of(home, place, make=True) as (directory, name):
            with contextlib.suppress(OSError):
                if os.readlink(name, dir_fd=directory) == target:
                    continue
            _set_aside(directory, name)
            os.symlink(target, name, dir_fd=directory)


def _places(allowed: Iterable[StrPath]) -> dict[str, str]:
    """Each link's place in `home/`, and its target. A path beneath another is reached through that one's link."""
    user_home = Path(os.path.expanduser("~"))
    found = {
        path.relative_to(home): str(path)
        for home in (user_home, user_home.resolve())
        for path in map(Path, allowed)
        if home in path.parents
    }
    return {str(place): target for place, target in found.items() if not found.keys() & set(place.parents)}


def _recorded(home: Path) -> set[str]:
    """A child can change the record, so it is trusted with nothing but the removal of links inside `home/`."""
    try:
        with open(os.open(home / _RECORD, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            places = [Path(each) for each in json.loads(file.read(_MAX_RECORD_BYTES))]
    except (OSError, ValueError, TypeError, RecursionError):
        return set()
    return {str(place) for place in places if place.parts and not {"/", ".."} & set(place.parts)}


@contextlib.contextmanager
def _parent_of(home: Path, place: str, *, make: bool) -> Iterator[tuple[int, str]]:
    """A descriptor of the directory that holds `place`, and its name there. No link is followed on the way."""
    *parents, name = Path(place).parts
    with contextlib.ExitStack() as opened:
        directory = os.open(home, _DIRECTORY)
        opened.callback(os.close, directory)
        for parent in parents:
            try:
                directory = os.open(parent, _DIRECTORY | os.O_NOFOLLOW, dir_fd=directory)
            except OSError:
                if not make:
                    raise
                _set_aside(directory, parent)
                os.mkdir(parent, dir_fd=directory)
                directory = os.open(parent, _DIRECTORY | os.O_NOFOLLOW, dir_fd=directory)
            opened.callback(os.close, directory)
        yield directory, name


def _set_aside(directory: int, name: str) -> None:
    """An agent that ran before its login was allowed has usually made a directory of its own in that place."""
    with contextlib.suppress(FileNotFoundError):
        os.rename(name, f"{name}.replaced-{os.urandom(4).hex()}", src_dir_fd=directory, dst_dir_fd=directory)
