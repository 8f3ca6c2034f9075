"""Lets an agent's own way past a provider's error, such as `ModelFallback`, come before the lanes' retries."""

from __future__ import annotations

from typing import Any

from pydantic_ai import ModelResponse, RetryModelRequest, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import ModelRequestContext

from pidd_serve.harnesses.durable.model_calls import PROVIDER_ERRORS
from pidd_serve.harnesses.durable.units import Units


class RetryLast(AbstractCapability[Any]):
    """Being outermost, it gets an error that no other hook has dealt with. The call is then made as a plain step."""

    def __init__(self, units: Units) -> None:
        self._units = units

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        found: list[AbstractCapability[Any]] = []
        if ctx.root_capability:
            ctx.root_capability.apply(found.append)
        hooks = {type(each).on_model_request_error for each in found}
        self._units.errors_to_agent = bool(
            hooks - {AbstractCapability.on_model_request_error, type(self).on_model_request_error}
        )
        self._first = request_context.model
        return request_context

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        if not (self._units.errors_to_agent and isinstance(error, PROVIDER_ERRORS)):
            raise error
        self._units.errors_to_agent = False
        raise RetryModelRequest(self._first)
