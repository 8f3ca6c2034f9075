"""Starts, adopts, drains and kills the children of every built-in harness.

It works on plain descriptors. The event loops' own subprocess transports differ from one another, and asyncio's
does not report an exit while a grandchild holds a pipe.
"""

from __future__ import annotations

import array
import asyncio
import codecs
import contextlib
import fcntl
import os
import signal
import subprocess
import termios
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Final, Self, TypeVar

from pidd_serve.access.secrets import Secrets
from pidd_serve.door.child_kinds import ChildKind
from pidd_serve.errors import TurnFailed, UsageError
from pidd_serve.harnesses.sandbox.sandbox import Sandbox
from pidd_serve.limits import CHUNK_BYTES, MAX_VALUE_BYTES
from pidd_serve.protocol.codec import too_large
from pidd_serve.run.layout import Layout
from pidd_serve.turns.turn import Turn
from pidd_serve.util.tasks import finish_within, poll_until, resolve

T = TypeVar("T")

# Enough for a traceback, and well inside the bound on a turn's message.
STDERR_TAIL_CHARS: Final = 4000

# The program takes this shell's place once a line arrives. If we die before we have adopted it, the pipe closes
# and the program never runs. A shell reads a pipe byte by byte, so the input after that line is left whole.
_GATE: Final = 'read -r pidd_gate && exec "$@"'

# A process substitution, as in `exec > >(tee log)`, writes a moment after its shell has exited. Something that was
# left in the background may hold the pipe for ever, so this is how long the output stays open after the exit.
LATE_OUTPUT_S: Final = 1.0

# When the instance stops, a child gets this long after the end of its input, and as long again after SIGTERM.
LEAVE_WAIT_S: Final = 1.0

# No child has a terminal, so an editor or a prompt would wait for ever. With `true`, git keeps the message that it
# has prepared, as for a merge, and gives up a commit that has none.
_NO_TERMINAL: Final = {
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "EDITOR": "false",
    "VISUAL": "false",
    "VIMINIT": "autocmd SafeState * cquit",  # vi, when it is run by name, exits once it would wait for a key.
}


