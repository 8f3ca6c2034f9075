"""The ways to reach an MCP server: a child's standard streams, or HTTP."""

from __future__ import annotations

import abc
import asyncio
import contextlib
import json
import re
from collections.abc import AsyncIterator
from typing import Any, Final

import anyio
import httpx2
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from pidd_serve.access.secrets import Secrets
from pidd_serve.errors import BadValueError
from pidd_serve.harnesses.child import Child
from pidd_serve.harnesses.model.mcp_config import Endpoint
from pidd_serve.harnesses.model.mcp_replies import error_reply, message_in, quoted
from pidd_serve.limits import MAX_VALUE_BYTES
from pidd_serve.protocol.codec import too_large
from pidd_serve.util.tasks import finish_within

# A server's output ends a moment before its exit is known.
_EXIT_WAIT_S: Final = 1.0
_CONNECT_S: Final = 30.0
# The protocol says to try the older transport after one of these.
_MAY_MEAN_SSE: Final = (400, 404, 405)


class Transport(abc.ABC):
    """One connection. It is not used again once it has ended."""

    # Whether the server is first asked for its protocol versions. If not, it is sent `initialize`.
    probes: bool
    # Whether `close` ends the work of a call. If not, the server can only be asked to cancel it.
    kills: bool

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self.ended = asyncio.Event()
        self.suspect = False  # It can finish its calls, but should get no new one.
        self.fault = ""

    @abc.abstractmethod
    def streams(self) -> contextlib.AbstractAsyncContextManager[Any]:
        """What the SDK calls a transport."""

    @abc.abstractmethod
    def may_work_otherwise(self, refused: bool) -> bool:
        """Whether the other way to greet the server is worth a try. `refused` says that this one got an error."""

    async def ending(self) -> str:
        """How it ended, to follow "The MCP server"."""
        return f"failed. {self.fault or 'It closed the connection.'}"

    async def leave(self) -> None:
        """Tell an idle server that no more will come. `close` must follow."""
        self.suspect = True

    async def close(self) -> None:
        self.ended.set()


class ChildTransport(Transport):
    """The SDK's own would run the server before it could be adopted, and would take a line of any length."""

    kills = True

    def __init__(self, child: Child, secrets: Secrets, *, probes: bool) -> None:
        super().__init__(secrets)
        self._child, self.probes = child, probes
        self._calls: set[str] = set()  # The ids of the calls that have no reply yet.

    def may_work_otherwise(self, refused: bool) -> bool:
        return refused

    async def ending(self) -> str:
        if not self.fault and await finish_within(_EXIT_WAIT_S, [self._child.exited]):
            return self._child.epitaph()
        return await super().ending()

    async def leave(self) -> None:
        await super().leave()
        await self._child.ask_to_exit()

    async def close(self) -> None:
        await super().close()
        await self._child.close()

    @contextlib.asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, to_server = anyio.create_memory_object_stream[SessionMessage]()

        async def read() -> None:
            try:
                with to_client, contextlib.suppress(anyio.BrokenResourceError):
                    while line := await self._child.read_line():
                        if message := self._received(line):
                            await to_client.send(message)
            except BadValueError as error:
                self.fault = error.message
            self.ended.set()

        async def write() -> None:
            async for each in to_server:
                if isinstance(each.message, types.JSONRPCRequest) and each.message.method == "tools/call":
                    self._calls.add(str(each.message.id))
                self._child.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

        with incoming, outgoing, to_server:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(read)
                tasks.start_soon(write)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()

    def _received(self, line: bytes) -> SessionMessage | None:
        message = message_in(line, self._secrets)
        if message is None:
            return None
        if "method" not in message:
            # A server that cannot read a request answers with no id.
            if message["id"] is None and len(self._calls) == 1:
                message["id"] = int(next(iter(self._calls)))
            self._calls.discard(str(message["id"]))
        return SessionMessage(types.jsonrpc_message_adapter.validate_python(message, by_name=False))


