"""`pidd-serve log`."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator
from typing import Final

from pidd_serve.cli.journal_text import JournalText
from pidd_serve.protocol.codec import decode, describe
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import no_run, read_address, read_store
from pidd_serve.run.token import find_token_file
from pidd_serve.store.reads import Reads
from pidd_serve.store.schema import damaged

EXAMPLES: Final = """\
  pidd-serve log runs/demo
  pidd-serve log runs/demo --follow
  pidd-serve log runs/demo --json | jq 'select(.kind == "door.turn")'
"""

_FOLLOW_INTERVAL_S: Final = 0.1
# Each read is short, so that a slow pager never keeps the store's log from being folded in.
_PAGES_PER_READ: Final = 8


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", metavar="DIR", help="a run's directory")
    parser.add_argument("--json", action="store_true", help="print one entry a line")
    parser.add_argument("--follow", "-f", action="store_true", help="keep printing new entries, until Ctrl-C")


def main(args: argparse.Namespace) -> int:
    layout = Layout(args.dir)
    story = JournalText(read_address(args.dir), find_token_file(args.dir))
    try:
        for entries in _batches(layout, follow=args.follow):
            if args.json:
                sys.stdout.buffer.write(b"\n".join(entries) + b"\n")
            else:
                sys.stdout.writelines(_told(story, entries, layout))
            sys.stdout.flush()
    except KeyboardInterrupt:
        if not args.follow:
            raise
    return 0


def _told(story: JournalText, entries: list[bytes], layout: Layout) -> Iterator[str]:
    try:
        yield from map(story.tell, map(decode, entries))
    except (ValueError, LookupError, TypeError) as error:
        raise damaged(layout.store, f"an entry cannot be read: {describe(error)}") from None


def _batches(layout: Layout, *, follow: bool) -> Iterator[list[bytes]]:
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
            raise no_run(layout.dir)
        entries, seen, newest = found
        end = None if follow else newest
        if entries:
            yield entries
        elif follow:
            time.sleep(_FOLLOW_INTERVAL_S)
