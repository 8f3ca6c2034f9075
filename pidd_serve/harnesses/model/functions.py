"""The user's typed Python functions, as tools."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable
from types import UnionType
from typing import Annotated, Any

import pydantic_ai
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from pidd_serve.errors import TurnFailed
from pidd_serve.harnesses.model.approval import ApprovalRule
from pidd_serve.harnesses.model.performance import log_failure
from pidd_serve.harnesses.model.scoped_turn import ToolTurn
from pidd_serve.harnesses.model.text import validation_faults
from pidd_serve.harnesses.model.tools import ToolCall, ToolError, ToolSpec
from pidd_serve.harnesses.surrogates import well_formed
from pidd_serve.protocol.codec import describe
from pidd_serve.protocol.wire import as_text
from pidd_serve.turns.turn import Turn


def function_tool(name: str, function: Callable[..., Any], rule: ApprovalRule, *, effect: bool) -> ToolSpec:
    """Its signature gives the parameters, and its docstring their descriptions."""
    try:
        return _Function(name, function, rule).spec(effect=effect)
    except Exception as error:
        raise TurnFailed(
            "bad_tool",
            f"The parameters of the tool {name} cannot be described to a model. Give them types that JSON can hold, "
            f"then resume the turn. {describe(error)}",
        ) from None


class _Function:
    def __init__(self, name: str, function: Callable[..., Any], rule: ApprovalRule) -> None:
        self._name, self._function, self._rule = name, function, rule
        self._signature, hints = inspect.signature(function), _type_hints(function)
        self._turn_parameters = [each for each in self._signature.parameters if _is_turn(hints.get(each))]
        shown = _without(function, self._turn_parameters, hints) if self._turn_parameters else function
        self._described = pydantic_ai.Tool(shown, name=name, takes_ctx=False)
        self._schema = self._described.function_schema

    def spec(self, *, effect: bool) -> ToolSpec:
        is_async = self._schema.is_async or inspect.iscoroutinefunction(self._function)
        return ToolSpec(
            self._name,
            self._described.description or "",
            self._schema.json_schema,
            # A sync function can await no verb, so it needs an effect around it even if it has the turn.
            "turn" if self._turn_parameters and is_async else "effect" if effect else "step",
            self._run_async if is_async else self._run,
            review=self._review,
        )

    async def _review(self, call: ToolCall) -> bool:
        bound = self._bound(call)
        given = self._signature.bind(*bound.args, **bound.keywords)
        given.apply_defaults()
        arguments = dict(given.arguments)
        turn = {name: arguments.pop(name) for name in self._turn_parameters}
        try:
            return await self._rule.asks(arguments, turn)
        except Exception as error:
            log_failure("approve failed, so a person is asked", call, error)
            return True

    async def _run_async(self, call: ToolCall) -> str:
        return _shown(await self._bound(call)(), call)

    def _run(self, call: ToolCall) -> str:
        value = self._bound(call)()
        if inspect.iscoroutine(value):
            value.close()
            raise TypeError(f"{self._name} returned a coroutine, which was not run. Define the tool with async def.")
        return _shown(value, call)

    def _bound(self, call: ToolCall) -> functools.partial[Any]:
        schema = self._schema
        try:
            named = schema.validator.validate_python(well_formed(call.arguments))
        except ValidationError as error:
            raise ToolError(
                f"The arguments do not fit {self._name}, which was not run. {validation_faults(error)}"
            ) from None
        placed = [named.pop(field) for field in schema.positional_fields]
        placed += named.pop(schema.var_positional_field, ())
        for index, (name, parameter) in enumerate(self._signature.parameters.items()):
            if name in self._turn_parameters:
                turn = ToolTurn(call.t, call.scope, call.on_append)
                before_more = parameter.kind is parameter.POSITIONAL_OR_KEYWORD and schema.var_positional_field
                if parameter.kind is parameter.POSITIONAL_ONLY or before_more:
                    placed.insert(index, turn)
                else:
                    named[name] = turn
        return functools.partial(self._function, *placed, **named)


def _type_hints(function: Callable[..., Any]) -> dict[str, Any]:
    original = function.func if isinstance(function, functools.partial) else function
    # A module may import `Turn` for its type checker alone.
    known = getattr(inspect.unwrap(original), "__globals__", {})
    return typing.get_type_hints(original, localns=None if "Turn" in known else {"Turn": Turn}, include_extras=True)


def _is_turn(hint: object) -> bool:
    if typing.get_origin(hint) in (Annotated, typing.Union, UnionType):
        return any(map(_is_turn, typing.get_args(hint)))
    return hint is Turn


def _without(function: Callable[..., Any], hidden: list[str], hints: dict[str, Any]) -> Callable[..., Any]:
    """A stand-in to describe to the model. It is never called."""

    def stand_in() -> None: ...

    signature = inspect.signature(function)
    kept = [parameter for name, parameter in signature.parameters.items() if name not in hidden]
    functools.update_wrapper(stand_in, function, updated=())
    stand_in.__signature__ = signature.replace(parameters=kept)  # type: ignore[attr-defined]
    stand_in.__annotations__ = {name: hint for name, hint in hints.items() if name not in hidden}
    return stand_in


def _shown(value: object, call: ToolCall) -> str:
    """Masked first, since JSON's escapes could hide a secret from the mask."""
    if not isinstance(value, str):
        value = to_jsonable_python(well_formed(value), fallback=str, bytes_mode="base64")
    return as_text(call.secrets.mask(value))
