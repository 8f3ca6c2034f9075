"""`pidd-serve host`."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import gc
import os
import resource
import signal
from typing import Final

import uvloop

from pidd_serve.access.secrets import Secrets
from pidd_serve.cli.flags import INSTANCE_FLAGS, Flag, add_flags, count, options_from, settings, switch, typed_flags
from pidd_serve.cli.harness import HARNESS_FLAGS, harness_settings
from pidd_serve.cli.peer_flags import PEER_FLAGS, peer_settings
from pidd_serve.errors import PiddError
from pidd_serve.host.front.refusal import failed_front
from pidd_serve.host.host import Host, HostSettings
from pidd_serve.host.launch import LaunchCommand
from pidd_serve.host.options import host_options
from pidd_serve.host.peers.placement import checked_set
from pidd_serve.options import Options
from pidd_serve.process.listen import Inheritance
from pidd_serve.process.serve import refuse_waiting
from pidd_serve.process.signals import kill_after_s
from pidd_serve.process.supervisor_link import SupervisorLink
from pidd_serve.run.root import Root
from pidd_serve.util import logs, system

EXAMPLES: Final = """\
  pidd-serve host data --app agent.py:app --reload
  pidd-serve host data --model anthropic:claude-sonnet-4-5 --listen 0.0.0.0:8700 --token-file token
  pidd-serve host data --listen 0.0.0.0:8700 --token-file token --peers http://a:8700,http://b:8700 --index 0

It takes the flags of `pidd-serve run`, and passes them to every instance. Runs park after 5 s by default.
With no --token-file it writes ROOT/token. SIGHUP deploys the app as it is on disk now.
"""

_FLAGS: Final = (
    Flag("--max-live", "N", "the most runs that have an instance at one time (what fits in memory)", count),
    Flag("--reload", None, "deploy whenever the app's files change", switch),
    Flag("--no-fork", None, "have each instance import the app for itself, which makes wakes slower", switch),
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", metavar="ROOT", help="the host's directory, with the runs in runs/; made if need be")
    add_flags(parser, "host", (*_FLAGS, *PEER_FLAGS))
    add_flags(parser, "harness of each instance", HARNESS_FLAGS)
    add_flags(parser, "settings of each instance", INSTANCE_FLAGS)


def on_usage_error(error: PiddError) -> None:
    uvloop.run(refuse_waiting(Inheritance.take().listener, error, Options(), failed_front))


def main(args: argparse.Namespace) -> int:
    inheritance = Inheritance.take()
    try:
        command, options, chosen = _read_settings(args)
        inheritance.refuse_lost(args.dir, Root(args.dir).runs.is_dir)
    except PiddError as error:
        uvloop.run(refuse_waiting(inheritance.listener, error, Options(), failed_front))
        raise
    Secrets().hide_from_children()  # Our environment holds the same keys as an instance's.
    with contextlib.suppress(OSError, ValueError):  # Each stream takes a descriptor.
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    gc.freeze()
    uvloop.run(_serve(command, options, chosen, inheritance))
    return 0


def _read_settings(args: argparse.Namespace) -> tuple[LaunchCommand, Options, HostSettings]:
    given, own = settings(args, INSTANCE_FLAGS), settings(args, _FLAGS)
    logs.configure(as_json=given.get("log_format") == "json")
    root = Root(args.dir)
    prompt = harness_settings(args)[1].get("system", "")
    watched = [os.path.expanduser(prompt[1:])] if prompt.startswith("@") else []
    peers = checked_set(*peer_settings(args))
    chosen = HostSettings(own.get("max_live"), not own.get("no_fork"), own.get("reload", False), watched, peers)
    command = LaunchCommand(root.dir, typed_flags(args, (*HARNESS_FLAGS, *INSTANCE_FLAGS)), os.environ, os.getcwd())
    return command, host_options(root, options_from(given)), chosen


async def _serve(command: LaunchCommand, options: Options, chosen: HostSettings, inheritance: Inheritance) -> None:
    host, loop = Host(command, options, chosen), asyncio.get_running_loop()

    def stop() -> None:
        system.notify_host(inheritance.notify_socket, f"EXTEND_TIMEOUT_USEC={kill_after_s(options) * 1e6:.0f}")
        host.stop()

    link = inheritance.listener and inheritance.listener.link  # To the program that called `local_host`.

    def hear_program(link: SupervisorLink) -> None:
        """It asks for a stop, or has died. Ctrl-C may have reached us both, and must not count twice."""
        loop.remove_reader(link.fd)
        if not host.stopping:
            stop()

    def ready() -> None:
        system.notify_host(inheritance.notify_socket, "READY=1")
        if link:
            link.report(opened=True)

    if link:
        loop.add_reader(link.fd, hear_program, link)
    for number, handler in ((signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, host.deploy)):
        loop.add_signal_handler(number, handler)
    try:
        await host.serve(inheritance.listener, ready)
    except PiddError as error:
        await refuse_waiting(inheritance.listener, error, options, failed_front)
        raise
