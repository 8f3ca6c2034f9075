"""The event loop and the exit of an instance that has its process to itself."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Coroutine
from typing import Any, Final, NoReturn

import uvloop

# The run is released by now. Tasks and threads that the app left behind get this long, for their own clean-up.
_EXIT_GRACE_S: Final = 1.0


def run_to_end(main: Coroutine[Any, Any, None]) -> None:
    """As `uvloop.run`, except that `sys.exit()` in one of the app's tasks ends that task alone.

    asyncio stores it on the task, like any exception, but then leaves the loop too. So we enter the loop again.
    """
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        life = runner.get_loop().create_task(main)
        while not life.done():
            try:
                runner.get_loop().run_until_complete(life)
            except (SystemExit, KeyboardInterrupt) as error:
                # From no task, it is a signal handler's, and the app does mean the process.
                frames = traceback.walk_tb(error.__traceback__)
                if not any(frame.f_code.co_flags & inspect.CO_COROUTINE for frame, _ in frames):
                    raise
        life.result()


def exit_soon() -> None:
    """Bound what is left of the process's life."""
    timer = threading.Timer(_EXIT_GRACE_S, exit_now, [0])
    timer.daemon = True
    timer.start()


def exit_now(code: int) -> NoReturn:
    """Exit without waiting for threads: one that is stuck must not run beside the next instance."""
    flush_output()
    os._exit(code)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
