"""Shortening a text."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


def clip(text: str, chars: int) -> str:
    """A text's start and end, `chars` long together, around a note of what is missing."""
    if len(text) <= chars:
        return text
    return with_gap(text[: chars // 2], len(text) - chars, text[len(text) - (chars - chars // 2) :])


def with_gap(head: str, missing: int, tail: str) -> str:
    return f"{head}\n[{missing:,} characters left out]\n{tail}" if missing else head + tail


def validation_faults(error: ValidationError) -> str:
    """One sentence for each field that is wrong, without the values, which the model knows."""
    return " ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}.".removeprefix(": ") for each in error.errors())
