"""What follows an interruption or a failure. Pure: no I/O, no clock and no randomness of its own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final, Literal, NamedTuple, TypeAlias

from pidd_serve.errors import UsageError
from pidd_serve.limits import MAX_RETRY_AFTER_S
from pidd_serve.options import is_seconds
from pidd_serve.util.clock import after_ms, format_ms, format_span

Cause: TypeAlias = Literal["drain", "crash", "child_lost", "transient"]
Lane: TypeAlias = Literal["server_restart", "transient_failure"]


class _Rule(NamedTuple):
    reason: str
    lane: Lane
    without_replay: Literal["held", "failed"]


RULES: Final[dict[Cause, _Rule]] = {
    "drain": _Rule("server_shutdown_interrupted", "server_restart", "held"),
    "crash": _Rule("process_lost", "server_restart", "held"),
    "child_lost": _Rule("process_lost", "transient_failure", "held"),
    "transient": _Rule("transient_failure", "transient_failure", "failed"),
}


@dataclass(frozen=True)
class Lanes:
    """The two retry budgets, for restarts and for failures.

    They are separate, so that a deploy never spends a failure's retry.
    """

    restarts: int = 6
    restart_window: float = 3600
    restart_backoff: float = 1
    failures: int = 2
    failure_delay: tuple[float, float] = (30, 60)

    def __post_init__(self) -> None:
        for name in ("restarts", "restart_window", "restart_backoff", "failures"):
            if not is_seconds(getattr(self, name)):
                raise UsageError(f"Lanes: {name} must be a number, 0 or more, not {getattr(self, name)!r}.")
        delay: object = self.failure_delay
        if not (isinstance(delay, tuple | list) and len(delay) == 2 and all(map(is_seconds, delay))):
            raise UsageError(f"Lanes: failure_delay must be two numbers of seconds, such as (30, 60), not {delay!r}.")


class Spent(NamedTuple):
    """What a turn has used of its budgets."""

    restarts: int = 0
    window_started_at: int | None = None
    failures: int = 0
    crashes: int = 0  # In a row, with no step finished between them.


class Decision(NamedTuple):
    state: Literal["waiting", "held", "failed"]
    reason: str
    spent: Spent
    lane: Lane | None = None
    wake_at: int | None = None
    note: str | None = None  # Why there is no retry, where the reason does not say.


def decide(
    cause: Cause,
    spent: Spent,
    lanes: Lanes,
    *,
    replay: bool,
    now: int,
    retry_after: float | None = None,
    jitter: float = 0,
) -> Decision:
    """`now` is epoch ms. `jitter`, from 0 to 1, picks the delay within `failure_delay`."""
    rule = RULES[cause]
    if not replay:
        return Decision(rule.without_replay, rule.reason, spent)
    if rule.lane == "server_restart":
        return _restart(rule, spent._replace(crashes=spent.crashes + (cause == "crash")), lanes, now)
    if retry_after is not None and retry_after > MAX_RETRY_AFTER_S:
        note = (
            f"It may not be tried again until {format_ms(after_ms(now, retry_after))} ({format_span(retry_after)} from "
            f"now), which is beyond the {format_span(MAX_RETRY_AFTER_S)} that the queue waits. Resume it then."
        )
        return Decision("failed", rule.reason, spent, note=note)
    if spent.failures >= lanes.failures:
        return Decision("failed", rule.reason, spent)
    least, most = lanes.failure_delay
    delay = retry_after if retry_after is not None and retry_after >= 0 else least + (most - least) * jitter
    return Decision(
        "waiting", rule.reason, spent._replace(failures=spent.failures + 1), rule.lane, after_ms(now, delay)
    )


def _restart(rule: _Rule, spent: Spent, lanes: Lanes, now: int) -> Decision:
    opened = spent.window_started_at
    # A window that opens in the future means that the clock was set back. It must not last the longer for that.
    if opened is None or not opened <= now <= after_ms(opened, lanes.restart_window):
        spent = spent._replace(restarts=0, window_started_at=now)
    if spent.restarts >= lanes.restarts:
        note = f"It was interrupted {spent.restarts + 1} times within {format_span(lanes.restart_window)}."
        return Decision("held", "restart_limit", spent, note=note)
    if spent.crashes >= 2 * lanes.restarts:
        note = f"Its instance died {spent.crashes} times in a row with no step finished."
        return Decision("held", "restart_limit", spent, note=note)
    delay = lanes.restart_backoff * 2 ** min(spent.restarts - 1, 32) if spent.restarts else 0
    return Decision(
        "waiting", rule.reason, spent._replace(restarts=spent.restarts + 1), rule.lane, after_ms(now, delay)
    )
