"""Finds the messages that hold a text, whatever its case. It keeps no index, so a run that never searches pays nothing.

Entries are ASCII JSON. SQLite rules out those without escapes, a quick look at the raw text rules out most others, and
only what is left is parsed.
"""

from __future__ import annotations

import codecs
import re
import sqlite3
import unicodedata
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Final

from pidd_serve.protocol.codec import decode, quote
from pidd_serve.protocol.wire import Json, blocks_of
from pidd_serve.store.schema import MESSAGE

# The field that is searched in each type of block.
_FIELDS: Final = {"text": "text", "thinking": "thinking", "file": "path"}
_CANDIDATES: Final = f"""
    SELECT id, CAST(json AS BLOB) FROM entries NOT INDEXED
    WHERE id > ? AND id <= ? AND family = {MESSAGE} AND (json LIKE '%\\u%' OR json LIKE ?) ORDER BY id
"""
_unescape: Final = codecs.getdecoder("unicode_escape")


def folded(text: str) -> str:
    """One form for all cases, and for composed and decomposed accents. Turkish's four letters i count as one."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", text.casefold()).replace("i\u0307", "i").replace("\u0131", "i")


class Search:
    def __init__(self, text: str, shown: Callable[[list[bytes]], list[bytes]]) -> None:
        """`shown` gives what the searcher may see of entries. Only that can match."""
        self._text, self._shown = folded(text), shown
        # `_` stands for any one character, so the pattern can only find too much.
        self._pattern = f'%"content":%{quote(self._text)[1:-1].replace("%", "_")}%' if self._text.isascii() else None
        # The quick look leaves a character beyond U+FFFF as two halves, which have no case.
        self._clue = max(re.split("[\U00010000-\U0010ffff]", self._text), key=len)

    def ids(self, db: sqlite3.Connection, after: int, upto: int, *, newest_first: bool) -> Generator[int]:
        with closing(db.execute(_CANDIDATES + " DESC" * newest_first, (after, upto, self._pattern))) as rows:
            for id, entry in rows:
                if self._clue in folded(_unescape(entry)[0]) and any(map(self._holds, self._shown([entry]))):
                    yield id

    def _holds(self, entry: bytes) -> bool:
        message: Json = decode(entry)["model"][0]
        blocks = blocks_of(message["content"])
        return any(self._text in folded(block[_FIELDS[block["type"]]]) for block in blocks if block["type"] in _FIELDS)
