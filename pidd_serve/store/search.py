"""Finds the messages that hold a text, whatever its case. It keeps no index, so a run that never searches pays nothing.

SQLite picks candidates by looking at the entries' raw JSON, and only those are parsed. That JSON is ASCII, so `LIKE`
deals with the case of ASCII letters. Any other character is an escape, whose cases differ in a digit or two.
"""

from __future__ import annotations

import functools
import itertools
import os
import sqlite3
import unicodedata
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Final

from pidd_serve.protocol.codec import decode, quote
from pidd_serve.protocol.wire import blocks_of
from pidd_serve.store.schema import MESSAGE

# The field that is searched in each type of block.
_FIELDS: Final = {"text": "text", "thinking": "thinking", "file": "path"}
# The parts of Unicode that have cases. The rest is mostly CJK, and would only slow the first search.
_CASED: Final = (range(0x80, 0x2E00), range(0xA640, 0xAC00), range(0xFB00, 0xFF60))
_CASED_BEYOND_FFFF: Final = (range(0x10400, 0x11900), range(0x16E40, 0x16F00), range(0x1E900, 0x1E960))
# So much of a text is enough to pick the candidates by.
_PATTERN_CHARS: Final = 40


def folded(text: str) -> str:
    """One form for all cases, and for composed and decomposed accents. Turkish's four letters i count as one."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", text.casefold()).replace("i\u0307", "i").replace("\u0131", "i")


class Search:
    def __init__(self, text: str, shown: Callable[[list[bytes]], list[bytes]]) -> None:
        """`shown` gives what the searcher may see of entries. Only that can match."""
        self._text, self._shown = folded(text), shown

    def ids(self, db: sqlite3.Connection, after: int, upto: int, *, newest_first: bool) -> Generator[int]:
        condition, patterns = _candidates(self._text[:_PATTERN_CHARS])
        query = f"""
            SELECT id, CAST(json AS BLOB) FROM entries WHERE id > ? AND id <= ? AND family = {MESSAGE} AND ({condition})
            ORDER BY id {"DESC" if newest_first else "ASC"}
        """
        with closing(db.execute(query, (after, upto, *patterns))) as rows:
            yield from (id for id, entry in rows if any(map(self._holds, self._shown([entry]))))

    def _holds(self, entry: bytes) -> bool:
        blocks = blocks_of(decode(entry)["model"][0]["content"])
        return any(self._text in folded(block[_FIELDS[block["type"]]]) for block in blocks if block["type"] in _FIELDS)


def _candidates(text: str) -> tuple[str, list[str]]:
    """A condition that holds for every entry with this folded text, and its parameters.

    An entry either spells the text letter for letter, or has a character that stands in for some of it.
    """
    spelled = "".join(map(_pattern, text))
    # It is in a value, and not among the keys around it: in a text that is the whole content, or in the list of blocks.
    places = [f'"content":"%{spelled}', *(f'"{field}":"%{spelled}%]%}}]' for field in _FIELDS.values())]
    condition, patterns = _like(_from_a_rare_byte(spelled), places)
    neighbours = itertools.groupby(sorted(map(_escaped, _stand_ins(text))), lambda escape: escape[:-1])
    escapes = [os.path.commonprefix(list(group)) for _, group in neighbours]  # noqa: RUF071  # They are no paths.
    if stand_ins := [_like(escape[2:].lstrip("0"), [escape]) for escape in escapes]:
        condition += f" OR json LIKE '%\\u%' AND ({' OR '.join(each for each, _ in stand_ins)})"
        patterns += [pattern for _, each in stand_ins for pattern in each]
    return condition, patterns


def _like(quick: str, patterns: list[str]) -> tuple[str, list[str]]:
    """An entry has one of the patterns. `quick` is a part of each, and only saves time.

    `LIKE` stops at every byte that could begin a match, so it is fastest when the first is a rare one.
    """
    condition = f"json LIKE ? AND ({' OR '.join(['json LIKE ?'] * len(patterns))})"
    return condition, [f"%{pattern}%" for pattern in (quick, *patterns)]


def _pattern(char: str) -> str:
    """Matches the character in each of its usual cases. `_` stands for any one byte."""
    spellings = [_escaped(each) for each in (char, *_other_cases().get(char, ())) if _is_near(each, char)]
    places = zip(*spellings, strict=True)
    return "".join(place[0] if len(set(place)) == 1 else "_" for place in places).replace("%", "_")


def _stand_ins(text: str) -> list[str]:
    """The characters that `_pattern` misses: such as ß for ss, the Kelvin sign for k, and accents that stand apart."""
    chars = [accent for char in text for accent in unicodedata.normalize("NFD", char)[1:]]
    for form, others in _other_cases().items():
        if len(form) == 1:
            chars += [each for each in others if not _is_near(each, form)] if form in text else []
        elif form in text or text in form or any(_overlaps(form, text, cut) for cut in range(1, len(form))):
            chars += others
    return chars


def _overlaps(form: str, text: str, cut: int) -> bool:
    return text.endswith(form[:cut]) or text.startswith(form[cut:])


def _is_near(one: str, other: str) -> bool:
    """Whether their escapes differ in no more than the last two digits."""
    return one == other or (ord(one) >> 8 == ord(other) >> 8 and not other.isascii())


def _from_a_rare_byte(pattern: str) -> str:
    """In a script other than Latin, every sixth byte is a backslash. An escape's last digit is much rarer."""
    return pattern[5:].lstrip("_") or pattern if pattern.startswith("\\u") else pattern


def _escaped(char: str) -> str:
    return quote(char)[1:-1]


@functools.cache
def _other_cases() -> dict[str, list[str]]:
    """The characters beyond ASCII that folding changes, by what it makes of them."""
    cases: dict[str, list[str]] = {}
    for char in map(chr, itertools.chain(*_CASED, *_CASED_BEYOND_FFFF)):
        if (form := folded(char)) != char:
            cases.setdefault(form, []).append(char)
    return cases
