"""The supervisor of `supervise` and `local_place`: it holds one run's socket, and hands that to each instance."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import math
import socket
import time
from typing import Final

from pidd_serve.access.token_files import tokens_for
from pidd_serve.errors import AppError, HeldError, PiddError, UsageError
from pidd_serve.host.exec_launch import ExecLaunch
from pidd_serve.host.launch import Failure, LaunchCommand
from pidd_serve.host.supervisor import Supervisor
from pidd_serve.options import Options
from pidd_serve.process.listen import Address, Listener
from pidd_serve.process.supervisor_link import DEATHS_BEFORE_REFUSING, IF_LOST_VARIABLE
from pidd_serve.run.layout import Layout
from pidd_serve.run.lock import DirectoryLock
from pidd_serve.run.record import read_address, read_run_status, read_store
from pidd_serve.store.schema import log_of
from pidd_serve.util import clock, system
from pidd_serve.util.tasks import resolve

# How soon we notice that the wall clock jumped, or that another program set a deadline.
_NAP_S: Final = 1.0


class SocketSupervisor(Supervisor[ExecLaunch]):
    """Takes the run's socket when made. `run` is the rest of its life."""

    def __init__(self, command: LaunchCommand, options: Options, inherited: Listener | None = None) -> None:
        super().__init__(Layout(command.dir), options)
        self._command, self._loop = command, asyncio.get_running_loop()
        self._first = True
        self._stamp: list[int] | None = None
        self._wake_at: int | None = None
        self._generation = 0  # As of the last instance that died while it opened.
        with contextlib.ExitStack() as held:
            self.listener = self._take_up(held, inherited)
            self._held = held.pop_all()
        self.live = self._new_launch()

    async def run(self) -> ExecLaunch | None:
        with self._held:
            return await super().run()

    async def wake(self) -> None:
        """Return once an instance has opened, or has failed to."""
        if self.last or (self.live and self.live.opened):
            # As a client would, since only the socket can tell an instance that is up from one that is parking.
            path, sock = self.listener.address.path, self.listener.socket
            with contextlib.suppress(OSError), socket.socket(sock.family) as caller:
                caller.setblocking(False)
                with system.socket_path(path or "") as name:
                    await self._loop.sock_connect(caller, name or sock.getsockname())
                await self._loop.sock_sendall(caller, b"GET /status HTTP/1.1\r\nHost: localhost\r\n\r\n")
                await self._loop.sock_recv(caller, 1)
        if self.live:
            await asyncio.shield(self.live.settled)

    def _take_up(self, held: contextlib.ExitStack, inherited: Listener | None) -> Listener:
        layout, tokens = self._layout, tokens_for(self._options.token_file)
        address = inherited.address if inherited else Address.parse(self._options.listen)
        address.check_private(tokens)
        holder = None
        try:
            DirectoryLock(layout).release()
        except HeldError as error:
            # One that was served at our own address is draining after its supervisor was killed. We wait for it.
            if read_address(layout.dir) != str(address):
                raise
            holder = error
        try:
            lock = held.enter_context(open(layout.supervisor_lock, "ab"))  # noqa: SIM115
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HeldError(f"The run in {layout.dir} has a supervisor already. Use it, or stop it first.") from None
        except OSError as error:
            raise UsageError(f"Cannot write to {layout.dir}: {error.strerror}. Run this as the run's owner.") from None
        try:
            listener = inherited or Listener.bind(address)
        except UsageError as error:
            raise holder or error from None
        held.callback(listener.close)
        listener.address.check_private(tokens)
        return listener

    def _new_launch(self) -> ExecLaunch:
        return ExecLaunch(self._command, self.listener)

    async def _after(self, launch: ExecLaunch) -> bool:
        first, self._first, self._stamp = self._first, False, None
        if launch.opened:
            remedy = {IF_LOST_VARIABLE: "restart its supervisor to start afresh"}
            self._command = self._command._replace(env={**self._command.env, **remedy})
        # Whoever has just typed a wrong flag is still there to hear of it.
        return not (first and launch.exit_code == UsageError.exit_code and not launch.opened)

    def _is_due(self) -> bool:
        return self._until_wake_s() <= 0

    async def _answer_for(self, failure: Failure) -> None:
        """An instance that dies while it opens, in a native library say, tells its waiting clients nothing."""
        found = None
        with contextlib.suppress(OSError, PiddError):
            found = read_store(self._layout, lambda reads: (reads.run().generation, reads.leading_turn()))
        generation, turn = found or (0, None)
        # If a turn did it, its restart budget ends the loop, and the clients are served then.
        turn_ran = generation != self._generation and turn is not None and turn.state == "running"
        self._generation = generation
        if self.setbacks >= DEATHS_BEFORE_REFUSING and not turn_ran:
            from pidd_serve.process.serve import refuse_waiting

            listener = Listener(self.listener.socket.dup(), self.listener.address, inherited=True)
            await refuse_waiting(listener, AppError(failure.message), self._options)

    async def _rest(self, pause: float | None) -> bool:
        if self.last and self.last.failure and self.last.lost and not self.last.opened:
            await self._answer_for(self.last.failure)
        return await super()._rest(pause)

    async def _until_needed(self, retry_at: float | None) -> bool:
        called: asyncio.Future[None] = self._loop.create_future()
        called.add_done_callback(self._changes.notify)
        fd = self.listener.socket.fileno()
        self._loop.add_reader(fd, resolve, called, None)
        try:
            while (left := self._until_wake_s() if retry_at is None else retry_at - time.monotonic()) > 0:
                if await self._changes.until(lambda: self._stopping or called.done(), min(left, _NAP_S)):
                    break
        finally:
            self._loop.remove_reader(fd)
        return True

    def _until_wake_s(self) -> float:
        # A store that cannot be read has no deadline to keep. The next client hears what is wrong with it.
        with contextlib.suppress(OSError, PiddError):
            # A writer that closes beside a reader leaves its commits in the log, and the store's own file as it was.
            files = self._layout.store, log_of(self._layout.store)
            if (stamp := [file.stat().st_mtime_ns for file in files if file.exists()]) != self._stamp:
                record = read_run_status(self._layout.dir)
                self._stamp, self._wake_at = stamp, record and record["wakeAt"]
            if self._wake_at is not None:
                return (self._wake_at - clock.now_ms()) / 1000
        return math.inf
