"""Tells an agent's passing failures from its final ones. Few use the protocol's codes, so each has its own rule."""

from __future__ import annotations

import json
import re
from typing import Any, Final

import acp

from pidd_serve.access.secrets import Secrets
from pidd_serve.errors import PiddError, ProcessLost, TransientError, TurnFailed
from pidd_serve.protocol.wire import Json

AUTH_REQUIRED: Final = acp.RequestError.auth_required().code
_CANCELLED: Final = acp.RequestError.request_cancelled().code
_INTERNAL: Final = acp.RequestError.internal_error().code
_NOT_FOUND: Final = acp.RequestError.resource_not_found().code
_OVERLOADED: Final = acp.RequestError.overloaded().code
_QUOTA_EXCEEDED: Final = acp.RequestError.quota_exceeded().code

# The `errorKind` that claude-agent-acp puts in an error's data.
_PASSING_KINDS: Final = ("overloaded", "rate_limit", "server_error")
_WORKER_LOST_KINDS: Final = ("transport_lost", "worker_shutdown")

_CODEX_WORKER_LOST: Final = 1001
# Codex has only words for what its provider did.
_CODEX_STATUS: Final = re.compile(r"(?:unexpected status|exceeded retry limit, last status:) (\d{3})\b")
_CODEX_PASSING: Final = re.compile(
    r"stream disconnected|connection failed|request timed out|rate limit|experiencing high demand|is at capacity",
    re.IGNORECASE,
)
_MAX_WORDS_CHARS: Final = 2000


def failure(error: acp.RequestError, secrets: Secrets, remark: str) -> PiddError:
    message = f"The agent reported an error: {words(error, secrets)}{remark}"
    if error.code == _CODEX_WORKER_LOST or _field(error.data, "errorKind") in _WORKER_LOST_KINDS:
        return ProcessLost(message)
    if passes(error):
        return TransientError(message)
    return TurnFailed("cancelled" if error.code == _CANCELLED else "error", message)


def passes(error: acp.RequestError) -> bool:
    """Whether the same request may work later. gemini-cli gives its provider's HTTP status as the code."""
    if error.code == _QUOTA_EXCEEDED:
        return False
    http = isinstance(error.code, int) and (error.code in (408, 429) or 500 <= error.code < 600)
    return http or error.code == _OVERLOADED or _field(error.data, "errorKind") in _PASSING_KINDS


def forgot_session(error: acp.RequestError) -> bool:
    """claude-agent-acp stays up when its worker dies, and from then on knows no session."""
    return bool(error.code == _NOT_FOUND and _field(error.data, "sessionId"))


def words(error: acp.RequestError, secrets: Secrets) -> str:
    details = "" if error.data is None else " " + json.dumps(secrets.mask(error.data))
    return f"{secrets.mask(str(error))}{details}"[:_MAX_WORDS_CHARS].removesuffix(".") + "."


class CodexFailure:
    """codex-acp ends a prompt that has failed with `end_turn`.

    It marks its thread as failed, and sends the error as text which, unlike the model's, belongs to no message.
    """

    def __init__(self) -> None:
        self._failed = False
        self._text = ""

    def take(self, update: Json) -> bool:
        """Whether this update is the error's text, and so no part of the answer."""
        if status := _field(update, "_meta", "codex", "threadStatus", "type"):
            self._failed = status == "systemError"
        elif update.get("sessionUpdate") == "agent_message_chunk" and not update.get("messageId"):
            self._text = str(_field(update, "content", "text")).strip()
            return self._failed
        return False

    def error(self) -> acp.RequestError | None:
        if not self._failed:
            return None
        if status := _CODEX_STATUS.match(self._text):
            return acp.RequestError(int(status[1]), self._text)
        code = _OVERLOADED if _CODEX_PASSING.search(self._text) else _INTERNAL
        return acp.RequestError(code, self._text or "It gave no reason")


def _field(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
