"""Holds a run's socket, and starts an instance whenever the run needs one."""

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
from pidd_serve.host.launch import Failure, Launch, LaunchCommand
from pidd_serve.options import Options
from pidd_serve.process.listen import Address, Listener
from pidd_serve.process.signals import kill_after_s
from pidd_serve.process.supervisor_link import DEATHS_BEFORE_REFUSING
from pidd_serve.run.children import Children
from pidd_serve.run.layout import Layout
from pidd_serve.run.lock import DirectoryLock
from pidd_serve.run.record import read_address, read_run_status, read_store
from pidd_serve.store.schema import log_of
from pidd_serve.util import clock, logs, system
from pidd_serve.util.tasks import finish_within, resolve

_FIRST_PAUSE_S: Final = 0.25
# A run that cannot open needs a person, so there is no hurry. One that opens and then dies has work waiting.
_LONGEST_OPEN_PAUSE_S: Final = 30.0
_LONGEST_CRASH_PAUSE_S: Final = 5.0
# A client should hear why the run is down before it gives up, and common clients give up after 5 s.
_LONGEST_CLIENT_PAUSE_S: Final = 2.0
# An instance that lived this long was not part of a crash loop.
_STEADY_S: Final = 10.0
# How soon we notice that the wall clock jumped, or that another program set a deadline.
_NAP_S: Final = 1.0


class Supervisor:
    """Takes the run's socket when made. `run` is the rest of its life."""

    def __init__(self, command: LaunchCommand, options: Options, inherited: Listener | None = None) -> None:
        self._command, self._options, self._layout = command, options, Layout(command.dir)
        self._loop = asyncio.get_running_loop()
        self._called: asyncio.Future[None] = self._loop.create_future()  # By a client, or to stop.
        self._stopping = False
        self._killer: asyncio.TimerHandle | None = None
        self._stamp: list[int] | None = None
        self._wake_at: int | None = None
        self._generation = 0  # As of the last instance that died while it opened.
        self.live: Launch | None = Launch()
        self.last: Launch | None = None  # The latest one to have ended.
        self.setbacks = 0  # Instances in a row that ended badly.
        with contextlib.ExitStack() as held:
            self.listener = self._take_up(held, inherited)
            self._held = held.pop_all()

    async def run(self) -> Launch | None:
        """Supervise until `stop`. Returns the instance whose end was also ours, if there is one."""
        try:
            while not self._stopping:
                first = self.last is None
                launch = self.live = self.live or Launch()
                self._called = self._loop.create_future()
                await launch.run(self._command, self.listener)
                self.live, self.last, self._stamp = None, launch, None
                if self._stopping and launch.failure:
                    await self._clear_up()
                # Whoever has just typed a wrong flag is still there to hear of it.
                if self._stopping or (first and launch.exit_code == UsageError.exit_code and not launch.opened):
                    return launch
                pause = self._pause_after(launch)
                if launch.failure and launch.lost and not launch.opened:
                    await self._answer_for(launch.failure)
                await self._rest(pause)
            return None
        finally:
            self._stopping = True
            if self.live:
                resolve(self.live.settled, None)
            if self._killer:
                self._killer.cancel()
            self._held.close()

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

    def stop(self) -> None:
        """Drain the instance and start no other. A second call skips the wait."""
        if self.live:
            self.live.stop()
            if self._killer is None:
                self._killer = self._loop.call_later(kill_after_s(self._options), self.live.kill)
        self._stopping = True
        resolve(self._called, None)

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

    def _pause_after(self, launch: Launch) -> float | None:
        """How long to hold off after an instance that ended badly. None after one that did not."""
        # An app that gives the run up with its work undone would otherwise be started again without end.
        shirked = launch.reason == "release" and self._until_wake_s() <= 0
        if not (launch.failure or shirked):
            self.setbacks = 0
            return None
        self.setbacks = 1 if launch.opened and launch.lived_s > _STEADY_S else self.setbacks + 1
        pause = _FIRST_PAUSE_S * 2.0 ** min(self.setbacks - 1, 10)
        if launch.opened:
            pause -= _FIRST_PAUSE_S  # One crash costs no wait.
        pause = min(pause, _LONGEST_CRASH_PAUSE_S if launch.opened or launch.lost else _LONGEST_OPEN_PAUSE_S)
        if launch.failure:
            logs.warning("instance failed", exitCode=launch.exit_code, error=launch.failure.code, retryInSeconds=pause)
        return pause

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

    async def _rest(self, pause: float | None) -> None:
        """Wait until the run needs an instance."""
        retry_at = time.monotonic() + (pause or 0)
        if pause:
            await finish_within(min(pause, _LONGEST_CLIENT_PAUSE_S), [self._called])
        fd = self.listener.socket.fileno()
        self._loop.add_reader(fd, resolve, self._called, None)
        try:
            while (left := self._until_wake_s() if pause is None else retry_at - time.monotonic()) > 0:
                if await finish_within(min(left, _NAP_S), [self._called]):
                    return
        finally:
            self._loop.remove_reader(fd)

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

    async def _clear_up(self) -> None:
        """No next instance will come to kill the children of one that died."""
        with contextlib.suppress(OSError, PiddError), contextlib.ExitStack() as held:
            held.callback(DirectoryLock(self._layout).release)
            await Children(self._layout.children).kill_and_wait()
