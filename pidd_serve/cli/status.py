"""`pidd-serve status`."""

from __future__ import annotations

import argparse
from collections.abc import Collection
from typing import Final

from pidd_serve.cli.flags import words
from pidd_serve.cli.main import complain
from pidd_serve.errors import PiddError, UsageError
from pidd_serve.limits import KIB
from pidd_serve.protocol.codec import encode
from pidd_serve.protocol.wire import Json, as_text
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import no_run, read_store, record_of
from pidd_serve.run.summary import RUN_STATES, size_bytes, summary
from pidd_serve.util import clock
from pidd_serve.util.terminal import one_line

EXAMPLES: Final = """\
  pidd-serve status runs/*
  pidd-serve status runs/* --state asking,held
  pidd-serve status runs/demo --json
"""

_HEADINGS: Final = ("RUN", "STATUS", "GENERATION", "HOLDER", "STATE", "ASKS", "HELD", "SIZE", "NEXT WAKE", "DETAIL")
_MAX_DETAIL_CHARS: Final = 80


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dirs", metavar="DIR", nargs="+", help="a run's directory")
    parser.add_argument(
        "--state", action="append", help=f"show only runs in these states: any of {', '.join(RUN_STATES)}"
    )
    parser.add_argument("--json", action="store_true", help="print one record a line")


def main(args: argparse.Namespace) -> int:
    wanted = _states(args.state)
    rows: list[tuple[str, ...]] = []
    code = 0
    for dir in args.dirs:
        try:
            record = _read(dir)
        except PiddError as error:  # One bad run must not hide the others.
            code = max(code, complain(error))
            if isinstance(error, UsageError):
                continue
            record = {"run": Layout(dir).dir.name, "state": "broken", "error": error.code, "message": error.message}
        if record["state"] not in wanted:
            continue
        record["bytes"] = size_bytes(dir)
        if args.json:
            print(encode(record))
        else:
            rows.append(tuple(map(one_line, _row(record))))
    if rows:
        widths = [max(map(len, column)) for column in zip(_HEADINGS, *rows, strict=True)]
        for row in (_HEADINGS, *rows):
            print("  ".join(map(str.ljust, row, widths)).rstrip())
    return code


def _states(given: list[str] | None) -> Collection[str]:
    names = words(" ".join(given or RUN_STATES).lower())
    if not names or not set(names) <= set(RUN_STATES):
        raise UsageError(f"--state must be some of {', '.join(RUN_STATES)}, not {','.join(given or ())!r}.")
    return names


def _read(dir: str) -> Json:
    layout = Layout(dir)
    record = read_store(
        layout, lambda reads: {**record_of(layout, reads), **summary(reads), "heldCount": reads.held_count()}
    )
    if record is None:
        raise no_run(dir)
    return record


def _row(record: Json) -> tuple[str, ...]:
    holder, wake_at = record.get("holder"), record.get("wakeAt")
    process = "-"
    if holder:
        process = f"pid {holder['pid']} " + (f"alive {holder['address'] or ''}".strip() if holder["alive"] else "dead")
    detail = _detail(record)
    return (
        record["run"],
        record.get("status", "-"),
        str(record.get("generation", "-")),
        process,
        record["state"],
        str(len(record["asks"])) if "asks" in record else "-",
        str(record.get("heldCount", "-")),
        _size(record["bytes"]),
        "-" if wake_at is None else f"{clock.format_ms(wake_at)} ({_from_now(wake_at)})",
        detail if len(detail) <= _MAX_DETAIL_CHARS else detail[:_MAX_DETAIL_CHARS] + "...",
    )


def _detail(record: Json) -> str:
    """What the app said of the run, or else what a person should see to first."""
    if record.get("detail") is not None:
        return as_text(record["detail"])
    if record.get("held"):
        return f"{record['held'][-1]['requestId']}: {record['held'][-1].get('reason', 'held')}"
    if record.get("asks"):
        return f"{record['asks'][0]['id']}: {as_text(record['asks'][0]['question'])}"
    return str(record.get("error", ""))


def _size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / KIB**power:.0f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def _from_now(at_ms: int) -> str:
    seconds = (at_ms - clock.now_ms()) / 1000
    return f"in {clock.format_span(round(seconds))}" if seconds > 0 else "due"
