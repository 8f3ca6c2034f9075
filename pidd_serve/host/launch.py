"""One instance, as its supervisor sees it."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from pidd_serve.limits import CHUNK_BYTES
from pidd_serve.process.listen import Listener
from pidd_serve.process.supervisor_link import DRAIN, HURRY, LINK_VARIABLE, how_it_ended
from pidd_serve.protocol.codec import decode
from pidd_serve.util.tasks import resolve

_PACKAGE_HOME: Final = Path(__file__).parents[2]


class LaunchCommand(NamedTuple):
    """How to start a run's instances."""

    dir: Path
    flags: Sequence[str]
    env: Mapping[str, str]
    cwd: str

    def words(self) -> list[str]:
        # Without -P, a file in the working directory could pass for a module of the standard library.
        safe_path = [] if Path(self.cwd) == _PACKAGE_HOME else ["-P"]
        return [sys.executable, *safe_path, "-m", "pidd_serve", "run", str(self.dir), *self.flags]


class Failure(NamedTuple):
    code: str
    message: str


class Launch:
    def __init__(self) -> None:
        self.settled: asyncio.Future[None] = asyncio.get_running_loop().create_future()  # It has opened, or ended.
        self.opened = False
        self.reason: str | None = None  # Why it stopped, if it stopped cleanly.
        self.failure: Failure | None = None
        self.exit_code: int | None = None  # Negative for a signal.
        self.lost = False  # It died without a word. A turn can do that to it before it has said that it opened.
        self.lived_s = 0.0
        self._process: asyncio.subprocess.Process | None = None
        self._link: socket.socket | None = None
        self._heard = b""
        self._stops = 0

    async def run(self, command: LaunchCommand, listener: Listener) -> None:
        """Start the instance, and wait for its end."""
        began = time.monotonic()
        try:
            self.exit_code = await self._run(command, listener)
        except OSError as error:
            self.exit_code, self.failure = 1, Failure("NOT_STARTED", f"Cannot start an instance: {error}.")
        finally:
            self.lived_s = time.monotonic() - began
            resolve(self.settled, None)
        asked = self._stops and self.exit_code in (0, -signal.SIGTERM, -signal.SIGINT)
        if not (self.failure or self.reason or asked):
            self.lost = True
            how = how_it_ended(self.exit_code)
            self.failure = Failure("PROCESS_LOST", f"The instance {how} without releasing the run. See its log.")

    def stop(self) -> None:
        """Drain it. A second call skips the wait."""
        self._stops += 1
        self._send_stop()

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    async def _run(self, command: LaunchCommand, listener: Listener) -> int:
        loop = asyncio.get_running_loop()
        ours, theirs = socket.socketpair()
        with ours, theirs:
            fds = listener.socket.fileno(), theirs.fileno()
            process = self._process = await asyncio.create_subprocess_exec(
                *command.words(),
                stdin=asyncio.subprocess.DEVNULL,
                cwd=command.cwd,
                env={**command.env, LINK_VARIABLE: f"{fds[0]} {fds[1]} {listener.address}"},
                pass_fds=fds,
            )
            ours.setblocking(False)
            self._link = ours
            loop.add_reader(ours.fileno(), self._hear, ours)
            try:
                if self._stops:
                    self._send_stop()
                code = await process.wait()
                self._hear(ours)
                return code
            finally:
                loop.remove_reader(ours.fileno())
                self._link = None

    def _hear(self, link: socket.socket) -> None:
        with contextlib.suppress(BlockingIOError):
            while data := link.recv(CHUNK_BYTES):
                self._heard += data
        *lines, self._heard = self._heard.split(b"\n")
        for news in map(decode, lines):
            if "error" in news:
                self.failure = Failure(news["error"], news["message"])
            elif "stopped" in news:
                self.reason = news["stopped"]
            else:
                self.opened = True
                resolve(self.settled, None)

    def _send_stop(self) -> None:
        if self._link is None:
            return
        if self.opened:
            self._link.send(HURRY if self._stops > 1 else DRAIN)
        else:  # It may still be importing the app, with nothing listening to the link.
            self._signal(signal.SIGTERM)

    def _signal(self, number: int) -> None:
        # Not `send_signal`, which may reap the process behind the event loop's back.
        if self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._process.pid, number)
