"""`pidd-serve supervise`."""

from __future__ import annotations

import argparse
import asyncio
import os
import signal
from typing import Final

from pidd_serve.access.secrets import Secrets
from pidd_serve.cli.flags import INSTANCE_FLAGS, add_flags, options_from, settings, typed_flags
from pidd_serve.cli.harness import HARNESS_FLAGS
from pidd_serve.errors import FencedError
from pidd_serve.host.launch import LaunchCommand
from pidd_serve.host.socket_supervisor import SocketSupervisor
from pidd_serve.options import Options
from pidd_serve.process.listen import Inheritance
from pidd_serve.run.layout import Layout
from pidd_serve.util import logs, system

EXAMPLES: Final = """\
  pidd-serve supervise runs/demo --app agent.py:app
  pidd-serve supervise runs/demo --park-idle 5 --listen 0.0.0.0:8700 --token-file token

It takes the flags of `pidd-serve run`, and passes them to every instance.
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", metavar="DIR", help="the directory of the run to keep; made if it does not exist")
    add_flags(parser, "harness of each instance", HARNESS_FLAGS)
    add_flags(parser, "settings of each instance", INSTANCE_FLAGS)


def main(args: argparse.Namespace) -> int:
    inheritance = Inheritance.take()
    given = settings(args, INSTANCE_FLAGS)
    logs.configure(as_json=given.get("log_format") == "json")
    options = options_from(given)
    flags = typed_flags(args, (*HARNESS_FLAGS, *INSTANCE_FLAGS))
    Secrets().hide_from_children()  # Our environment holds the same keys as an instance's.
    return asyncio.run(
        _supervise(LaunchCommand(Layout(args.dir).dir, flags, os.environ, os.getcwd()), options, inheritance)
    )


async def _supervise(command: LaunchCommand, options: Options, inheritance: Inheritance) -> int:
    supervisor = SocketSupervisor(command, options, inheritance.listener)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, supervisor.stop)
    logs.info("supervising", dir=command.dir, address=supervisor.listener.address, pid=os.getpid())
    system.notify_host(inheritance.notify_socket, "READY=1")
    last = await supervisor.run()
    if last is None or last.failure is None:
        return 0
    if last.lost:
        raise FencedError(last.failure.message)
    return last.exit_code or 1  # It has printed its own message.
