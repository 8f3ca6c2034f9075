"""The HTTP connections of a client. The clients of a host's runs all use the host's."""

from __future__ import annotations

import contextlib
import os
import ssl
from collections.abc import AsyncIterator
from typing import Any

import httpx

from pidd_serve.errors import UnavailableError, UsageError
from pidd_serve.http.guard import is_loopback
from pidd_serve.protocol.addresses import split_run
from pidd_serve.util import system


class UnreachableError(UnavailableError):
    """No door answered."""

    code = "UNREACHABLE"


class ConnectionLost(UnreachableError):
    """The connection broke when the door may already have had the request."""


class Connections:
    def __init__(self) -> None:
        self.reached = False  # The server has answered, so if it is missing now it is likely to come back.
        self._pools: dict[tuple[str, bool], httpx.AsyncClient] = {}
        self._resources = contextlib.AsyncExitStack()

    async def aclose(self) -> None:
        self._pools = {}
        await self._resources.aclose()

    @contextlib.asynccontextmanager
    async def exchange(
        self, address: str, method: str, route: str, *, fresh: bool, **request: Any
    ) -> AsyncIterator[httpx.Response]:
        server, run = split_run(address)
        path = route if run is None else f"/runs/{run}{route}"
        try:
            async with self._pool(server, fresh).stream(method, path, **request) as response:
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, OSError) as error:
            raise UnreachableError(
                f"Cannot reach a door at {address}: {_cause(error)}. Check the target, and that the run is served."
            ) from None
        except httpx.RequestError as error:
            raise ConnectionLost(f"The connection to {address} broke before the reply: {_cause(error)}.") from None

    def _pool(self, address: str, fresh: bool) -> httpx.AsyncClient:
        """A `fresh` pool reuses no connection. A request on one that a park has closed would look like a lost reply."""
        if (address, fresh) not in self._pools:
            unix = address.startswith("unix:")
            url = httpx.URL("http://localhost" if unix else address)
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=0 if fresh else 20)
            # Loading certificates takes longer than a turn. A context with none is safe, as it trusts nobody.
            verify = url.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            path = self._resources.enter_context(system.socket_path(address.removeprefix("unix:"))) if unix else None
            try:
                # A transport of our own keeps httpx from using HTTP_PROXY, which must not see local traffic.
                direct = httpx.AsyncHTTPTransport(verify, uds=path, limits=limits) if is_loopback(url.host) else None
                pool = httpx.AsyncClient(base_url=url, verify=verify, limits=limits, transport=direct)
            except (ImportError, ValueError, httpx.InvalidURL):
                raise UsageError(
                    "httpx cannot use the proxy in HTTP_PROXY, HTTPS_PROXY or ALL_PROXY. Check them."
                ) from None
            self._resources.push_async_callback(pool.aclose)
            self._pools[address, fresh] = pool
        return self._pools[address, fresh]


def _cause(error: BaseException) -> str:
    """The system's own words, which httpx and anyio wrap in vaguer ones."""
    inner: BaseException | None = error
    while inner is not None:
        if isinstance(inner, OSError) and inner.errno and not isinstance(inner, ssl.SSLError):
            return os.strerror(inner.errno) if inner.errno > 0 else str(inner.strerror)
        inner = inner.exceptions[0] if isinstance(inner, ExceptionGroup) else inner.__cause__ or inner.__context__
    return "it timed out" if isinstance(error, httpx.TimeoutException) else str(error).rstrip(".") or "it was closed"
