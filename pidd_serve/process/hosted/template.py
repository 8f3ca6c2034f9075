"""The template: a process that has imported the app, sees no client and no token, and forks instances on demand."""

from __future__ import annotations

import atexit
import contextlib
import importlib
import os
import select
import signal
import socket
import weakref
from collections.abc import Callable
from typing import Any, Final, NoReturn

import uvloop

from pidd_serve.door.app import App
from pidd_serve.door.instance import Instance
from pidd_serve.errors import AppError, PiddError
from pidd_serve.process.hosted import heap
from pidd_serve.process.hosted.generators import Generators
from pidd_serve.process.hosted.line import ORDER, PROTOCOL, Line, pack, receive
from pidd_serve.process.hosted.rehearsal import Practice, rehearse, remove_abandoned
from pidd_serve.process.hosted.sharing import Baseline, flush_files
from pidd_serve.process.hosted.sources import Sources
from pidd_serve.process.hosted.spare import Spare
from pidd_serve.process.hosted.warming import warm, warm_agents
from pidd_serve.process.loop import exit_now, exit_soon, flush_output, run_to_end
from pidd_serve.process.signals import stop_on_signals
from pidd_serve.process.supervisor_link import Lifeline, how_it_ended
from pidd_serve.util import logs, system

# What a lone instance imports only when it is first needed.
_ROUTES: Final = ("streams", "files", "agui", "metrics", "openapi")
# Python specialises a function's code over its first calls. Done here, that dirties no page in a fork.
_REHEARSED_INSTANCES: Final = 4
_REHEARSED_TURNS: Final = 4


