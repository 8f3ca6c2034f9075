"""What running tool calls have printed so far, so that an abort can leave it in the journal."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

from pidd_serve.limits import MAX_CUT_CALLS, MAX_CUT_OUTPUT_CHARS
from pidd_serve.protocol.codec import encode
from pidd_serve.protocol.wire import Json
from pidd_serve.store.tx import Tx

_CUT: Final = "\n[The call was stopped here, so its outcome is unknown.]"


@dataclass
class _Call:
    name: str
    after: int  # The newest entry when its output began.
    output: str = ""


class ToolOutput:
    """Changed only by jobs."""

    def __init__(self) -> None:
        self._calls: dict[str, _Call] = {}

    def take(self, tx: Tx, event: Json) -> None:
        """Follow one of the `tool_execution_` events. Its fields are its harness's own, so any may be missing."""
        id, name, delta = event.get("toolCallId"), event.get("toolName"), event.get("delta")
        if not isinstance(id, str):
            return
        if event["type"] != "tool_execution_update":
            self._calls.pop(id, None)
        elif isinstance(delta, str) and (id in self._calls or len(self._calls) < MAX_CUT_CALLS):
            call = self._calls.setdefault(id, _Call(name if isinstance(name, str) else "tool", tx.last_id))
            call.output += delta[: MAX_CUT_OUTPUT_CHARS - len(call.output)]

    def cut(self, tx: Tx) -> None:
        """Give each call that has output and no result one, which says that it was stopped."""
        for id, call in self._calls.items():
            since = (entry["model"][0] for entry in tx.entries(after=call.after, messages=True))
            if not any(message.get("toolCallId") == id for message in since):
                text = call.output.removesuffix("\n") + _CUT
                about = {"role": "toolResult", "toolCallId": id, "toolName": call.name}
                result = {"content": [{"type": "text", "text": text}], "isError": True, "outcome": "stopped"}
                tx.append_message("pi.tool-result", encode(about | result))

    def forget(self) -> None:
        self._calls.clear()
