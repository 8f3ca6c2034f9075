"""Sorts a provider's errors, and replies that are not whole, by what can be done about them."""

from __future__ import annotations

import re
from typing import Any, Final

from pydantic_ai import exceptions
from pydantic_ai import messages as ai

from pidd_serve.access.secrets import Secrets
from pidd_serve.errors import PiddError, TransientError
from pidd_serve.harnesses.model.exchange import ContentRefused, Declined, Empty, Overflow, Refused, Unexplained
from pidd_serve.harnesses.model.text import clip
from pidd_serve.protocol.codec import describe
from pidd_serve.protocol.wire import as_text

# Servers each have their own words for a full context, and the library knows only some. One that is missed here
# is still survived, at the cost of a few more requests.
_SAYS_OVERFLOW: Final = re.compile(
    r"context[ _-]?(length|size|window|limit)|maximum prompt length|too many input tokens"
    r"|(prompt|input|request|payload|messages?)( is| are)?[ _]too[ _](long|large)",
    re.IGNORECASE,
)
# Finish reasons that the library has no word for, and passes on as they came.
_ALSO_WHOLE: Final = ("eos", "eos_token", "end_turn", "stop", "stop_sequence", "tool_use", "complete")
_CONTEXT_FULL: Final = ("model_context_window_exceeded", "model_length")
# Enough for any explanation. A proxy's error page, or a request quoted back, is not.
_WORDS_CHARS: Final = 2000


def from_error(error: Exception, name: str, server: str, secrets: Secrets) -> PiddError:
    """`name` is the model's, and `server` its host and port."""
    words = clip(secrets.mask(_words(error)), _WORDS_CHARS)
    status = error.status_code if isinstance(error, exceptions.ModelHTTPError) else 0
    if isinstance(error, exceptions.ModelConnectionError) and not status:
        kind = TransientError if error.phase in ("pool", "connect") else Unexplained
        return kind(f"The connection to {name} at {server} failed: {words}")
    message = f"{name} answered {status}: {words}" if status >= 400 else f"{name} failed: {words}"
    codes = f"{getattr(error, 'provider_error_type', '')} {getattr(error, 'provider_error_code', '')}"
    wait = getattr(error, "retry_after", None)
    if status == 402 and wait is not None:  # OpenRouter's, while calls that are still running hold the credit.
        return TransientError(message, wait)
    if status == 401 or isinstance(error, exceptions.ModelQuotaExceededError) or "insufficient_quota" in codes:
        return Refused(message)
    full = status == 413 or isinstance(error, exceptions.ModelContextWindowExceededError)
    if full or (isinstance(error, exceptions.ModelAPIError) and _SAYS_OVERFLOW.search(f"{codes} {words}")):
        return Overflow(message)
    rejected = status >= 400 or isinstance(error, exceptions.ModelRequestRejectedError | exceptions.UserError)
    if rejected and status not in (408, 429) and status < 500:
        # Even 403 and 404: a firewall gives the one for a text, and OpenRouter the other for an image.
        return ContentRefused(message)
    busy = wait is not None or isinstance(error, exceptions.ModelUnavailableError)
    return TransientError(message, wait) if busy else Unexplained(message)


def from_reply(response: ai.ModelResponse, name: str, secrets: Secrets) -> PiddError | None:
    """Why a stream that ended without an error is still no answer."""
    details = response.provider_details or {}
    raw = clip(secrets.mask(str(details.get("finish_reason") or "")), _WORDS_CHARS)
    if response.finish_reason == "content_filter":
        refusal = clip(secrets.mask(str(details.get("refusal") or "It gave no reason.")), _WORDS_CHARS)
        return Declined(f"{name} declined to answer. {refusal}")
    if has_filled_context(response):
        return Overflow(f"{name} stopped with {raw}.")
    if has_broken_off(response):
        why = f"the finish reason {raw!r}" if raw else "no finish reason"
        return Unexplained(f"The stream of {name} ended with {why}.")
    if response.tool_calls:
        return None
    if not any(isinstance(part, ai.TextPart) and part.content.strip() for part in response.parts):
        limit = ", before it reached its limit on output" if response.finish_reason == "length" else ""
        return Empty(f"{name} gave no text and called no tool{limit}.")
    if response.finish_reason == "tool_call":
        return Unexplained(f"{name} stopped to call a tool, but sent no call.")
    return None


def has_filled_context(response: ai.ModelResponse) -> bool:
    return (response.provider_details or {}).get("finish_reason") in _CONTEXT_FULL


def has_broken_off(response: ai.ModelResponse) -> bool:
    """Only a reason that is known to mean a whole reply, or a filter's verdict, is taken for one."""
    raw = str((response.provider_details or {}).get("finish_reason")).lower()
    return response.finish_reason not in ("stop", "tool_call", "length", "content_filter") and raw not in _ALSO_WHOLE


def _words(error: Exception) -> str:
    """What the provider said, without the wrapping."""
    if not isinstance(error, exceptions.ModelAPIError):
        return describe(error)
    said: Any = error.body.get("error", error.body) if isinstance(error.body, dict) else error.body
    if not isinstance(said, dict):
        return as_text(said or error.message)
    # OpenRouter's own message is "Provider returned error". The cause is in here.
    upstream = metadata.get("raw") if isinstance(metadata := said.get("metadata"), dict) else None
    return ": ".join(as_text(each) for each in (said.get("message") or said or error.message, upstream) if each)