class Template:
    def __init__(
        self, control: socket.socket, load: Callable[[], tuple[App, dict[str, str]]], sources: Sources
    ) -> None:
        """`load` gives the app, and what the start-up line is to say about it."""
        self._about: dict[str, str] = {}
        self._control, self._load, self._sources = control, load, sources
        self._app: App | None = None
        self._agents: list[Any] = []
        self._generators = Generators()
        self._wakeup = socket.socketpair()
        self._wanted: set[int] = set()  # The forks that are alive, and that the front has not dismissed.

    def run(self, *, preload: bool) -> NoReturn:
        """Without `preload`, each fork imports the app for itself."""
        system.die_with_parent(True)
        for name in _ROUTES:
            importlib.import_module(f"pidd_serve.http.{name}")
        remove_abandoned()
        uvloop.run(rehearse(_REHEARSED_INSTANCES, _REHEARSED_TURNS))
        if preload:
            baseline = Baseline()
            with self._generators.collecting():
                self._app = self._load_or_exit(self._control, warmed=True)
            if hazard := baseline.hazard():
                self._control.sendall(pack("unsafe", hazard))
                exit_now(0)
            flush_files()
        heap.settle()
        self._control.sendall(pack("ready", PROTOCOL, self._about))
        self._fork_on_demand()
        with contextlib.suppress(ChildProcessError):
            while self._wanted:  # Not for a helper that the import has started, which may be waiting for our exit.
                self._note_exit(*os.wait())
        _exit()

    def _load_or_exit(self, report_to: socket.socket, *, warmed: bool) -> App:
        _, (pinned,) = receive(report_to)
        try:
            with self._sources.pinned(pinned):
                app, self._about = self._load()
                if warmed:
                    self._agents = warm(app)
            if pinned is None:
                report_to.sendall(pack("pinned", self._sources.files(), self._sources.pack()))
            return app
        except PiddError as error:
            cause = error.__cause__ if isinstance(error, AppError) else None
            if cause:
                logs.error("app failed", cause)
            trace = logs.traceback_of(cause) if cause else ""
            report_to.sendall(pack("not_loaded", error.code, error.message, trace, self._sources.files()))
            exit_now(0)

    def _fork_on_demand(self) -> None:
        """Carry out the front's orders. Returns when the front has closed its end."""
        woken, waker = self._wakeup
        waker.setblocking(False)
        signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
        apps_handler = signal.signal(signal.SIGCHLD, lambda *_: None)
        sockets = select.poll()
        for each in (self._control, woken):
            sockets.register(each, select.POLLIN)
        while True:
            if woken.fileno() in dict(sockets.poll()):
                woken.recv(4096)
                with contextlib.suppress(ChildProcessError):
                    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                        self._note_exit(*ended)
                continue
            order, fds, _, _ = socket.recv_fds(self._control, ORDER.size, 1)
            if not order:
                return
            if (pid := ORDER.unpack(order)[0]) in self._wanted:
                self._wanted.remove(pid)
                os.kill(pid, signal.SIGKILL)
            for fd in fds:
                with socket.socket(fileno=fd) as line:
                    if self._fork(line) == 0:
                        signal.signal(signal.SIGCHLD, apps_handler)
                        self._be_a_fork(line)

    def _fork(self, line: socket.socket) -> int | None:
        flush_output()
        try:
            pid = os.fork()
        except OSError as error:
            with contextlib.suppress(OSError):
                line.sendall(pack("not_loaded", "NOT_STARTED", f"Cannot fork an instance: {error.strerror}.", "", []))
            return None
        if pid:
            self._wanted.add(pid)
        return pid

    def _note_exit(self, pid: int, status: int) -> None:
        if pid in self._wanted and (code := os.waitstatus_to_exitcode(status)):
            logs.warning("instance died", pid=pid, cause=f"it {how_it_ended(code)}")
        self._wanted.discard(pid)

    def _be_a_fork(self, sock: socket.socket) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            for inherited in (self._control, *self._wakeup):
                inherited.close()
            _forget_exit_handlers()
            self._generators.reseed()
            sock.set_inheritable(False)
            _close_in_forks(sock.fileno())
            sock.sendall(pack("forked", os.getpid()))
            if (app := self._app) is None:
                system.die_with_parent(True)  # Nothing else would end an import that hangs.
                app = self._load_or_exit(sock, warmed=False)
                system.die_with_parent(False)
            run_to_end(self._serve(sock, app))
        except ConnectionError:  # The front no longer wants this fork.
            pass
        except BaseException as error:
            logs.error("instance failed", error)
        finally:
            _exit()

    async def _serve(self, sock: socket.socket, app: App) -> NoReturn:
        def watch(instance: Instance) -> contextlib.AbstractContextManager[None]:
            logs.label(run=instance.options.id)
            return stop_on_signals(instance, lifeline)

        line, lifeline = Line(), Lifeline(sock.fileno())
        spare = Spare(line, app, watch)
        line.deliver_to(practice := Practice(lambda: warm_agents(self._agents[:1])))
        await line.connect(sock)
        line.send("ready", PROTOCOL, self._about)
        await spare.run()
        await practice.finish()
        _exit()


def _close_in_forks(fd: int) -> None:
    """The front takes the end of the line for the end of the instance, so the app's own forks must not hold it open."""
    ours = os.fstat(fd)

    def close() -> None:
        with contextlib.suppress(OSError):
            if os.path.samestat(ours, os.fstat(fd)):
                with open(os.devnull) as nothing:
                    os.dup2(nothing.fileno(), fd, inheritable=False)

    os.register_at_fork(after_in_child=close)


def _forget_exit_handlers() -> None:
    """What the import set up, such as a temporary directory, is the template's to clear away."""
    atexit._clear()  # noqa: SLF001
    finalize: Any = weakref.finalize
    for each in list(finalize._registry):  # noqa: SLF001
        each.atexit = False
    finalize._registered_with_atexit = False  # noqa: SLF001  Or nothing that the fork sets up would be cleared away.


def _exit() -> NoReturn:
    """Run the app's exit handlers, but wait for none of its threads."""
    if atexit._ncallbacks():  # noqa: SLF001
        exit_soon()
        atexit._run_exitfuncs()  # noqa: SLF001
    exit_now(0)
