"""Smaller forms of a request that a provider has refused. Pure.

They are cut from what the agent's history processors have made, so nothing that those removed comes back.
"""

from __future__ import annotations

import dataclasses
from datetime import datetime
from typing import Any, Final, NamedTuple, TypeAlias

from pydantic_ai import messages as ai

from pidd_serve.harnesses.model.view import SUMMARY_HEADING, Memory, Own, View
from pidd_serve.protocol.wire import Json

_WITHHELD: Final = "[Left out, because the provider refused a request that held it.]"
_NO_FILE: Final = "[A file, left out because the provider refused it or another.]"

_Item: TypeAlias = ai.ModelResponse | ai.ModelRequestPart


class Less(NamedTuple):
    """What a request goes without. The running turn is always whole."""

    withheld: bool = False  # Earlier turns' messages that the model has never answered are left out.
    plain: bool = False  # Earlier turns' images are.
    summary: str = ""  # It stands for the earlier turns,
    prompts: int = 0  # but for so many of the newest prompts, with what followed them.


class Request:
    def __init__(self, messages: list[ai.ModelMessage], read_at: datetime) -> None:
        """The running turn's prompt is newer than `read_at`."""
        self._messages = messages
        items: list[_Item] = []
        for message in messages:
            items += message.parts if isinstance(message, ai.ModelRequest) else [message]
        prompts = {place: item for place, item in enumerate(items) if isinstance(item, ai.UserPromptPart)}
        starts = [place for place, prompt in prompts.items() if prompt.timestamp <= read_at]
        own = next((place for place in prompts if starts and place > starts[-1]), 0)
        self._earlier, self._own, self._starts = items[:own], items[own:], starts if own else []

    def messages(self, less: Less) -> list[ai.ModelMessage]:
        if less == Less():
            return self._messages
        earlier, cut = self._earlier_with(less), self._cut(less)
        system = [item for item in earlier[:cut] if isinstance(item, ai.SystemPromptPart)]
        summary = [ai.UserPromptPart(SUMMARY_HEADING + less.summary)] if less.summary else []
        return _as_messages([*system, *summary, *earlier[cut:], *self._own], self._messages)

    def differs(self, one: Less, other: Less) -> bool:
        """For two that have the same summary."""
        return self._earlier_with(one)[self._cut(one) :] != self._earlier_with(other)[self._cut(other) :]

    def view(self, less: Less) -> View:
        """The earlier turns as a summariser reads them. An item's id is its place, counted from 1."""
        cut, summary = self._cut(less), less.summary
        stored: dict[int, Json] = {}
        for id, item in enumerate(self._earlier_with(less)[cut:], cut + 1):
            if isinstance(item, ai.UserPromptPart) and not stored and str(item.content).startswith(SUMMARY_HEADING):
                summary = str(item.content).removeprefix(SUMMARY_HEADING)
            elif not isinstance(item, ai.SystemPromptPart):
                stored[id] = _message(item)
        return View(Memory(summary, cut), stored, Own([[_text(str([*map(_message, self._own)]))]]))

    def summarised(self, less: Less, memory: Memory) -> Less:
        """`memory` is what a summariser has made of `view(less)`."""
        return less._replace(summary=memory.summary, prompts=sum(place >= memory.upto for place in self._starts))

    def _cut(self, less: Less) -> int:
        """How many items the summary stands for."""
        return [*self._starts, len(self._earlier)][-less.prompts - 1 :][0] if less.summary else 0

    def _earlier_with(self, less: Less) -> list[_Item]:
        items = self._earlier
        if less.withheld:
            answered = max((place + 1 for place, each in enumerate(items) if type(each) is ai.ModelResponse), default=0)
            items = [*items[:answered], *map(_withheld, items[answered:])]
        return [*map(_plain, items)] if less.plain else items


def _message(item: _Item) -> Json:
    if isinstance(item, ai.ModelResponse):
        calls = [{"type": "toolCall", "name": call.tool_name, "arguments": call.args} for call in item.tool_calls]
        return {"role": "assistant", "content": [_text(item.text or ""), *calls]}
    content = getattr(item, "content", "")
    pieces = content if isinstance(content, list) else [content]
    blocks = [{"type": "image"} if isinstance(each, ai.BinaryContent) else _text(str(each)) for each in pieces]
    if isinstance(item, ai.UserPromptPart):
        return {"role": "user", "content": blocks}
    return {"role": "toolResult", "content": blocks, "isError": getattr(item, "outcome", "failed") != "success"}


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _withheld(item: _Item) -> _Item:
    return _saying(item, _WITHHELD) if isinstance(item, ai.UserPromptPart | ai.ToolReturnPart) else item


def _plain(item: _Item) -> _Item:
    if not (isinstance(item, ai.UserPromptPart | ai.ToolReturnPart) and isinstance(item.content, list)):
        return item
    return _saying(item, [_NO_FILE if isinstance(each, ai.BinaryContent) else each for each in item.content])


def _saying(part: Any, content: object) -> _Item:
    twin: _Item = dataclasses.replace(part, content=content)
    return twin


def _as_messages(items: list[_Item], original: list[ai.ModelMessage]) -> list[ai.ModelMessage]:
    messages: list[ai.ModelMessage] = []
    for item in items:
        if isinstance(item, ai.ModelResponse):
            messages.append(item)
        elif messages and isinstance(last := messages[-1], ai.ModelRequest):
            last.parts = [*last.parts, item]
        else:
            messages.append(ai.ModelRequest([item]))
    if isinstance(messages[-1], ai.ModelRequest) and isinstance(original[-1], ai.ModelRequest):
        messages[-1] = dataclasses.replace(original[-1], parts=messages[-1].parts)  # It has the instructions.
    return messages
