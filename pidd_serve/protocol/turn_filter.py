"""Picks one turn's events out of a run's stream. It has no I/O: `DoorClient` and the AG-UI route both use it."""

from __future__ import annotations

from typing import Any

from pidd_serve.protocol.states import END_STATES, OPEN_STATES
from pidd_serve.protocol.wire import CONTENT, Json, as_text, text_of


def events_of(entry: Json) -> list[Json]:
    """The events that a stream shows for an entry which was not streamed in pieces."""
    if "model" not in entry:
        return [{"type": "entry_appended", "entry": entry}]
    return [{"type": "message_start", "message": entry["model"][0]}, {"type": "message_end", "entry": entry}]


def partial_events(message: Json, seen: dict[int, int] | None = None) -> list[Json]:
    """The events for a half answer. `seen` is how much of each block a reader has, if it has had the start."""
    changes = [
        {"type": f"{block['type']}_delta", "contentIndex": index, "delta": rest}
        for index, block in enumerate(message["content"])
        if (rest := block[block["type"]][(seen or {}).get(index, 0) :])
    ]
    start = [{"type": "message_start", "message": {"role": "assistant", "content": []}}] if seen is None else []
    return [*start, {"type": "message_update", "changes": changes}] if changes else start


def data_of(event: Json, kind: str) -> Json:
    """The data of the entry that an event appends, if that is of this kind. Otherwise empty."""
    data: Json = event["entry"]["data"] if event["type"] == "entry_appended" and event["entry"]["kind"] == kind else {}
    return data


def result_text(result: Any) -> str:
    """The `result` of a `tool_execution_end`, which may be anything, and is often shaped like a message."""
    if isinstance(result, dict) and CONTENT.accepts(result.get("content")):
        return text_of(result["content"])
    return "" if result is None else as_text(result)


class TurnScope:
    """Is shown every event in order. Messages and deltas name no request, so they belong to the turn that runs."""

    def __init__(self, request_id: str) -> None:
        self.request_id = request_id
        self.active = False
        self.ended = False
        self.asks: dict[str, Json] = {}  # The run's open asks. Another turn's hold this one up too.
        self.journaled = False  # Its states are entries, as with `Turns`. A plain hook shows only its runs.
        self._in_run = False

    def begin(self, snapshot: Json) -> None:
        self.asks = {ask["id"]: ask for ask in snapshot["asks"]}
        self._in_run = "run" in snapshot

    def owns(self, event: Json) -> bool:
        if event["type"] in ("run_start", "run_end"):
            return self._owns_run(event)
        if event["type"] != "entry_appended" or not event["entry"]["kind"].startswith("door."):
            return self.active
        kind, data = event["entry"]["kind"], event["entry"]["data"]
        if kind == "door.ask" and data["phase"] == "requested":
            self.asks[data["id"]] = {name: value for name, value in data.items() if name != "phase"}
        elif kind == "door.ask":
            data = self.asks.pop(data["id"], {})
        if data.get("requestId") != self.request_id:
            return False
        if kind == "door.turn":
            self.journaled = True
            self.active, self.ended = data["state"] in ("running", "waiting"), data["state"] not in OPEN_STATES
        elif kind == "door.input":
            self.active = not self._in_run  # A plain hook may answer with no run events at all.
        return True

    def _owns_run(self, event: Json) -> bool:
        named, self._in_run = event.get("requestId"), event["type"] == "run_start"
        mine = self.active if named is None else named == self.request_id
        if not self.journaled:
            if self._in_run:
                self.active = mine
            elif mine and event.get("state", "done") in END_STATES:
                self.active, self.ended = False, True
        return mine
