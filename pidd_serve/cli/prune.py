"""`pidd-serve prune`."""

from __future__ import annotations

import argparse
import asyncio
from typing import Final

from pidd_serve.cli.main import complain
from pidd_serve.cli.terminal_ui.connect import add_connection_flags, client_options, is_address
from pidd_serve.errors import HeldError, PiddError, UsageError
from pidd_serve.host.outside import missing_run, run_directories
from pidd_serve.options import age
from pidd_serve.run.layout import Layout
from pidd_serve.run.served import look_up
from pidd_serve.run.summary import size_bytes
from pidd_serve.run.upkeep import prune_parked
from pidd_serve.util.terminal import one_line

EXAMPLES: Final = """\
  pidd-serve prune runs/demo --before 30d
  pidd-serve prune data --before 12h

AGE is seconds, or a number with s, m, h or d. Turns that are open or can be resumed stay, with the history that they
read. A live run is pruned through its door, and goes on serving. If the command is cut, repeat it.
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dirs", metavar="DIR", nargs="+", help="a run's directory or URL, or a host's directory")
    parser.add_argument("--before", metavar="AGE", required=True, help="drop the entries that are older than this")
    add_connection_flags(parser)


def main(args: argparse.Namespace) -> int:
    try:
        age_s = age(args.before)
    except ValueError as error:
        raise UsageError(f"--before must be {error}, not {args.before!r}.") from None
    code = 0
    for dir in (each for given in args.dirs for each in run_directories(given)):
        try:
            outcome = asyncio.run(_through_door(dir, age_s, args) if is_address(dir) else _prune(dir, age_s, args))
            print(one_line(f"{dir}: pruned  {outcome}"), flush=True)
        except PiddError as error:  # One bad run must not keep the others from being pruned.
            code = max(code, complain(error))
    return code


async def _prune(dir: str, age_s: float, args: argparse.Namespace) -> str:
    layout = Layout(dir)
    if not layout.has_run():
        raise missing_run(dir)
    before = size_bytes(layout.store.parent)
    try:
        sweep = await prune_parked(layout, age_s)
        dropped = f"entries={sweep.entries} requests={sweep.requests}"
    except HeldError:
        if not ((served := look_up(dir)).alive and served.address):
            raise
        dropped = await _through_door(dir, age_s, args)
    after = size_bytes(layout.store.parent)
    return f"{dropped} freed={max(before - after, 0)} bytes={after}"


async def _through_door(target: str, age_s: float, args: argparse.Namespace) -> str:
    options = client_options(args)
    from pidd_serve.client import DoorClient

    async with DoorClient(target, **options) as door:
        reply = await door.prune(age_s)
    return f"entries={reply['entries']} requests={reply['requests']}"
