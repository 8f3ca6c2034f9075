"""A progress bar for long work. It is drawn on standard error, and only if that is a terminal."""

from __future__ import annotations

import contextlib
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from typing import Final

from pidd_serve.limits import KIB

_QUIET_S: Final = 0.3  # Work that is over by then shows no bar.
_REDRAW_S: Final = 0.1
_WIDTH: Final = 30
_ERASE: Final = "\r\x1b[K"


@contextlib.contextmanager
def progress_bar(label: str, total_bytes: Callable[[], int]) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each number of bytes that is done. The total is asked for only if it is shown."""
    done = total = 0
    shown, draw_at = sys.stderr.isatty(), time.monotonic() + _QUIET_S

    def advance(count: int) -> None:
        nonlocal done, total, draw_at
        done += count
        if shown and time.monotonic() >= draw_at:
            total = max(total or total_bytes(), done, 1)
            bar = "#" * (_WIDTH * done // total)
            line = f"{label} {100 * done // total:3}% [{bar:-<{_WIDTH}}] {size_text(done)} of {size_text(total)}"
            print(_ERASE + line[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)
            draw_at = time.monotonic() + _REDRAW_S

    try:
        yield advance
    finally:
        if total:
            print(_ERASE, end="", file=sys.stderr, flush=True)


def size_text(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / KIB**power:.0f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
