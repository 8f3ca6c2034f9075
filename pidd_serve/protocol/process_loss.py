"""The `processLoss` diagnostic: what was observed when a turn's process went, and no guess at why."""

from __future__ import annotations

from typing import Any, Final

LOCAL_CHECKS: Final = ("no_identifiers", "not_checked", "not_observed_alive", "found_alive")
FLAGS: Final = ("pidRecorded", "groupRecorded", "retryEligible", "controllerReplaced", "runPredatesObserver")
AGES: Final = ("lastOutputAgeMs", "observerUptimeMs")
MAX_AGE_MS: Final = 7 * 24 * 3600 * 1000


def observed(local_check: str, *, replaced: bool, uptime_ms: int, output_age_ms: int | None) -> dict[str, Any]:
    """Build the diagnostic. `retryEligible` is left to the code that decides on the retry."""
    recorded = local_check != "no_identifiers"
    return {
        "pidRecorded": recorded,
        "groupRecorded": recorded,
        "localCheck": local_check,
        "controllerReplaced": replaced,
        "runPredatesObserver": replaced,
        "lastOutputAgeMs": output_age_ms,
        "observerUptimeMs": uptime_ms,
    }


def validated(turn: Any) -> Any:
    """A turn's fields as they were decoded, less whatever its diagnostic may not hold."""
    if "processLoss" not in turn:
        return turn
    loss = turn["processLoss"]
    if not isinstance(loss, dict):
        return {key: value for key, value in turn.items() if key != "processLoss"}
    return {**turn, "processLoss": {key: value for key, value in loss.items() if _allowed(key, value)}}


def _allowed(key: str, value: object) -> bool:
    if key in AGES:
        return type(value) is int and 0 <= value <= MAX_AGE_MS
    return type(value) is bool if key in FLAGS else key == "localCheck" and value in LOCAL_CHECKS
