"""Shows a conversation's events in `chat`."""

from __future__ import annotations

from typing import Final

from pidd_serve.cli.terminal_ui import status_text
from pidd_serve.cli.terminal_ui.screen import Screen
from pidd_serve.protocol.attachments import files_of
from pidd_serve.protocol.tool_calls import ToolCall, ToolCalls
from pidd_serve.protocol.turn_filter import result_text
from pidd_serve.protocol.wire import Json, as_text, text_of
from pidd_serve.util.terminal import one_line

# A tool's arguments and result are cut to this length. `pidd-serve log` has them whole.
_PREVIEW_CHARS: Final = 300


class TurnPrinter:
    """One turn, or a stretch of history."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._thinking = False
        self._calls = ToolCalls()
        self._results: set[str] = set()  # The calls whose result was shown.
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
            self._show_calls(self._calls.from_event(event))
        elif event["type"] == "tool_execution_end" and "result" in event:
            self._result(event, result_text(event["result"]))
        self.status = status_text.status_for(event) or self.status
        screen.status(self.status)

    def finish(self, reply: Json) -> None:
        if reply.get("answer", {}).get("entry", 0) > self._newest:
            self._screen.finish_as(status_text.answer(reply))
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
        screen.finish_as(text or as_text(message.get("data", "")))
        for path in files_of(message["content"]):
            screen.line(f"[attached work/{one_line(path)}]")
        if message.get("stopReason") in ("aborted", "error", "length") and text:
            screen.line("[cut short]")
        self._show_calls(self._calls.from_message(message))

    def _show_calls(self, calls: list[ToolCall]) -> None:
        for id, name, arguments in calls:
            self._results.discard(id)
            self._screen.line(_shortened(f"[tool] {name} {'' if arguments is None else as_text(arguments)}"))

    def _result(self, result: Json, text: str) -> None:
        if (id := str(result.get("toolCallId"))) not in self._results:
            self._results.add(id)
            self._screen.line(_shortened(f"[{'error' if result.get('isError') else 'result'}] {text.strip()}"))


def _shortened(text: str) -> str:
    return one_line(text[:_PREVIEW_CHARS].rstrip()) + ("..." if len(text) > _PREVIEW_CHARS else "")
