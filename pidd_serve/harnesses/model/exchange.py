"""One model call in our own terms: what goes out, what comes back, and the ways in which it can fail."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from pidd_serve.errors import TransientError, TurnFailed
from pidd_serve.harnesses.model.limits import IMAGE_WEIGHT_CHARS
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
    usage: Json | None = None  # As the provider reported it.
    tokens: int = 0  # What the call counts for in the budgets. These two are estimates where `usage` is missing.
    cost: float | None = None  # In US dollars, or None if the price is not known.
    native: Json | None = None
    cut_short: bool = False  # It reached the model's limit on output.
    unreadable: dict[int, str] = field(default_factory=dict)  # Why a tool call cannot be used, by its block's index.
    streamed: list[tuple[str, str]] = field(default_factory=list)  # Each piece that clients saw, after its type.

    def message(self, model: str) -> Json:
        """As the journal has it."""
        calls = any(block["type"] == "toolCall" for block in self.content)
        stop_reason = "length" if self.cut_short else "toolUse" if calls else "stop"
        message = {"role": "assistant", "content": self.content, "stopReason": stop_reason, "model": model}
        return message | {name: value for name, value in (("usage", self.usage), (NATIVE, self.native)) if value}


class Refused(TurnFailed):
    """The provider will not take this request, however often it is sent."""

    def __init__(self, message: str, reason: str = "provider_rejected") -> None:
        super().__init__(reason, message)


class ContentRefused(Refused):
    """Something in the messages may be the cause, so a request with fewer of them may pass."""


class Declined(ContentRefused):
    """The model or the provider's filter stopped the answer."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "content_filter")


class Overflow(TurnFailed):
    """The request is more than the model's context holds."""

    def __init__(self, message: str) -> None:
        super().__init__("context_overflow", message)


class Empty(TurnFailed):
    """The reply had neither text nor a tool call."""

    def __init__(self, message: str) -> None:
        super().__init__("empty_reply", message)


class Unexplained(TransientError):
    """A failure that should pass, though the provider has not said that it is busy, or when to come back."""


def weight(message: Json) -> int:
    """Roughly how much of a context a message takes, in characters."""
    blocks = blocks_of(message["content"])
    return sum(IMAGE_WEIGHT_CHARS if block["type"] == "image" else len(repr(block)) for block in blocks)
