"""One instance, as its supervisor sees it, however it is started."""

from __future__ import annotations

import asyncio
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from pidd_serve.util.tasks import resolve

_PACKAGE_HOME: Final = Path(__file__).parents[2]


class LaunchCommand(NamedTuple):
    """How to start the processes that import the app."""

    dir: Path
    flags: Sequence[str]
    env: Mapping[str, str]
    cwd: str

    def python(self, module: str) -> list[str]:
        # Without -P, a file in the working directory could pass for a module of the standard library.
        safe_path = [] if Path(self.cwd) == _PACKAGE_HOME else ["-P"]
        return [sys.executable, *safe_path, "-m", module]


class Failure(NamedTuple):
    code: str
    message: str


class Launch(ABC):
    def __init__(self) -> None:
        self.settled: asyncio.Future[None] = asyncio.get_running_loop().create_future()  # It has opened, or ended.
        self.opened = False
        self.reason: str | None = None  # Why it stopped, if it stopped cleanly.
        self.failure: Failure | None = None
        self.exit_code: int | None = None  # Negative for a signal. Only a parent learns it.
        self.lost = False  # It died without a word. A turn can do that to it before it has said that it opened.
        self.lived_s = 0.0
        self._stops = 0
        self._killer: asyncio.TimerHandle | None = None

    async def run(self) -> None:
        """Start the instance, and wait for its end."""
        began = time.monotonic()
        try:
            await self._run()
        finally:
            self.lived_s = time.monotonic() - began
            resolve(self.settled, None)
            if self._killer:
                self._killer.cancel()

    def stop(self, kill_after_s: float) -> None:
        """Drain it. A second call skips the wait."""
        self._stops += 1
        self._send_stop()
        self._kill_in(kill_after_s)

    @abstractmethod
    def kill(self) -> None: ...

    @abstractmethod
    async def _run(self) -> None: ...

    @abstractmethod
    def _send_stop(self) -> None: ...

    def _kill_in(self, seconds: float) -> None:
        self._killer = self._killer or asyncio.get_running_loop().call_later(seconds, self.kill)

    def _note_opened(self) -> None:
        self.opened = True
        resolve(self.settled, None)

    def _note_lost(self, how: str) -> None:
        self.lost = True
        self.failure = Failure("PROCESS_LOST", f"The instance {how} without releasing the run. See its log.")
