"""A sub-agent's own conversation, which clients and the run's other agents do not see."""

from __future__ import annotations

from typing import Any

from pidd_serve.door.inputs import DoorInput
from pidd_serve.errors import BadValueError
from pidd_serve.harnesses.model.limits import MAX_SUB_AGENT_DEPTH
from pidd_serve.harnesses.model.scoped_turn import ScopedTurn, scopes_of
from pidd_serve.protocol.wire import CONTENT, Content, Json
from pidd_serve.turns.turn import Turn


class PrivateJournal:
    """Stands in for the run's messages and notes. Each pass builds it again from the sub-agent's stored steps."""

    def __init__(self, prompt: Content) -> None:
        self._entries: list[Json] = []
        self.notes: Json = {}
        self.append({"role": "user", "content": prompt})

    def append(self, message: Json) -> int:
        self._entries.append({"id": len(self._entries) + 1, "model": [message]})
        return len(self._entries)

    async def entries(
        self, after: int | None = None, before: int | None = None, *, limit: int, messages: bool
    ) -> list[Json]:
        """As `Run.entries`."""
        between = self._entries[after : before and before - 1]
        return between[-limit:] if after is None else between[:limit]

    async def recall(self, key: str) -> Any:
        return self.notes.get(key)

    async def remember(self, key: str, value: Any) -> None:
        self.notes = {**self.notes, key: value}


class SubAgentTurn(ScopedTurn):
    """The turn as a sub-agent's loop sees it: the prompt is its input, and it says nothing to clients."""

    def __init__(self, turn: Turn, name: str, prompt: Content) -> None:
        if not isinstance(turn, Turn):
            raise BadValueError(f"A sub-agent needs the turn first: agent.run(t, name, prompt), not {turn!r}.")
        if not isinstance(name, str) or not name:
            raise BadValueError(f"The name of a sub-agent must be a string that is not empty, not {name!r}.")
        if not CONTENT.accepts(prompt):
            raise BadValueError(f"The prompt of the sub-agent {name!r} must be {CONTENT.expected}.")
        if len(scopes_of(turn)) >= 2 * MAX_SUB_AGENT_DEPTH:  # Each level is a sub-agent and a call of its tool.
            raise BadValueError(f"Sub-agents nest at most {MAX_SUB_AGENT_DEPTH} deep, so {name!r} was not run.")
        super().__init__(turn, name)
        self.content, self.journal = prompt, PrivateJournal(prompt)

    def stream(self, text: str) -> None:
        self.alive()

    def think(self, text: str) -> None:
        self.alive()

    def emit(self, event: Json) -> None:
        self.alive()

    async def append_message(self, name: str, message: Json) -> int:
        """Nobody saw the half answer of a model call that failed, and a replay would not add it again."""
        return 0 if message.get("stopReason") == "aborted" else self.journal.append(message)

    async def steers(self) -> list[DoorInput]:
        """They are meant for the run's own conversation."""
        return []
