"""The conversation so far, from the journal, for an agent whose own session is gone."""

from __future__ import annotations

from typing import Final

from pidd_serve.harnesses.model.attached import Attached
from pidd_serve.harnesses.model.history import History
from pidd_serve.harnesses.model.summary import transcript
from pidd_serve.turns.turn import Turn

# About 25,000 tokens, which leaves most of any coding model's context for its work.
RECAP_CHARS: Final = 100_000


async def recap(t: Turn) -> str:
    """Empty if nothing has been said but the turn's input."""
    attached = Attached(t.run.work)
    own = await attached.input(t.content)
    messages = [*(await History(t.run, 0, attached).read()).values()]
    if messages and (messages[-1]["role"], messages[-1]["content"]) == ("user", own):
        messages.pop()
    if not messages:
        return ""
    return (
        "[Note: this conversation began in another session. Here is its record, with long messages shortened. Do not "
        f"repeat what it shows as done. Your files are now in {t.run.work}, whatever paths it gives.]\n\n"
        f"<transcript>\n{transcript('', messages, RECAP_CHARS)}\n</transcript>\n\n"
    )
