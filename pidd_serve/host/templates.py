"""A template process and its forks, as the front sees them."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import socket
from collections import deque
from typing import Final

from pidd_serve.errors import AppError, PiddError, UnavailableError, UsageError
from pidd_serve.host.launch import LaunchCommand
from pidd_serve.limits import APP_LOAD_WAIT_S
from pidd_serve.process.hosted.line import FORK, ORDER, PROTOCOL, Line
from pidd_serve.util.tasks import Tasks, finish_within, reject, resolve

# Forks that are made ahead of need. The next is made a little later, so that it does not compete with the wake.
_SPARES: Final = 2
_REFILL_AFTER_S: Final = 0.02
# A rehearsal costs more than a wake, so spares have one only once no run has been opening for this long. The gap
# between two forks would not do: it grows with the machine's load, and rehearsals would then add to that.
_REHEARSE_AFTER_S: Final = 0.1
# Each order takes room in the template's socket until it is read.
_FORKS_AT_ONCE: Final = 16


class NotLoadedError(AppError):
    """The app could not be imported. `files` are the ones that it got as far as."""

    def __init__(self, code: str, message: str, trace: str = "", files: list[str] | None = None) -> None:
        super().__init__(message)
        self.code, self.trace, self.files = code, trace, files or []
        self.exit_code = UsageError.exit_code if code == UsageError.code else AppError.exit_code


class UnsafeToForkError(PiddError):
    """Forks of the app would share what they must not. The message says what."""


class Process:
    """A template or a fork, from its start until it has the app."""

    def __init__(self) -> None:
        self.line = Line()
        self.pid: int | None = None
        self.files: list[str] = []
        self.sources: bytes | None = None  # If it has read the app from the disk.
        self.about: dict[str, str] = {}
        self._ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        died = NotLoadedError(AppError.code, "The process died before it had loaded the app. See the host's log.")
        self.line.ended.add_done_callback(lambda _: reject(self._ready, died))
        self.line.deliver_to(self)

    @property
    def alive(self) -> bool:
        return not self.line.ended.done()

    async def until_ready(self) -> None:
        if not await finish_within(APP_LOAD_WAIT_S, [self._ready]):
            raise NotLoadedError(AppError.code, f"The app was still being imported after {APP_LOAD_WAIT_S:g} s.")
        self._ready.result()

    def kill(self) -> None:
        # While its line is open, the id is still this process's.
        if self.pid and self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        self.line.close()

    def on_forked(self, pid: int) -> None:
        self.pid = pid

    def on_pinned(self, files: list[str], sources: bytes) -> None:
        self.files, self.sources = files, sources

    def on_ready(self, protocol: int, about: dict[str, str]) -> None:
        self.about = about
        if protocol != PROTOCOL:
            self.on_not_loaded(AppError.code, "pidd-serve has been upgraded under this host. Restart it.", "", [])
        resolve(self._ready, None)

    def on_not_loaded(self, code: str, message: str, trace: str, files: list[str]) -> None:
        reject(self._ready, NotLoadedError(code, message, trace, files))

    def on_unsafe(self, hazard: str) -> None:
        reject(self._ready, UnsafeToForkError(hazard))

    def on_done(self) -> None:
        self.line.close()


class Template:
    """One version of the app."""

    _child: asyncio.subprocess.Process
    _control: socket.socket

    def __init__(self, sources: bytes | None) -> None:
        """`sources` are those of an earlier template. With none, it takes the app as it is on disk."""
        self.sources = sources
        self._process = Process()
        self.ended = self._process.line.ended
        self.files: list[str] = []  # The app's own.
        self.about: dict[str, str] = {}  # The app, for the start-up line.
        self.preloaded = False  # Otherwise each fork imports the app.
        self._tasks = Tasks()
        self._spares: deque[asyncio.Task[Process | PiddError]] = deque()
        self._refill: asyncio.TimerHandle | None = None
        self._rehearsal: asyncio.TimerHandle | None = None
        self._unrehearsed: set[Process] = set()
        self._opening: set[Process] = set()
        self._forking = asyncio.Semaphore(_FORKS_AT_ONCE)
        self._closed = False

    async def start(self, command: LaunchCommand, *, preload: bool) -> None:
        """Return once the app has been imported: here with `preload`, or else in a first fork."""
        self.preloaded = preload
        self._control, theirs = socket.socketpair()
        try:
            with theirs:
                self._child = await asyncio.create_subprocess_exec(
                    *command.python("pidd_serve.cli.template"),
                    *(str(theirs.fileno()), "preload" if preload else "bare", str(command.dir), *command.flags),
                    stdin=asyncio.subprocess.DEVNULL,
                    cwd=command.cwd,
                    env=dict(command.env),
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # A Ctrl-C is for the front, which then drains the instances.
                )
            self._process.pid = self._child.pid
            await self._process.line.connect(self._control.dup())
        except OSError as error:
            self._control.close()
            raise NotLoadedError("NOT_STARTED", f"Cannot start a process for the app: {error}.") from None
        try:
            if preload:
                self._process.line.send("load", self.sources)
            await self._process.until_ready()
            self._spares.append(self._tasks.start(self._fork()))
            if isinstance(first := await self._spares[0], PiddError):
                raise first
        except BaseException:
            self._process.kill()
            await self.close()
            raise
        importer = self._process if preload else first
        self.files, self.sources, self.about = importer.files, self.sources or importer.sources, first.about
        self._fill()

    async def take(self) -> Process:
        """A fork that has the app, and waits for its job."""
        while True:
            spare = bool(self._spares)
            if self._refill is None:
                self._refill = asyncio.get_running_loop().call_later(_REFILL_AFTER_S, self._fill)
            fork = await (self._spares.popleft() if spare else self._fork())
            if isinstance(fork, Process):
                self._unrehearsed.discard(fork)
                if fork.alive:
                    return fork
            if not spare:
                raise fork if isinstance(fork, PiddError) else UnavailableError("A new instance died at once.")

    def note_opening(self, fork: Process) -> None:
        self._opening.add(fork)

    def note_opened(self, fork: Process) -> None:
        """Or that it has ended first."""
        if fork in self._opening:
            self._opening.remove(fork)
            self._put_off_rehearsal()

    async def close(self) -> None:
        """Make no more forks. The process stays until those that are at work have ended, and so does this call."""
        self._closed = True
        spares, self._spares = self._spares, deque()
        for spare in spares:
            if spare.done() and not spare.cancelled() and isinstance(fork := spare.result(), Process):
                fork.line.close()
            spare.cancel()
        try:
            await asyncio.gather(*spares, return_exceptions=True)  # Those that are not ready are being dismissed.
        finally:
            self._process.line.close()
            self._control.close()
        await self._child.wait()

    def kill(self) -> None:
        if self._child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._child.pid, signal.SIGKILL)

    def _fill(self) -> None:
        self._refill = None
        while len(self._spares) < _SPARES and not self._closed:
            self._spares.append(self._tasks.start(self._fork()))

    def _put_off_rehearsal(self) -> None:
        if self._rehearsal:
            self._rehearsal.cancel()
        self._rehearsal = asyncio.get_running_loop().call_later(_REHEARSE_AFTER_S, self._rehearse)

    def _rehearse(self) -> None:
        while self._unrehearsed and not self._opening:
            self._unrehearsed.pop().line.send("rehearse")

    def _dismiss(self, fork: Process) -> None:
        """End a fork that has no job. The template kills it, and so knows that its death is not worth logging."""
        try:
            if fork.pid and fork.alive:
                self._control.send(ORDER.pack(fork.pid))
        except OSError:
            fork.kill()
        fork.line.close()

    async def _fork(self) -> Process | PiddError:
        fork = Process()
        try:
            async with self._forking:
                ours, theirs = socket.socketpair()
                with theirs:
                    await fork.line.connect(ours)
                    socket.send_fds(self._control, [ORDER.pack(FORK)], [theirs.fileno()])
                if not self.preloaded:
                    fork.line.send("load", self.sources)
                try:
                    await fork.until_ready()
                except BaseException:
                    self._dismiss(fork)
                    raise
        except OSError as error:
            return UnavailableError(f"Cannot start an instance: {error.strerror}.")
        except PiddError as error:
            return error
        self._unrehearsed.add(fork)
        self._put_off_rehearsal()
        return fork
