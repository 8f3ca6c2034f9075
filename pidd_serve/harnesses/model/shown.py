"""What clients are shown of a model's reply while it comes."""

from __future__ import annotations

from typing import Protocol

from pidd_serve.access.secrets import Secrets
from pidd_serve.harnesses.model.exchange import Reply


class Audience(Protocol):
    """What a model call needs of a `Turn`."""

    @property
    def secrets(self) -> Secrets: ...

    def stream(self, text: str) -> None: ...

    def think(self, text: str) -> None: ...

    def alive(self) -> None: ...


class Shown:
    def __init__(self, t: Audience | None, secrets: Secrets, reply: Reply) -> None:
        """With no audience, the pieces are only kept in `reply`."""
        self._turn, self.secrets, self._reply = t, secrets, reply
        self._masks = {"thinking": secrets.stream(), "text": secrets.stream()}

    def add(self, type_: str, piece: str) -> None:
        """Many a piece ends in a key's first letter. It goes out whole and at once, as if a pause had followed."""
        mask = self._masks[type_]
        self._show(type_, mask.feed(piece) + mask.pause())

    def end(self) -> None:
        """Only for a reply that is complete. One that was cut may end in most of a key."""
        for type_, mask in self._masks.items():
            self._show(type_, mask.end())

    def _show(self, type_: str, text: str) -> None:
        if text:
            self._reply.streamed.append((type_, text))
        if text and self._turn:
            (self._turn.stream if type_ == "text" else self._turn.think)(text)
