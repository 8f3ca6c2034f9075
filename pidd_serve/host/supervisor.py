"""Starts a run's instances, one at a time, whenever the run needs one, and holds off after those that end badly."""

from __future__ import annotations

import contextlib
import time
from abc import ABC, abstractmethod
from typing import Final, Generic, TypeVar

from pidd_serve.errors import PiddError
from pidd_serve.host.launch import Launch
from pidd_serve.options import Options
from pidd_serve.process.signals import kill_after_s
from pidd_serve.run.children import Children
from pidd_serve.run.layout import Layout
from pidd_serve.run.lock import DirectoryLock
from pidd_serve.util import logs
from pidd_serve.util.tasks import Changes, resolve

L = TypeVar("L", bound=Launch)

_FIRST_PAUSE_S: Final = 0.25
# A run that cannot open needs a person, so there is no hurry. One that opens and then dies has work waiting.
_LONGEST_OPEN_PAUSE_S: Final = 30.0
_LONGEST_CRASH_PAUSE_S: Final = 5.0
# A client should hear why the run is down before it gives up, and common clients give up after 5 s.
_LONGEST_CLIENT_PAUSE_S: Final = 2.0
# An instance that lived this long was not part of a crash loop.
_STEADY_S: Final = 10.0


class Supervisor(ABC, Generic[L]):
    """A subclass says how clients call for an instance, and how one is started."""

    def __init__(self, layout: Layout, options: Options) -> None:
        self._layout, self._options = layout, options
        self._changes = Changes()
        self._stopping = False
        self.live: L | None = None
        self.last: L | None = None  # The latest one to have ended.
        self.setbacks = 0  # Instances in a row that ended badly.

    async def run(self) -> L | None:
        """Supervise until `stop`, or until nothing is left to wait for. Returns the instance that ended it, if any."""
        pause = None
        try:
            while (self.live or await self._rest(pause)) and not self._stopping:
                launch = self.live = self.live or self._new_launch()
                await launch.run()
                self.live, self.last = None, launch
                if self._stopping and launch.failure:
                    await clear_up(self._layout)
                if not await self._after(launch) or self._stopping:
                    return launch
                pause = self._pause_after(launch)
            return None
        finally:
            if self.live:
                resolve(self.live.settled, None)

    def stop(self) -> None:
        """Drain the instance and start no other. A second call skips the wait."""
        self._stopping = True
        if self.live:
            self.live.stop(kill_after_s(self._options))
        self._changes.notify()

    @abstractmethod
    def _new_launch(self) -> L: ...

    @abstractmethod
    async def _after(self, launch: L) -> bool:
        """Take note of an instance's end. Returns whether to go on."""

    @abstractmethod
    def _is_due(self) -> bool:
        """Whether the run has work, or a deadline that has passed."""

    @abstractmethod
    async def _until_needed(self, retry_at: float | None) -> bool:
        """Wait for a client or a deadline. After a bad end, the monotonic time `retry_at` stands for the deadline."""

    async def _rest(self, pause: float | None) -> bool:
        retry_at = None if pause is None else time.monotonic() + pause
        if pause:
            await self._changes.until(lambda: self._stopping, min(pause, _LONGEST_CLIENT_PAUSE_S))
        return await self._until_needed(retry_at)

    def _pause_after(self, launch: L) -> float | None:
        """How long to hold off after an instance that ended badly. None after one that did not."""
        # An app that gives the run up with its work undone would otherwise be started again without end.
        shirked = launch.reason == "release" and self._is_due()
        if not (launch.failure or shirked):
            self.setbacks = 0
            return None
        self.setbacks = 1 if launch.opened and launch.lived_s > _STEADY_S else self.setbacks + 1
        pause = _FIRST_PAUSE_S * 2.0 ** min(self.setbacks - 1, 10)
        if launch.opened:
            pause -= _FIRST_PAUSE_S  # One crash costs no wait.
        pause = min(pause, _LONGEST_CRASH_PAUSE_S if launch.opened or launch.lost else _LONGEST_OPEN_PAUSE_S)
        if launch.failure:
            code, message = launch.failure
            ended = {} if launch.exit_code is None else {"exitCode": launch.exit_code}
            about = {"dir": self._layout.dir, **ended, "error": code, "message": message}
            logs.warning("instance failed", **about, retryInSeconds=pause)
        return pause


async def clear_up(layout: Layout) -> None:
    """Kill the children of an instance that died, where no next instance is coming to do it."""
    with contextlib.suppress(OSError, PiddError), contextlib.ExitStack() as held:
        if layout.children.exists():
            held.callback(DirectoryLock(layout).release)
            await Children(layout.children).kill_and_wait()
