"""Shows the model the files that messages attach."""

from __future__ import annotations

import asyncio
from pathlib import Path

from pidd_serve.harnesses.attachments import with_files_shown
from pidd_serve.protocol.attachments import files_of
from pidd_serve.protocol.wire import Content, Json


class Attached:
    def __init__(self, work: Path) -> None:
        self._work = work
        # The view finds a turn's inputs in the history by their content, so a file that changes must show as it did.
        self._inputs: list[tuple[Content, Content]] = []

    async def input(self, content: Content) -> Content:
        shown = await self._shown(content)
        if shown is not content:
            self._inputs.append((content, shown))
        return shown

    async def message(self, message: Json) -> Json:
        if message["role"] == "assistant" or not files_of(message["content"]):
            return message
        return {**message, "content": await self._shown(message["content"])}

    async def _shown(self, content: Content) -> Content:
        if not files_of(content):
            return content
        known = next((shown for given, shown in self._inputs if given == content), None)
        return known or await asyncio.to_thread(with_files_shown, self._work, content)
