"""Turns one turn's events into AG-UI's. It has no I/O.

A frontend appends to a message whose id it knows. So ids are the same on every retry, the frontend's own copy of
the conversation is kept here, and only what that copy lacks is sent.
"""

from __future__ import annotations

import json
from typing import Any, Final

from pidd_serve.protocol.records import ShownAsk
from pidd_serve.protocol.tool_calls import ToolCalls
from pidd_serve.protocol.turn_filter import result_text
from pidd_serve.protocol.wire import Json, as_text, text_of

_CUT: Final = ("aborted", "error")
# The events that open, fill and close a message of each role.
_OPEN: Final = {"assistant": ("TEXT_MESSAGE_START",), "reasoning": ("REASONING_START", "REASONING_MESSAGE_START")}
_FILL: Final = {"assistant": "TEXT_MESSAGE_CONTENT", "reasoning": "REASONING_MESSAGE_CONTENT"}
_CLOSE: Final = {"assistant": ("TEXT_MESSAGE_END",), "reasoning": ("REASONING_MESSAGE_END", "REASONING_END")}
_ROLES: Final = {"text_delta": "assistant", "thinking_delta": "reasoning"}
# AG-UI's own client gives up on an event of 10 MiB, and a character may take 12 bytes in ours.
MAX_EVENT_CHARS: Final = 800_000


