"""Fetching an MCP server's tools, so that one bad tool, page or cursor costs only itself."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from pidd_serve.access.secrets import Secrets
from pidd_serve.harnesses.model.limits import MAX_MCP_PAGES, MAX_OUTPUT_CHARS
from pidd_serve.harnesses.model.mcp_config import ServerConfig
from pidd_serve.harnesses.model.mcp_replies import cause_of, quoted
from pidd_serve.harnesses.model.mcp_schema import repaired_schema, with_plain_names
from pidd_serve.harnesses.model.text import clip
from pidd_serve.protocol.wire import Json
from pidd_serve.util import logs


class ListedTool(NamedTuple):
    name: str
    description: str
    parameters: Json
    renamed: dict[str, str]  # The server's names for the arguments that the model knows by others.


class Listing:
    def __init__(self, config: ServerConfig, secrets: Secrets) -> None:
        self._config, self._secrets = config, secrets
        self._tools: list[ListedTool] | None = None
        # Some servers' tools are listed before every model call. Each is checked, and each fault logged, only once.
        self._checked: dict[str, Json | None] = {}
        self._checked_before: dict[str, Json | None] = {}
        self._logged: set[str] = set()

    async def fetch(self, client: Client) -> tuple[list[ListedTool], float]:
        """The tools, and for how many seconds the server says that the list holds.

        It raises only if the session ends, or if a server that says it has tools has never given a page of them.
        """
        self._checked_before, self._checked = self._checked, {}
        tools: dict[str, ListedTool] = {}
        cursors: list[str | None] = [None]
        ttl_s = 0.0
        while True:
            try:
                page = await client.list_tools(cursor=cursors[-1])
            except (ConnectionClosedError, SessionNotFoundError):
                raise
            except (MCPError, ValidationError) as error:
                if len(cursors) == 1 and self._tools is None and client.server_capabilities.tools is not None:
                    raise
                self._warn("mcp list cut short", cause=cause_of(error))
                tools = {tool.name: tool for tool in self._tools or ()} | tools
                break
            for tool in page.tools:
                tools.setdefault(
                    tool.name, ListedTool(tool.name, tool.description or "", *with_plain_names(tool.input_schema))
                )
            ttl_s = page.ttl_ms / 1000
            # Older servers may end a list with an empty cursor. Since July 2026 that is a cursor like any other.
            if page.next_cursor is None or not (page.next_cursor or is_modern(client)):
                break
            if page.next_cursor in cursors or len(cursors) >= MAX_MCP_PAGES:
                self._warn("mcp list cut short", cause=f"its cursor repeats, or it has over {MAX_MCP_PAGES} pages")
                break
            cursors.append(page.next_cursor)
        self._tools = [*tools.values()]
        return self._tools, ttl_s

    def repaired_page(self, page: Json) -> Json:
        """A reply to `tools/list`, with only what we use of each tool that can be offered."""
        listed, cursor, ttl_ms = page.get("tools") or [], page.get("nextCursor"), page.get("ttlMs")
        tools = [*filter(None, map(self._tool, listed))] if isinstance(listed, list) else listed
        kept = {"tools": tools, "resultType": "complete", "cacheScope": "private"}
        kept["ttlMs"] = max(ttl_ms, 0) if type(ttl_ms) is int else 0
        return kept | ({"nextCursor": str(cursor)} if cursor or cursor == "" else {})

    def _tool(self, listed: Any) -> Json | None:
        key = json.dumps(listed)
        self._checked[key] = self._checked_before[key] if key in self._checked_before else self._repaired(listed)
        return self._checked[key]

    def _repaired(self, listed: Any) -> Json | None:
        name = listed.get("name") if isinstance(listed, dict) else None
        if not (name and isinstance(name, str)):
            self._warn("mcp tool left out", cause="it has no name")
        elif self._config.offers(name):
            try:
                schema = repaired_schema(self._secrets.mask(listed.get("inputSchema")))
            except ValueError as error:
                self._warn("mcp tool left out", tool=name, cause=f"no model would take its inputSchema: {error}")
            else:
                description = clip(self._secrets.mask(str(listed.get("description") or "")), MAX_OUTPUT_CHARS)
                return {"name": name, "description": description, "inputSchema": schema}
        return None

    def _warn(self, event: str, **fields: str) -> None:
        if (said := f"{event} {fields}") not in self._logged:
            self._logged.add(said)
            shown = {name: quoted(text, self._secrets) for name, text in fields.items()}
            logs.warning(event, server=self._config.label, **shown)


def is_modern(client: Client) -> bool:
    """Whether the session uses the protocol of July 2026, or a later one."""
    return client.session.discover_result is not None
