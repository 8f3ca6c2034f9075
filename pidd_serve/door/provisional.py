"""Provisional events: deltas and tool progress, which streams see at once and which are not entries."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable
from typing import Final

from pidd_serve.door.tool_output import ToolOutput
from pidd_serve.errors import BadValueError
from pidd_serve.limits import MAX_CONTENT_INDEX, PARTIAL_ANSWER_SAVE_INTERVAL_S, PARTIAL_ANSWER_UNSAVED_CHARS
from pidd_serve.protocol.codec import encode_value
from pidd_serve.protocol.wire import Json
from pidd_serve.run.state import OpenRun
from pidd_serve.store.tx import Tx

_TOOL_EVENTS: Final = ("tool_execution_start", "tool_execution_update", "tool_execution_end")
_DELTAS: Final = ("text_delta", "thinking_delta")


class Provisional:
    def __init__(self, state: OpenRun) -> None:
        self._partial, self._store, self._loop = state.partial, state.store, state.loop
        self._save_timer: asyncio.TimerHandle | None = None
        self.tool_output = ToolOutput()

    def add_delta(self, tx: Tx, type_: str, text: str, index: int | None = None) -> None:
        """Publish a piece of the partial answer, and see that it is saved before long."""
        partial = self._partial
        before = partial.unsaved_chars
        partial.add(tx, type_, text, index)
        if before <= PARTIAL_ANSWER_UNSAVED_CHARS < partial.unsaved_chars:
            self._store.post(partial.save)
        elif self._save_timer is None:
            self._save_timer = self._loop.call_later(PARTIAL_ANSWER_SAVE_INTERVAL_S, self._save)

    def job_for(self, event: Json) -> Callable[[Tx], None]:
        """Check a user's provisional event, and return the job that publishes it."""
        type_ = event.get("type") if isinstance(event, dict) else None
        if type_ == "message_start":
            message = event.get("message")
            # Only an assistant's message is streamed. Any other is announced as it is appended.
            streamed = not isinstance(message, dict) or message.get("role", "assistant") == "assistant"
            return self._partial.start if streamed else lambda tx: None
        if type_ in _TOOL_EVENTS:
            return functools.partial(self._publish_tool_event, dict(event), encode_value(event, f"The {type_} event"))
        if type_ != "message_update":
            raise BadValueError(
                f"Cannot emit {type_!r}. An event is a dict whose type is message_start, message_update, "
                f"{', '.join(_TOOL_EVENTS)}, or from a hook run_start or run_end. Appending a message ends it."
            )
        changes = event.get("changes")
        if not isinstance(changes, list) or not all(map(_is_change, changes)):
            raise BadValueError(
                f"A message_update needs changes: a list of {{type: {' or '.join(_DELTAS)}, delta: a string, "
                f"contentIndex: 0 to {MAX_CONTENT_INDEX}}}."
            )
        deltas = [(each["type"].removesuffix("_delta"), each["delta"], each.get("contentIndex")) for each in changes]

        def publish(tx: Tx) -> None:
            for delta in deltas:
                self.add_delta(tx, *delta)

        return publish

    def _publish_tool_event(self, event: Json, encoded: str, tx: Tx) -> None:
        tx.events.append(encoded)
        self.tool_output.take(tx, event)

    def _save(self) -> None:
        self._save_timer = None
        if self._partial.unsaved_chars:
            self._store.post(self._partial.save)


def _is_change(change: object) -> bool:
    if not isinstance(change, dict) or change.get("type") not in _DELTAS or not isinstance(change.get("delta"), str):
        return False
    index = change.get("contentIndex", 0)
    return type(index) is int and 0 <= index <= MAX_CONTENT_INDEX
