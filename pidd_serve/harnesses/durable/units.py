"""Runs pydantic-ai's units of work as a turn's verbs: a tool's call as an effect, and all else as a step."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Final, Literal, TypeAlias

from pydantic_ai import RunContext
from pydantic_ai import durable_exec as engine
from pydantic_ai.exceptions import ToolFailed

from pidd_serve.errors import EffectInterrupted, StepFailed
from pidd_serve.harnesses.durable import model_calls
from pidd_serve.harnesses.durable.arguments import Arguments
from pidd_serve.harnesses.durable.deps import Deps
from pidd_serve.harnesses.durable.history import Past
from pidd_serve.harnesses.model.repair import OUTCOME_UNKNOWN
from pidd_serve.harnesses.surrogates import well_formed
from pidd_serve.protocol.codec import error_text
from pidd_serve.protocol.wire import Json
from pidd_serve.turns.turn import Turn

Body: TypeAlias = Callable[[], Awaitable[Any]]

_current: Final[ContextVar[Units | None]] = ContextVar("pidd_serve.units", default=None)


class Units:
    """The verbs of one agent run, in one pass of a turn."""

    def __init__(self, t: Turn, deps: Deps, past: Past) -> None:
        self.t, self.past, self._deps = t, past, deps
        self.errors_to_agent = False  # Whether a provider's error goes to the agent's own hooks, and is not retried.
        self.arguments = Arguments()
        self._counts: Counter[str] = Counter()

    @staticmethod
    def current() -> Units | None:
        return _current.get()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def name(self, label: str, ctx: RunContext[Any] | None = None, call_id: str | None = None) -> str:
        """The next name with that label, such as `tool-refund-2.call_a`: after it come the round and the call's id.

        Calls that run side by side are told apart by their ids, since a replay may start them in another order.
        """
        call_id = call_id or (ctx.tool_call_id if ctx else None)
        name: str = well_formed(label + (f"-{ctx.run_step}" if ctx else "") + (f".{call_id}" if call_id else ""))
        self._counts[name] += 1
        return name if self._counts[name] == 1 else f"{name}#{self._counts[name]}"

    async def step(self, name: str, body: Body) -> Any:
        return await self._perform(self.t.step, name, body)

    async def effect(self, name: str, body: Body, ctx: RunContext[Any], arguments: Any) -> Any:
        """`arguments` are what the agent's function gets. A replay that brings others is held."""
        return await self._perform(self.t.effect, name, body, self.arguments.compared(ctx, arguments))

    async def model_step(self, name: str, body: Body) -> Any:
        return await self.t.step(name, _Unit(body).run)

    async def _perform(self, verb: Callable[..., Awaitable[Any]], name: str, body: Body, *compared: Any) -> Any:
        """What the body changes in the deps is stored in one commit with its outcome."""
        replayed = True

        async def watched() -> Json:
            nonlocal replayed
            replayed = False
            with self._deps.watched():
                try:
                    result = await body()
                except Exception as error:
                    # A hook may go on from a tool's error. A step's is left to fail, so that it can be tried again.
                    if not (taken := await self._deps.take()) or verb != self.t.effect:
                        raise
                    return {"raised": [type(error).__name__, error_text(error)], **taken}
                return {"result": result, **await self._deps.take()}

        stored = await verb(name, _Unit(watched).run, *compared)
        self._deps.settle(name, stored, replayed=replayed)
        if "raised" in stored:
            raise StepFailed(name, *stored["raised"])
        return stored["result"]


class _Unit:
    """Keeps the body, and what it closes over, out of an effect's digest. That has only what `run` is given."""

    def __init__(self, body: Body) -> None:
        self._body = body

    async def run(self, *compared: Any) -> Any:
        _current.set(None)  # A unit has a task of its own.
        with engine.durable_unit_scope():
            return await self._body()


class Backend(engine.DurableOperationBackend[object]):
    def bind(self, operation: engine.DurableOperation[Any, Any, Any]) -> engine.BoundDurableOperation[Any, Any, Any]:
        return _Bound(operation)

    def config_for_tool(self, operation: Any, *, tool: object | None, tool_name: str) -> object | Literal[False]:
        return {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


@dataclass
class _Bound(engine.BoundDurableOperation[Any, Any, Any]):
    _operation: engine.DurableOperation[Any, Any, Any]

    @property
    def operation(self) -> engine.DurableOperation[Any, Any, Any]:
        return self._operation

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        operation, units = self._operation, Units.current()
        if units is None:  # It is part of the unit that has reached it.
            return await operation.handler(params)

        async def body(params: Any = params) -> object:
            return operation.result_codec.dump(await operation.handler(params))

        name = units.name(_label(operation.operation_id, params), getattr(params, "ctx", None) or params.run_context)
        if isinstance(operation.operation_id, engine.ToolsetCallToolId):
            try:
                stored = await units.effect(name, body, params.ctx, params.tool_args)
            except EffectInterrupted:
                raise ToolFailed(OUTCOME_UNKNOWN) from None
        elif operation.config_role == "model":
            call = model_calls.ModelCall(units.t, body, params, units.past, errors_to_agent=units.errors_to_agent)
            stored = model_calls.opened(await units.model_step(name, call.run), units.past)
        else:
            stored = await units.step(name, body)
        return operation.result_codec.load(stored)


def _label(id: engine.DurableOperationId, params: Any) -> str:
    """Stored runs find their results by these."""
    match id:
        case engine.ModelRequestId():
            return "model"
        case engine.ToolsetCallToolId():
            return f"tool-{params.name}"
        case engine.ToolsetValidateToolArgumentsId():
            return f"validate-{params.name}"
        case engine.ToolsetGetToolsId():
            return f"tools-{id.toolset_id}"
        case engine.CapabilityOperationId():
            return f"{id.capability_id}.{id.operation}"
    return type(id).__name__.removesuffix("Id")
