"""Parts of a streamed answer, as ranges of its characters, thinking included. No I/O."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import NamedTuple, TypeAlias

Span: TypeAlias = tuple[int, int]


class Piece(NamedTuple):
    block: int
    type: str
    text: str


class Pieces:
    """An answer's text, in the order that spans count it in."""

    def __init__(self, pieces: Iterable[Sequence[object]]) -> None:
        self._pieces = [*map(Piece._make, pieces)]
        self._starts = [0, *accumulate(len(piece.text) for piece in self._pieces)]

    def within(self, span: Span) -> Iterator[Piece]:
        for number, start, end in self._parts(span):
            yield self._pieces[number]._replace(text=self._pieces[number].text[start:end])

    def by_block(self, spans: Iterable[Span]) -> list[Span]:
        """The same characters, counted block after block. A delta may have gone to a block that was not the last."""
        moved, offset = [0] * len(self._pieces), 0
        for number in sorted(range(len(self._pieces)), key=lambda number: self._pieces[number].block):
            moved[number], offset = offset, offset + len(self._pieces[number].text)
        parts = chain.from_iterable(map(self._parts, spans))
        return sorted((moved[number] + start, moved[number] + end) for number, start, end in parts)

    def _parts(self, span: Span) -> Iterator[tuple[int, int, int]]:
        """The number of each piece that a span reaches into, and the slice of it."""
        starts, (start, end) = self._starts, span
        number = bisect_right(starts, start) - 1
        while number < len(self._pieces) and starts[number] < end:
            yield number, max(start - starts[number], 0), min(end, starts[number + 1]) - starts[number]
            number += 1


def all_but(gaps: Iterable[Span], length: int) -> list[Span]:
    bounds = [0, *chain.from_iterable(sorted(gaps)), length]
    return [(start, end) for start, end in paired(bounds) if start < end]


def paired(bounds: Sequence[int]) -> Iterator[Span]:
    return zip(bounds[::2], bounds[1::2], strict=True)


def extend(bounds: list[int], span: Span) -> None:
    """Add a span that comes after all the others."""
    if bounds and bounds[-1] == span[0]:
        bounds[-1] = span[1]
    else:
        bounds += span


def packed(spans: Iterable[Span]) -> int | list[int]:
    """As they are stored: each start and end, or only the end if they are the answer's beginning."""
    bounds: list[int] = []
    for span in spans:
        extend(bounds, span)
    return bounds[1] if len(bounds) == 2 and bounds[0] == 0 else bounds


def unpacked(stored: int | list[int]) -> Iterator[Span]:
    return paired([0, stored] if isinstance(stored, int) else stored)
