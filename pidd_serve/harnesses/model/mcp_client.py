"""One running MCP server: the protocol's SDK, over a child of ours."""

from __future__ import annotations

import asyncio
import base64
import contextlib
from collections.abc import AsyncIterator
from typing import Any, Final

import anyio
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.message import SessionMessage

from pidd_serve.errors import BadValueError
from pidd_serve.harnesses.child import Child, unless_stopped
from pidd_serve.harnesses.model import images
from pidd_serve.harnesses.model.limits import MAX_CALL_S
from pidd_serve.harnesses.model.repair import OUTCOME_UNKNOWN
from pidd_serve.harnesses.model.tools import ToolCall, ToolError, ToolSpec, every_call
from pidd_serve.harnesses.surrogates import well_formed
from pidd_serve.protocol.codec import decode, describe
from pidd_serve.protocol.wire import Json, as_text
from pidd_serve.util.tasks import finish_within, resolve

# A server's output ends a moment before its exit is known.
_EXIT_WAIT_S: Final = 1.0


class McpSession:
    """It lives in a task of its own, since the SDK must be entered and left in one, and turns come and go."""

    def __init__(self, child: Child, *, probe: bool) -> None:
        """With `probe` the server is first asked for its protocol versions. Without, it is sent `initialize`."""
        self._child, self._fault, self._probe = child, "", probe
        self.refused = False  # It answered our greeting with an error.
        self._tools: list[ToolSpec] | None = None
        self._client: asyncio.Future[Client | None] = asyncio.get_running_loop().create_future()
        self._over = asyncio.Event()
        self._life = asyncio.create_task(self._live())

    @property
    def alive(self) -> bool:
        return not self._over.is_set()

    async def tools(self) -> list[ToolSpec]:
        """Raises `ToolError` if the server does not get as far as listing them."""
        if self._tools is None:
            async with self._talking() as client:
                page = await client.list_tools(cache_mode="bypass")
                listed = [*page.tools]
                while page.next_cursor:
                    page = await client.list_tools(cursor=page.next_cursor, cache_mode="bypass")
                    listed += page.tools
            self._tools = [*map(self._tool, listed)]
        return self._tools

    async def close(self) -> None:
        self._over.set()
        await self._child.close()
        await asyncio.wait([self._life])

    def _tool(self, listed: types.Tool) -> ToolSpec:
        async def run(call: ToolCall) -> list[Json]:
            return await unless_stopped(call.t, self._call(listed.name, call))

        # A server's word that a tool only reads is a hint, and "once" cannot rest on a hint.
        return ToolSpec(listed.name, listed.description or "", listed.input_schema, "effect", run, guarded=every_call)

    async def _call(self, name: str, call: ToolCall) -> list[Json]:
        async def progress(progress: float, total: float | None, message: str | None) -> None:
            call.emit("update", progress=progress, total=total, message=call.secrets.mask(message))

        try:
            async with asyncio.timeout(MAX_CALL_S), self._talking() as client:
                answer = await client.call_tool(name, well_formed(call.arguments), progress_callback=progress)
        except (asyncio.CancelledError, TimeoutError) as stop:
            # A server may ignore a cancellation, and its work must not run on beside the next call.
            await self.close()
            if isinstance(stop, TimeoutError):
                raise ToolError(
                    f"The MCP server was killed at the limit of {MAX_CALL_S} s. {OUTCOME_UNKNOWN}"
                ) from None
            raise
        except ToolError as error:
            raise error if self.alive else ToolError(f"{OUTCOME_UNKNOWN}\n{error.content}") from None
        content = [*map(_block, answer.content)]
        if not content and answer.structured_content is not None:
            content = [{"type": "text", "text": as_text(call.secrets.mask(answer.structured_content))}]
        if answer.is_error:
            raise ToolError(content)
        return content

    @contextlib.asynccontextmanager
    async def _talking(self) -> AsyncIterator[Client]:
        client = await asyncio.shield(self._client)
        try:
            if client and self.alive:
                yield client
                return
        except ConnectionClosedError:
            pass
        except MCPError as error:
            raise ToolError(f"The MCP server answered: {error}") from None
        if not self._fault:
            await finish_within(_EXIT_WAIT_S, [self._child.exited])
        died = self._child.exited.done() and not self._fault
        await self.close()
        raise ToolError(f"The MCP server {self._child.epitaph()}" if died else f"The MCP server failed. {self._fault}")

    async def _live(self) -> None:
        async def on_message(message: object) -> None:
            if isinstance(message, types.ToolListChangedNotification):
                self._tools = None

        try:
            # A result that breaks the server's own schema is still worth the model's reading.
            async with Client(
                self._transport(),
                mode="auto" if self._probe else "legacy",
                message_handler=on_message,
                validate_tool_results=False,
            ) as client:
                resolve(self._client, client)
                await self._over.wait()
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            if not isinstance(cause, ConnectionClosedError):
                self._fault = self._fault or describe(cause)
                self.refused = isinstance(cause, MCPError) and not self._client.done()
        finally:
            self._over.set()
            resolve(self._client, None)

    @contextlib.asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        """The SDK's own would run the server before it could be adopted, and would take a line of any length."""
        to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, to_server = anyio.create_memory_object_stream[SessionMessage]()

        async def read() -> None:
            try:
                with to_client, contextlib.suppress(anyio.BrokenResourceError):
                    while line := await self._child.read_line():
                        if message := _parse(line):
                            await to_client.send(message)
            except BadValueError as error:
                self._fault = error.message
            self._over.set()

        async def write() -> None:
            async for each in to_server:
                self._child.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

        with incoming, outgoing, to_server:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(read)
                tasks.start_soon(write)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()


def _parse(line: bytes) -> SessionMessage | None:
    """Servers print banners among their messages, and those in JavaScript cut strings in the middle of a pair."""
    try:
        value = well_formed(decode(line.decode(errors="replace")))
        return SessionMessage(types.jsonrpc_message_adapter.validate_python(value, by_name=False))
    except (ValueError, RecursionError):
        return None


def _block(block: types.ContentBlock) -> Json:
    if isinstance(block, types.ImageContent):
        return images.result_block(base64.b64decode(block.data), block.mime_type)
    if isinstance(block, types.TextContent):
        text = block.text
    elif isinstance(block, types.ResourceLink):
        text = f"[A link to the resource {block.name}: {block.uri}]"
    elif isinstance(block, types.EmbeddedResource):
        text = getattr(block.resource, "text", f"[The binary resource {block.resource.uri}]")
    else:
        text = f"[Content of the type {block.type}, which cannot be shown.]"
    return {"type": "text", "text": text}
