"""Shows a conversation's events in `chat`."""

from __future__ import annotations

from typing import Any, Final

from pidd_serve.cli.terminal_ui import status_text
from pidd_serve.cli.terminal_ui.screen import Screen
from pidd_serve.protocol.turn_filter import result_text
from pidd_serve.protocol.wire import Json, as_text, text_of
from pidd_serve.util.terminal import one_line

# A tool's arguments and result are a glance at what goes on. `pidd-serve log` has them whole.
_GLANCE_CHARS: Final = 300


class TurnPrinter:
    """One turn, or a stretch of history."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._thinking = False
        self._calls: set[str] = set()  # Those that were shown. A call may come both as an event and in a message.
        self._journaled: set[str] = set()
        self._results: set[str] = set()
        self._newest = 0  # The newest assistant entry that was shown.
        self.status = "sending"

    def show(self, event: Json) -> None:
        screen = self._screen
        if event["type"] == "message_update":
            for change in event["changes"]:
                if self._thinking != (change["type"] == "thinking_delta"):
                    self._thinking = not self._thinking
                    screen.fresh_line()
                screen.add(change["delta"], dim=self._thinking)
            return
        if event["type"] == "message_end":
            self.message(event["entry"])
        elif event["type"] == "tool_execution_start":
            self._call(event.get("toolCallId"), event.get("toolName"), event.get("args"))
        elif event["type"] == "tool_execution_end" and "result" in event:
            self._result(event, result_text(event["result"]))
        self.status = status_text.status_for(event) or self.status
        screen.status(self.status)

    def finish(self, reply: Json) -> None:
        if reply.get("answer", {}).get("entry", 0) > self._newest:
            self._screen.settle(reply["answer"]["text"])
        self._screen.keep()

    def message(self, entry: Json) -> None:
        screen, message = self._screen, entry["model"][0]
        text = text_of(message["content"])
        if message["role"] == "toolResult":
            self._result(message, text)
        if message["role"] != "assistant":
            return
        if self._thinking:
            self._thinking = False
            screen.fresh_line()
        self._newest = entry["id"]
        screen.settle(text)
        if message.get("stopReason") in ("aborted", "error", "length") and text:
            screen.line("[cut short]")
        for block in [] if isinstance(message["content"], str) else message["content"]:
            if block["type"] == "toolCall":
                if block["id"] in self._journaled:  # Some providers use one id again and again.
                    self._calls.discard(block["id"])
                self._journaled.add(block["id"])
                self._call(block["id"], block["name"], block.get("arguments"))

    def _call(self, id: Any, name: Any, arguments: Any) -> None:
        if str(id) not in self._calls:
            self._calls.add(str(id))
            self._results.discard(str(id))
            self._screen.line(_glance(f"[tool] {name} {'' if arguments is None else as_text(arguments)}"))

    def _result(self, result: Json, text: str) -> None:
        if (id := str(result.get("toolCallId"))) not in self._results:
            self._results.add(id)
            self._screen.line(_glance(f"[{'error' if result.get('isError') else 'result'}] {text.strip()}"))


def _glance(text: str) -> str:
    return one_line(text[:_GLANCE_CHARS].rstrip()) + ("..." if len(text) > _GLANCE_CHARS else "")
