"""The share of the queue that one holder of chat tokens may fill."""

from __future__ import annotations

from collections.abc import Iterable

from pidd_serve.errors import QueueFullError
from pidd_serve.limits import MAX_CHAT_QUEUED_BYTES, MAX_CHAT_QUEUED_TURNS, MIB
from pidd_serve.store.rows import Request


def check_quota(queued: Iterable[Request], holder: str, size: int) -> None:
    """Refuse an input of `size` bytes. With nothing queued, any input that the door takes fits."""
    sizes = [share[1] for turn in queued if (share := turn.notes.get("quota")) and share[0] == holder]
    if sizes and (len(sizes) >= MAX_CHAT_QUEUED_TURNS or sum(sizes) + size > MAX_CHAT_QUEUED_BYTES):
        raise QueueFullError(
            f"A chat token may have {MAX_CHAT_QUEUED_TURNS} inputs queued, of {MAX_CHAT_QUEUED_BYTES // MIB} MiB in "
            "all. Wait for their turns, or withdraw some with POST /abort."
        )
