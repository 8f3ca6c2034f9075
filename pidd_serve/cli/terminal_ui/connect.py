"""The flags that find a door, and the client that they make."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final, cast

from pidd_serve.cli.flags import Flag, add_flags, seconds, settings
from pidd_serve.errors import PiddError, UnauthorizedError

if TYPE_CHECKING:
    from pidd_serve.client import DoorClient

_FLAGS: Final = (
    Flag("--token-file", "FILE", "send the token in this file (a served DIR knows its own)"),
    Flag("--retry-for", "SECONDS", "how long to keep trying while the door is away (60; 2 at the start)", seconds),
)
# A person is watching, and a door that is not there at the start is most likely a wrong address.
_CONNECT_FOR_S: Final = 2.0


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help="a URL, unix:PATH, or a served directory")
    add_flags(parser, "connection", _FLAGS)


def connect(args: argparse.Namespace, on_retry: Callable[[PiddError], object]) -> DoorClient:
    # httpx loads its own command line if click and rich are installed, which doubles the time that it takes.
    cast(Any, sys.modules).setdefault("httpx._main", None)
    from pidd_serve.client import DoorClient

    given = settings(args, _FLAGS)
    return DoorClient(args.target, connect_for=given.get("retry_for", _CONNECT_FOR_S), on_retry=on_retry, **given)


def reworded(error: UnauthorizedError) -> UnauthorizedError:
    """The door's remedy is a header, which is of no use here."""
    return UnauthorizedError(f"{error.message.partition('. ')[0]}. Name the file that holds it with --token-file.")
