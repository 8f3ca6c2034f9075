"""`pidd-serve backup`."""

from __future__ import annotations

import argparse
from typing import Final

from pidd_serve.cli.transfer import transfer
from pidd_serve.host import transfers

EXAMPLES: Final = """\
  pidd-serve backup runs/demo /backups/demo-monday
  pidd-serve backup data /backups/data-monday

The source may be in use. The backup has its token too, so keep it private. If this is cut, repeat it.
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a run's directory, or a host's")
    parser.add_argument("dest", metavar="DEST", help="a new or empty directory")


def main(args: argparse.Namespace) -> int:
    return transfer("backing up", transfers.copy, args.source, args.dest)
