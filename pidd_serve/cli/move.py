"""`pidd-serve move`."""

from __future__ import annotations

import argparse
from typing import Final

from pidd_serve.cli.transfer import transfer
from pidd_serve.host import transfers

EXAMPLES: Final = """\
  pidd-serve move runs/demo /mnt/big/demo
  pidd-serve move data/runs/ada other/runs/ada
  pidd-serve move data /mnt/big/data

Unfinished work goes on in the new place, and the old one can no longer open. If this is cut, repeat it.
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", metavar="DIR", help="a run that no instance holds, or the directory of a stopped host")
    parser.add_argument("dest", metavar="DEST", help="a new or empty directory")


def main(args: argparse.Namespace) -> int:
    return transfer("moving", transfers.move, args.dir, args.dest)
