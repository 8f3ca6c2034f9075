"""The value that an instance is made from."""

from __future__ import annotations

from typing import NamedTuple

from pidd_serve.options import Options


class RunSpec(NamedTuple):
    """Plain data, so that it can be sent to another process."""

    dir: str
    options: Options
    tokens: tuple[str, ...] = ()  # Whoever serves the door checks these. The instance keeps them from its children.
    address: str | None = None  # Where clients reach the run, for its record.
    tokenless: bool = False  # It has a door, and that asks for no token.
    rehearse: bool = False  # For tests: replay each turn after every verb, and hold it at the first difference.
