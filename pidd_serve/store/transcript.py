"""The conversation's messages, for turns that read all of them again and again.

Fetching their rows takes twice as long as parsing them, so an instance keeps the text of those that it has fetched.
Each reader still gets objects of its own, which it may change.
"""

from __future__ import annotations

import gc

from pidd_serve.limits import MAX_KEPT_TRANSCRIPT_CHARS
from pidd_serve.protocol.codec import decode
from pidd_serve.protocol.wire import Json
from pidd_serve.store.reads import Reads


class Transcript:
    def __init__(self) -> None:
        self._after = self._upto = 0  # The entries that `_text` covers. None of them had been pruned.
        self._text = ""

    def messages(self, reads: Reads, upto: int, limit: int | None) -> list[Json]:
        """The newest ones up to an entry, oldest first."""
        parts = self._all(reads, upto) if limit is None else [reads.encoded_messages(0, upto, limit)]
        # Parsing makes no garbage, yet its objects set off collections that take twice as long as it does.
        collecting = gc.isenabled()
        gc.disable()
        try:
            messages: list[Json] = decode(f"[{_joined(*parts)}]")
        finally:
            if collecting:
                gc.enable()
        return messages

    def _all(self, reads: Reads, upto: int) -> list[str]:
        pruned = min(reads.pruned_upto(), upto)
        if pruned != self._after or upto < self._upto:
            self._after, self._upto, self._text = pruned, pruned, ""
        newer = reads.encoded_messages(self._upto, upto)
        if len(self._text) + len(newer) <= MAX_KEPT_TRANSCRIPT_CHARS:
            self._text, self._upto, newer = _joined(self._text, newer), upto, ""
        return [reads.encoded_messages(0, pruned), self._text, newer]


def _joined(*parts: str) -> str:
    return ",".join(filter(None, parts))
