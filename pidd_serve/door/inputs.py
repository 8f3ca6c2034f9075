"""The plain values that pass between the door and a hook."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from pidd_serve.protocol.wire import Content, WhenBusy, text_of

StopReason: TypeAlias = Literal["drain", "park", "release", "fence"]
AbortResult: TypeAlias = Literal["aborted", "idle"]


class DoorInput:
    """One admitted input. `by` is the subject of the token that sent it, if that has one."""

    __slots__ = ("by", "content", "data", "request_id", "when_busy")

    def __init__(
        self,
        request_id: str,
        content: Content,
        when_busy: WhenBusy = "followUp",
        by: str | None = None,
        data: Any = None,
    ) -> None:
        self.request_id, self.content, self.when_busy, self.by = request_id, content, when_busy, by
        self.data = data

    @property
    def text(self) -> str:
        """Its text blocks, joined by line breaks."""
        return text_of(self.content)

    def __repr__(self) -> str:
        return f"DoorInput({self.request_id!r}, {self.content!r}, {self.when_busy!r})"
