"""The conversation so far, read from the journal as pydantic-ai's messages."""

from __future__ import annotations

from datetime import UTC, datetime

from pydantic_ai import messages as ai

from pidd_serve.harnesses.durable.shrinking import Less
from pidd_serve.harnesses.model import convert
from pidd_serve.harnesses.model.attached import Attached
from pidd_serve.harnesses.model.exchange import Prompt
from pidd_serve.harnesses.model.history import History
from pidd_serve.harnesses.model.limits import MAX_VIEW_MESSAGES
from pidd_serve.harnesses.model.repair import repaired
from pidd_serve.harnesses.model.view import MEMORY_NOTE, Memory, Own, View
from pidd_serve.protocol.wire import Content, Json
from pidd_serve.turns.turn import Turn
from pidd_serve.util import logs


class Past:
    """The messages before the turn's input, less what a provider would not take. They are the same on every pass."""

    def __init__(self, t: Turn, memory: Memory, stored: dict[int, Json], own: Own) -> None:
        self._t, self._view = t, View(memory, stored, own)
        self._prompt_ids = [id for id in stored if stored[id]["role"] == "user" and id not in self._view.input_ids]
        *self.messages, last = convert.outgoing(Prompt(None, self._view.messages()), "", ids_may_repeat=False)
        assert isinstance(last, ai.ModelRequest)
        self.messages += [ai.ModelRequest(last.parts[:-1])] if last.parts[:-1] else []
        self.read_at = datetime.now(UTC)
        self.is_long = len(stored) > MAX_VIEW_MESSAGES
        self.less = Less()  # What the turn's newest request that was answered went without.

    @classmethod
    async def read(cls, t: Turn) -> Past:
        async def bounds() -> Json:
            newest = max((int(entry["id"]) for entry in await t.run.entries(limit=1, messages=True)), default=0)
            return {"before": newest + 1, "memory": await t.run.recall(MEMORY_NOTE) or {}}

        found, attached = await t.step("history", bounds), Attached(t.run.work)
        memory = Memory(**found["memory"])
        stored = await History(t.run, memory.upto, attached, found["before"]).read()
        t.keep_history(len(stored))
        return cls(t, memory, stored, Own([await attached.input(t.content)]))

    async def keep(self, less: Less, cause: str) -> None:
        """Later turns start from the smaller history that was answered."""
        view, memory = self._view, await self._memory()
        if less.withheld:
            memory = memory.withholding(view.unanswered()[0])
        if less.plain:
            memory = memory._replace(plain_upto=view.newest - 1)
        if less.summary:
            starts = [*self._prompt_ids, *view.input_ids][-less.prompts - 1 :]
            memory = memory.summarised(less.summary, max(memory.upto, min(starts, default=0) - 1))
        if cause:
            logs.warning("part of the history left out", requestId=self._t.request_id, cause=cause)
        await self._t.run.remember(MEMORY_NOTE, memory._asdict())

    async def withhold_input(self) -> None:
        """A provider's filter has stopped this turn, and would stop every later one for the same words."""
        memory = (await self._memory()).withholding([*self._view.input_ids, *self._view.unanswered()[0]])
        await self._t.run.remember(MEMORY_NOTE, memory._asdict())

    async def _memory(self) -> Memory:
        return Memory(**await self._t.run.recall(MEMORY_NOTE) or {})


async def prompt_of(t: Turn, content: Content) -> str | list[str | ai.BinaryContent]:
    message = await Attached(t.run.work).message({"role": "user", "content": content})
    return convert.content_of(repaired([message])[0])
