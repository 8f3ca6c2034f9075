"""`pidd-serve resume`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Final

from pidd_serve.cli.terminal_ui.connect import add_connection_flags, client_options, connect, run_with
from pidd_serve.errors import NotFoundError, PiddError, UnauthorizedError, UsageError
from pidd_serve.limits import MAX_HELD_SHOWN
from pidd_serve.protocol.codec import encode
from pidd_serve.protocol.wire import Json
from pidd_serve.run.root import Root
from pidd_serve.util.terminal import one_line

if TYPE_CHECKING:
    from pidd_serve.client import DoorClient, HostClient

EXAMPLES: Final = """\
  pidd-serve resume runs/demo invoice-7
  pidd-serve resume data/runs/ada invoice-7 --accept
  pidd-serve resume data --reason restored     # every turn of a host, or of a run, that is held for that reason

It returns when the turn is queued. With --reason it goes on past a turn that it cannot resume, and then exits 1.
"""

_ENTRIES_PER_PAGE: Final = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", metavar="TARGET", help="a run's URL, unix:PATH or directory; or with --reason a host's"
    )
    parser.add_argument("id", metavar="ID", nargs="?", help="the requestId of a held or failed turn")
    parser.add_argument("--reason", help="resume every turn that is held for this, such as restored")
    parser.add_argument("--accept", action="store_true", help="go on past the difference that held the turn")
    parser.add_argument("--json", action="store_true", help="print the door's replies, one a line")
    add_connection_flags(parser)


def main(args: argparse.Namespace) -> int:
    if (args.id is None) == (args.reason is None):
        raise UsageError("Give either a turn's ID or --reason REASON. See `pidd-serve resume --help`.")
    if args.id is not None:
        _tell(run_with(connect(args), lambda door: door.resume(args.id, accept=args.accept)), args)
        return 0
    options = client_options(args)
    from pidd_serve.client import HostClient

    return run_with(HostClient(args.target, **options), lambda host: _resume_all(host, args))


async def _resume_all(host: HostClient, args: argparse.Namespace) -> int:
    resumed = failed = 0
    others: set[str] = set()

    def complain(what: str, error: PiddError) -> None:
        nonlocal failed
        if isinstance(error, UnauthorizedError):
            raise error
        failed += 1
        print(f"pidd-serve: {one_line(f'{what}: {error.message}')}", file=sys.stderr)

    async for name, door in _runs(host, args):
        try:
            held = await _held_turns(door)
        except PiddError as error:
            complain(name, error)
            continue
        others.update(held.values())
        for request_id in (id for id, reason in held.items() if reason == args.reason):
            try:
                _tell(await door.resume(request_id, accept=args.accept), args)
                resumed += 1
            except PiddError as error:
                complain(f"{name} {request_id}", error)
    if not (resumed or failed):
        hint = f" Some are held for {', '.join(sorted(others))}." if others else ""
        print(f"pidd-serve: {one_line(f'No turn is held for {args.reason}.{hint}')}", file=sys.stderr)
    return 1 if failed else 0


async def _runs(host: HostClient, args: argparse.Namespace) -> AsyncIterator[tuple[str, DoorClient]]:
    """A host's runs that have a held turn, or the one run that the target names."""
    if await _is_host(host, os.path.expanduser(args.target)):
        async for run in host.iter_runs(state="held"):
            yield run["name"], host.run(run["name"])
    else:
        async with connect(args) as door:
            yield args.target, door


async def _is_host(host: HostClient, target: str) -> bool:
    if os.path.isdir(target):
        return Root(target).exists()
    try:
        await host.runs(limit=1)
    except NotFoundError:
        return False
    return True


async def _held_turns(door: DoorClient) -> dict[str, str]:
    """The reason of each, oldest first."""
    status = await door.status()
    if len(status.get("held", ())) < MAX_HELD_SHOWN:
        return {turn["requestId"]: turn.get("reason", "") for turn in status.get("held", ())}
    # The status lists only the newest.
    held: dict[str, str] = {}
    after = 0
    while entries := await door.entries(after=after, limit=_ENTRIES_PER_PAGE):
        after = entries[-1]["id"]
        for turn in (entry["data"] for entry in entries if entry["kind"] == "door.turn"):
            if turn["state"] == "held":
                held[turn["requestId"]] = turn.get("reason", "")
            else:
                held.pop(turn["requestId"], None)
    return held


def _tell(reply: Json, args: argparse.Namespace) -> None:
    said = f"{reply['run']}: {reply['requestId']} is {reply['turn']['state']}"
    print(encode(reply) if args.json else one_line(said), flush=True)
