"""Builds pydantic-ai's model for a choice, with our defaults and with repairs for what compatible servers send."""

from __future__ import annotations

import copy
import functools
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final, cast

import httpx2
from pydantic_ai import models, providers

from pidd_serve.harnesses.model.catalog import Choice

if TYPE_CHECKING:
    from openai.types.chat.chat_completion_chunk import ChatCompletionChunk, ChoiceDeltaToolCall

# Settings that are on unless the user says otherwise, each with the words by which a server would refuse it. OpenAI
# refuses summaries to an organisation that is not verified, and a compatible server may know none of these.
DEFAULTS: Final = {
    "cache": ("cache_control", "prompt_cache"),
    "thinking_summary": ("reasoning.summary", "reasoning summaries", "thinking.adaptive.display", "reasoning_format"),
    "anthropic_eager_input_streaming": ("eager_input_streaming",),
}
_CONNECT_S: Final = 10
# The model classes that we know well, each with the part of its SDK's client that it calls.
_RESOURCES: Final = {"OpenAIChatModel": "chat", "OpenAIResponsesModel": "responses", "AnthropicModel": "beta"}


def http_client(tls: ssl.SSLContext, transport: httpx2.AsyncBaseTransport | None = None) -> httpx2.AsyncClient:
    """It has no time-out for reading, since `Provider` has its own, which pings do not reset."""
    return httpx2.AsyncClient(verify=tls, timeout=httpx2.Timeout(None, connect=_CONNECT_S), transport=transport)


def build(choice: Choice, http: httpx2.AsyncClient) -> models.Model:
    """`http` serves the SDKs of OpenAI and Anthropic. Any other brings its own."""

    def provider(name: str) -> providers.Provider[Any]:
        given: dict[str, Any] = {"api_key": choice.key() or "none"}
        if url := choice.url():
            given["base_url"] = url
        if choice.takes_our_client:
            given["http_client"] = http
        return providers.infer_provider_class(name)(**given)

    model = models.infer_model(choice.name, provider) if choice.needs else models.infer_model(choice.name)
    if speaks_chat(model):
        # Without this, a stream that closes midway is reported as a finished answer.
        strict = {"openai_chat_streaming_requires_finish_reason": True}
        model = _with_calls_apart(cast(Any, type(model)))(model.model_name, provider=model.provider, profile=strict)
    touch(model)
    return model


def touch(model: models.Model) -> None:
    """These import much on first touch, which would otherwise happen on the event loop."""
    model.profile  # noqa: B018
    # Only the one that it uses: OpenAI's `beta` alone is 800 modules.
    resource = next((name for kind, name in _RESOURCES.items() if _is_one_of(model, kind)), "chat")
    getattr(getattr(model, "client", None), resource, None)


def speaks_chat(model: models.Model) -> bool:
    return _is_one_of(model, "OpenAIChatModel")


def says_why_it_stops(model: models.Model) -> bool:
    """Whether each of its whole replies has a finish reason. A model of the user's own need give none."""
    return _is_one_of(model, *_RESOURCES)


def _is_one_of(model: models.Model, *classes: str) -> bool:
    """Asked by name, so that a user of Anthropic alone does not import OpenAI's SDK."""
    return any(kind.__name__ in classes for kind in type(model).__mro__)


def keeping_calls_apart(model: models.Model) -> models.Model:
    """For a model that is not ours to change: a twin whose streams have the repair."""
    if not speaks_chat(model):
        return model
    twin = copy.copy(model)
    twin.__class__ = _with_calls_apart(cast(Any, type(model)))
    return twin


@functools.cache
def _with_calls_apart(model_class: Any) -> Any:
    class Model(model_class):  # type: ignore[misc]
        @property
        def streamed_response_cls(self) -> Any:
            return _renumbering(super().streamed_response_cls)

    return Model


@functools.cache
def _renumbering(stream_class: Any) -> Any:
    class Stream(stream_class):  # type: ignore[misc]
        async def validate_chunks(self) -> AsyncIterator[ChatCompletionChunk]:
            calls = _Calls()
            async for chunk in super().validate_chunks():
                for choice in chunk.choices or ():
                    for piece in (choice.delta and choice.delta.tool_calls) or ():
                        calls.place(piece)
                yield chunk

    return Stream


@dataclass
class _Call:
    number: int
    id: str | None = None
    name: str = ""


class _Calls:
    """The library joins the pieces of a tool call by their index. Some servers give every call the same, or none."""

    def __init__(self) -> None:
        self._calls: list[tuple[int | None, _Call]] = []  # Each after the index that it came with.

    def place(self, piece: ChoiceDeltaToolCall) -> None:
        """Give the piece the index of the call that it belongs to."""
        name = piece.function and piece.function.name
        at_index = [call for index, call in reversed(self._calls) if index == piece.index]
        call = next((each for each in at_index if piece.id and each.id == piece.id), at_index[0] if at_index else None)
        # A second name begins another call if it has another id, or if this server gives no ids.
        if call is None or (name and call.name and (not call.id or (piece.id and piece.id != call.id))):
            call = _Call(len(self._calls))
            self._calls.append((piece.index, call))
        if piece.function and name == call.name:
            piece.function.name = None  # Some repeat it in every piece, and the library would join those too.
        call.id, call.name = call.id or piece.id, call.name or name or ""
        piece.index, piece.id = call.number, call.id
