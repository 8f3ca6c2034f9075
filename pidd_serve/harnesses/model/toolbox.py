"""All the tools of an agent, by the names under which the model calls them."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence

from pidd_serve.access.secrets import Secrets
from pidd_serve.errors import TurnFailed, UsageError
from pidd_serve.harnesses.loading import Lazy, lazy_module
from pidd_serve.harnesses.model.bash import bash_tool
from pidd_serve.harnesses.model.files import FileTools
from pidd_serve.harnesses.model.mcp_config import Program, ServerConfig
from pidd_serve.harnesses.model.mcp_server import McpServer
from pidd_serve.harnesses.model.repair import tool_name
from pidd_serve.harnesses.model.tools import ASK_USER, ToolSpec
from pidd_serve.harnesses.model.user_tool import Tool
from pidd_serve.harnesses.per_instance import PerInstance
from pidd_serve.turns.turn import Turn


class Toolbox:
    def __init__(self, tools: Sequence[str | Tool], mcp: Sequence[ServerConfig], variables: Sequence[str]) -> None:
        built_in = [tool for name in tools if isinstance(name, str) for tool in _built_in(name, mcp, variables)]
        self._built_in = {tool.name: tool for tool in built_in}
        self._functions: dict[str, Lazy[ToolSpec]] = {}
        for function in (each for each in tools if not isinstance(each, str)):
            name = function.name
            if name in self._built_in or name in self._functions:
                raise UsageError(f"Two tools are named {name}. Rename one.")
            self._functions[name] = Lazy(function.spec)
        self._servers = PerInstance(lambda: [McpServer(config, variables) for config in mcp], _leave_all)
        self._server_secrets = [secret for config in mcp for secret in config.target.secrets()]
        self._has_servers = bool(mcp)
        programs = any(isinstance(config.target, Program) for config in mcp)
        self.runs_commands = "bash" in tools or bool(mcp)
        self.child_kinds = [kind for kind, used in (("bash", "bash" in tools), ("mcp", programs)) if used]

    def secrets(self, t: Turn) -> Secrets:
        """The turn's, and those in the servers' settings, which any tool may come across."""
        return t.secrets.including(*self._server_secrets) if self._server_secrets else t.secrets

    async def offered(self, t: Turn) -> dict[str, ToolSpec]:
        tools = self._built_in | {name: await tool.get() for name, tool in self._functions.items()}
        for number, server in enumerate(self._servers.of(t.run), 1):
            for tool in await server.tools(t, self.secrets(t)):
                name, tries = tool_name(tool.name), 0
                while name in tools:
                    name, tries = tool_name(f"mcp{number}{'_' * tries}_{tool.name}"), tries + 1
                tools[name] = tool._replace(name=name)
        return tools

    async def local(self, name: str) -> ToolSpec | None:
        """A built-in tool or a function. It starts no server."""
        return await self._functions[name].get() if name in self._functions else self._built_in.get(name)

    def warm(self) -> None:
        for function in self._functions.values():
            with contextlib.suppress(TurnFailed):  # It fails the first turn too, where the user sees it.
                function.get_now()
        if self._has_servers:
            lazy_module("pidd_serve.harnesses.model.mcp_client").get_now()


async def _leave_all(servers: Sequence[McpServer]) -> None:
    await asyncio.gather(*(server.leave() for server in servers))


def _built_in(name: str, mcp: Sequence[ServerConfig], variables: Sequence[str]) -> Sequence[ToolSpec]:
    if name == "bash":
        return [bash_tool(variables)]
    if name not in ("files", "ask"):
        raise UsageError(f"There is no built-in tool {name!r}. Use 'files', 'bash', 'ask' or a function.")
    return FileTools([file for config in mcp for file in config.files()]).specs() if name == "files" else [ASK_USER]