class Child:
    """A program, by default in `work/`. It may outlive the turn that started it, but never the instance.

    Its `kind` and the instance's `sandbox` option decide whether it is confined, and what its `HOME` is.
    Whoever starts one calls `read` or `read_line` until it gives nothing, and then `close`, or uses `async with`.
    """

    def __init__(
        self,
        t: Turn,
        argv: Sequence[str],
        env: Mapping[str, str],
        secrets: Secrets,
        *,
        kind: ChildKind,
        cwd: Path | None = None,
        merge_stderr: bool = False,
        on_stderr: Callable[[], object] = lambda: None,
    ) -> None:
        self._turn, self._loop, self._on_stderr = t, asyncio.get_running_loop(), on_stderr
        cwd = cwd or t.run.work
        secrets.hide_from_children()
        self._sandbox = t.run.single(Sandbox, lambda: Sandbox(Layout(t.run.dir), t.options))
        self.confined = self._sandbox.confines(kind)
        if self.confined and t.run.tokenless:
            raise TurnFailed(
                "error",
                "This door has no token, so a command could use it to approve the next. "
                "Start the run with --token-file and resume the turn, or give --sandbox off.",
            )
        # Each has a name of its own, so that the children of a nested instance keep the outer mark too.
        mark = f"CHILD_MARK_{os.urandom(12).hex().upper()}"

        def spawn() -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                [*_shell_for(env), "-c", _GATE, "sh", *argv],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if merge_stderr else subprocess.PIPE,
                cwd=cwd,
                env={**env, **_NO_TERMINAL, mark: "1"},
                start_new_session=True,
            )

        try:
            env = self._sandbox.environment(kind, env)
            process = self._sandbox.start(kind, argv, env, cwd, spawn)
        except UsageError as error:
            raise TurnFailed("error", error.message) from None
        except OSError as error:
            raise TurnFailed("error", f"Cannot start {argv[0]} in {cwd}: {error.strerror}.") from None
        assert process.stdin and process.stdout, "both are pipes"
        self.pid = process.pid
        try:
            t.adopt(self.pid, mark=f"{mark}=1")
        except BaseException:
            with process:
                process.kill()
            raise
        self.exited: asyncio.Future[int] = self._loop.create_future()  # Its exit code, or minus a signal's number.
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._unsent, self._ending_input = bytearray(), False
        self._unread: int | None = None  # Once its output is over: how much of that is still in the pipe.
        self._end_of_output: asyncio.TimerHandle | None = None
        self._readable: asyncio.Future[None] | None = None
        self._stderr_closed = asyncio.Event()
        self._lines = bytearray()
        self._tail, self._tail_mask = "", secrets.stream()
        self._tail_decoder = codecs.getincrementaldecoder("utf-8")("replace")
        for pipe in filter(None, (self._stdin, self._stdout, self._stderr)):
            os.set_blocking(pipe.fileno(), False)
        if self._stderr:
            self._loop.add_reader(self._stderr.fileno(), self._drain_stderr, CHUNK_BYTES)
        threading.Thread(target=self._reap, args=(process,), name="pidd-child", daemon=True).start()
        self.send(b"\n")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    def send(self, data: bytes = b"", *, last: bool = False) -> None:
        """Queue bytes for its stdin, which is closed after the `last`. What it does not read is dropped."""
        if not self._stdin.closed:
            self._unsent += data
            self._ending_input = self._ending_input or last
            self._write()

    async def read(self) -> bytes:
        """The next piece of its stdout. Empty at the end, which follows its exit even if others hold the pipe."""
        await asyncio.sleep(0)  # A child that always has more must not starve the loop.
        while not self._stdout.closed and self._unread != 0:
            try:
                data = os.read(self._stdout.fileno(), self._unread or CHUNK_BYTES)
            except BlockingIOError:
                self._readable = self._loop.create_future()
                self._loop.add_reader(self._stdout.fileno(), self._stop_watching)
                try:
                    await self._readable
                finally:
                    self._stop_watching()
            else:
                if self._unread:
                    self._unread -= len(data)
                return data
        return b""

    async def read_line(self) -> bytes:
        """The next line with its line break, or nothing at the end. One over 32 MiB raises `BadValueError`."""
        searched = 0
        while (end := self._lines.find(b"\n", searched)) < 0:
            searched = len(self._lines)
            if searched > MAX_VALUE_BYTES or not (data := await self.read()):
                end = searched
                break
            self._lines += data
        if end > MAX_VALUE_BYTES:
            raise too_large("A message from the child")
        line = bytes(self._lines[: end + 1])
        del self._lines[: end + 1]
        return line

    async def wait(self) -> int:
        """Its exit code, once the end of its standard error is known too."""
        code = await asyncio.shield(self.exited)
        if self._stderr:
            await self._stderr_closed.wait()
        return code

    def epitaph(self) -> str:
        """How it ended and what it last said, masked, to follow its name in a failure's message."""
        code = self.exited.result() if self.exited.done() else None
        if code is None:
            how = "is still running"
        elif code >= 0:
            how = f"exited with code {code}"
        else:
            how = f"was ended by signal {-code} ({signal.strsignal(-code)})"
        tail = self._tail.strip()
        return f"{how}. Its standard error ends:\n{tail}\n{self.sandbox_hint(tail)}".rstrip() if tail else f"{how}."

    def sandbox_hint(self, output: str) -> str:
        """If `output` of this child tells of something that the sandbox refuses, the flag that would allow it."""
        return self._sandbox.hint(output) if self.confined else ""

    async def ask_to_exit(self) -> None:
        """Give an idle server the chance to save what it holds in memory. `close` must follow."""
        wait_s = min(LEAVE_WAIT_S, self._turn.options.abort_timeout / 3)  # The kill must fit in that time too.
        self.send(last=True)
        # The whole group is signalled and waited for, since a launcher may die at once and pass nothing on.
        if not await finish_within(wait_s, [self.exited]) and _signal_group(self.pid, signal.SIGTERM):
            await poll_until(lambda: not _signal_group(self.pid, 0), wait_s)

    async def close(self) -> None:
        """Kill it, its group and whatever has its mark, and wait for their end. It may be called again."""
        try:
            await self._turn.kill(self.pid)
        finally:
            if self._end_of_output:
                self._end_of_output.cancel()
            self._close_stdin()
            self._close_stderr()
            self._stop_watching()
            self._stdout.close()

    def _write(self) -> None:
        try:
            del self._unsent[: os.write(self._stdin.fileno(), self._unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._close_stdin()
            return
        if self._unsent:
            self._loop.add_writer(self._stdin.fileno(), self._write)
        elif self._ending_input:
            self._close_stdin()
        else:
            self._loop.remove_writer(self._stdin.fileno())

    def _close_stdin(self) -> None:
        if not self._stdin.closed:
            self._loop.remove_writer(self._stdin.fileno())
            self._stdin.close()
            self._unsent.clear()

    def _stop_watching(self) -> None:
        if self._readable:
            self._loop.remove_reader(self._stdout.fileno())
            resolve(self._readable, None)
            self._readable = None

    def _drain_stderr(self, most: int) -> None:
        assert self._stderr, "only a pipe is drained"
        with contextlib.suppress(BlockingIOError):
            if data := os.read(self._stderr.fileno(), most):
                self._on_stderr()
                # Masked before it is cut, or the tail could begin with most of a key.
                self._keep(self._tail_mask.feed(self._tail_decoder.decode(data)))
            else:
                self._close_stderr()

    def _close_stderr(self) -> None:
        if self._stderr and not self._stderr.closed:
            self._loop.remove_reader(self._stderr.fileno())
            self._stderr.close()
            self._keep(self._tail_mask.end())
            self._stderr_closed.set()

    def _keep(self, text: str) -> None:
        self._tail = (self._tail + text)[-STDERR_TAIL_CHARS:]

    def _reap(self, process: subprocess.Popen[bytes]) -> None:
        code = process.wait()
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._on_exit, code)

    def _on_exit(self, code: int) -> None:
        """All that it wrote itself is in the pipes by now."""
        # The second read finds the pipe's end, unless another process still holds it.
        for _ in range(2):
            if self._stderr and not self._stderr.closed:
                self._drain_stderr(_bytes_waiting(self._stderr.fileno()) or 1)
        self._close_stdin()
        if not self._stdout.closed:
            self._end_of_output = self._loop.call_later(LATE_OUTPUT_S, self._end_output)
        resolve(self.exited, code)

    def _end_output(self) -> None:
        self._unread = _bytes_waiting(self._stdout.fileno())
        self._close_stderr()
        self._stop_watching()


async def unless_stopped(t: Turn, work: Awaitable[T]) -> T:
    """Await `work`, but cancel it as soon as the turn must stop, without the grace that an effect is given."""
    task, stop = asyncio.ensure_future(work), asyncio.ensure_future(t.stop_requested.wait())
    try:
        await asyncio.wait([task, stop], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stop.cancel()
        if task.cancel():
            await _outlast(task)
    return task.result()


async def _outlast(task: asyncio.Future[T]) -> None:
    """Wait for a cancelled task's clean-up, even if we are cancelled too, so that no two turns overlap."""
    while not task.done():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    if not task.cancelled():
        task.exception()  # The stop says more than whatever it caused.
    raise asyncio.CancelledError


def _shell_for(env: Mapping[str, str]) -> list[str]:
    """dash drops a variable with a name such as `app.mode`. bash passes it on, and with -p reads no start-up file."""
    plain = all(name.isascii() and name.isidentifier() for name in env)
    return ["/bin/sh"] if plain or not os.path.exists("/bin/bash") else ["/bin/bash", "-p"]


def _signal_group(group: int, number: int) -> bool:
    """Whether it had a member to take the signal."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _bytes_waiting(fd: int) -> int:
    count = array.array("i", [0])
    fcntl.ioctl(fd, termios.FIONREAD, count)
    return count[0]
