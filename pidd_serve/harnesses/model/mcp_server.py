"""An MCP server that the user has named. It starts when a turn first needs it, and again if it has ended."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Final

from pidd_serve.access.secrets import Secrets
from pidd_serve.errors import TurnFailed
from pidd_serve.harnesses.child import Child
from pidd_serve.harnesses.commands import command_argv, need_extra
from pidd_serve.harnesses.loading import Lazy
from pidd_serve.harnesses.model.limits import MCP_START_S
from pidd_serve.harnesses.model.tools import ToolError, ToolSpec
from pidd_serve.turns.turn import Turn

if TYPE_CHECKING:
    from pidd_serve.harnesses.model.mcp_client import McpSession


def _load() -> type[McpSession]:
    from pidd_serve.harnesses.model.mcp_client import McpSession

    return McpSession


_session_class: Final = Lazy(_load)


class McpServer:
    def __init__(self, number: int, command: str, variables: Sequence[str]) -> None:
        need_extra("--mcp", "model", "mcp")
        self.number, self._argv, self._variables = number, command_argv("--mcp", command), variables
        # In `work/`, a model with the file tools could plant the code that `python -m` or `npx` then runs.
        self._directory = Path.cwd()
        self._session: McpSession | None = None
        # Many servers exit, or say nothing, if anything comes before `initialize`. So only one that refuses it,
        # as one may that speaks nothing older than the protocol of July 2026, is asked for its versions.
        self._probe = False

    async def tools(self, t: Turn, secrets: Secrets) -> list[ToolSpec]:
        try:
            if not (self._session and self._session.alive):
                await self.close()
                start = await _session_class.get()
                environment = secrets.tool_environment(self._variables)
                self._session = start(
                    Child(t, self._argv, environment, secrets, kind="mcp", cwd=self._directory), probe=self._probe
                )
            async with asyncio.timeout(MCP_START_S):
                return await self._session.tools()
        except ToolError as error:
            if self._session and self._session.refused and not self._probe:
                self._probe = True
                return await self.tools(t, secrets)
            cause = str(error.content)
        except TimeoutError:
            cause = f"It did not list them within {MCP_START_S} s."
        await self.close()
        # Its arguments are left out, since they may hold a key that we do not know.
        which = f"--mcp server {self.number} ({Path(self._argv[0]).name})"
        raise TurnFailed("mcp_failed", secrets.mask(f"The {which} gave no tools. Fix it and resume the turn. {cause}"))

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None
