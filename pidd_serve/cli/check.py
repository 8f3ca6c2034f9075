"""`pidd-serve check`."""

from __future__ import annotations

import argparse
from typing import Final

from pidd_serve.cli.main import complain
from pidd_serve.errors import BadStoreError, PiddError
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import no_run
from pidd_serve.store.audit import audit
from pidd_serve.util.terminal import one_line

EXAMPLES: Final = """\
  pidd-serve check runs/demo
  pidd-serve check runs/*

It reads the whole store, changes nothing, and may run beside an instance. It exits 65 if a rule is broken.
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dirs", metavar="DIR", nargs="+", help="a run's directory")


def main(args: argparse.Namespace) -> int:
    code = 0
    for dir in args.dirs:
        try:
            _check(dir)
        except PiddError as error:  # One bad run must not hide the others.
            code = max(code, complain(error))
    return code


def _check(dir: str) -> None:
    layout = Layout(dir)
    if not layout.has_run():
        raise no_run(dir)
    report = audit(layout.store)
    for violation in report.violations:
        print(one_line(f"{dir}: {violation}"))
    counts = f"entries={report.entries} requests={report.requests} effects={report.effects} asks={report.asks}"
    verdict = "BROKEN" if report.violation_count else "ok"
    print(one_line(f"{dir}: {verdict}  {counts} violations={report.violation_count}"), flush=True)
    if report.violation_count:
        raise BadStoreError(
            f"The store in {dir} breaks its rules. Keep a copy of the directory, then restore the run from a backup."
        )