class Translator:
    def __init__(self, request_id: str, messages: list[Json]) -> None:
        self.previous = 0  # The newest assistant entry, of any turn. It names the next message before that has an id.
        self.muted = False  # The frontend has had these events in an earlier run.
        self._request_id = request_id
        self._messages = {message["id"]: message for message in messages}
        self._out: list[Json] = []
        self._open: Json | None = None
        self._pieces: dict[str, list[str]] = {}  # Sent, and not yet joined to their message's content.
        self._streamed: dict[str, int] = {}  # How much of each message the turn has streamed.
        self._calls = ToolCalls()
        self._shown_ids: dict[str, str] = {}  # The frontend's id for each of the turn's tool calls.
        self._unanswered: list[str] = []  # Calls that ended with no result. A message may yet bring one.
        self._cut: list[str] = []  # The ids of an interrupted answer, which is removed if the turn starts over.
        self._revised = False  # The frontend has text that no event can take back.

    def drain(self) -> list[Json]:
        out, self._out = self._out, []
        return out

    def take(self, event: Json) -> None:
        call = str(event.get("toolCallId"))
        if event["type"] == "message_update":
            for change in event["changes"]:
                self._delta(_ROLES[change["type"]], change["delta"])
        elif event["type"] == "message_end":
            message = event["entry"]["model"][0]
            if message["role"] == "assistant":
                self._assistant(message)
            elif message["role"] == "toolResult":
                self._result(str(message.get("toolCallId")), text_of(message["content"]))
        elif event["type"] == "tool_execution_start":
            for new in self._calls.from_event(event):
                self._call(*new)
        elif event["type"] == "tool_execution_end" and call not in self._calls.journaled:
            # The result of a call that is in a message will come as a message too.
            if "result" in event:
                self._result(call, result_text(event["result"]))
            elif call in self._calls.seen:
                self._unanswered.append(call)

    def close(self) -> None:
        """Leave the frontend with nothing open, and with the text that the journal has."""
        self._close_open()
        for call in self._unanswered:
            if call not in self._calls.journaled:
                self._result(call, "")  # A frontend takes a call with no result for one that it must run itself.
        if self._revised:
            self._out.append({"type": "MESSAGES_SNAPSHOT", "messages": list(self._messages.values())})

    def start_after(self, entry: int, previous: int) -> None:
        """The assistant's entry before that one may have been pruned. Then the frontend's own ids still name it."""
        start = f"{self._request_id}:assistant:"
        named = (id[len(start) :] for id in self._messages if id.startswith(start))
        known = (int(each) for each in named if each.isdecimal() and len(each) < 20)
        self.previous = max([previous, *(each for each in known if each <= entry)])

    def _id(self, role: str) -> str:
        return f"{self._request_id}:{role}:{self.previous}"

    def _content(self, id: str) -> str:
        content = self._messages.get(id, {}).get("content")
        return content if isinstance(content, str) else ""

    def _delta(self, role: str, text: str) -> None:
        self._drop_cut()
        id = self._id(role)
        start = self._streamed.get(id, 0)
        self._streamed[id] = start + len(text)
        self._append(role, text[max(len(self._content(id)) - start, 0) :])

    def _append(self, role: str, text: str) -> None:
        if not text or self.muted:
            return
        id = self._id(role)
        if self._open is None or self._open["id"] != id:
            self._close_open()
            self._open = self._messages.setdefault(id, {"id": id})
            self._open["role"] = role
            *outer, inner = _OPEN[role]
            self._out += [{"type": type_, "messageId": id} for type_ in outer]
            self._out.append({"type": inner, "messageId": id, "role": role})
        self._pieces.setdefault(id, []).append(text)
        self._out += [{"type": _FILL[role], "messageId": id, "delta": piece} for piece in _sliced(text)]

    def _close_open(self) -> None:
        if message := self._open:
            id, self._open = message["id"], None
            message["content"] = self._content(id) + "".join(self._pieces.pop(id))
            self._out += [{"type": type_, "messageId": id} for type_ in _CLOSE[message["role"]]]

    def _assistant(self, message: Json) -> None:
        self._drop_cut()
        blocks = [] if isinstance(message["content"], str) else message["content"]
        if message.get("stopReason") in _CUT:
            self._close_open()
            self._cut = [self._id(role) for role in _OPEN]
            return
        if self._id("reasoning") not in self._streamed:
            self._delta("reasoning", "".join(block["thinking"] for block in blocks if block["type"] == "thinking"))
        id, text = self._id("assistant"), text_of(message["content"])
        shown = self._content(id) + "".join(self._pieces.get(id, ()))
        if text.startswith(shown):
            self._append("assistant", text[len(shown) :])
        self._close_open()
        if not text.startswith(shown):
            self._messages[id]["content"], self._revised = text, True
        for call in self._calls.from_message(message):
            self._call(*call)

    def _drop_cut(self) -> None:
        while self._cut:
            self._revised |= self._messages.pop(self._cut.pop(), None) is not None

    def _call(self, id: str, name: str, arguments: Any) -> None:
        self._close_open()
        parent = self._id("assistant")
        owners = {call: owner for owner, message in self._messages.items() for call in _call_ids(message)}
        # Some providers use one id again and again, and a frontend would overwrite the earlier call.
        shown = self._shown_ids[id] = id if owners.get(id, parent) == parent else f"{id}:{self.previous}"
        if shown in owners or self.muted:
            return
        function = {"name": name, "arguments": json.dumps({} if arguments is None else arguments)}
        message = self._messages.setdefault(parent, {"id": parent, "role": "assistant"})
        call = {"id": shown, "type": "function", "function": function}
        message["toolCalls"] = [*_tool_calls(message), call]
        self._out += [
            {"type": "TOOL_CALL_START", "toolCallId": shown, "toolCallName": name, "parentMessageId": parent},
            *(
                {"type": "TOOL_CALL_ARGS", "toolCallId": shown, "delta": each}
                for each in _sliced(function["arguments"])
            ),
            {"type": "TOOL_CALL_END", "toolCallId": shown},
        ]

    def _result(self, call: str, text: str) -> None:
        call = self._shown_ids.get(call, call)
        id = f"{self._request_id}:result:{call}"
        if id not in self._messages and not self.muted:
            self._close_open()
            fields = {"role": "tool", "toolCallId": call, "content": text}
            self._messages[id] = {"id": id, **fields}
            self._out.append({"type": "TOOL_CALL_RESULT", "messageId": id, **fields})


def interrupt_for(ask: ShownAsk) -> Json:
    interrupt = {"id": ask["id"], "reason": "input_required", "message": as_text(ask["question"]), "metadata": ask}
    if "choices" in ask:
        interrupt["responseSchema"] = {"enum": ask["choices"]}
    return interrupt


def _sliced(text: str) -> list[str]:
    return [text[start : start + MAX_EVENT_CHARS] for start in range(0, len(text), MAX_EVENT_CHARS)]


def _tool_calls(message: Json) -> list[Any]:
    calls = message.get("toolCalls")
    return calls if isinstance(calls, list) else []


def _call_ids(message: Json) -> list[str]:
    return [str(call.get("id")) for call in _tool_calls(message) if isinstance(call, dict)]
