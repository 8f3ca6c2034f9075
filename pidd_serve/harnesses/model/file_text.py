"""Applying a model's change to a file's text. Pure.

The model sees the text with its secrets masked, and writes plain line feeds whatever it has read. Neither may end up in
the file in place of what was there.
"""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Final

from pidd_serve.access.secrets import MASK, Secrets
from pidd_serve.harnesses.model.tools import ToolError

BOM: Final = "\ufeff"
_LINE_END: Final = re.compile(r"(\r\n|\r(?!\n)|(?<!\r)\n)")


def decoded(data: bytes, name: str) -> str:
    """With its byte order mark, if it has one."""
    try:
        text = data.decode()
        if (at := data.find(b"\0")) < 0:
            return text
    except UnicodeDecodeError as error:
        at = error.start
    line = data.count(b"\n", 0, at) + 1
    raise ToolError(
        f"{name} is not UTF-8 text: line {line:,} has the byte 0x{data[at]:02x}. "
        "It is binary, or in another encoding such as UTF-16 or Latin-1. It was left as it is."
    )


def edited(text: str, old: str, new: str, secrets: Secrets, name: str) -> str:
    """`old` is looked for in the masked text, so that no edit can cut a secret or guess at it."""
    shown = secrets.mask(text)
    pattern = re.compile(_LINE_END.pattern.join(map(re.escape, _lines(old))))
    found = pattern.search(shown)
    if not found:
        raise ToolError(f"old_text is not in {name}. Read the file, and copy the text exactly.")
    if pattern.search(shown, found.start() + 1):
        raise ToolError(f"old_text is in {name} more than once. Include more of the text around it.")
    start, end = (_unmasked_offset(text, offset, secrets, name) for offset in found.span())
    nearest = _LINE_END.search(text, start) or _LINE_END.search(text)
    if nearest:
        new = _with_line_ends(new, found[0], nearest[0])
    if shown != text:
        new = unmasked(new, text[start:end], secrets, name)
    return text[:start] + new + text[end:]


def unmasked(new: str, replaced: str, secrets: Secrets, name: str) -> str:
    """`new`, with the secrets of the text that it replaces put back.

    A mask is put back only in a line that is otherwise unchanged, since nothing else says which secret it stands for.
    """
    if MASK not in new:
        return new
    hidden = iter(secrets.behind_masks(replaced))
    meanings: defaultdict[str, set[tuple[str, ...]]] = defaultdict(set)
    for line in _LINE_END.split(secrets.mask(replaced)):
        if MASK in line:
            meanings[line.strip()].add(tuple(next(hidden) for _ in range(line.count(MASK))))

    def restored(line: str) -> str:
        if MASK not in line:
            return line
        if len(meanings[line.strip()]) != 1:
            raise _mask_refusal(name)
        (values,) = meanings[line.strip()]
        return "".join(part + value for part, value in zip(line.split(MASK), (*values, ""), strict=True))

    return "".join(map(restored, _LINE_END.split(new)))


def _mask_refusal(name: str) -> ToolError:
    return ToolError(
        f"{name} was not changed, because {MASK} stands for a secret that this change could destroy. "
        f"Use edit, and leave {MASK} out of both old_text and new_text."
    )


def _unmasked_offset(text: str, offset: int, secrets: Secrets, name: str) -> int:
    """The place in a text that corresponds to one in its masked form."""
    for start, end in secrets.spans(text):
        if offset <= start:
            break
        if offset < start + len(MASK):
            raise _mask_refusal(name)
        offset += end - start - len(MASK)
    return offset


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").split("\n")


def _with_line_ends(new: str, replaced: str, otherwise: str) -> str:
    """Each line keeps the ending that it had. A new line gets that of the line whose place it takes."""
    parts = _LINE_END.split(replaced)
    before = list(zip(parts[::2], parts[1::2], strict=False)) or [("", otherwise)]
    end_of = dict(before)
    *lines, last = _lines(new)
    ended = []
    for number, line in enumerate(lines):
        was, end = before[min(number, len(before) - 1)]
        ended.append(line + (end if line == was else end_of.get(line, end)))
    return "".join(ended) + last
