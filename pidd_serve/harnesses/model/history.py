"""Reads the journal's messages for a turn: each of them once, and never all of their images at a time."""

from __future__ import annotations

from collections import deque
from typing import Final, TypeAlias

from pidd_serve.harnesses.model import images
from pidd_serve.harnesses.model.attached import Attached
from pidd_serve.harnesses.model.limits import MAX_VIEW_IMAGE_CHARS, MAX_VIEW_IMAGES, MAX_VIEW_MESSAGES
from pidd_serve.harnesses.model.sub_agent import PrivateJournal
from pidd_serve.protocol.wire import Content, Json
from pidd_serve.run.run import Run

# What has the messages, and keeps notes on them. A sub-agent has one of its own.
Journal: TypeAlias = Run | PrivateJournal

# Each entry may be megabytes of images.
_PAGE: Final = 8
# The most messages that a first read goes back.
MOST_READ: Final = 2 * MAX_VIEW_MESSAGES + _PAGE


def without_old_images(content: Content) -> Content:
    return images.replaced(content, "[An earlier image, left out to save room.]")


class History:
    """The messages after the entry `upto`, of which only the recent ones keep their images.

    When the images pass a limit, the oldest go until half of it is free. Dropping one with each new image would change
    the start of every request, and the provider's cache would be of no use. Every turn works this out alike.
    """

    def __init__(self, journal: Journal, upto: int, attached: Attached, before: int | None = None) -> None:
        """With `before`, it ends ahead of that entry."""
        self._journal, self.upto, self._attached, self._before = journal, upto, attached, before
        self._messages: dict[int, Json] = {}
        self._with_images: deque[tuple[int, list[int]]] = deque()  # Entry ids, with their images' sizes.

    async def read(self) -> dict[int, Json]:
        """By entry id, oldest first."""
        if not self._messages:
            await self._read_back()
            return dict(self._messages)
        while True:
            page = await self._journal.entries(next(reversed(self._messages)), self._before, limit=_PAGE, messages=True)
            for entry in page:
                message = await self._attached.message(entry["model"][0])
                self._add(entry["id"], message, images.sizes(message["content"]))
            if len(page) < _PAGE:
                return dict(self._messages)

    async def _read_back(self) -> None:
        """Turns of ours pass the limit on messages by a little. Only a history from elsewhere loses its start."""
        found: list[tuple[int, Json, list[int]]] = []
        newer: list[int] = []  # The sizes of the images found so far.
        while len(found) < 2 * MAX_VIEW_MESSAGES:
            before = found[-1][0] if found else self._before
            page = await self._journal.entries(before=before, limit=_PAGE, messages=True)
            page = [entry for entry in page if entry["id"] > self.upto]
            for entry in reversed(page):
                message = await self._attached.message(entry["model"][0])
                if sizes := images.sizes(message["content"]):
                    message = _stripped(message) if newer and _over(newer + sizes, 1) else message
                    newer += sizes
                found.append((entry["id"], message, sizes))
            if len(page) < _PAGE:
                break
        for each in reversed(found):
            self._add(*each)

    def _add(self, id: int, message: Json, sizes: list[int]) -> None:
        self._messages[id] = message
        if sizes:
            self._with_images.append((id, sizes))
            if _over(self._kept(), 1):
                while len(self._with_images) > 1 and _over(self._kept(), 0.5):
                    oldest, _ = self._with_images.popleft()
                    self._messages[oldest] = _stripped(self._messages[oldest])

    def _kept(self) -> list[int]:
        return [size for _, sizes in self._with_images for size in sizes]


def _over(sizes: list[int], share: float) -> bool:
    return len(sizes) > MAX_VIEW_IMAGES * share or sum(sizes) > MAX_VIEW_IMAGE_CHARS * share


def _stripped(message: Json) -> Json:
    return {**message, "content": without_old_images(message["content"])}
