"""The conversation so far, read from the journal as pydantic-ai's messages."""

from __future__ import annotations

from pydantic_ai import messages as ai

from pidd_serve.harnesses.model import convert
from pidd_serve.harnesses.model.attached import Attached
from pidd_serve.harnesses.model.exchange import Prompt
from pidd_serve.harnesses.model.history import MOST_READ, History
from pidd_serve.harnesses.model.repair import repaired
from pidd_serve.harnesses.model.view import Memory, Own, View
from pidd_serve.protocol.wire import Content
from pidd_serve.turns.turn import Turn


async def earlier_messages(t: Turn) -> list[ai.ModelMessage]:
    """Those before the turn's input, the same on every pass."""

    async def newest() -> int:
        t.keep_history(MOST_READ)
        return max((int(entry["id"]) for entry in await t.run.entries(limit=1, messages=True)), default=0)

    attached, before = Attached(t.run.work), await t.step("history", newest) + 1
    own = Own([await attached.input(t.content)])
    messages = View(Memory(), await History(t.run, 0, attached, before).read(), own).messages()
    *earlier, last = convert.outgoing(Prompt(None, messages), "", ids_may_repeat=False)
    assert isinstance(last, ai.ModelRequest)
    return [*earlier, ai.ModelRequest(last.parts[:-1])] if last.parts[:-1] else earlier


async def prompt_of(t: Turn, content: Content) -> str | list[str | ai.BinaryContent]:
    message = await Attached(t.run.work).message({"role": "user", "content": content})
    return convert.content_of(repaired([message])[0])
