"""One model behind pydantic-ai's direct API, with its failures sorted into ours."""

from __future__ import annotations

import asyncio
import base64
import re
from collections.abc import Mapping
from typing import Any, Final, cast
from urllib.parse import unquote, urlsplit

from pydantic_ai import direct, exceptions, models, providers
from pydantic_ai import messages as ai
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from pidd_serve.access.secrets import Secrets
from pidd_serve.errors import PiddError, TransientError, TurnFailed, UsageError
from pidd_serve.harnesses.model import convert
from pidd_serve.harnesses.model.catalog import PROVIDERS, Choice
from pidd_serve.harnesses.model.exchange import Overflow, Prompt, Refused, Reply
from pidd_serve.harnesses.model.limits import PROVIDER_SILENCE_S
from pidd_serve.harnesses.model.shown import Shown
from pidd_serve.harnesses.model.text import clip
from pidd_serve.harnesses.surrogates import well_formed
from pidd_serve.limits import MAX_VALUE_BYTES
from pidd_serve.protocol.codec import describe, too_large
from pidd_serve.turns.turn import Turn

# Compatible servers each have their own words for a full context, and the library knows only some.
_SAYS_OVERFLOW: Final = re.compile(
    r"context[ _-]?(length|size|window|limit)|too many (input )?tokens|maximum prompt length"
    r"|(prompt|input|request|payload|messages?)( is| are)?[ _]too[ _](long|large)",
    re.IGNORECASE,
)
_FINAL: Final = (exceptions.ModelRequestRejectedError, exceptions.ModelQuotaExceededError, exceptions.UserError)
# Enough for any explanation. A proxy's error page, or a request quoted back, is not.
_WORDS_CHARS: Final = 2000


class Provider:
    """Making one imports its SDK, so it is made on a thread."""

    def __init__(self, choice: Choice, settings: Mapping[str, Any]) -> None:
        self._choice = choice
        # Retries are the lanes' business: they are stored, and a run can park while it waits for one.
        self._settings = cast(ModelSettings, {**settings, "max_retries": 0})
        self._own_secrets = (choice.key() or "", *_passwords(choice.url() or ""))
        try:
            self._model = _build(choice)
        except (ImportError, ValueError, exceptions.UserError) as error:
            said = " ".join(Secrets(*self._own_secrets).mask(str(error)).split())
            known = f" The usual providers are {', '.join(sorted(PROVIDERS))}." if "Unknown" in said else ""
            raise UsageError(f"The model {choice.name} cannot be used. {said.rstrip('.')}.{known}") from None

    async def call(self, t: Turn, prompt: Prompt, reply: Reply) -> None:
        secrets = t.secrets.including(*self._own_secrets)
        shown = Shown(t, secrets, reply)
        try:
            response = await self._stream(t, prompt, reply, shown)
            reply.native = convert.native(response, secrets)
        except PiddError:
            raise
        except Exception as error:
            # Its chain is dropped, since an SDK's errors can quote the request's headers.
            raise self._sorted(error, secrets) from None
        said = response.provider_details or {}
        if response.finish_reason == "content_filter":
            refusal = clip(secrets.mask(str(said.get("refusal") or "It gave no reason.")), _WORDS_CHARS)
            raise TurnFailed("content_filter", f"{self._choice.name} declined to answer. {refusal}")
        # The library has no word for some servers' finish reasons, but it keeps them.
        if response.finish_reason == "error" or not (response.finish_reason or said.get("finish_reason")):
            raise TransientError(f"The stream of {self._choice.name} ended with no finish reason.")
        shown.end()

    async def close(self) -> None:
        async with self._model:  # Leaving it closes the connections that it owns.
            pass

    async def _stream(self, t: Turn, prompt: Prompt, reply: Reply, shown: Shown) -> ai.ModelResponse:
        tools = [
            ToolDefinition(
                name=tool.name,
                description=well_formed(tool.description),
                parameters_json_schema=well_formed(tool.parameters),
                strict=False,
            )
            for tool in prompt.tools
        ]
        request = direct.model_request_stream(
            self._model,
            convert.outgoing(prompt),
            model_settings=self._settings,
            model_request_parameters=models.ModelRequestParameters(function_tools=tools),
        )
        clock, chars = asyncio.get_running_loop().time, 0
        async with asyncio.timeout(PROVIDER_SILENCE_S) as silence, request as stream:
            try:
                async for event in stream:
                    text, thinking = _news(event)
                    if (chars := chars + len(text or thinking)) > MAX_VALUE_BYTES:
                        raise TurnFailed("error", too_large(f"The reply of {self._choice.name}").message)
                    if prompt.shown and (text or thinking):
                        shown.add("text" if text else "thinking", text or thinking)
                    t.alive()
                    if not silence.expired():
                        silence.reschedule(clock() + PROVIDER_SILENCE_S)
            finally:
                response = stream.get()
                convert.fill(reply, response, shown.secrets)
        return response

    def _sorted(self, error: Exception, secrets: Secrets) -> PiddError:
        name = self._choice.name
        if isinstance(error, TimeoutError):
            return TransientError(f"{name} was silent for {PROVIDER_SILENCE_S:g} s.")
        words = clip(secrets.mask(_words(error)), _WORDS_CHARS)
        status = error.status_code if isinstance(error, exceptions.ModelHTTPError) else 0
        if isinstance(error, exceptions.ModelConnectionError) and not status:
            server = urlsplit(self._model.base_url or "").netloc.rpartition("@")[2]
            return TransientError(f"The connection to {name} at {server} failed: {words}")
        message = f"{name} answered {status}: {words}" if status >= 400 else f"{name} failed: {words}"
        if status in (408, 429) or status >= 500 or not (status >= 400 or isinstance(error, _FINAL)):
            return TransientError(message, getattr(error, "retry_after", None))
        for_content = status in (400, 415, 422) or isinstance(error, exceptions.ModelFeatureUnsupportedError)
        codes = f"{getattr(error, 'provider_error_type', '')} {getattr(error, 'provider_error_code', '')}"
        full = isinstance(error, exceptions.ModelContextWindowExceededError) or status == 413
        if full or (for_content and _SAYS_OVERFLOW.search(f"{codes} {words}")):
            return Overflow(message)
        return Refused(message, for_content=for_content)


