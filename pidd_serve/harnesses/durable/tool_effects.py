"""Makes each tool call an effect from outside all wrappers, since a wrapper may add a tool or act by itself."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Final

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset

from pidd_serve.harnesses.durable.engine import recorded

# The library's own tools change nothing but the state of the run, which a replay has to build again.
_LIBRARY_KINDS: Final = ("tool-search", "capability-load")


class ToolEffects(AbstractCapability[Any]):
    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost", wraps=[AbstractCapability])

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Router(toolset)


@dataclass
class _Router(WrapperToolset[Any]):
    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        definition, toolset = tool.tool_def, self.wrapped
        is_exempt = definition.tool_kind in _LIBRARY_KINDS or definition.durable is False
        if ctx.agent and not is_exempt:
            toolset = recorded(ctx.agent, _AsFunctions(toolset))
        return await toolset.call_tool(name, tool_args, ctx, tool)


class _AsFunctions(FunctionToolset[Any]):
    """The kind of toolset whose calls the library records without listing its tools again."""

    def __init__(self, toolset: AbstractToolset[Any]) -> None:
        super().__init__(id="tools")
        self._toolset = toolset

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        return await self._toolset.call_tool(name, tool_args, ctx, tool)
