"""The flags that name a set of hosts, for `host` and `status`."""

from __future__ import annotations

import argparse
import re
from typing import Final

from pidd_serve.cli.flags import Flag, settings, words


def _urls(text: str) -> list[str]:
    """An empty place is refused, since it may be a variable that was not set, and would change every run's owner."""
    if not all(place.strip() for place in text.strip().removesuffix(",").split(",")):
        raise ValueError("one URL for each host, with commas between them")
    return words(text)


def _index(text: str) -> int:
    if not re.fullmatch("[0-9]{1,6}", text.strip()):
        raise ValueError("a whole number, 0 or more")
    return int(text)


PEER_FLAGS: Final = (
    Flag(
        "--peers",
        "URL,URL,...",
        "the address of every host in the set, this one included, in order",
        _urls,
        lambda text: [text],
    ),
    Flag("--index", "I", "this host's place in --peers, from 0", _index),
)


def peer_settings(args: argparse.Namespace) -> tuple[list[str] | None, int | None]:
    """The URLs and the index. `--peers` may be repeated, as `local_host` does with a list."""
    given = settings(args, PEER_FLAGS)
    return [url for urls in given.get("peers", ()) for url in urls] or None, given.get("index")
