"""Gets the model's next reply in a turn, and makes room when its context is full."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from pidd_serve.harnesses.model.exchange import Overflow, Prompt, Refused, Reply
from pidd_serve.harnesses.model.limits import (
    MAX_SUMMARY_CHARS,
    MAX_VIEW_MESSAGES,
    MIN_SUMMARY_CHARS,
    MIN_TRANSCRIPT_CHARS,
)
from pidd_serve.harnesses.model.models import Models
from pidd_serve.harnesses.model.sub_agent import PrivateJournal
from pidd_serve.harnesses.model.summary import summary_prompt
from pidd_serve.harnesses.model.text import clip
from pidd_serve.harnesses.model.tools import ToolSpec
from pidd_serve.harnesses.model.view import Memory, Own, View
from pidd_serve.protocol.wire import text_of
from pidd_serve.run.run import Run
from pidd_serve.turns.turn import Turn
from pidd_serve.util import logs

_MEMORY: Final = "model.view"


class Conversation:
    def __init__(self, t: Turn, models: Models, system: str | None, journal: Run | PrivateJournal) -> None:
        """`journal` has the messages, and keeps the memory. A sub-agent has one of its own."""
        self._t, self._models, self._system, self._journal = t, models, system, journal
        self.own = Own([t.content])

    async def reply(self, tools: Sequence[ToolSpec]) -> tuple[str, Reply]:
        view, too_long = await self._read(Memory(**await self._journal.recall(_MEMORY) or {}))
        if too_long:
            view = await self._summarise(view, keep=True) or view
        first, summaries = view, 0
        while True:
            try:
                return await self._send(view, tools)
            except Overflow as overflow:
                # The first summary leaves the newest messages as they are, and the second leaves only the inputs.
                inputs, rest = view.weights()
                shorter = await self._summarise(view, keep=not summaries and inputs < rest) if summaries < 2 else None
                if shorter is None:
                    # The summaries did not help, so what they replaced comes back, and the input goes instead.
                    await self._store(first.memory._replace(left_out=[*first.memory.left_out, *first.input_ids]))
                    raise Overflow(
                        "This input does not fit the model's context, even with all before it summarised. Send a "
                        f"shorter one, or use a shorter system prompt or fewer tools. {overflow.message}"
                    ) from None
                view, summaries = shorter, summaries + 1

    async def _send(self, view: View, tools: Sequence[ToolSpec]) -> tuple[str, Reply]:
        try:
            return await self._models.call(self._t, Prompt(self._system, view.messages(), tools))
        except Refused as refusal:
            if not refusal.for_content or not view.has_extras():
                raise
        # One image or signature that the provider will not take would otherwise fail every later turn.
        plain, _ = await self._read(view.memory._replace(plain_upto=view.newest))
        answer = await self._models.call(self._t, Prompt(self._system, plain.messages(), tools))
        await self._store(plain.memory)
        logs.warning("earlier images and signatures left out", requestId=self._t.request_id)
        return answer

    async def _read(self, memory: Memory) -> tuple[View, bool]:
        """The view, and whether there are more messages than one may hold."""
        run = self._journal
        entries = await run.entries(after=memory.upto, limit=MAX_VIEW_MESSAGES + 1, messages=True)
        if too_long := len(entries) > MAX_VIEW_MESSAGES:
            # Turns of ours pass the limit by a little. Only a history that came from elsewhere loses its start.
            newest = await run.entries(limit=2 * MAX_VIEW_MESSAGES, messages=True)
            entries = [entry for entry in newest if entry["id"] > memory.upto]
        return View(memory, entries, self.own), too_long

    async def _summarise(self, view: View, *, keep: bool) -> View | None:
        """Store a summary and return the view with it, or None if there is nothing to summarise."""
        inputs, rest = view.weights()
        room = max((inputs + rest) * 3 // 4, 2 * MIN_TRANSCRIPT_CHARS)
        while room >= MIN_TRANSCRIPT_CHARS:
            quarter = min(room, rest) // 4
            older = (keep and view.older(quarter)) or view.older(0)
            if not older:
                break
            chars = min(max(quarter, MIN_SUMMARY_CHARS), MAX_SUMMARY_CHARS)
            try:
                prompt = summary_prompt(view.memory.summary, older.values(), room, chars)
                _, reply = await self._models.call(self._t, prompt)
            except Overflow:
                room //= 2  # No provider says how much it would take in a form that all share.
                continue
            summary, upto = clip(text_of(reply.content).strip(), chars), max(older)
            left_out = [id for id in view.memory.left_out if id > upto]
            summary = summary or view.memory.summary or "(The model gave no summary.)"
            memory = view.memory._replace(summary=summary, upto=upto, left_out=left_out)
            await self._store(memory)
            logs.info("context summarised", requestId=self._t.request_id, messages=len(older), upto=upto)
            return (await self._read(memory))[0]
        return None

    async def _store(self, memory: Memory) -> None:
        await self._journal.remember(_MEMORY, memory._asdict())
