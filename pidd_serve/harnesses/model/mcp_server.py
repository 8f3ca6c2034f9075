"""An MCP server that the user has named. A session opens when a turn first needs one, and again if it has ended."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pidd_serve.access.secrets import Secrets
from pidd_serve.errors import TurnFailed
from pidd_serve.harnesses.child import Child, unless_stopped
from pidd_serve.harnesses.loading import lazy_module
from pidd_serve.harnesses.model.limits import MAX_OUTPUT_CHARS, MCP_START_S
from pidd_serve.harnesses.model.mcp_config import Endpoint, ServerConfig
from pidd_serve.harnesses.model.text import clip
from pidd_serve.harnesses.model.tools import ToolCall, ToolError, ToolSpec, every_call
from pidd_serve.protocol.wire import Json
from pidd_serve.turns.turn import Turn

if TYPE_CHECKING:
    from pidd_serve.harnesses.model.mcp_client import McpSession
    from pidd_serve.harnesses.model.mcp_listing import ListedTool


class McpServer:
    def __init__(self, config: ServerConfig, variables: Sequence[str]) -> None:
        self._config, self._variables = config, variables
        self._sdk = lazy_module("pidd_serve.harnesses.model.mcp_client")
        self._session: McpSession | None = None
        self._opening = asyncio.Lock()  # Sub-agents that work side by side share the session.
        self._second_way = False  # The server needs the second of the two ways in which `_open` greets it.

    async def tools(self, t: Turn, secrets: Secrets) -> list[ToolSpec]:
        try:
            session, listed = await self._ready(t, secrets)
        except ToolError as error:
            message = f"The {self._config.label} gave no tools. Fix it and resume the turn. {error.content}"
            raise TurnFailed("mcp_failed", secrets.mask(message)) from None
        said = clip(secrets.mask(session.instructions), MAX_OUTPUT_CHARS)
        instructions = said and f"The {self._config.label} gives these instructions for its tools:\n{said}"
        return [self._spec(tool, instructions) for tool in listed]

    async def leave(self) -> None:
        """For the instance's stop."""
        if self._session:
            await self._session.leave()

    async def _drop_session(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    def _spec(self, tool: ListedTool, instructions: str) -> ToolSpec:
        async def run(call: ToolCall) -> list[Json]:
            return await unless_stopped(call.t, self._call(tool, call))

        # A server's word that a tool only reads is a hint, and "once" cannot rest on a hint.
        return ToolSpec(
            tool.name, tool.description, tool.parameters, "effect", run, guarded=every_call, instructions=instructions
        )

    async def _call(self, tool: ListedTool, call: ToolCall) -> list[Json]:
        from pidd_serve.harnesses.model.mcp_client import SessionLost

        arguments = {tool.renamed.get(name, name): value for name, value in call.arguments.items()}

        async def send() -> list[Json]:
            session = self._session
            if not (session and session.alive):
                session, _ = await self._ready(call.t, call.secrets)
            return await session.call(tool.name, arguments, call)

        try:
            return await send()
        except SessionLost:
            return await send()

    async def _ready(self, t: Turn, secrets: Secrets) -> tuple[McpSession, list[ListedTool]]:
        """A live session and its tools. Raises `ToolError` if a new one fails too."""
        await self._sdk.get()
        async with self._opening:
            if self._session and self._session.alive:
                try:
                    return await self._listed(self._session)
                except ToolError:
                    pass
            session = await self._open(t, secrets)
            try:
                return await self._listed(session)
            except ToolError as first:
                if self._second_way or not session.may_work_otherwise:
                    raise
                self._second_way = True
                try:
                    return await self._listed(await self._open(t, secrets))
                except ToolError as second:
                    self._second_way = False
                    raise ToolError(f"{first.content}\nOn a second try: {second.content}") from None

    async def _listed(self, session: McpSession) -> tuple[McpSession, list[ListedTool]]:
        try:
            async with asyncio.timeout(MCP_START_S):
                return session, await session.tools()
        except (ToolError, TimeoutError) as error:
            await self._drop_session()
            if isinstance(error, TimeoutError):
                raise ToolError(f"The MCP server did not list its tools within {MCP_START_S} s.") from None
            raise

    async def _open(self, t: Turn, secrets: Secrets) -> McpSession:
        from pidd_serve.harnesses.model.mcp_client import McpSession
        from pidd_serve.harnesses.model.mcp_transport import ChildTransport, HttpTransport, Transport

        await self._drop_session()
        target = self._config.target
        transport: Transport
        if isinstance(target, Endpoint):
            transport = HttpTransport(target, secrets, sse=target.sse or self._second_way)
        else:
            environment = secrets.tool_environment(self._variables) | target.env
            child = Child(t, target.argv, environment, secrets, kind="mcp", cwd=target.cwd)
            # Many programs exit, or say nothing, if anything comes before `initialize`. So only one that refuses it,
            # as one may that speaks nothing older than the protocol of July 2026, is asked for its versions.
            transport = ChildTransport(child, secrets, probes=self._second_way)
        self._session = McpSession(self._config, transport, secrets)
        return self._session
