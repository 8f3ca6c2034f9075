"""Waiting for things that happen in other processes."""

import time

from pidd_serve.util import system

# Only a hang should ever reach this, however busy the machine is.
HANG_S = 60


def until(condition, what=None):
    """Return the first true value of `condition()`."""
    deadline, pause = time.monotonic() + HANG_S, 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"never happened: {what or condition}"
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
    return value


def is_alive(pid):
    found = system.process(pid)
    return found is not None and not found.zombie
