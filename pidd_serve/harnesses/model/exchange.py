"""One model call in our own terms: what goes out, and the ways in which it can fail."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from pidd_serve.errors import TurnFailed
from pidd_serve.harnesses.model.limits import CHARS_PER_TOKEN, IMAGE_WEIGHT_CHARS
from pidd_serve.harnesses.model.tools import ToolSpec
from pidd_serve.protocol.wire import Json, blocks_of

# The field of an assistant's message that keeps what blocks have no place for, such as thinking signatures.
NATIVE: Final = "providerMessage"


class Prompt(NamedTuple):
    system: str | None
    messages: list[Json]
    tools: Sequence[ToolSpec] = ()
    shown: bool = True  # Whether the reply is streamed to clients.


@dataclass
class Reply:
    """Filled in as the stream goes, so that a call which fails midway still tells what it used and showed."""

    content: list[Json] = field(default_factory=list)
    usage: Json | None = None
    native: Json | None = None
    cut_short: bool = False  # It reached the model's limit on output.
    unreadable: dict[int, str] = field(default_factory=dict)  # Why a tool call cannot be used, by its block's index.
    streamed: list[tuple[str, str]] = field(default_factory=list)  # Each piece that clients saw, after its type.


class Refused(TurnFailed):
    """The provider will not take this request, however often it is sent."""

    def __init__(self, message: str, *, for_content: bool = False) -> None:
        super().__init__("provider_rejected", message)
        self.for_content = for_content  # Something in the messages may be the cause.


class Overflow(TurnFailed):
    """The request is more than the model's context holds."""

    def __init__(self, message: str) -> None:
        super().__init__("context_overflow", message)


def weight(message: Json) -> int:
    """Roughly how much of a context a message takes, in characters."""
    return sum(
        IMAGE_WEIGHT_CHARS if block["type"] == "image" else len(repr(block)) for block in blocks_of(message["content"])
    )


def tokens_used(prompt: Prompt, reply: Reply) -> int:
    if reply.usage:
        return int(reply.usage["totalTokens"])
    if not reply.content:
        return 0
    chars = len(prompt.system or "") + sum(map(weight, [*prompt.messages, {"content": reply.content}]))
    return chars // CHARS_PER_TOKEN
