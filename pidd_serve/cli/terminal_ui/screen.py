"""Prints a streamed answer. On a terminal it can take a draft back, and show a passing status below it."""

from __future__ import annotations

import os
import unicodedata
from typing import Final, TextIO

from pidd_serve.util.terminal import one_line, printable

_TAB_COLUMNS: Final = 8


class Screen:
    def __init__(self, out: TextIO, *, raw: bool = False) -> None:
        """With `raw`, text that does not go to a terminal is left as it is."""
        self._out = out
        self.can_redraw = out.isatty() and os.environ.get("TERM") != "dumb"
        self._raw = raw and not out.isatty()
        self._dims = self.can_redraw and not os.environ.get("NO_COLOR")
        self._draft: list[str] = []
        self._rows = self._column = 0  # Where the cursor is, from the start of the draft.
        self._mid_line = False
        self._held_return = ""  # A carriage return whose line feed may be in the next piece.
        self._status: str | None = None

    @property
    def draft(self) -> str:
        return "".join(self._draft)

    def add(self, text: str, *, dim: bool = False) -> None:
        """Print a piece of the draft. A dim piece, such as thinking, is no part of it."""
        if not dim:
            self._draft.append(text)
        if not self._raw:
            text, self._held_return = self._held_return + text, "\r" if text.endswith("\r") else ""
            text = printable(text.removesuffix(self._held_return))
        self._print(text, dim)

    def finish_as(self, text: str) -> None:
        """Make the draft into its final text, and end the line."""
        if not text.startswith(self.draft):
            self.retract()
        self.add(text[len(self.draft) :])
        self.keep()

    def keep(self) -> None:
        """Leave the draft as it is, and end the line."""
        self.fresh_line()
        self._draft, self._held_return = [], ""

    def retract(self) -> None:
        """Erase the draft. One that has scrolled out of reach, or gone down a pipe, stays."""
        self.status(None)
        if self.can_redraw and (self._rows or self._mid_line) and self._rows < self._size().lines:
            self._write("\r" + (f"\x1b[{self._rows}A" if self._rows else "") + "\x1b[J")
            self._column, self._mid_line = 0, False
        self.keep()

    def line(self, text: str, *, dim: bool = True) -> None:
        """Print a line of our own. The draft goes on below it, and can no longer be erased whole."""
        self.fresh_line()
        self._print(printable(text) + "\n", dim)
        self._rows = 0

    def fresh_line(self) -> None:
        """End the line if it has begun. What is above is then never erased."""
        self._print("\n" if self._mid_line else "")
        self._rows = 0

    def status(self, text: str | None) -> None:
        """Show what is being waited for, until the next output."""
        if not self.can_redraw or text == self._status:
            return
        if self._status is not None:
            self._write("\r\x1b[K" + (f"\x1b[A\x1b[{self._column + 1}G" if self._mid_line else ""))
        self._status = text
        if text is not None:
            if self._column >= self._size().columns:  # No move leads back to just past the last column.
                self._write("\n")
                self._advance("\n")
            # A status that wrapped could not be erased by clearing one row.
            shown = one_line(f"... {text}").encode("ascii", "replace").decode()[: self._size().columns - 1]
            self._write(("\n" if self._mid_line else "") + self._dimmed(shown))

    def _print(self, text: str, dim: bool = False) -> None:
        self.status(None)
        if text:
            self._write(self._dimmed(text) if dim else text)
            self._advance(text)

    def _advance(self, text: str) -> None:
        self._mid_line = not text.endswith("\n")
        columns = self._size().columns if self.can_redraw else 0
        for char in text if columns else ():
            if char == "\n":
                self._rows, self._column = self._rows + 1, 0
            elif char == "\t":
                self._column = min(self._column + _TAB_COLUMNS - self._column % _TAB_COLUMNS, columns - 1)
            else:
                width = _width(char)
                if self._column + width > columns:
                    self._rows, self._column = self._rows + 1, 0
                self._column += width

    def _size(self) -> os.terminal_size:
        size = os.get_terminal_size(self._out.fileno())
        return size if size.columns and size.lines else os.terminal_size((80, 24))

    def _dimmed(self, text: str) -> str:
        return f"\x1b[2m{text}\x1b[0m" if self._dims else text

    def _write(self, text: str) -> None:
        self._out.write(text)
        self._out.flush()


def _width(char: str) -> int:
    if unicodedata.category(char) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(char) in "WF" else 1
