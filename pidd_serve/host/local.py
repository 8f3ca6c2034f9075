"""`local_host`: a host that lives as long as a block of a program."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Mapping
from typing import Any, Self

from pidd_serve.access.token_files import read_token
from pidd_serve.client import DoorClient, HostClient
from pidd_serve.door.app import App
from pidd_serve.errors import AppError, HeldError, PiddError, UsageError
from pidd_serve.host.exec_launch import ExecLaunch
from pidd_serve.host.launch import Failure, LaunchCommand
from pidd_serve.host.options import host_options
from pidd_serve.host.place import command_for
from pidd_serve.options import Options, StrPath
from pidd_serve.process.listen import Address, Listener
from pidd_serve.process.signals import kill_after_s
from pidd_serve.run.root import Root
from pidd_serve.run.token import find_token_file


def local_host(
    root: StrPath, app: str | App | None = None, *, env: Mapping[str, str] | None = None, **options: Any
) -> LocalHost:
    """Serve many runs from this program. It takes `app`, `env` and the command's flags as `local_place` does."""
    command, checked = command_for(Root(root).dir, app, env, options)
    return LocalHost(command, host_options(Root(root), checked))


class LocalHost:
    """What `local_host` returns, for `async with`. It has the `address`, the root `token`, and a `HostClient` as
    `client`.

    The host is a child process, so it goes on serving while this program blocks. If this program dies, it drains.
    """

    # These are set once it has started.
    address: str
    token: str  # The root token.
    client: HostClient

    def __init__(self, command: LaunchCommand, options: Options) -> None:
        self.root = command.dir
        self._command, self._options = command, options
        self._held: contextlib.AsyncExitStack | None = None

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    def run(self, name: str, token: str | None = None) -> DoorClient:
        """Short for `client.run`."""
        return self.client.run(name, token)

    async def start(self) -> Self:
        """Return once the host serves, or raise why it cannot."""
        if self._held is None:
            async with contextlib.AsyncExitStack() as held:
                Root(self.root).claim().close()  # A Unix socket may be in this directory, or be another host's.
                listener = Listener.bind(Address.parse(self._options.listen))
                # Once the host has gone, connections must be refused, and not queue on our copy of its socket.
                launch = ExecLaunch(self._command, listener, "host")
                running = asyncio.ensure_future(launch.run())
                running.add_done_callback(lambda _: listener.close())
                held.push_async_callback(self._drain, launch, running)
                await asyncio.shield(launch.settled)
                if not launch.opened:
                    raise _error_of(launch.failure)
                self.address = str(listener.address)
                self.token = read_token(find_token_file(self.root) or self._options.token_file or "")
                self.client = await held.enter_async_context(HostClient(self.address, self.token))
                self._held = held.pop_all()
        return self

    async def stop(self) -> None:
        """Drain every instance, and give up the address.

        The next host on this directory goes on with their work.
        """
        held, self._held = self._held, None
        if held:
            await held.aclose()

    async def _drain(self, launch: ExecLaunch, running: asyncio.Future[None]) -> None:
        if not running.done():
            launch.stop(2 * kill_after_s(self._options))  # The host may first have to kill an instance that is stuck.
        await asyncio.shield(running)


def _error_of(failure: Failure | None) -> PiddError:
    code, message = failure or (AppError.code, "The host was stopped before it had started.")
    return {UsageError.code: UsageError, HeldError.code: HeldError}.get(code, AppError)(message)
