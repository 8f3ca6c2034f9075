"""The variables that particular agents need. Every agent gets them all, since a wrapper may hide which one it is."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Final

from pidd_serve.access.secrets import new_secret

# `opencode acp` also serves its whole HTTP API on loopback, to anybody, unless this is set.
PASSWORD_VARIABLE: Final = "OPENCODE_SERVER_PASSWORD"
_OPENCODE_SETTINGS: Final = "OPENCODE_CONFIG_CONTENT"

# opencode has no mode that asks, and by default allows everything. Of its permission rules the last that matches wins,
# and those also named in `tools` come first. So these apply only where the user's rules say nothing, and the stars
# keep them from replacing the user's own `bash` and `edit`.
_ASKING_RULES: Final = {"tools": {"bash*": True, "edit*": True}, "permission": {"bash*": "ask", "edit*": "ask"}}


def agent_environment(env: Mapping[str, str], *, approve: bool) -> dict[str, str]:
    # gemini-cli would run each command on a pseudo-terminal, which the sandbox does not allow and nobody could type on.
    variables = {"GEMINI_PTY_INFO": "child_process", **env}
    variables[PASSWORD_VARIABLE] = env.get(PASSWORD_VARIABLE) or new_secret()
    if approve:
        variables[_OPENCODE_SETTINGS] = _with_asking_rules(env.get(_OPENCODE_SETTINGS) or "{}")
    return variables


def _with_asking_rules(settings: str) -> str:
    try:
        own = json.loads(settings)
        return json.dumps(own | {name: rules | own.get(name, {}) for name, rules in _ASKING_RULES.items()})
    except (ValueError, TypeError, AttributeError):
        return settings  # With comments, or with one word for all permissions. They stand as the user wrote them.
