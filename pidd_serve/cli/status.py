"""`pidd-serve status`."""

from __future__ import annotations

import argparse
from typing import Final

from pidd_serve.cli.main import complain
from pidd_serve.errors import PiddError
from pidd_serve.protocol.codec import encode
from pidd_serve.run.record import RunRecord, no_run, read_run_status
from pidd_serve.util import clock
from pidd_serve.util.terminal import one_line

EXAMPLES: Final = """\
  pidd-serve status runs/*
  pidd-serve status runs/demo --json
"""

_HEADINGS: Final = ("RUN", "STATUS", "GENERATION", "HOLDER", "NEXT WAKE", "DETAIL")
_MAX_DETAIL_CHARS: Final = 80


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dirs", metavar="DIR", nargs="+", help="a run's directory")
    parser.add_argument("--json", action="store_true", help="print one record a line")


def main(args: argparse.Namespace) -> int:
    rows: list[tuple[str, ...]] = []
    code = 0
    for dir in args.dirs:
        try:
            record = read_run_status(dir)
            if record is None:
                raise no_run(dir)
        except PiddError as error:  # One bad run must not hide the others.
            code = max(code, complain(error))
            continue
        if args.json:
            print(encode(record))
        else:
            rows.append(tuple(map(one_line, _row(record))))
    if rows:
        widths = [max(map(len, column)) for column in zip(_HEADINGS, *rows, strict=True)]
        for row in (_HEADINGS, *rows):
            print("  ".join(map(str.ljust, row, widths)).rstrip())
    return code


def _row(record: RunRecord) -> tuple[str, ...]:
    holder, wake_at, detail = record["holder"], record["wakeAt"], record["detail"]
    held = "-"
    if holder:
        held = f"pid {holder['pid']} " + (f"alive {holder['address'] or ''}".strip() if holder["alive"] else "dead")
    text = "" if detail is None else detail if isinstance(detail, str) else encode(detail)
    return (
        record["run"],
        record["status"],
        str(record["generation"]),
        held,
        "-" if wake_at is None else f"{clock.format_ms(wake_at)} ({_from_now(wake_at)})",
        text if len(text) <= _MAX_DETAIL_CHARS else text[:_MAX_DETAIL_CHARS] + "...",
    )


def _from_now(at_ms: int) -> str:
    seconds = (at_ms - clock.now_ms()) / 1000
    return f"in {clock.format_span(round(seconds))}" if seconds > 0 else "due"
