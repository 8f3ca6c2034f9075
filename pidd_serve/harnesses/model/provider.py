"""One model behind pydantic-ai's direct API, and one instance's connections to it."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import Any, cast
from urllib.parse import urlsplit

import httpx2
from pydantic_ai import direct, exceptions, models
from pydantic_ai import messages as ai
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from pidd_serve.access.secrets import Secrets, url_passwords
from pidd_serve.errors import PiddError, TransientError, TurnFailed, UsageError
from pidd_serve.harnesses.model import convert, failures, sdk
from pidd_serve.harnesses.model.budget import Advance
from pidd_serve.harnesses.model.catalog import PROVIDERS, Choice
from pidd_serve.harnesses.model.exchange import Prompt, Reply
from pidd_serve.harnesses.model.limits import COUNT_EVERY_CHARS
from pidd_serve.harnesses.model.shown import Audience, Shown
from pidd_serve.harnesses.model.usage import Meter
from pidd_serve.harnesses.surrogates import well_formed
from pidd_serve.limits import MAX_VALUE_BYTES
from pidd_serve.protocol.codec import too_large
from pidd_serve.util import logs


class Provider:
    """Making one imports its SDK, so it is made on a thread. It closes `http`."""

    def __init__(self, choice: Choice, settings: Mapping[str, Any], silence_s: float, http: httpx2.AsyncClient) -> None:
        self._choice, self._silence_s, self._http = choice, silence_s, http
        # Retries are the lanes' business: they are stored, and a run can park while it waits for one.
        self._settings = {**settings, "max_retries": 0}
        self._defaults = {name: True for name in sdk.DEFAULTS if name not in settings}
        self._own_secrets = (choice.key() or "", *url_passwords(choice.url() or ""))
        self._secrets: tuple[Secrets, Secrets] | None = None  # The last turn's, and the same with our own.
        try:
            self._model = sdk.build(choice, http)
        except (ImportError, ValueError, exceptions.UserError) as error:
            said = " ".join(Secrets(*self._own_secrets).mask(str(error)).split())
            known = f" The usual providers are {', '.join(sorted(PROVIDERS))}." if "Unknown" in said else ""
            raise UsageError(f"The model {choice.name} cannot be used. {said.rstrip('.')}.{known}") from None
        self._meter = Meter(choice.model)
        self._ids_may_repeat = sdk.speaks_chat(self._model)

    async def call(self, t: Audience, prompt: Prompt, reply: Reply, advance: Advance | None = None) -> None:
        """Fill `reply` with a whole answer, or raise one of the failures in `exchange`."""
        if self._secrets is None or self._secrets[0] is not t.secrets:
            self._secrets = t.secrets, t.secrets.including(*self._own_secrets)
        name, secrets = self._choice.name, self._secrets[1]
        shown, defaults = Shown(t, secrets, reply), self._defaults
        try:
            response = await self._stream(t, prompt, reply, shown, advance)
            reply.native = convert.native(response, secrets)
        except PiddError:
            raise
        except TimeoutError:
            raise TransientError(
                f"{name} was silent for {self._silence_s:g} s. If it needs longer, raise --silence-timeout."
            ) from None
        except Exception as error:
            if not reply.content and (refused := _refused_default(error, defaults)):
                logs.warning("the provider refuses a default, which is now off", model=name, setting=refused)
                self._defaults = {each: True for each in defaults if each != refused}
                return await self.call(t, prompt, reply, advance)
            server = urlsplit(self._model.base_url or "").netloc.rpartition("@")[2]
            # Its chain is dropped, since an SDK's errors can quote the request's headers.
            raise failures.from_error(error, name, server, secrets) from None
        if failure := failures.from_reply(response, name, secrets):
            raise failure
        shown.end()

    async def close(self) -> None:
        async with self._model:  # Leaving it closes the connections that it owns.
            await self._http.aclose()

    async def _stream(
        self, t: Audience, prompt: Prompt, reply: Reply, shown: Shown, advance: Advance | None
    ) -> ai.ModelResponse:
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
            convert.outgoing(prompt, self._choice.name, ids_may_repeat=self._ids_may_repeat),
            model_settings=cast(ModelSettings, self._defaults | self._settings),
            model_request_parameters=models.ModelRequestParameters(function_tools=tools),
        )
        if advance:
            model = self._model
            unsent = ai.ModelResponse(
                [], model_name=model.model_name, provider_name=model.system, provider_url=model.base_url
            )
            await advance.count(*self._meter.so_far(prompt, 0, unsent))
        clock, chars, count_at = asyncio.get_running_loop().time, 0, COUNT_EVERY_CHARS
        async with asyncio.timeout(self._silence_s) as silence, request as stream:
            try:
                async for event in stream:
                    type_, piece = convert.news(event)
                    if (chars := chars + len(piece)) > MAX_VALUE_BYTES:
                        raise TurnFailed("error", too_large(f"The reply of {self._choice.name}").message)
                    if advance and chars >= count_at:
                        count_at = chars + COUNT_EVERY_CHARS
                        await advance.count(*self._meter.so_far(prompt, chars, stream.get()))
                    if prompt.shown and piece and type_ != "toolCall":
                        shown.add(type_, piece)
                    t.alive()
                    if not silence.expired():
                        silence.reschedule(clock() + self._silence_s)
            finally:
                response = stream.get()
                convert.fill(reply, response, shown.secrets)
                self._meter.measure(reply, prompt, response)
        return response


def _refused_default(error: Exception, defaults: Mapping[str, bool]) -> str | None:
    said = str(error.body) if isinstance(error, exceptions.ModelRequestRejectedError) else ""
    return next((name for name in defaults if any(words in said for words in sdk.DEFAULTS[name])), None)
