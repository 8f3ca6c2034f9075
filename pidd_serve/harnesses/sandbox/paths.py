"""Questions about paths, which are plain strings here because a ruleset takes hundreds of them."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator
from typing import Final

_MAX_LINKS: Final = 40  # The kernel's own limit.


def is_within(path: str, directory: str) -> bool:
    """Whether `path` is `directory` or lies beneath it. Both are real paths."""
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def is_within_any(path: str, directories: Iterable[str]) -> bool:
    return any(is_within(path, directory) for directory in directories)


def ancestry(path: str) -> Iterator[str]:
    """A real path and each directory above it, short of the root."""
    while path != "/":
        yield path
        path = os.path.dirname(path)


def is_run(path: str) -> bool:
    return os.path.exists(f"{path}/store/run.sqlite") or os.path.exists(f"{path}/store/creating.json")


def real_path(path: str, writable: Collection[str]) -> str | None:
    """Where an absolute path leads, or None if the way there goes through one of the `writable` directories.

    A confined child can plant a link in those, and would so choose what the next child is allowed.
    """
    here, links = "/", 0
    ahead = path.split("/")[::-1]
    while ahead:
        name = ahead.pop()
        if name in ("", "."):
            continue
        if here in writable:
            return None
        step = os.path.dirname(here) if name == ".." else os.path.join(here, name)
        try:
            target = os.readlink(step)
        except OSError:
            here = step
            continue
        if (links := links + 1) > _MAX_LINKS:
            return None
        here = "/" if target.startswith("/") else here
        ahead += target.split("/")[::-1]
    return here


def entries(directory: str) -> list[os.DirEntry[str]]:
    """What a directory holds. Nothing, if it cannot be listed."""
    try:
        with os.scandir(directory) as found:
            return list(found)
    except OSError:
        return []
