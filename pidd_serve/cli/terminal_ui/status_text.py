"""A turn's events, in words."""

from __future__ import annotations

from pidd_serve.protocol.turn_filter import data_of
from pidd_serve.protocol.wire import Json, as_text
from pidd_serve.util import clock


def status_for(event: Json) -> str | None:
    """What the turn is waiting for after this event, if the event says."""
    turn = data_of(event, "door.turn")
    if turn.get("state") in ("queued", "running"):
        return "queued" if turn["state"] == "queued" else "working"
    if turn.get("state") != "waiting":
        return None
    if "signals" in turn and "lane" not in turn:
        return "waiting for a signal"
    if "wakeAt" not in turn:
        return "waiting for an answer"
    when = clock.format_span(max(round((turn["wakeAt"] - clock.now_ms()) / 1000), 0))
    return f"interrupted ({turn['reason']}); trying again in {when}" if "lane" in turn else f"sleeping for {when}"


def answer(reply: Json) -> str:
    """A finished turn's text, or if it has none its data."""
    given = reply.get("answer", {})
    return given.get("text") or as_text(given.get("data", ""))


def ending(reply: Json) -> str:
    """Why a turn is not done."""
    turn = reply["turn"]
    reason = f" ({turn['reason']})" if "reason" in turn else ""
    message = f": {turn['message'].removesuffix('.')}" if "message" in turn else ""
    return f"The turn {reply['requestId']} is {turn['state']}{reason}{message}."
