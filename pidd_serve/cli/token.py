"""`pidd-serve token`."""

from __future__ import annotations

import argparse
from typing import Final

from pidd_serve.access.grants import SCOPES
from pidd_serve.access.token_files import read_token
from pidd_serve.access.tokens import DEFAULT_TTL_S, make_token
from pidd_serve.cli.flags import Flag, add_flags, seconds, settings
from pidd_serve.errors import UsageError

EXAMPLES: Final = """\
  pidd-serve token --token-file token --run demo --scope chat --subject ada
  pidd-serve token --token-file token --run '*' --scope monitor --ttl 86400

scopes:
  chat      talk with the run, and see only the conversation
  read      see everything
  approve   see everything, answer any ask, resume and abort
  signal    send signals
  monitor   read /metrics
"""

_TOKEN_FILE: Final = Flag("--token-file", "FILE", "the root tokens, of which the first signs")


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "signing", [_TOKEN_FILE])
    # These have no variables, so that nothing in the environment can widen a token.
    parser.add_argument("--run", required=True, metavar="ID", help="a run's id, or '*' for every run")
    parser.add_argument("--scope", required=True, action="append", help=f"one of {', '.join(SCOPES)}; repeatable")
    parser.add_argument("--subject", metavar="NAME", help="who holds it; their inputs and answers are marked with it")
    parser.add_argument(
        "--ttl", type=seconds, default=DEFAULT_TTL_S, metavar="SECONDS", help=f"how long it lasts ({DEFAULT_TTL_S})"
    )


def main(args: argparse.Namespace) -> int:
    token_file = settings(args, [_TOKEN_FILE]).get("token_file")
    if token_file is None:
        raise UsageError("Name the file that holds the root token, with --token-file or PIDD_TOKEN_FILE.")
    print(make_token(read_token(token_file), run=args.run, scope=args.scope, subject=args.subject, ttl=args.ttl))
    return 0
