"""Has a model summarise the older part of a view."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple, TypeAlias

from pidd_serve.errors import PiddError
from pidd_serve.harnesses.model.exchange import Empty, Prompt
from pidd_serve.harnesses.model.limits import MAX_SUMMARY_CHARS, MIN_SUMMARY_CHARS, MIN_TRANSCRIPT_CHARS
from pidd_serve.harnesses.model.summary import summary_prompt, transcript
from pidd_serve.harnesses.model.text import clip
from pidd_serve.harnesses.model.view import Memory, View
from pidd_serve.util import logs

Failures: TypeAlias = tuple[type[PiddError], ...]


class Summariser(NamedTuple):
    request_id: str
    ask: Callable[[Prompt], Awaitable[str]]  # Gives the text of the model's reply.
    read: Callable[[Memory], Awaitable[View]]

    async def summaries(self, view: View, too_much: Failures) -> AsyncIterator[View]:
        """The first leaves the newest messages as they are, and the second leaves only the turn's inputs."""
        inputs, rest = view.weights()
        for spare_newest in (inputs < rest, False):
            if (shorter := await self.summarised(view, too_much, spare_newest=spare_newest)) is None:
                return
            yield (view := shorter)

    async def summarised(self, view: View, too_much: Failures, *, spare_newest: bool) -> View | None:
        """None if there is nothing to summarise. After a failure in `too_much` the model is given less to read."""
        inputs, rest = view.weights()
        room = max((inputs + rest) * 3 // 4, 2 * MIN_TRANSCRIPT_CHARS)
        summary = ""
        while not summary:
            quarter = min(room, rest) // 4
            older = (spare_newest and view.older(quarter)) or view.older(0)
            if not older:
                return None
            chars = min(max(quarter, MIN_SUMMARY_CHARS), MAX_SUMMARY_CHARS)
            excerpts = transcript(view.memory.summary, older.values(), chars)  # If the model writes none.
            try:
                prompt = summary_prompt(view.memory.summary, older.values(), room, chars)
                summary = (await self.ask(prompt)).strip() or excerpts
            except Empty:
                summary = excerpts
            except too_much:
                room //= 2  # No provider says how much it would take in a form that all share.
                summary = excerpts if room < MIN_TRANSCRIPT_CHARS else ""
        logs.info("context summarised", requestId=self.request_id, messages=len(older), upto=max(older))
        return await self.read(view.memory.summarised(clip(summary, chars), max(older)))
