"""`pidd-serve run`."""

from __future__ import annotations

import argparse
import gc
import os
import signal
from typing import Final, NoReturn

import uvloop

from pidd_serve.cli.flags import INSTANCE_FLAGS, add_flags, options_from, settings
from pidd_serve.cli.harness import HARNESS_FLAGS, app_from
from pidd_serve.errors import AppError, PiddError
from pidd_serve.options import Options
from pidd_serve.process.listen import Inheritance
from pidd_serve.process.loop import exit_now, exit_soon, run_to_end
from pidd_serve.process.serve import refuse_waiting, serve
from pidd_serve.run.layout import Layout
from pidd_serve.run.opening import kill_orphans
from pidd_serve.util import logs

EXAMPLES: Final = """\
  pidd-serve run runs/demo
  pidd-serve run runs/demo --app agent.py:app --listen unix:demo.sock
  pidd-serve run runs/demo --listen 0.0.0.0:8700 --token-file token

Every flag has a variable, for unit files: --park-idle is PIDD_PARK_IDLE.
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", metavar="DIR", help="the run's directory; made if it does not exist")
    add_flags(parser, "harness (with none, one that echoes)", HARNESS_FLAGS)
    add_flags(parser, "instance", INSTANCE_FLAGS)


def on_usage_error(error: PiddError) -> None:
    uvloop.run(refuse_waiting(Inheritance.take().listener, error, Options()))


def main(args: argparse.Namespace) -> int:
    # Nothing is open yet. Once it is, these give way to the handlers that drain, and come back for the exit.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
    inheritance, options, as_json = Inheritance.take(), Options(), False
    try:
        given = settings(args, INSTANCE_FLAGS)
        as_json = given.get("log_format") == "json"
        logs.configure(as_json=as_json)
        options = options_from(given)
        if os.path.exists((layout := Layout(args.dir)).children):
            uvloop.run(kill_orphans(layout))
        app = app_from(args)
    except PiddError as error:
        uvloop.run(refuse_waiting(inheritance.listener, error, options))
        _fail(error, as_json)

    async def live() -> None:
        try:
            await serve(args.dir, app, options, inheritance)
        except PiddError as error:
            _fail(error, as_json)
        exit_soon()

    gc.freeze()  # What was imported stays for good, so no collection needs to walk it, not even the one at exit.
    run_to_end(live())
    return 0


def _fail(error: PiddError, as_json: bool) -> NoReturn:
    from pidd_serve.cli.main import complain

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    cause = error.__cause__ if isinstance(error, AppError) else None
    if as_json:
        logs.error("exiting", cause, error=error.code, message=error.message, exitCode=error.exit_code)
    else:
        if cause is not None:
            logs.error("app failed", cause)
        complain(error)
    exit_now(error.exit_code)
