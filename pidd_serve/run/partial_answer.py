"""The answer that is being streamed. It is kept on disk in pieces, and only its unsaved tail in memory."""

from __future__ import annotations

from contextvars import ContextVar
from itertools import groupby
from typing import Any, Final

from pidd_serve.limits import MAX_VALUE_BYTES
from pidd_serve.protocol.codec import encode, quote
from pidd_serve.protocol.turn_filter import partial_events
from pidd_serve.protocol.wire import Json
from pidd_serve.store.reads import Reads
from pidd_serve.store.rows import Request
from pidd_serve.store.tx import Tx

_START: Final = '{"type":"message_start","message":{"role":"assistant","content":[]}}'

# The turn that the running code belongs to, by its request's `seq`.
author: Final[ContextVar[int | None]] = ContextVar("pidd_serve.author", default=None)


class PartialAnswer:
    """Changed only by jobs, so that it always agrees with the events published so far."""

    def __init__(self) -> None:
        self.author: int | None = None  # The turn that streams it. With a plain hook, any code may finish it.
        self.last_answer = 0  # The id of the newest assistant message that this instance has appended whole.
        self._reset()

    def _reset(self) -> None:
        self.open = False
        self.chars = 0
        self.unsaved_chars = 0
        self._types: list[str] = []  # Of each block: "text" or "thinking".
        self._unsaved: list[tuple[int, str]] = []
        self._on_disk = False

    def restore(self, reads: Reads) -> None:
        for index, type_, text in reads.partial_pieces():
            self._block(type_, index)
            self.chars += len(text)
            self.open = self._on_disk = True

    def start(self, tx: Tx) -> None:
        if not self.open:
            self.open = True
            tx.events.append(_START)

    def add(self, tx: Tx, type_: str, text: str, index: int | None = None) -> None:
        self.start(tx)
        index = self._block(type_, index)
        change = f'{{"type":"{type_}_delta","contentIndex":{index},"delta":{quote(text)}}}'
        tx.events.append(f'{{"type":"message_update","changes":[{change}]}}')
        self.chars += len(text)
        # Past the limit the deltas still go out, but no message could hold them.
        if self.chars <= MAX_VALUE_BYTES:
            self._unsaved.append((index, text))
            self.unsaved_chars += len(text)

    def save(self, tx: Tx) -> None:
        if self._unsaved:
            tx.add_partial_pieces(self._unsaved_pieces())
            self._unsaved, self.unsaved_chars, self._on_disk = [], 0, True

    def message(self, reads: Reads) -> Json:
        texts: list[list[str]] = [[] for _ in self._types]
        for index, _, text in (reads.partial_pieces() if self._on_disk else []) + self._unsaved_pieces():
            texts[index].append(text)
        blocks = [{"type": type_, type_: "".join(parts)} for type_, parts in zip(self._types, texts, strict=True)]
        return {"role": "assistant", "content": blocks}

    def text(self, reads: Reads) -> str:
        return "".join(block.get("text", "") for block in self.message(reads)["content"])

    def thinking(self, reads: Reads) -> list[Json]:
        if "thinking" not in self._types:
            return []
        return [block for block in self.message(reads)["content"] if block["type"] == "thinking"]

    def append_message(self, tx: Tx, kind: str, message: str) -> str:
        """Append a message. An assistant's is the finished form of the partial answer, and takes its place."""
        finishes = self.open and kind == "pi.assistant"
        entry = tx.append_message(kind, message, announced=finishes)
        if kind == "pi.assistant":
            self.last_answer = tx.last_id
            self.drop(tx)
        return entry

    def append_beside(self, tx: Tx, kind: str, message: str) -> str:
        """Append a message that is no part of this answer. Streams take it for its end, so it is sent again."""
        entry = tx.append_message(kind, message)
        if self.open and kind == "pi.assistant":
            tx.events += map(encode, partial_events(self.message(tx)))
        return entry

    def cut(self, tx: Tx, stop_reason: str = "aborted") -> None:
        """Leave what was streamed in the journal, as a message that says it is unfinished."""
        if self.open:
            tx.append_message("pi.assistant", encode({**self.message(tx), "stopReason": stop_reason}), announced=True)
            self.drop(tx)

    def cut_for(self, tx: Tx, turn: Request, stop_reason: str = "aborted") -> None:
        """Cut a turn's answer, and note where to find the part of it that a replay will not stream again."""
        kept = turn.notes.pop("kept", 0)
        if self.open:
            self.cut(tx, stop_reason)
            if kept:
                turn.notes.setdefault("cut", []).append([tx.last_id, kept])

    def drop(self, tx: Tx) -> None:
        if self._on_disk:
            tx.clear_partial()
        self._reset()

    def _block(self, type_: str, index: int | None) -> int:
        """The block that a delta goes to: the one it names, unless that is of another type."""
        types = self._types
        if index is not None and index >= len(types):
            types += [type_] * (index + 1 - len(types))
        if index is not None and types[index] == type_:
            return index
        if not types or types[-1] != type_:
            types.append(type_)
        return len(types) - 1

    def _unsaved_pieces(self) -> list[Any]:
        runs = groupby(self._unsaved, lambda piece: piece[0])
        return [(index, self._types[index], "".join(text for _, text in pieces)) for index, pieces in runs]
