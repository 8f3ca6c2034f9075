"""Smaller forms of a request that a provider has refused. Pure.

They are cut from what the agent's history processors have made, so nothing that those removed comes back.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Final, NamedTuple, TypeAlias

from pydantic_ai import messages as ai

LEFT_OUT: Final = "The start of this conversation is left out, since it no longer fits. Tell the user if that matters."
_WITHHELD: Final = "[Left out, because the provider refused a request that held it.]"
_NO_FILE: Final = "[A file, left out because the provider refused it or another.]"

_Item: TypeAlias = ai.ModelResponse | ai.ModelRequestPart


class Less(NamedTuple):
    messages: list[ai.ModelMessage]
    withheld: bool = False  # Earlier turns' messages that the model has never answered are left out.
    plain: bool = False  # Earlier turns' images are.
    prompts: int | None = None  # How many of the earlier prompts are left, with what followed them, if not all.


def smaller(messages: list[ai.ModelMessage], read_at: datetime, *, full: bool) -> Iterator[Less]:
    """In the order of what they lose. The running turn, whose prompt is newer than `read_at`, is always whole."""
    items: list[_Item] = []
    for message in messages:
        items += message.parts if isinstance(message, ai.ModelRequest) else [message]
    prompts = {place: item for place, item in enumerate(items) if isinstance(item, ai.UserPromptPart)}
    starts = [place for place, prompt in prompts.items() if prompt.timestamp <= read_at]
    own = next((place for place in prompts if starts and place > starts[-1]), None)
    if own is None:
        return
    answered = next((place + 1 for place in reversed(range(own)) if isinstance(items[place], ai.ModelResponse)), 0)
    withheld = [*items[:answered], *map(_withheld, items[answered:own]), *items[own:]]
    if withheld != items:
        yield Less(_as_messages(withheld, messages), withheld=True)
    if not full:
        if (plain := [*map(_plain, withheld[:own]), *items[own:]]) != withheld:
            yield Less(_as_messages(plain, messages), withheld=True, plain=True)
        return
    kept = len(starts)
    while kept:
        kept //= 2
        cut = starts[-kept] if kept else own
        system = [item for item in items[:cut] if isinstance(item, ai.SystemPromptPart)]
        rest = [*system, ai.UserPromptPart(f"[{LEFT_OUT}]"), *withheld[cut:]]
        yield Less(_as_messages(rest, messages), withheld=True, prompts=kept)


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
