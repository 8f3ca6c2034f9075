"""Tells a reader of events which mention of a tool call is its first."""

from __future__ import annotations

from typing import Any, NamedTuple

from pidd_serve.protocol.wire import Json


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: Any


class ToolCalls:
    """A call is a block of a message, and a `tool_execution_start` says that it has begun to run.

    The built-in harnesses send both, in that order. A hook may send either alone, or the event first.
    """

    def __init__(self) -> None:
        self.seen: set[str] = set()
        self.journaled: set[str] = set()  # Those that are in a message.

    def from_event(self, start: Json) -> list[ToolCall]:
        """The call that a `tool_execution_start` is about, if it is new."""
        call = ToolCall(str(start.get("toolCallId")), str(start.get("toolName")), start.get("args"))
        new = call.id not in self.seen
        self.seen.add(call.id)
        return [call] if new else []

    def from_message(self, message: Json) -> list[ToolCall]:
        """The new calls of an assistant's message."""
        calls = []
        for block in [] if isinstance(message["content"], str) else message["content"]:
            if block["type"] == "toolCall":
                # An id in a second message is a second call: some providers use one id again and again.
                if block["id"] in self.journaled or block["id"] not in self.seen:
                    calls.append(ToolCall(block["id"], block["name"], block.get("arguments")))
                self.seen.add(block["id"])
                self.journaled.add(block["id"])
        return calls
