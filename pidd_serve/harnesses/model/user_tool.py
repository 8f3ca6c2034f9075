"""`Tool`, which says how a model may call one of the user's functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from pidd_serve.errors import UsageError
from pidd_serve.harnesses.model.approval import ApprovalRule
from pidd_serve.harnesses.model.repair import tool_name
from pidd_serve.harnesses.model.tools import ToolSpec


class Tool:
    """A function for `ModelAgent(tools=...)`, with its settings.

    `approve` says whether a person must allow a call first. It is a bool, or a function of the call's arguments, such
    as `lambda cents: cents > 5000`. With `effect=False` a call is a step, so one that was cut is made again.
    """

    def __init__(
        self, fn: Callable[..., Any], approve: bool | Callable[..., object] = False, effect: bool = True
    ) -> None:
        name = getattr(fn, "__name__", None)
        if not callable(fn) or not isinstance(name, str) or not name.isidentifier():
            raise UsageError(f"A tool must be a function made with def, since the model calls it by name, not {fn!r}.")
        if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
            raise UsageError(f"The tool {name} is a generator. Have it return its result.")
        if not isinstance(effect, bool):
            raise UsageError(f"Tool({name}): effect must be True or False, not {effect!r}.")
        self.fn, self.approve, self.effect, self.name = fn, approve, effect, tool_name(name)
        self._rule = ApprovalRule(approve, fn)

    def spec(self) -> ToolSpec:
        """For the agent. It imports pydantic-ai, which takes a while."""
        from pidd_serve.harnesses.model.functions import function_tool

        return function_tool(self.name, self.fn, self._rule, effect=self.effect)
