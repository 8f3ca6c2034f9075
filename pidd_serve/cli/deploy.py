"""`pidd-serve deploy`."""

from __future__ import annotations

import argparse
import asyncio
import os
import sys
from typing import Final

from pidd_serve.cli.flags import Flag, add_flags, settings
from pidd_serve.cli.terminal_ui.connect import reworded
from pidd_serve.client import HostClient
from pidd_serve.errors import DeployFailedError, UnauthorizedError, UsageError
from pidd_serve.protocol.wire import Json
from pidd_serve.run.root import Root
from pidd_serve.util.terminal import printable

EXAMPLES: Final = """\
  pidd-serve deploy data
  pidd-serve deploy http://127.0.0.1:8700 --token-file token --force

The host loads the app as it is on its disk now. If that fails, or if the new code would hold a turn that is waiting,
the old code goes on serving and this exits 1. (Under --no-fork, new instances import what is on disk all the same.)
"""

_FLAGS: Final = (Flag("--token-file", "FILE", "send the root token in this file (a host's ROOT knows its own)"),)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help="a host's URL, unix:PATH, or its directory")
    parser.add_argument("--force", action="store_true", help="deploy even if waiting turns would be held")
    add_flags(parser, "connection", _FLAGS)


def main(args: argparse.Namespace) -> int:
    if os.path.isdir(dir := os.path.expanduser(args.target)) and not Root(dir).exists():
        raise UsageError(f"No host has served {dir}. Give the ROOT of `pidd-serve host`, or its URL.")
    try:
        reply = asyncio.run(_deploy(HostClient(args.target, retry_for=0, **settings(args, _FLAGS)), args.force))
    except UnauthorizedError as error:
        raise reworded(error) from None
    except DeployFailedError as error:
        print(f"pidd-serve: {printable(error.message)}", file=sys.stderr)  # A traceback keeps its lines.
        return error.exit_code
    print(f"deployed  checked={reply['checked']} drained={reply['drained']}")
    return 0


async def _deploy(host: HostClient, force: bool) -> Json:
    async with host:
        return await host.deploy(force=force)
