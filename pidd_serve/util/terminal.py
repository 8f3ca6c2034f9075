"""Makes users' text safe to print: it can neither move the cursor nor pass for another line."""

import re
from typing import Final

# Controls, line and paragraph separators, bidirectional overrides, and lone surrogates.
_UNSAFE: Final = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"


def one_line(text: str) -> str:
    """Escape everything unsafe, line breaks and tabs included."""
    return text if text.isprintable() else re.sub(f"[{_UNSAFE}\t\n]", _escape, text)


def printable(text: str) -> str:
    """Escape everything unsafe, but keep line breaks and tabs."""
    return re.sub(f"[{_UNSAFE}]", _escape, text.replace("\r\n", "\n"))


def _escape(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()
