"""The variables that particular agents need. Every agent gets them all, since a wrapper may hide which one it is."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Final

from pidd_serve.access.secrets import new_secret
from pidd_serve.errors import TurnFailed
from pidd_serve.protocol.wire import Json

# `opencode acp` also serves its whole HTTP API on loopback, to anybody, unless this is set.
PASSWORD_VARIABLE: Final = "OPENCODE_SERVER_PASSWORD"
_OPENCODE_SETTINGS: Final = "OPENCODE_CONFIG_CONTENT"

# opencode has no mode that asks, and by default allows everything. Of its permission rules the last that matches wins,
# and those also named in `tools` come first. So these apply only where the user's rules say nothing, and the stars
# keep them from replacing the user's own `bash` and `edit`.
_ASKING_RULES: Final[Json] = {"tools": {"bash*": True, "edit*": True}, "permission": {"bash*": "ask", "edit*": "ask"}}

_STRING: Final = r'("(?:[^"\\]|\\.)*")'
_COMMENT: Final = re.compile(rf"{_STRING}|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA: Final = re.compile(rf"{_STRING}|,(?=\s*[\]}}])", re.DOTALL)


def agent_environment(env: Mapping[str, str], *, approve: bool) -> dict[str, str]:
    # gemini-cli would run each command on a pseudo-terminal, which the sandbox does not allow and nobody could type on.
    variables = {"GEMINI_PTY_INFO": "child_process", **env}
    variables[PASSWORD_VARIABLE] = env.get(PASSWORD_VARIABLE) or new_secret()
    if approve:
        variables[_OPENCODE_SETTINGS] = _with_asking_rules(_read_settings(env.get(_OPENCODE_SETTINGS, "")))
    return variables


def _with_asking_rules(own: Json) -> str:
    """One word for all permissions, such as `"permission": "deny"`, is a rule of the user's that covers ours."""
    added = {
        name: rules | own.get(name, {}) for name, rules in _ASKING_RULES.items() if type(own.get(name, {})) is dict
    }
    return json.dumps(own | added, ensure_ascii=False)  # opencode fills in `{file:PATH}` before it reads escapes.


def _read_settings(text: str) -> Json:
    """As opencode does: JSON with comments and trailing commas."""
    for ignored in (_COMMENT, _LAST_COMMA):
        text = ignored.sub(lambda found: found[1] or " ", text)
    try:
        if isinstance(settings := json.loads(text.removeprefix("\ufeff").strip() or "{}"), dict):
            return settings
        fault = "It is another kind of value"
    except ValueError as error:
        fault = str(error)
    raise TurnFailed(
        "error",
        f"{_OPENCODE_SETTINGS} must be a JSON object, so that the rules that ask for permission can be added. {fault}. "
        "Correct it or give --approve never, then resume the turn.",
    )
