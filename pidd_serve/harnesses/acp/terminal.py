"""The output of a command that an agent sends in pieces, in a tool call's `_meta`, as codex-acp does."""

from __future__ import annotations

from collections import deque
from typing import Final

from pidd_serve.access.secrets import Secrets
from pidd_serve.protocol.wire import Json

# A command may print without end, and its result must still fit in a message.
MAX_TERMINAL_CHARS: Final = 1_000_000
# Each piece is followed by an event that shows the output so far, so that shows only its end.
_PREVIEW_CHARS: Final = 16_000


class Terminal:
    def __init__(self, secrets: Secrets) -> None:
        self._masked = secrets.stream()  # Masked before it is cut, or what is left could begin with most of a key.
        self._pieces: deque[str] = deque()
        self._held = self._total = 0
        self._exit_code = 0
        self.preview = ""

    def take(self, meta: Json) -> bool:
        """Whether there is more output."""
        ending, piece = meta.get("terminal_exit"), meta.get("terminal_output_delta") or meta.get("terminal_output")
        if isinstance(ending, dict) and type(ending.get("exit_code")) is int:
            self._exit_code = ending["exit_code"]
        if not (isinstance(piece, dict) and isinstance(piece.get("data"), str)):
            return False
        return self._add(self._masked.feed(piece["data"]))

    def so_far(self) -> str:
        """All but an ending that could be the start of a key."""
        text = "".join(self._pieces)[-MAX_TERMINAL_CHARS:]
        left_out = self._total - len(text)
        return f"[The first {left_out:,} characters are left out.]\n{text}" if left_out else text

    def end(self) -> str:
        self._add(self._masked.end())
        if self._exit_code:
            self._add(("\n" if self.preview[-1:] not in "\n" else "") + f"[exit code {self._exit_code}]")
        return self.so_far()

    def _add(self, text: str) -> bool:
        self._pieces.append(text)
        self._held += len(text)
        self._total += len(text)
        while self._held - len(self._pieces[0]) >= MAX_TERMINAL_CHARS:
            self._held -= len(self._pieces.popleft())
        self.preview = (self.preview + text)[-_PREVIEW_CHARS:]
        return bool(text)
