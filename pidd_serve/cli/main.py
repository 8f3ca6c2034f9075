"""Picks the subcommand, loads that one alone, and turns errors into exit codes."""

from __future__ import annotations

import argparse
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, Final, NoReturn, cast

from pidd_serve.errors import PiddError, UsageError
from pidd_serve.util.terminal import one_line

# Each is a module here, with `EXAMPLES`, `configure(parser)` and `main(args) -> int`.
COMMANDS: Final = {
    "run": "serve a run: one instance, until it parks or is stopped",
    "host": "serve many runs behind one address",
    "deploy": "have a host load the app's new code",
    "supervise": "hold a run's socket and start its instances, where there is no systemd",
    "status": "show runs' records, without waking them",
    "log": "show a run's journal, without waking it",
    "send": "send one turn and print its answer",
    "chat": "talk with a run in the terminal",
    "answer": "answer a question that a run has asked",
    "resume": "queue a held or failed turn again",
    "abort": "stop a turn, or dismiss a held or failed one",
    "token": "print a token that is limited to some scopes, a run and a time",
    "fork": "copy a released run",
    "prune": "drop a run's old entries, and give the space back",
    "redact": "remove a text, such as a leaked key, from a run's store",
    "backup": "copy a run or a host's directory, while it is in use or not",
    "restore": "put a backup back, with its unfinished turns held",
    "move": "take a run or a host's directory elsewhere, with its unfinished work",
    "check": "check a run's store against the rules that it must keep",
}

_EPILOG: Final = """\
examples:
  pidd-serve run runs/demo                    serve a run that echoes, on 127.0.0.1:8700
  pidd-serve run runs/demo --app agent.py:app serve your own app
  pidd-serve status runs/*                    see which runs are up
  pidd-serve log runs/demo --follow           watch one work

exit codes:
  0 parked, drained or released   1 the app failed   2 usage   65 bad data
  70 newer store format           75 fenced          76 held by another process
"""


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, epilog: str) -> None:
        super().__init__(
            prog, None, description, epilog, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[:1].upper()}{message[1:]}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115  # It is None if it was closed at the start.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        name = words[0] if words and words[0] in COMMANDS else _explain(words)
        command = _load(name)
        parser = Parser(f"pidd-serve {name}", COMMANDS[name].capitalize() + ".", f"examples:\n{command.EXAMPLES}")
        command.configure(parser)
        try:
            args = parser.parse_intermixed_args(words[1:])
        except UsageError as error:
            if hasattr(command, "on_usage_error"):
                command.on_usage_error(error)
            raise
        code: int = command.main(args)
        sys.stdout.flush()
    except PiddError as error:
        return complain(error)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # The reader, `head` say, has seen enough.
        _drop_output()
        return 0
    except OSError as error:  # Most often, the output goes to a full disk.
        try:
            sys.stdout.flush()
        except OSError:
            _drop_output()
        return complain(PiddError(f"The system refused an operation ({error}). Fix that, and try again."))
    return code


def _load(name: str) -> Any:
    """What is imported stays for good. Looking for garbage among it would only slow the start."""
    collecting = gc.isenabled()
    gc.disable()
    # Where watchfiles is installed, uvicorn imports it and anyio for a reloader that we never use.
    hidden = sys.modules.setdefault("watchfiles", cast(Any, None)) is None
    try:
        return importlib.import_module(f"pidd_serve.cli.{name}")
    finally:
        if hidden:
            del sys.modules["watchfiles"]
        gc.freeze()
        if collecting:
            gc.enable()


def _drop_output() -> None:
    """Or the interpreter tries to write it again as it exits, and reports that too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def complain(error: PiddError) -> int:
    from logging import ERROR

    from pidd_serve.util.logs import with_priority

    print(with_priority(f"pidd-serve: {one_line(error.message)}", ERROR), file=sys.stderr)
    return error.exit_code


def _explain(words: list[str]) -> NoReturn:
    from pidd_serve.util.version import __version__

    listing = "".join(f"  {name:<10} {summary}\n" for name, summary in COMMANDS.items())
    parser = Parser("pidd-serve", f"Serve one durable agent run over HTTP.\n\ncommands:\n{listing}", _EPILOG)
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="see `pidd-serve COMMAND --help`")
    parser.add_argument("--version", action="version", version=f"pidd-serve {__version__}")
    parser.parse_args(words[:1])
    parser.error("the command must come first")
