"""One call of the agent's model, inside its step: the reply is streamed to clients, and errors are sorted."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any, Final
from urllib.parse import urlsplit

from pydantic_ai import RunContext, exceptions
from pydantic_ai import messages as ai
from pydantic_ai.durable_exec import ModelRequestParams
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_core import to_jsonable_python

from pidd_serve.errors import PiddError, TransientError
from pidd_serve.harnesses.durable.history import Past
from pidd_serve.harnesses.durable.shrinking import Less, Request
from pidd_serve.harnesses.model import convert, failures, sdk
from pidd_serve.harnesses.model.exchange import ContentRefused, Overflow, Prompt, Refused, Reply
from pidd_serve.harnesses.model.limits import MAX_VIEW_MESSAGES
from pidd_serve.harnesses.model.models import end_half_answer, together
from pidd_serve.harnesses.model.shown import Shown
from pidd_serve.harnesses.model.summariser import Summariser
from pidd_serve.harnesses.model.view import Memory, View
from pidd_serve.harnesses.surrogates import well_formed
from pidd_serve.protocol.wire import Json
from pidd_serve.turns.turn import Turn

PROVIDER_ERRORS: Final = (exceptions.ModelAPIError, exceptions.FallbackExceptionGroup)
_REFUSALS: Final = (Overflow, ContentRefused)

_current: Final[ContextVar[ModelCall | None]] = ContextVar("pidd_serve.model_call", default=None)


class ModelCall:
    def __init__(
        self, t: Turn, body: Callable[[Any], Awaitable[object]], params: Any, past: Past, *, errors_to_agent: bool
    ) -> None:
        self._t, self._body, self._params, self._past, self._errors_to_agent = t, body, params, past, errors_to_agent
        self.server = ""

    async def run(self) -> Json:
        """The step's function, whose result `opened` reads. If the provider refuses the history, it is sent less."""
        if not isinstance(self._params, ModelRequestParams):
            return await self._attempt(self._params)
        request, less = Request(self._params.messages, self._past.read_at), self._past.less
        # An agent whose history processors keep only a few messages needs no summary of the others.
        if self._past.is_long and not less.summary and len(request.view(less)) > MAX_VIEW_MESSAGES // 4:
            less = await anext(self._summaries(request, less), less)
        try:
            return await self._send(request, less, "")
        except _REFUSALS as refusal:
            async for smaller in self._smaller(request, less, full=isinstance(refusal, Overflow)):
                with contextlib.suppress(*_REFUSALS):
                    return await self._send(request, smaller, refusal.message)
            raise

    async def _smaller(self, request: Request, less: Less, *, full: bool) -> AsyncIterator[Less]:
        """In the order of what they lose."""
        if request.differs(less, withheld := less._replace(withheld=True)):
            yield withheld
        if full:
            async for summarised in self._summaries(request, withheld):
                yield summarised
        elif request.differs(withheld, plain := withheld._replace(plain=True)):
            yield plain

    async def _summaries(self, request: Request, less: Less) -> AsyncIterator[Less]:
        async def read(memory: Memory) -> View:
            return request.view(request.summarised(less, memory))

        async for view in Summariser(self._t.request_id, self._ask, read).summaries(request.view(less), _REFUSALS):
            yield request.summarised(less, view.memory)

    async def _ask(self, prompt: Prompt) -> str:
        """A question of our own to the agent's model, with none of its tools."""
        settings = {name: value for name, value in (self._params.model_settings or {}).items() if "tool" not in name}
        params = dataclasses.replace(
            self._params,
            messages=convert.outgoing(prompt, "", ids_may_repeat=False),
            model_settings=settings,
            model_request_parameters=ModelRequestParameters(),
        )
        await self._attempt(params, aside := Reply())
        return "".join(piece for type_, piece in aside.streamed if type_ == "text")

    async def _send(self, request: Request, less: Less, cause: str) -> Json:
        answer = await self._attempt(dataclasses.replace(self._params, messages=request.messages(less)))
        if less == self._past.less or "result" not in answer:
            return answer
        await self._past.keep(less, cause)
        return answer | {"less": less._asdict()}

    async def _attempt(self, params: Any, aside: Reply | None = None) -> Json:
        """With `aside`, the reply goes there, and neither clients nor the agent's hooks hear how the call went."""
        t, reply = self._t, aside or Reply()
        self._shown = Shown(None if aside else t, t.secrets, reply)
        _current.set(self)  # The step has a task of its own.
        try:
            result = await self._body(params)
        except Exception as error:
            if reply.streamed and not aside:
                await end_half_answer(t, reply)
            if not isinstance(error, PROVIDER_ERRORS):
                raise
            if self._errors_to_agent and not aside:
                return {"error": t.secrets.mask(_described(next(_causes(error))))}
            # Its chain is dropped, since an SDK's errors can quote the request's headers.
            raise self._sorted(error) from None
        self._shown.end()
        return {"result": result}

    def show(self, event: Any) -> None:
        type_, piece = convert.news(event)
        if piece and type_ != "toolCall":
            self._shown.add(type_, well_formed(piece))
        self._t.alive()

    def _sorted(self, error: Exception) -> PiddError:
        found = [failures.from_error(each, each.model_name, self.server, self._t.secrets) for each in _causes(error)]
        if len(found) == 1 or all(isinstance(each, Overflow) for each in found):
            return found[0]
        return together([each if isinstance(each, TransientError) else Refused(each.message) for each in found])


