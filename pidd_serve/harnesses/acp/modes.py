"""Keeps an agent in the mode that fits `--approve`. Left alone, several start in one that does not ask."""

from __future__ import annotations

import re
from typing import Final

from acp import schema

from pidd_serve.errors import TurnFailed
from pidd_serve.harnesses.acp.connection import AgentConnection, parse
from pidd_serve.protocol.wire import Json

# The protocol does not say what a mode allows. These are the ids of claude-agent-acp, gemini-cli and codex-acp.
_ASKING: Final = ("default", "read-only")
# Any other agent's is known by its description, such as the protocol's "Request permission before making any changes".
_SAYS_IT_ASKS: Final = re.compile(
    r"(always )?(ask|request|require|prompt)s? ((for )?(permission|approval|confirmation) )?(before|for) ",
    re.IGNORECASE,
)
# In these, nothing needs permission.
_NEVER_ASKING: Final = ("yolo", "bypassPermissions", "agent-full-access", "full-access", "auto-approve")
# These allow even less, so a user who has chosen one keeps it.
_STRICTER: Final = ("plan", "dontAsk")
# In these, codex-acp runs commands in a sandbox of its own, which cannot start inside ours.
_SELF_CONFINING: Final = ("agent", "workspace-write")
_UNCONFINED: Final = "agent-full-access"


class Modes:
    """An agent lists its modes as `modes`, or as the configuration option of the category `mode`."""

    def __init__(self, opened: schema.NewSessionResponse | schema.ResumeSessionResponse) -> None:
        self._current: str | None = None
        self._option_id: str | None = None
        self._offered: dict[str, str | None] = {}  # Each with its description.
        if opened.modes:
            self._current = opened.modes.current_mode_id
            self._offered = {mode.id: mode.description for mode in opened.modes.available_modes}
        elif option := _mode_option(opened):
            self._current, self._option_id, self._offered = option.current_value, option.id, _values(option)

    def take(self, update: Json) -> None:
        """An agent may change its mode in a prompt, as when it leaves a plan."""
        kind = update.get("sessionUpdate")
        if kind == "current_mode_update" and (change := parse(schema.CurrentModeUpdate, update)):
            self._current = change.current_mode_id
        elif kind == "config_option_update" and (option := _mode_option(parse(schema.ConfigOptionUpdate, update))):
            self._current = option.current_value

    async def choose(self, link: AgentConnection, session_id: str, *, approve: bool, confined: bool) -> None:
        """Raises `acp.RequestError` if the agent refuses, and then no prompt may follow."""
        better = self._better(approve=approve, confined=confined)
        if (mode := next((each for each in better if each in self._offered), None)) is None:
            if approve and self._current in _NEVER_ASKING:
                raise TurnFailed(
                    "error",
                    f"The agent is in its mode {self._current!r}, which never asks, and offers none that is known to. "
                    "Configure it to start in one, or give --approve never. Then resume the turn.",
                )
            return
        if self._option_id is None:
            method, params = "session/set_mode", {"modeId": mode}
        else:
            method, params = "session/set_config_option", {"configId": self._option_id, "value": mode}
        await link.request(method, {"sessionId": session_id, **params}, schema.SetSessionModeResponse)
        self._current = mode

    def _better(self, *, approve: bool, confined: bool) -> tuple[str, ...]:
        if approve:
            described = tuple(id for id, words in self._offered.items() if _SAYS_IT_ASKS.match(words or ""))
            asking = _ASKING if self._offered.keys() & _ASKING else described
            return () if self._current in (*asking, *_STRICTER) else asking
        return (_UNCONFINED,) if confined and self._current in _SELF_CONFINING else ()


def _mode_option(
    message: schema.NewSessionResponse | schema.ResumeSessionResponse | schema.ConfigOptionUpdate | None,
) -> schema.SessionConfigOptionSelect | None:
    for option in (message and message.config_options) or ():
        if isinstance(option, schema.SessionConfigOptionSelect) and option.category == "mode":
            return option
    return None


def _values(option: schema.SessionConfigOptionSelect) -> dict[str, str | None]:
    groups = (each.options if isinstance(each, schema.SessionConfigSelectGroup) else [each] for each in option.options)
    return {choice.value: choice.description for group in groups for choice in group}
