"""`pidd-serve redact`."""

from __future__ import annotations

import argparse
import asyncio
import codecs
import time
from pathlib import Path
from typing import Final

from pidd_serve.cli.main import complain
from pidd_serve.errors import HeldError, PiddError, UsageError
from pidd_serve.host.outside import missing_run, run_directories
from pidd_serve.limits import HOSTED_PARK_WAIT_S, MAX_REDACTED_BYTES
from pidd_serve.protocol.secret_text import SecretText
from pidd_serve.run.layout import Layout
from pidd_serve.run.redaction import OpenElsewhereError, file_holds, redact_parked
from pidd_serve.run.root import Root
from pidd_serve.util.terminal import one_line

EXAMPLES: Final = """\
  pidd-serve redact runs/demo --text-file leaked.txt
  pidd-serve redact data --text-file leaked.txt

The text is all of the file, less the white space around it. The run must be parked or stopped; under a live host
the command waits for that. It does not touch work/, backups or forks. If the command is cut, repeat it.
"""

_LOOK_S: Final = 0.1


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dirs", metavar="DIR", nargs="+", help="a run's directory, or a host's for all its runs")
    parser.add_argument("--text-file", metavar="FILE", required=True, help="the file that holds the text to remove")


def main(args: argparse.Namespace) -> int:
    secret, code = SecretText(_read_text(args.text_file)), 0
    found = False
    roots = {root.dir: root for given in args.dirs if (root := Root.of_run(given) or Root(given)).exists()}
    for dir in (each for given in args.dirs for each in run_directories(given)):
        try:
            count = asyncio.run(_redact(dir, secret))
            found |= bool(count)
            print(one_line(f"{dir}: {'redacted' if count else 'nothing holds that text'}  values={count}"), flush=True)
        except PiddError as error:  # One run that refuses must not leave the text in the others.
            error.message = f"{dir}: {error.message}"
            code = max(code, complain(error))
    for root in roots.values():
        # It keeps asks and held turns, and their old pages. A host builds it anew, even while it serves.
        # A long text may be split between two of its pages, where no look at the file finds it.
        if found or any(file_holds(file, secret) for file in root.index_files()):
            for file in root.index_files():
                file.unlink(missing_ok=True)
    return code


async def _redact(dir: str, secret: SecretText) -> int:
    layout, root = Layout(dir), Root.of_run(dir)
    if not layout.has_run():
        raise missing_run(dir)
    deadline = time.monotonic() + (HOSTED_PARK_WAIT_S if root and root.announced().alive else 0)
    while True:
        try:
            return await redact_parked(layout, secret)
        except OpenElsewhereError:
            raise
        except HeldError:
            if time.monotonic() >= deadline:
                raise HeldError(
                    "The run has a live instance, whose memory may hold the text too. Nothing was changed. "
                    "Let it park or stop it, then redact again."
                ) from None
        await asyncio.sleep(_LOOK_S)


def _read_text(path: str) -> str:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_REDACTED_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read --text-file {path}: {error.strerror}.") from None
    if len(data) > MAX_REDACTED_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_REDACTED_BYTES:,} bytes. Redact its text in parts.")
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 (at byte {error.start}). Save it as UTF-8.") from None
    if not (text := text.strip()):
        raise UsageError(f"{path} has no text. Write the text to remove into it.")
    return text
