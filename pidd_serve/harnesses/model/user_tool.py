"""`Tool`, which says how a model may call one of the user's functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pidd_serve.errors import UsageError
from pidd_serve.harnesses.model.repair import tool_name
from pidd_serve.harnesses.model.tools import ToolSpec


class Tool:
    def __init__(self, fn: Callable[..., Any]) -> None:
        name = getattr(fn, "__name__", None)
        if not callable(fn) or not isinstance(name, str) or not name.isidentifier():
            raise UsageError(f"A tool must be a function made with def, since the model calls it by name, not {fn!r}.")
        self.fn, self.name = fn, tool_name(name)

    def spec(self) -> ToolSpec:
        """Imports pydantic-ai, which takes a while."""
        from pidd_serve.harnesses.model.functions import function_tool

        return function_tool(self.name, self.fn)
