"""What goes in the digest of a tool's or an output function's effect: its arguments, less their defaults.

The model's words are stored, but hooks and validators run again on a replay, and may make something else of them.
A default such as `default_factory=uuid4` differs on every pass and says nothing of the call, so it must hold no turn.
"""

from __future__ import annotations

import contextlib
import json
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering

from pidd_serve.harnesses.durable import changes
from pidd_serve.turns.verbs.arguments import copy_of


class Arguments(AbstractCapability[Any]):
    """Being innermost, it sees what goes into validation and what comes out, with no hook in between."""

    def __init__(self) -> None:
        # Both are by the call's id.
        self._raw: dict[str | None, Any] = {}
        self._validated: dict[str | None, Any] = {}

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def compared(self, ctx: RunContext[Any], given: Any) -> Any:
        """`given` is what the function gets."""
        if ctx.tool_call_id not in self._validated:
            return given
        raw, validated = self._raw[ctx.tool_call_id], self._validated[ctx.tool_call_id]
        with contextlib.suppress(TypeError, ValueError):
            raw = json.loads(raw)
        changed = {each.path: each.new for each in changes.between(validated, given) if each.new != each.old}
        if isinstance(validated, dict) and isinstance(raw, dict) and len(validated) == 1 and not validated.keys() & raw:
            raw = dict.fromkeys(validated, raw)  # The model is shown the fields of a lone parameter as the parameters.
        return raw, _less_defaults(validated, raw), changed

    async def before_tool_validate(self, ctx: RunContext[Any], *, args: Any, **_: Any) -> Any:
        return _noted(self._raw, ctx, args)

    async def after_tool_validate(self, ctx: RunContext[Any], *, args: Any, **_: Any) -> Any:
        return _noted(self._validated, ctx, args)

    async def before_output_validate(self, ctx: RunContext[Any], *, output: Any, **_: Any) -> Any:
        return _noted(self._raw, ctx, output)

    async def after_output_validate(self, ctx: RunContext[Any], *, output: Any, **_: Any) -> Any:
        return _noted(self._validated, ctx, output)


def _noted(seen: dict[str | None, Any], ctx: RunContext[Any], value: Any) -> Any:
    seen[ctx.tool_call_id] = copy_of(value)
    return value


def _less_defaults(value: Any, raw: Any) -> Any:
    """The parts of a validated value that were made from parts of `raw`."""
    if (parts := changes.parts_of(value)) is not None:
        given = raw if isinstance(raw, dict) else {}
        return {name: _less_defaults(part, given[name]) for name, part in parts.items() if name in given}
    if isinstance(value, list | tuple):
        return [*map(_less_defaults, value, raw if isinstance(raw, list) else ())]
    return None if isinstance(value, dict) else value
