"""SIGTERM and SIGINT, and the watchdog that bounds a stop even when user code blocks the event loop."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Final

from pidd_serve.errors import FencedError
from pidd_serve.options import Options
from pidd_serve.process.supervisor_link import HURRY, Lifeline
from pidd_serve.util import logs

if TYPE_CHECKING:
    from pidd_serve.door.instance import Instance

_STOP_SIGNALS: Final = (signal.SIGTERM, signal.SIGINT)
# Left to their default, these would end the process and not its children. `nohup`, or an app's handler, stands.
_TERMINAL_SIGNALS: Final = (signal.SIGHUP, signal.SIGQUIT)
# For the stages that have no setting: killing children, the last commit and the last replies.
_SLACK_S: Final = 2.5
# An instance bounds its own stop. This is for one whose interpreter is stuck, so that even its watchdog cannot run.
_KILL_MARGIN_S: Final = 2.0
_CPU_LOOK_S: Final = 0.1
_STOPPING, _HURRY, _DONE = b"\xfd", b"\xfe", b"\xff"  # No signal has these numbers.
_giving_up: Final = threading.Lock()


def stop_bound_s(options: Options) -> float:
    """The longest that a stop can take."""
    return options.drain_timeout + 2 * options.abort_timeout + _SLACK_S


def kill_after_s(options: Options) -> float:
    """How long a host should wait for a stop."""
    return stop_bound_s(options) + _KILL_MARGIN_S


class _Served:
    """A door that stops on signals, and the pipe to its watchdog."""

    def __init__(self, instance: Instance) -> None:
        self.instance, self.signals = instance, 0
        self.reading, self.writing = os.pipe()
        os.set_blocking(self.writing, False)

    def hear_signal(self) -> None:
        instance = self.instance
        self.signals += 1
        instance.loop.call_soon_threadsafe(instance.hurry if self.signals > 1 else lambda: instance.stop("drain"))
        self.tell_watchdog(_HURRY if self.signals > 1 else _STOPPING)

    def tell_watchdog(self, news: bytes) -> None:
        if self in _process.served:
            os.write(self.writing, news)


class _Process:
    """Signals come to a process, which may serve several runs. The first takes them, and the last gives them back."""

    def __init__(self) -> None:
        self.served: list[_Served] = []
        self.loop_fd = -1  # The wake-up descriptor that ours has replaced.
        self._handlers: dict[signal.Signals, Any] = {}
        self._pid = 0
        self._timing = False
        os.register_at_fork(after_in_child=lambda: self.served and signal.set_wakeup_fd(-1))

    def add(self, served: _Served) -> None:
        self.served.append(served)
        if len(self.served) == 1:
            # Python's handler cannot run while the main thread is in a C call. This descriptor still gets its byte.
            self.loop_fd = signal.set_wakeup_fd(served.writing, warn_on_full_buffer=False)
            self._pid = os.getpid()
            fatal = [number for number in _TERMINAL_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
            self._handlers = {number: signal.signal(number, self._on_signal) for number in (*_STOP_SIGNALS, *fatal)}

    def remove(self, served: _Served) -> None:
        self.served.remove(served)
        if not self.served:
            for number, handler in self._handlers.items():
                signal.signal(number, handler)
        if self._timing and not any(each.signals for each in self.served):
            self._timing = False
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        heir = self.served[0].writing if self.served else self.loop_fd
        latest = signal.set_wakeup_fd(-1)  # A loop that was entered again has put a new one in place of both.
        signal.set_wakeup_fd(heir if latest == served.writing else latest, warn_on_full_buffer=False)

    def _on_signal(self, number: int, frame: object) -> None:
        if os.getpid() != self._pid:  # A forked child of the app's.
            signal.signal(number, signal.SIG_DFL)
            return signal.raise_signal(number)
        if self.served and not self._timing:
            self._timing = True
            _watch_from_main_thread(max(stop_bound_s(each.instance.options) for each in self.served))
        for served in self.served:
            served.hear_signal()


_process: Final = _Process()


@contextlib.contextmanager
def stop_on_signals(instance: Instance, link: Lifeline | None) -> Iterator[None]:
    """Drain on a signal, and stop waiting on a second. Off the main thread, signals are not ours to handle."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    served = _Served(instance)
    _process.add(served)
    arguments = instance, served.reading, _process.loop_fd, link
    watchdog = threading.Thread(target=_watch, args=arguments, name="pidd-watchdog", daemon=True)
    watchdog.start()
    instance.stop_asked.add_done_callback(lambda _: served.tell_watchdog(_STOPPING))
    try:
        yield
    finally:
        _process.remove(served)
        os.write(served.writing, _DONE)
        watchdog.join()
        os.close(served.reading)
        os.close(served.writing)


def _watch(instance: Instance, news: int, loop_fd: int, link: Lifeline | None) -> None:
    loop, bound = instance.loop, stop_bound_s(instance.options)
    deadline, signals = float("inf"), 0
    pipe = select.poll()
    pipe.register(news, select.POLLIN)
    if link:
        pipe.register(link.fd, link.poll_for)
    while (left := deadline - time.monotonic()) > 0:
        ready = dict(pipe.poll(min(left, 3600) * 1000))
        heard = os.read(news, 64) if news in ready else b""
        if link and link.fd in ready:
            if not (order := link.read_order()):
                pipe.unregister(link.fd)
            loop.call_soon_threadsafe(instance.hurry if order == HURRY else lambda: instance.stop("drain"))
            loop.call_soon_threadsafe(link.on_order)
            heard += _HURRY if order == HURRY else _STOPPING
        for byte in heard:
            item = bytes([byte])
            if item == _DONE:
                return
            signals += byte in _STOP_SIGNALS
            if item == _HURRY or signals > 1:
                deadline = min(deadline, time.monotonic() + bound - instance.options.drain_timeout)
            elif item == _STOPPING or signals:
                deadline = min(deadline, time.monotonic() + bound)
            if byte < _STOPPING[0] and loop_fd >= 0:
                with contextlib.suppress(OSError):
                    os.write(loop_fd, item)
    _give_up()


def _watch_from_main_thread(bound_s: float) -> None:
    """A runaway regular expression lets signal handlers run, but no other thread. This timer counts CPU time."""
    deadline = time.monotonic() + bound_s

    def look(number: int, frame: object) -> None:
        if time.monotonic() > deadline:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            _give_up()

    signal.signal(signal.SIGVTALRM, look)
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_LOOK_S, _CPU_LOOK_S)


def _give_up() -> None:
    _giving_up.acquire()  # Never released: whichever watcher comes second waits for the exit.
    for served in list(_process.served):
        served.instance.kill_children()
    logs.error(
        "The stop overran --drain-timeout and --abort-timeout, so this instance gave up. Code that blocks the "
        "event loop is the usual cause: move it into a step or a thread. Start the run again."
    )
    os._exit(FencedError.exit_code)