def _passwords(url: str) -> list[str]:
    """A URL's password as it was written, as it is meant, and as it is sent."""
    parts = urlsplit(url)
    if not parts.password:
        return []
    sent = base64.b64encode(unquote(f"{parts.username}:{parts.password}").encode()).decode()
    return [parts.password, unquote(parts.password), sent]


def _build(choice: Choice) -> models.Model:
    def provider(name: str) -> providers.Provider[Any]:
        given = {"api_key": choice.key() or "none"} | ({"base_url": url} if (url := choice.url()) else {})
        return providers.infer_provider_class(name)(**given)

    model = models.infer_model(choice.name, provider) if choice.needs else models.infer_model(choice.name)
    if any(kind.__name__ == "OpenAIChatModel" for kind in type(model).__mro__):
        # Without this, a stream that closes midway is reported as a finished answer.
        strict = {"openai_chat_streaming_requires_finish_reason": True}
        model = cast(Any, type(model))(model.model_name, provider=model.provider, profile=strict)
    # These import much on first touch, which would otherwise happen on the event loop.
    model.profile  # noqa: B018
    for resource in ("chat", "responses", "beta"):
        getattr(getattr(model, "client", None), resource, None)
    return model


def _news(event: ai.ModelResponseStreamEvent) -> tuple[str, str]:
    """The text and the thinking that an event adds."""
    if isinstance(event, ai.PartDeltaEvent):
        if isinstance(event.delta, ai.TextPartDelta):
            return event.delta.content_delta, ""
        if isinstance(event.delta, ai.ThinkingPartDelta):
            return "", event.delta.content_delta or ""
    elif isinstance(event, ai.PartStartEvent):
        if isinstance(event.part, ai.TextPart):
            return event.part.content, ""
        if isinstance(event.part, ai.ThinkingPart):
            return "", event.part.content
    return "", ""


def _words(error: Exception) -> str:
    """What the provider said, without the wrapping."""
    if not isinstance(error, exceptions.ModelAPIError):
        return describe(error)
    said: Any = error.body
    for key in ("error", "message"):
        said = said.get(key, said) if isinstance(said, dict) else said
    return error.message if not said else said if isinstance(said, str) else repr(said)
