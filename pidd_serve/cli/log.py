"""`pidd-serve log`."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Final

from pidd_serve.cli.journal_text import JournalText
from pidd_serve.cli.terminal_ui.connect import (
    add_connection_flags,
    commands_for,
    connect,
    is_address,
    refuse_root,
    reworded,
)
from pidd_serve.errors import UnauthorizedError
from pidd_serve.host.outside import missing_run
from pidd_serve.protocol.codec import decode, describe, encode
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from pidd_serve.store.reads import Reads
from pidd_serve.store.schema import damaged

EXAMPLES: Final = """\
  pidd-serve log runs/demo
  pidd-serve log runs/demo --follow
  pidd-serve log http://127.0.0.1:8700/runs/ada --token-file token
  pidd-serve log runs/demo --json | jq 'select(.kind == "door.turn")'
"""

_FOLLOW_INTERVAL_S: Final = 0.1
# Each read is short, so that a slow pager never keeps the store's log from being folded in.
_PAGES_PER_READ: Final = 8


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help="a run's directory, URL or unix:PATH")
    parser.add_argument("--json", action="store_true", help="print one entry a line")
    parser.add_argument("--follow", "-f", action="store_true", help="keep printing new entries, until Ctrl-C")
    add_connection_flags(parser)


def main(args: argparse.Namespace) -> int:
    try:
        if is_address(args.target):
            asyncio.run(_print_stream(args))
        else:
            _print_store(args)
    except UnauthorizedError as error:
        raise reworded(error) from None
    except KeyboardInterrupt:
        if not args.follow:
            raise
    return 0


async def _print_stream(args: argparse.Namespace) -> None:
    """It reads `/events`, since under a host that wakes nothing and `/entries` does."""
    async with connect(args) as door, contextlib.aclosing(door.events()) as events:
        story = JournalText(commands_for(args))
        async for event in events:
            entries = event.get("entries") or ([event["entry"]] if "entry" in event else [])
            sys.stdout.writelines(f"{encode(entry)}\n" if args.json else story.tell(entry) for entry in entries)
            sys.stdout.flush()
            if not args.follow:
                return


def _print_store(args: argparse.Namespace) -> None:
    refuse_root(args.target)
    layout, story = Layout(args.target), JournalText(commands_for(args))
    for entries, upto in _batches(layout, follow=args.follow):
        if args.json:
            sys.stdout.buffer.write(b"\n".join([*entries, b""]))
        else:
            sys.stdout.writelines(_told(story, entries, layout))
            sys.stdout.write(story.gap_upto(upto))
        sys.stdout.flush()


def _told(story: JournalText, entries: list[bytes], layout: Layout) -> Iterator[str]:
    try:
        yield from map(story.tell, map(decode, entries))
    except (ValueError, LookupError, TypeError) as error:
        raise damaged(layout.store, f"an entry cannot be read: {describe(error)}") from None


def _batches(layout: Layout, *, follow: bool) -> Iterator[tuple[list[bytes], int]]:
    """Entries, and the id that they reach."""
    seen, end = 0, None

    def read(reads: Reads) -> tuple[list[bytes], int, int]:
        entries: list[bytes] = []
        last, newest = seen, reads.newest_id() if end is None else end
        for _ in range(_PAGES_PER_READ):
            page, last = reads.page(last, newest)
            entries += page
        return entries, last, newest

    while seen != end:
        found = read_store(layout, read)
        if found is None:
            raise missing_run(str(layout.dir))
        before, (entries, seen, newest) = seen, found
        end = None if follow else newest
        if seen > before:
            yield entries, seen
        elif follow:
            time.sleep(_FOLLOW_INTERVAL_S)