def opened(stored: Json, past: Past) -> object:
    """The result of a call, or the provider's error once more, for the agent's hooks."""
    if "less" in stored:  # The turn's later calls go without the same, on a replay too.
        past.less = Less(**stored["less"])
    if "result" in stored:
        return stored["result"]
    error = stored["error"]
    category = getattr(exceptions, error["category"], None)
    if error["status"]:
        raise exceptions.ModelHTTPError.for_category(category, status_code=error["status"], **error["fields"])
    raise (category or exceptions.ModelAPIError)(message=error["message"], **error["fields"])


_CATEGORIES: Final = (
    exceptions.ModelRateLimitError,
    exceptions.ModelQuotaExceededError,
    exceptions.ModelOverloadedError,
    exceptions.ModelUnavailableError,
    exceptions.ModelServerError,
    exceptions.ModelTimeoutError,
    exceptions.ModelConnectionError,
    exceptions.ModelContextWindowExceededError,
    exceptions.ModelAuthenticationError,
    exceptions.ModelNotFoundError,
    exceptions.ModelRequestRejectedError,
)


def _described(error: exceptions.ModelAPIError) -> Json:
    names = ("model_name", "body", "provider_error_code", "provider_error_type", "retry_after")
    return {
        "category": next((each.__name__ for each in _CATEGORIES if isinstance(error, each)), ""),
        "status": getattr(error, "status_code", None),
        "message": error.message,
        "fields": to_jsonable_python({name: getattr(error, name) for name in names}, fallback=str),
    }


def _causes(error: BaseException) -> Iterator[exceptions.ModelAPIError]:
    """A `FallbackModel` reports an error for each of its models."""
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _causes(each)
    else:
        yield error if isinstance(error, exceptions.ModelAPIError) else exceptions.ModelAPIError("A model", str(error))


async def show_events(ctx: RunContext[Any], events: AsyncIterable[ai.AgentStreamEvent]) -> None:
    """For an agent that streams by itself, because something of its own listens."""
    async for event in events:
        if call := _current.get():
            call.show(event)


class Streaming(WrapperModel):
    """Answers a plain request from a stream, which clients see. A model that cannot stream is shown when it is done."""

    async def request(
        self,
        messages: list[ai.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ai.ModelResponse:
        model, call = self.wrapped, _current.get()
        if call is None:
            return await model.request(messages, model_settings, model_request_parameters)
        if not all(map(_can_stream, models_in(model))):
            response = await model.request(messages, self._prepare(call, model_settings), model_request_parameters)
            for index, part in enumerate(response.parts):
                call.show(ai.PartStartEvent(index=index, part=part))
            return response
        async with self.request_stream(messages, model_settings, model_request_parameters) as stream:
            async for event in stream:
                call.show(event)
        response = stream.get()
        return dataclasses.replace(response, parts=[*map(_storable, response.parts)])

    @contextlib.asynccontextmanager
    async def request_stream(
        self,
        messages: list[ai.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        model, call = sdk.keeping_calls_apart(self.wrapped), _current.get()
        settings = self._prepare(call, model_settings) if call else model_settings
        async with model.request_stream(messages, settings, model_request_parameters, run_context) as stream:
            yield stream
        if call:
            self._check_whole(stream.get())

    def _prepare(self, call: ModelCall, settings: ModelSettings | None) -> ModelSettings | None:
        models = list(models_in(self.wrapped))
        call.server = urlsplit(models[0].base_url or "").netloc.rpartition("@")[2]
        if any("max_retries" in each.unsupported_settings or "max_retries" in (each.settings or {}) for each in models):
            return settings
        # Retries are the lanes' business: they are stored, and a run can park while it waits for one.
        return {"max_retries": 0, **(settings or {})}

    def _check_whole(self, response: ai.ModelResponse) -> None:
        """The library takes each of these for a finished answer."""
        name, reason = self.model_name, (response.provider_details or {}).get("finish_reason")
        if failures.has_filled_context(response):
            raise exceptions.ModelContextWindowExceededError(model_name=name, message=f"It stopped with {reason}.")
        declined = response.finish_reason == "content_filter"
        # A chat stream that is cut gets the library's own "stop". A suspended reply is one that it goes on with.
        is_whole = response.state == "suspended" or ((reason or declined) and not failures.has_broken_off(response))
        if not is_whole and all(map(sdk.says_why_it_stops, models_in(self.wrapped))):
            why = f"the finish reason {reason!r}" if reason else "no finish reason"
            raise exceptions.ModelAPIError(name, f"Its stream ended with {why}.")


def models_in(model: Model) -> Iterator[Model]:
    """Those that send requests themselves, behind any wrappers and fallbacks."""
    if isinstance(model, WrapperModel | FallbackModel):
        for each in model.models if isinstance(model, FallbackModel) else [model.wrapped]:
            yield from models_in(each)
    else:
        yield model


def _can_stream(model: Model) -> bool:
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    return type(model).request_stream is not Model.request_stream


def _storable(part: ai.ModelResponsePart) -> ai.ModelResponsePart:
    """A stream may cut a character in two, and JSON cannot hold the halves."""
    if isinstance(part, ai.TextPart | ai.ThinkingPart):
        return dataclasses.replace(part, content=well_formed(part.content))
    return part
