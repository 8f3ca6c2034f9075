"""Does the one-time work of a first turn, so that every fork of a host's template inherits it."""

from __future__ import annotations

import contextlib
import functools
import ssl

import httpx2
from pydantic_ai import messages as ai
from pydantic_ai.durable_exec import JSON_CODEC, CallToolResult, DynamicToolsResult
from pydantic_ai.models import Model

from pidd_serve.errors import PiddError
from pidd_serve.harnesses.durable.model_calls import models_in
from pidd_serve.harnesses.model import sdk
from pidd_serve.harnesses.model.catalog import Choice
from pidd_serve.harnesses.model.limits import DEFAULT_SILENCE_S
from pidd_serve.harnesses.model.provider import Provider
from pidd_serve.harnesses.model.rehearsal import rehearse


def warm(model: Model | str | None) -> None:
    """It opens no connection and leaves no thread. The agent's own client is not used."""
    for type_ in (ai.ModelResponse, CallToolResult, DynamicToolsResult):
        with contextlib.suppress(ValueError):  # Its validator is built before the value is refused.
            JSON_CODEC.load(type_, None)
    for each in models_in(model) if isinstance(model, Model) else ():
        sdk.touch(each)
        choice = Choice("openai-chat" if sdk.speaks_chat(each) else each.system, each.model_name)
        if choice.takes_our_client:
            with contextlib.suppress(PiddError):
                rehearse(functools.partial(_stand_in, choice))


def _stand_in(choice: Choice, transport: httpx2.AsyncBaseTransport) -> Provider:
    return Provider(choice, {}, DEFAULT_SILENCE_S, sdk.http_client(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), transport))
