"""`pidd-serve abort`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Final

from pidd_serve.cli.terminal_ui.connect import add_target, connect, run_with
from pidd_serve.protocol.codec import encode
from pidd_serve.protocol.wire import Json

if TYPE_CHECKING:
    from pidd_serve.client import DoorClient

EXAMPLES: Final = """\
  pidd-serve abort runs/demo                  # stop the running turn, and withdraw the queue
  pidd-serve abort data/runs/ada invoice-7    # only this turn

A held or failed turn that is named is dismissed: it ends as aborted, and can no longer be resumed.
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument("id", metavar="ID", nargs="?", help="the turn's requestId (all open turns)")
    parser.add_argument("--json", action="store_true", help="print the door's reply, as one line")


def main(args: argparse.Namespace) -> int:
    reply = run_with(connect(args), lambda door: _abort(door, args.id))
    said = "aborted" if reply["result"] == "aborted" else "idle: there was nothing to abort"
    print(encode(reply) if args.json else said)
    return 0


async def _abort(door: DoorClient, request_id: str | None) -> Json:
    reply = await door.abort(request_id)
    if request_id is not None and reply["result"] == "idle":
        await door.request(request_id)  # It raises for a mistyped id, which must not pass for a turn that has ended.
    return reply
