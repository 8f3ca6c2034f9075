"""One instance as a process: its socket, its token, its signals and its parking."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Callable
from typing import Any, Final

from pidd_serve.access.token_files import tokens_for
from pidd_serve.door.app import App
from pidd_serve.door.instance import Instance
from pidd_serve.door.outgoing import check_webhook_secret
from pidd_serve.door.spec import RunSpec
from pidd_serve.errors import PiddError, UsageError
from pidd_serve.http.access import check_sandbox, guard_commands
from pidd_serve.http.app import DoorApp
from pidd_serve.http.call import Asgi
from pidd_serve.http.guard import Guard
from pidd_serve.options import Options, StrPath, checked_options, park_seconds
from pidd_serve.process.listen import Address, Inheritance, Listener
from pidd_serve.process.parking import SocketEntrance, park_when_due
from pidd_serve.process.server import Server
from pidd_serve.process.signals import kill_after_s, stop_on_signals
from pidd_serve.protocol.curl import curl_command
from pidd_serve.run.layout import Layout
from pidd_serve.run.opening import RunClaim
from pidd_serve.run.record import read_run_status
from pidd_serve.util import logs, system

_WHOLE_QUEUE: Final = 1 << 16


async def serve_run(dir: StrPath, app: App | None = None, **options: Any) -> None:
    """Serve a run until it parks, is drained or is released, as `pidd-serve run` does.

    The options are the command's, with underscores: `listen="127.0.0.1:0"`, `park_idle=5`. On the main thread it
    handles SIGTERM and SIGINT. Raises a `PiddError`, whose `exit_code` is the command's.
    """
    if app is None:
        from pidd_serve.harnesses.echo import echo_app

        app = echo_app()
    if not isinstance(app, App):
        raise UsageError(f"serve_run needs an App, not {type(app).__name__}. Write App(hook=...).")
    import anyio

    # An anyio scope would cancel every wait of the stop too, so the instance has a task of its own.
    life = asyncio.create_task(serve(dir, app, checked_options(**options), Inheritance.take()))
    try:
        await asyncio.shield(life)
    finally:
        if not life.cancelling():
            life.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([life])


async def serve(dir: StrPath, app: App, options: Options, inheritance: Inheritance) -> None:
    try:
        inheritance.refuse_lost(dir, Layout(dir).has_run)
        sandbox = check_sandbox(dir, app, options)
        claim, listener, guard, token_file = _take_up(dir, app, options, inheritance.listener)
    except PiddError as error:
        await refuse_waiting(inheritance.listener, error, options)
        raise
    spec = RunSpec(os.fspath(dir), options, guard.tokens, str(listener.address), tokenless=not guard.tokens)
    instance, link = Instance(spec, claim), listener.link
    with stop_on_signals(instance, link):
        http = DoorApp(instance, guard)
        server = Server(listener, http)

        def on_ready() -> None:
            point_to_token(Layout(dir), token_file)
            system.notify_host(inheritance.notify_socket, "READY=1")
            if link:
                link.report(opened=True)
            _announce(instance, listener.address, token_file, sandbox)
            settings = options.park_idle, options.park_threshold
            periods = [park_seconds(setting, inherited=listener.inherited) for setting in settings]
            if periods != [None, None]:
                instance.context.tasks.start(park_when_due(http, SocketEntrance(server), *periods))

        def hand_over() -> None:
            """Connections are left in the queue only if there will be an instance to take them."""
            if not listener.inherited or instance.failure or (link and link.closing and not link.gone):
                server.resume_accepting()
            elif link and not link.gone:
                server.pause_accepting()  # After Ctrl-C, the supervisor's order may come later than the signal.
            else:
                server.stop_accepting()

        def on_stop(_: object) -> None:
            if link:
                link.on_order = hand_over  # First, since the watchdog's thread may be reading an order now.
            hand_over()
            if instance.stop_asked.result() == "drain":
                system.notify_host(inheritance.notify_socket, f"EXTEND_TIMEOUT_USEC={kill_after_s(options) * 1e6:.0f}")

        instance.stop_asked.add_done_callback(on_stop)
        try:
            await instance.serve(app, on_ready)
        except PiddError as error:
            _report_failure(listener, error)
            raise
        finally:
            if instance.failure:
                server.accept_waiting(_WHOLE_QUEUE)
            await server.close()
    reason = instance.stop_asked.result()
    logs.info("stopped", reason=reason)
    if link:
        link.report(stopped=reason)
    if inheritance.notify_socket:
        # The units set their timer from this line.
        record = read_run_status(dir)
        wake_at = record and record["wakeAt"]
        system.notify_host(
            inheritance.notify_socket, f"STATUS={reason} wakeAt={'none' if wake_at is None else wake_at}"
        )


def _failed_door(error: PiddError, guard: Guard, options: Options) -> Asgi:
    instance = Instance(RunSpec("", options))
    instance.fail(error)
    return DoorApp(instance, guard)


async def refuse_waiting(
    listener: Listener | None,
    error: PiddError,
    options: Options,
    failed_app: Callable[[PiddError, Guard, Options], Asgi] = _failed_door,
) -> None:
    """Tell the clients that wait on an inherited socket why we cannot serve them.

    Left in the queue, they would make the host start us again and again.
    """
    if listener is None:
        return
    _report_failure(listener, error)
    try:
        guard = Guard(tokens_for(options.token_file), options.allow_origin)
    except UsageError as unguarded:
        # Anybody may be asking now, so they hear of this fault alone.
        guard, error = Guard((), ()), unguarded
    server = Server(listener, failed_app(error, guard, options))
    server.accept_waiting(_WHOLE_QUEUE)
    await server.close()


def _report_failure(listener: Listener, error: PiddError) -> None:
    if listener.link:
        listener.link.report(error=error.code, message=error.message)


def _take_up(
    dir: StrPath, app: App, options: Options, inherited: Listener | None
) -> tuple[RunClaim, Listener, Guard, StrPath | None]:
    """Check the settings, claim the run, and listen: in that order, so that a refusal changes nothing."""
    address = inherited.address if inherited else Address.parse(options.listen)
    tokens = tokens_for(options.token_file)
    address.check_private(tokens)
    check_webhook_secret(options)
    guard = Guard(tokens, options.allow_origin)
    claim = RunClaim(dir)
    try:
        guard, token_file = guard_commands(guard, dir, app, options, shared=not address.is_file)
        listener = inherited or Listener.bind(address)
        listener.address.check_private(tokens)  # A name may resolve to anything.
    except PiddError:
        claim.abandon()
        raise
    return claim, listener, guard, token_file


def point_to_token(layout: Layout, token_file: StrPath | None) -> None:
    """Let `pidd-serve send DIR` find the token. A systemd credential is no use to it: that goes with the process."""
    pointer = layout.token_link
    target = token_file and os.path.abspath(token_file)
    if target and os.path.dirname(target) == os.environ.get("CREDENTIALS_DIRECTORY"):
        target = None
    with contextlib.suppress(OSError):
        if pointer.is_symlink() and target not in (os.readlink(pointer), str(pointer)):
            pointer.unlink()
        if target:
            pointer.symlink_to(target)


def _announce(instance: Instance, address: Address, token_file: StrPath | None, sandbox: dict[str, str]) -> None:
    run, harness = instance.context.run, instance.context.harness
    hello = {"requestId": f"hello-{run.generation}", "content": "hello", "wait": True}
    command = curl_command(str(address), token_file, "submit", hello)
    note = {"note": "no harness was named, so this one only echoes"} if harness == "echo" else {}
    logs.info(
        "serving",
        run=run.id,
        generation=run.generation,
        address=address,
        harness=harness,
        **note,
        **sandbox,
        example=command,
    )
