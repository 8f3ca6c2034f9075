"""`pidd-serve check`."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable
from typing import Final

from pidd_serve.cli.main import complain
from pidd_serve.errors import BadStoreError, PiddError
from pidd_serve.host.outside import missing_run, run_directories
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_judged
from pidd_serve.store.audit import audit
from pidd_serve.util.terminal import one_line

EXAMPLES: Final = """\
  pidd-serve check runs/demo
  pidd-serve check runs/*
  pidd-serve check data
  pidd-serve check runs/* --app new_agent.py:app

It reads the whole store, changes nothing, and may run beside an instance. It exits 65 if a rule is broken.
With --app it replays each open turn against that code instead, and exits 65 if a deploy would hold one.
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dirs", metavar="DIR", nargs="+", help="a run's directory, or a host's for all its runs")
    parser.add_argument("--app", metavar="MODULE:NAME", help="tell which open turns this code would hold")


def main(args: argparse.Namespace) -> int:
    check, code = _check_rules if args.app is None else _checker_for(args.app), 0
    for dir in (each for given in args.dirs for each in run_directories(given)):
        try:
            if not Layout(dir).has_run():
                raise missing_run(dir)
            with contextlib.suppress(PiddError):  # The check itself has more to say about a damaged store.
                if read_judged(Layout(dir), lambda _, restored: restored):
                    print(one_line(f"{dir}: a copy. It opens as restored, with its unfinished turns held."))
            check(dir)
        except PiddError as error:  # One bad run must not hide the others.
            code = max(code, complain(error))
    return code


def _checker_for(spec: str) -> Callable[[str], None]:
    from pidd_serve.process.loading import load_app
    from pidd_serve.process.loop import run_to_end
    from pidd_serve.turns.preview import preview

    app = load_app(spec)

    async def check(dir: str) -> None:
        findings = await preview(dir, app)
        for request_id, reason, message in findings:
            verdict = f"would be held ({reason})" if reason else "could not be followed to its end"
            print(one_line(f"{dir}: {request_id} {verdict}: {message}"))
        held = sum(finding.reason is not None for finding in findings)
        print(
            one_line(f"{dir}: {'WOULD HOLD' if held else 'ok'}  held={held} unknown={len(findings) - held}"), flush=True
        )
        if held:
            raise WouldHoldError(f"This code would hold turns of the run in {dir}. Mend it, or let them finish first.")

    return lambda dir: run_to_end(check(dir))


class WouldHoldError(PiddError):
    code, exit_code = "WOULD_HOLD", 65


def _check_rules(dir: str) -> None:
    report = audit(Layout(dir).store)
    for violation in report.violations:
        print(one_line(f"{dir}: {violation}"))
    counts = f"entries={report.entries} requests={report.requests} effects={report.effects} asks={report.asks}"
    verdict = "BROKEN" if report.violation_count else "ok"
    print(one_line(f"{dir}: {verdict}  {counts} violations={report.violation_count}"), flush=True)
    if report.violation_count:
        raise BadStoreError(
            f"The store in {dir} breaks its rules. Keep a copy of the directory, then restore the run from a backup."
        )
