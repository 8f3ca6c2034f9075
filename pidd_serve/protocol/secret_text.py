"""A text that is to be redacted, in all the ways that it may have been written. Pure."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Final

MARK: Final = "[redacted]"
_LETTER_ESCAPES: Final = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}
# Each level of escaping doubles the backslashes. This allows for five.
_MOST_BACKSLASHES: Final = 32
_ESCAPE: Final = rf"\\{{1,{_MOST_BACKSLASHES}}}"


class SecretText:
    def __init__(self, text: str) -> None:
        self.text = text
        # A terminal pads the lines that are copied from it.
        unpadded = "\n".join(line.rstrip(" \t") for line in re.split("\r\n?|\n", text))
        texts = [text, unpadded] if "\n" in unpadded.strip() else [text]
        forms = dict.fromkeys(
            [*texts, *(unicodedata.normalize(form, each) for each in texts for form in ("NFC", "NFD"))]
        )
        self._pattern = re.compile("|".join(map(_pattern, forms)))
        self._mark = MARK if text not in MARK else self._foreign_mark()

    def is_in(self, text: str) -> bool:
        """Also if it is escaped there, as by JSON or `repr`, any number of times."""
        return self._pattern.search(text) is not None

    def out_of(self, text: str) -> str:
        (cleaned,) = self.out_of_pieces([text])
        return cleaned

    def out_of_pieces(self, pieces: Sequence[str]) -> list[str]:
        """The pieces are read as one text. A mark goes into the piece in which its text began."""
        cleaned = self._marked(pieces, self._mark)
        # A mark and its neighbours may spell the text anew.
        return self._marked(pieces, self._foreign_mark()) if self.is_in("".join(cleaned)) else cleaned

    def _marked(self, pieces: Sequence[str], mark: str) -> list[str]:
        whole, marked, at = "".join(pieces), [], 0
        found = self._pattern.search(whole)
        for end in itertools.accumulate(map(len, pieces)):
            parts = []
            while found and found.start() < end:
                parts += [whole[at : found.start()], mark]
                at = found.end()
                found = self._pattern.search(whole, at)
            marked.append("".join([*parts, whole[at:end]]))
            at = max(at, end)
        return marked

    def _foreign_mark(self) -> str:
        """One that has no character in common with the text."""
        return 3 * next(
            mark for mark in itertools.chain("*#~", map(chr, itertools.count(0x2588))) if mark not in self.text
        )


def _pattern(text: str) -> str:
    return "".join(_parts(text.replace("\r\n", "\n")))


def _parts(text: str) -> Iterator[str]:
    for part in re.findall(r"\\+|.", text, re.DOTALL):
        if part[0] == "\\":
            yield rf"\\{{{len(part)},{len(part) * _MOST_BACKSLASHES}}}"
        elif part == "\n":  # Whoever saved the text may have changed its line ends.
            yield f"{_character(chr(13))}?{_character(part)}"
        else:
            yield _character(part)


def _character(char: str) -> str:
    if char.isascii() and char.isalnum():
        return char
    units = char.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    ways = [re.escape(char), "".join(f"{_ESCAPE}u(?i:{unit})" for unit in units)]
    if char in _LETTER_ESCAPES or char in "\"'/":
        ways.append(_ESCAPE + _LETTER_ESCAPES.get(char, char))
    if not char.isascii() or not char.isprintable():  # As `repr` writes its bytes.
        ways.append("".join(f"{_ESCAPE}x{byte:02x}" for byte in char.encode(errors="surrogatepass")))
    return f"(?:{'|'.join(ways)})"
