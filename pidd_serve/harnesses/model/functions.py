"""The user's typed Python functions, as tools."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import pydantic_ai
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from pidd_serve.errors import TurnFailed
from pidd_serve.harnesses.model.tools import ToolCall, ToolError, ToolSpec
from pidd_serve.harnesses.surrogates import well_formed
from pidd_serve.protocol.codec import describe
from pidd_serve.protocol.wire import as_text


def function_tool(name: str, function: Callable[..., Any]) -> ToolSpec:
    """Its signature gives the parameters, and its docstring their descriptions."""
    try:
        described = pydantic_ai.Tool(function, name=name, takes_ctx=False)
    except Exception as error:
        raise TurnFailed(
            "bad_tool",
            f"The parameters of the tool {name} cannot be described to a model. Give them types that JSON can hold, "
            f"then resume the turn. {describe(error)}",
        ) from None
    schema = described.function_schema

    def bound(call: ToolCall) -> Callable[[], Any]:
        try:
            named = schema.validator.validate_python(well_formed(call.arguments))
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}." for fault in error.errors())
            raise ToolError(f"The arguments do not fit {name}, which was not run. {' '.join(faults)}") from None
        placed = [named.pop(field) for field in schema.positional_fields]
        placed += named.pop(schema.var_positional_field, ())
        return functools.partial(function, *placed, **named)

    async def run_async(call: ToolCall) -> str:
        return _shown(await bound(call)(), call)

    def run(call: ToolCall) -> str:
        return _shown(bound(call)(), call)

    # Nothing says whether it changes anything, so it must be taken to.
    return ToolSpec(
        name, described.description or "", schema.json_schema, "effect", run_async if schema.is_async else run
    )


def _shown(value: object, call: ToolCall) -> str:
    """Masked first, since JSON's escapes could hide a secret from the mask."""
    if not isinstance(value, str):
        value = to_jsonable_python(well_formed(value), fallback=str, bytes_mode="base64")
    return as_text(call.secrets.mask(value))
