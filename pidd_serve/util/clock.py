"""Wall time, for stored deadlines. Time-outs use the monotonic clock instead."""

import time
from typing import Final

# The last millisecond of the year 9999, past which dates cannot be shown.
LATEST_MS: Final = 253_402_300_799_999
# As epoch milliseconds these fall in 1970 to 1973. They are far more likely to be today in seconds.
_LOOKS_LIKE_SECONDS: Final = range(10**9, 10**11)


def is_epoch_ms(value: object) -> bool:
    if not isinstance(value, int | float) or isinstance(value, bool):
        return False
    return 0 <= value <= LATEST_MS and int(value) not in _LOOKS_LIKE_SECONDS


def now_ms() -> int:
    return int(time.time() * 1000)


class Clock:
    """One instance's wall clock. Only a test moves it."""

    def __init__(self) -> None:
        self._ahead_ms = 0

    def now_ms(self) -> int:
        return now_ms() + self._ahead_ms

    def skip(self, seconds: float) -> None:
        self._ahead_ms += int(seconds * 1000)


def after_ms(start_ms: int, seconds: float) -> int:
    """The deadline `seconds` after `start_ms`."""
    return int(min(start_ms + seconds * 1000, LATEST_MS))


def format_ms(at_ms: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at_ms // 1000))


def format_span(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:g} s"