class HttpTransport(Transport):
    """The SDK's Streamable HTTP, or with `sse` its older one, with each message bounded and repaired on its way in."""

    kills = False

    def __init__(self, endpoint: Endpoint, secrets: Secrets, *, sse: bool) -> None:
        super().__init__(secrets)
        self._endpoint, self._sse, self.probes = endpoint, sse, not sse
        self._last_status = 0

    def may_work_otherwise(self, refused: bool) -> bool:
        return not self._sse and self._last_status in _MAY_MEAN_SSE

    @contextlib.asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        url = self._endpoint.url
        if self._sse:
            async with sse_client(url, httpx_client_factory=self._client, max_sse_event_size=None) as streams:
                yield streams
        else:
            async with (
                self._client() as http,
                streamable_http_client(
                    url, http_client=http, max_sse_event_size=MAX_VALUE_BYTES, keep_open_on_network_error=True
                ) as streams,
            ):
                yield streams

    def _client(self, *_: object, **__: object) -> httpx2.AsyncClient:
        # Each request has a limit of its own, and a stream of notifications may be silent for good.
        timeout = httpx2.Timeout(_CONNECT_S, read=None)
        return httpx2.AsyncClient(
            headers=self._endpoint.headers, timeout=timeout, event_hooks={"response": [self._on_response]}
        )

    async def _on_response(self, response: httpx2.Response) -> None:
        self._last_status, request = response.status_code, response.request
        if self._sse and response.is_error:
            self.fault = f"It answered HTTP {response.status_code} {response.reason_phrase}."
            self.ended.set()
            raise httpx2.ProtocolError(self.fault)  # The SDK's own error would quote the whole address.
        if response.is_error and request.method == "POST" and "mcp-session-id" in request.headers:
            self.suspect = True  # Not every server that has lost a session says so with 404.
        original = httpx2.Response(response.status_code, headers=response.headers, stream=response.stream)
        response.headers.pop("content-encoding", None)
        if response.is_success and "event-stream" in response.headers.get("content-type", "").lower():
            response.stream = _Body(original, self._events(original))
        elif request.method == "POST" and not self._sse:
            if response.is_error:
                response.headers["content-type"] = "application/json"
            sent = json.loads(await request.aread())
            response.stream = _Body(original, self._reply(original, sent.get("id")))
        else:
            response.stream = _Body(original, self._pieces(original))

    async def _reply(self, response: httpx2.Response, id: int | str | None) -> AsyncIterator[bytes]:
        body = b"".join([piece async for piece in self._pieces(response)])
        reply = message_in(body, self._secrets) or {}
        if not ("error" in reply or ("result" in reply and response.is_success)):
            said = quoted(body.decode(errors="replace"), self._secrets)
            reply = error_reply(id, f"HTTP {response.status_code} {response.reason_phrase}. {said}".strip())
        elif response.is_error:
            reply["error"]["message"] += f" (HTTP {response.status_code})"
        yield json.dumps(reply | {"id": id}).encode()

    async def _events(self, response: httpx2.Response) -> AsyncIterator[bytes]:
        try:
            async for event in self._pieces(response, rb"\n\r?\n"):
                lines = event.splitlines()
                data = b"\n".join(line[len(b"data:") :] for line in lines if line.startswith(b"data:"))
                if message := message_in(data, self._secrets):
                    others = [line for line in lines if line and not line.startswith(b"data:")]
                    event = b"\n".join([*others, b"data: " + json.dumps(message).encode(), b"\n"])
                yield event
        finally:
            if self._sse:  # This one stream is the whole session.
                self.ended.set()

    async def _pieces(self, response: httpx2.Response, separator: bytes = rb"(?!)") -> AsyncIterator[bytes]:
        """The body, cut after each separator, or else whole. A piece of over 32 MiB ends it."""
        held, pattern = bytearray(), re.compile(separator)
        async for data in response.aiter_bytes():
            searched = max(len(held) - 2, 0)
            held += data
            while found := pattern.search(held, searched):
                yield bytes(held[: found.end()])
                del held[: found.end()]
                searched = 0
            if len(held) > MAX_VALUE_BYTES:
                self.fault = too_large("A message from the server").message
                raise httpx2.ReadError(self.fault)
        yield bytes(held)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, original: httpx2.Response, pieces: AsyncIterator[bytes]) -> None:
        self._original, self._pieces = original, pieces

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._pieces

    async def aclose(self) -> None:
        await self._original.aclose()
