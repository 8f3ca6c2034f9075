"""The capability that makes an agent's run durable inside a turn. Outside one it does nothing."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable
from typing import Any

from pydantic import ValidationError
from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, ToolDenied
from pydantic_ai import durable_exec as engine
from pydantic_ai import messages as ai
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, WrapModelRequestHandler, WrapOutputProcessHandler
from pydantic_ai.exceptions import ModelRetry, ToolRetryError
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputContext
from pydantic_ai.toolsets import AbstractToolset
from pydantic_core import to_jsonable_python

from pidd_serve.harnesses.durable.model_calls import Streaming, show_events
from pidd_serve.harnesses.durable.toolsets import AgentView, recordable
from pidd_serve.harnesses.durable.units import Backend, Units
from pidd_serve.harnesses.durable.waiter import SignalWaiter
from pidd_serve.harnesses.model.tools import NOT_ALLOWED, ToolCall
from pidd_serve.protocol.wire import Json


class _Engine(engine.BaseDurabilityCapability[Any]):
    engine_spec = engine.DurabilityEngineSpec(
        engine_name="pidd-serve", durable_unit_noun="step", durable_container_noun="turn", codec=engine.JSON_CODEC
    )

    @property
    def in_durable_context(self) -> bool:
        """An agent that a tool runs is part of that tool's effect."""
        return Units.current() is not None and not self.in_durable_unit

    def get_durable_operation_backend(self) -> Backend:
        return Backend()


def recorded(agent: AbstractAgent[Any, Any], toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
    """With each call of a leaf's tool as an effect."""
    bound = _Engine(name="agent").for_agent(AgentView(agent, None, [toolset]))
    return bound.get_wrapper_toolset(toolset) or toolset


class Durability(_Engine):
    def __init__(self, model: Model | str | None = None) -> None:
        """`model` is the run's, if it is not the agent's."""
        super().__init__(name="agent", event_stream_handler=show_events)
        self._model = model
        self._registered: list[Model] = []

    def _units(self) -> Units | None:
        return Units.current() if self.in_durable_context else None

    def get_default_run_id(self) -> str | None:
        return units.t.request_id if (units := self._units()) else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return units.t.run.id if (units := self._units()) else None

    async def durable_sleep(self, seconds: float) -> None:
        units = self._units()
        await (units.t.sleep(units.name("sleep"), seconds) if units else super().durable_sleep(seconds))

    def external_event_waiter(self) -> SignalWaiter | None:
        return SignalWaiter(units) if (units := self._units()) else None

    # Tools are bound for each run, and not once for the agent, so none that a run adds or rebuilds is missed.

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> AbstractCapability[Any]:
        return super().for_agent(AgentView(agent, self._model))

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        if self.agent is None or not self.in_durable_context:
            return None
        return recorded(AgentView(self.agent, self._model), recordable(toolset))

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """What the agent's own handlers have left. A call that is to run elsewhere takes the answer as its result."""
        if (units := self._units()) is None:
            return None
        t, results = units.t, DeferredToolResults()

        async def ask(part: ai.ToolCallPart, *, approval: bool) -> None:
            id = part.tool_call_id
            question = ToolCall(t, id, part.tool_name, part.args_as_dict(), t.secrets).question()
            if metadata := requests.metadata.get(id):
                question["metadata"] = as_json(metadata)
            question = t.secrets.mask(question)
            if approval:
                allowed = await t.ask(units.name("approve", ctx, id), question, choices=[True, False])
                results.approvals[id] = allowed or ToolDenied(NOT_ALLOWED)
            else:
                results.calls[id] = await t.ask(units.name("ask", ctx, id), question)

        await asyncio.gather(
            *(ask(part, approval=True) for part in requests.approvals),
            *(ask(part, approval=False) for part in requests.calls),
        )
        return requests.build_results(approvals=results.approvals, calls=results.calls)

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: WrapOutputProcessHandler
    ) -> Any:
        """An output function is an effect. Validators alone are a step, since a replay must get the same verdict."""
        if (units := self._units()) is None or ctx.partial_output:
            return await handler(output)

        async def process() -> Json:
            before = as_json(output)
            try:
                after = as_json(await handler(output))
            except (ModelRetry, ToolRetryError, ValidationError) as retry:
                return {"retry": str(retry)}
            return {"value": after} if output_context.has_function or after != before else {}

        name, acts = units.name("output", ctx), output_context.has_function
        stored = await (units.effect(name, process, ctx, output) if acts else units.step(name, process))
        if "retry" in stored:
            raise ModelRetry(stored["retry"])
        return stored.get("value", output)

    # The model. Only its calls are watched, so the run itself need not stream, which not every model can.

    @property
    def has_wrap_run_event_stream(self) -> bool:
        return False

    async def wrap_run_event_stream(
        self, ctx: RunContext[Any], *, stream: AsyncIterable[ai.AgentStreamEvent]
    ) -> AsyncIterable[ai.AgentStreamEvent]:
        async for event in stream:
            yield event

    def get_wrapper_model(self, model: Model) -> Model | None:
        return Streaming(model) if self.in_durable_unit else None

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ai.ModelResponse:
        self._register(request_context.model)
        return await super().wrap_model_request(ctx, request_context=request_context, handler=handler)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._register(request_context.model)
        return await super().before_model_request(ctx, request_context)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._register(request_context.model)
        return await super().prepare_model_request(ctx, request_context)

    def _register(self, model: Model) -> None:
        """Steps run in this process, so any model that a hook or an override brings can be used as it is."""
        known, layer = [self.agent and self.agent.model, *self._registered], model
        while not any(layer is each for each in known):
            if not isinstance(layer, WrapperModel):
                self._registered.append(model)
                return self.register_model(f"model-{len(self._registered)}", model)
            layer = layer.wrapped


def as_json(value: Any) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="null")
