"""An instance that is a `pidd-serve run` of its own, or a whole host, on a socket that its supervisor holds."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import socket

from pidd_serve.host.launch import Failure, Launch, LaunchCommand
from pidd_serve.limits import CHUNK_BYTES
from pidd_serve.process.listen import Listener
from pidd_serve.process.supervisor_link import DRAIN, HURRY, LINK_VARIABLE, how_it_ended
from pidd_serve.protocol.codec import decode


class ExecLaunch(Launch):
    def __init__(self, command: LaunchCommand, listener: Listener, subcommand: str = "run") -> None:
        super().__init__()
        self._command, self._listener, self._subcommand = command, listener, subcommand
        self._process: asyncio.subprocess.Process | None = None
        self._link: socket.socket | None = None
        self._heard = b""

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    async def _run(self) -> None:
        try:
            self.exit_code = await self._run_process(self._command, self._listener)
        except OSError as error:
            self.exit_code, self.failure = 1, Failure("NOT_STARTED", f"Cannot start an instance: {error}.")
        asked = self._stops and self.exit_code in (0, -signal.SIGTERM, -signal.SIGINT)
        if not (self.failure or self.reason or asked):
            self._note_lost(how_it_ended(self.exit_code))

    async def _run_process(self, command: LaunchCommand, listener: Listener) -> int:
        loop = asyncio.get_running_loop()
        ours, theirs = socket.socketpair()
        with ours, theirs:
            fds = listener.socket.fileno(), theirs.fileno()
            process = self._process = await asyncio.create_subprocess_exec(
                *command.python("pidd_serve"),
                *(self._subcommand, str(command.dir), *command.flags),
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
                self._note_opened()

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
