"""`pidd-serve restore`."""

from __future__ import annotations

import argparse
from typing import Final

from pidd_serve.cli.transfer import transfer
from pidd_serve.errors import UsageError
from pidd_serve.host import transfers

EXAMPLES: Final = """\
  pidd-serve restore /backups/demo-monday runs/demo
  pidd-serve restore /backups/data-monday/runs/ada data/runs/ada
  pidd-serve restore --in-place data

Each unfinished turn is held when its run next opens, since the original may have gone on with it.
If this is cut, repeat it.
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "backup", metavar="BACKUP", help="a backup or any other copy of a run, or of a host's directory"
    )
    parser.add_argument("dest", metavar="DEST", nargs="?", help="a new or empty directory")
    parser.add_argument(
        "--in-place", action="store_true", help="copy nothing: the directory came back with a file system's snapshot"
    )


def main(args: argparse.Namespace) -> int:
    if args.in_place != (args.dest is None):
        raise UsageError("Give either BACKUP and DEST, or --in-place and one directory.")
    if args.in_place:
        transfers.mark(args.backup)
        return 0
    return transfer("restoring", transfers.copy, args.backup, args.dest)
