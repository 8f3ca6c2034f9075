"""Shortening a text."""

from __future__ import annotations


def clip(text: str, chars: int) -> str:
    """A text's start and end, `chars` long together, around a note of what is missing."""
    if len(text) <= chars:
        return text
    return with_gap(text[: chars // 2], len(text) - chars, text[len(text) - (chars - chars // 2) :])


def with_gap(head: str, missing: int, tail: str) -> str:
    return f"{head}\n[{missing:,} characters left out]\n{tail}" if missing else head + tail
