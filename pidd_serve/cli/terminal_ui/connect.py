"""The flags that find a door, and the client that they make."""

from __future__ import annotations

import argparse
import asyncio
import os
import re
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Final, TypeVar, cast

from pidd_serve.cli.flags import Flag, add_flags, seconds, settings
from pidd_serve.cli.terminal_ui.commands import Commands
from pidd_serve.errors import PiddError, UnauthorizedError, UsageError
from pidd_serve.run.root import Root

if TYPE_CHECKING:
    from pidd_serve.client import DoorClient
    from pidd_serve.client.base import Client

T = TypeVar("T")
C = TypeVar("C", bound="Client")

_FLAGS: Final = (
    Flag("--token-file", "FILE", "send the token in this file (a served DIR knows its own)"),
    Flag("--retry-for", "SECONDS", "how long to keep trying while the door is away (60; 2 at the start)", seconds),
)
# A person is watching, and a door that is not there at the start is most likely a wrong address.
_CONNECT_FOR_S: Final = 2.0


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help="a run's URL, unix:PATH, or directory")
    add_connection_flags(parser)


def add_connection_flags(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "connection", _FLAGS)


def is_address(target: str) -> bool:
    """Whether it names a server, and not a directory."""
    return not os.path.isdir(target) and bool(re.match(r"\s*(\w+://|unix:|([\w.-]+|\[[\w:.]+\]):\d+(/|\s*$))", target))


def refuse_root(target: str) -> None:
    if target and Root(os.path.expanduser(target)).exists():
        raise UsageError(f"{target} is a host's directory. Name one of its runs: {os.path.join(target, 'runs/NAME')}.")


def connect(args: argparse.Namespace, on_retry: Callable[[PiddError], object] | None = None) -> DoorClient:
    refuse_root(args.target)
    options = client_options(args)
    from pidd_serve.client import DoorClient

    return DoorClient(args.target, on_retry=on_retry, **options)


def client_options(args: argparse.Namespace) -> dict[str, Any]:
    """A client's keywords. Call it before the client is imported."""
    # httpx loads its own command line if click and rich are installed, which doubles the time that it takes.
    cast(Any, sys.modules).setdefault("httpx._main", None)
    given = settings(args, _FLAGS)
    return {"connect_for": given.get("retry_for", _CONNECT_FOR_S), **given}


def run_with(client: C, work: Callable[[C], Awaitable[T]]) -> T:
    """Use a client for one piece of work, and close it."""

    async def run() -> T:
        async with client:
            return await work(client)

    try:
        return asyncio.run(run())
    except UnauthorizedError as error:
        raise reworded(error) from None


def commands_for(args: argparse.Namespace) -> Commands:
    return Commands(args.target, settings(args, _FLAGS).get("token_file"))


def reworded(error: UnauthorizedError) -> UnauthorizedError:
    """The door's remedy is a header, which is of no use here."""
    return UnauthorizedError(f"{error.message.partition('. ')[0]}. Name the file that holds it with --token-file.")
