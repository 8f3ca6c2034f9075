"""One session with an MCP server, through the protocol's SDK."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import math
import time
from collections.abc import AsyncIterator
from typing import Any, Final

import anyio
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from pidd_serve.access.secrets import Secrets
from pidd_serve.harnesses.model.limits import MAX_CALL_S
from pidd_serve.harnesses.model.mcp_config import ServerConfig
from pidd_serve.harnesses.model.mcp_listing import ListedTool, Listing, is_modern
from pidd_serve.harnesses.model.mcp_replies import call_result, cause_of
from pidd_serve.harnesses.model.mcp_transport import Transport
from pidd_serve.harnesses.model.repair import OUTCOME_UNKNOWN
from pidd_serve.harnesses.model.tools import ToolCall, ToolError
from pidd_serve.harnesses.surrogates import well_formed
from pidd_serve.protocol.wire import Json
from pidd_serve.util.tasks import finish_within, resolve

# A remote server is told that its session is over, but a stop does not wait long for it to listen.
_GOODBYE_S: Final = 1.0


class SessionLost(ToolError):
    """The server has forgotten the session, as after its restart, and so did not take the request."""


class McpSession:
    """It lives in a task of its own, since the SDK must be entered and left in one, and turns come and go."""

    def __init__(self, config: ServerConfig, transport: Transport, secrets: Secrets) -> None:
        self._transport, self._secrets = transport, secrets
        self.instructions = ""
        self.may_work_otherwise = False  # Its greeting failed, in a way that the other greeting may not.
        self._listing = Listing(config, secrets)
        self._tools: list[ListedTool] | None = None
        self._changed, self._expires = True, math.inf
        self._listed = asyncio.Event()
        self._client: asyncio.Future[Client | None] = asyncio.get_running_loop().create_future()
        self._life = asyncio.create_task(self._live(), context=contextvars.Context())
        self._life.add_done_callback(self._on_end)

    @property
    def alive(self) -> bool:
        return not (self._transport.ended.is_set() or self._transport.suspect)

    async def tools(self) -> list[ListedTool]:
        """Raises `ToolError` if the server does not get as far as listing them."""
        if self._tools is None or self._changed or time.monotonic() >= self._expires:
            async with self._talking() as client:
                self._listed.set()
                self._changed = False  # Before the request, so that a change during it is not lost.
                try:
                    self._tools, ttl_s = await self._listing.fetch(client)
                except BaseException:
                    self._changed = True
                    raise
                if is_modern(client) and not _announces_changes(client):
                    self._expires = time.monotonic() + ttl_s
        return self._tools

    async def call(self, name: str, arguments: Json, call: ToolCall) -> list[Json]:
        async def progress(progress: float, total: float | None, message: str | None) -> None:
            call.emit("update", progress=progress, total=total, message=call.secrets.mask(message))

        try:
            async with asyncio.timeout(MAX_CALL_S), self._talking() as client:
                answer = await client.call_tool(name, well_formed(arguments), progress_callback=progress)
        except (asyncio.CancelledError, TimeoutError) as stop:
            # A server may ignore a cancellation, and its work must not run on beside the next call.
            if self._transport.kills:
                await self.close()
            if isinstance(stop, TimeoutError):
                raise ToolError(f"The MCP call was stopped at its limit of {MAX_CALL_S} s. {OUTCOME_UNKNOWN}") from None
            raise
        except ToolError as error:
            if self.alive or isinstance(error, SessionLost):
                raise
            raise ToolError(f"{OUTCOME_UNKNOWN}\n{error.content}") from None
        content = [block.model_dump(by_alias=True, exclude_none=True) for block in answer.content]
        if answer.is_error:
            raise ToolError(content)
        return content

    async def leave(self) -> None:
        if self.alive:
            await self._transport.leave()
        await self.close()

    async def close(self) -> None:
        await self._transport.close()
        if not self._client.done():
            self._life.cancel()
        while not await finish_within(_GOODBYE_S, [self._life]):
            self._life.cancel()

    @contextlib.asynccontextmanager
    async def _talking(self) -> AsyncIterator[Client]:
        client, transport = await asyncio.shield(self._client), self._transport
        try:
            if client and not transport.ended.is_set():
                yield client
                return
        except ConnectionClosedError as error:
            self._note(error)
        except SessionNotFoundError:
            transport.suspect = True
            raise SessionLost("The MCP server has forgotten its session. Nothing was run.") from None
        except MCPError as error:
            raise ToolError(f"The MCP server answered: {error}") from None
        except ValidationError as error:
            raise ToolError(f"The MCP server's reply breaks the protocol. {cause_of(error)}") from None
        ending = await transport.ending()
        await self.close()
        raise ToolError(f"The MCP server {ending}")

    async def _live(self) -> None:
        async def on_message(message: object) -> None:
            if isinstance(message, types.ToolListChangedNotification):
                self._changed = True

        try:
            async with (
                Client(
                    self._transport.streams(),
                    mode="auto" if self._transport.probes else "legacy",
                    message_handler=on_message,
                    middleware=[self._repair],
                    cache=None,
                    # A result that breaks the server's own schema is still worth the model's reading.
                    validate_tool_results=False,
                ) as client,
                anyio.create_task_group() as tasks,
            ):
                self.instructions = (client.instructions or "").strip()
                if is_modern(client) and _announces_changes(client):
                    tasks.start_soon(self._watch, client)
                resolve(self._client, client)
                await self._transport.ended.wait()
                tasks.cancel_scope.cancel()
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            self._note(cause)
            refused = isinstance(cause, MCPError) and not isinstance(cause, ConnectionClosedError)
            self.may_work_otherwise = not self._client.done() and self._transport.may_work_otherwise(refused)

    def _on_end(self, _: object) -> None:
        self._transport.ended.set()
        resolve(self._client, None)

    async def _watch(self, client: Client) -> None:
        """From the protocol of July 2026 on, a server tells of changes only if it is asked to."""
        while True:
            with contextlib.suppress(Exception):
                async with client.listen(tools_list_changed=True) as changes:
                    self._changed = True  # There may have been one before it agreed.
                    async for _ in changes:
                        self._changed = True
            # It refused, or the stream broke. The next model call lists the tools anew, and we ask again then.
            self._changed = True
            self._listed.clear()
            await self._listed.wait()

    async def _repair(self, message: Any, call_next: Any) -> Json:
        """Sees each result before the SDK validates it."""
        result: Json = await call_next(message)
        if message.method == "tools/list":
            return self._listing.repaired_page(result)
        return call_result(result, self._secrets) if message.method == "tools/call" else result

    def _note(self, error: BaseException) -> None:
        """Keeps the first cause of the session's end. A plain close says less than the transport can."""
        cause = error.__cause__ if isinstance(error, ConnectionClosedError) else error
        if cause and not self._transport.fault:
            self._transport.fault = cause_of(cause)


def _announces_changes(client: Client) -> bool:
    tools = client.server_capabilities.tools
    return bool(tools and tools.list_changed)
