"""Gets one request to a door and its reply back, through parks and restarts."""

from __future__ import annotations

import asyncio
import contextlib
import os
import ssl
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, Final

import httpx

from pidd_serve import errors
from pidd_serve.client.target import Served, checked_token, look_up, parse_target
from pidd_serve.errors import PiddError, TooManyWaitersError, UnavailableError, UnknownOutcomeError, UsageError
from pidd_serve.http.guard import is_loopback
from pidd_serve.limits import PING_INTERVAL_S
from pidd_serve.options import StrPath
from pidd_serve.protocol.codec import decode, encode_value
from pidd_serve.protocol.wire import Json
from pidd_serve.run.token import find_token_file
from pidd_serve.util import system

_CONNECT_TIMEOUT_S: Final = 10.0
# A stream is pinged, and any other reply comes within the opening wait and the default submit timeout.
_SILENCE_S: Final = 4 * PING_INTERVAL_S
# A wake takes a fraction of a second, so the first tries come sooner than `Retry-After`, which is in whole seconds.
_FIRST_PAUSE_S: Final = 0.02
_LONGEST_PAUSE_S: Final = 1.0
# If a waiting request breaks after this long, we take it that it had reached an instance.
_REACHED_AFTER_S: Final = 1.0
# A request with no token is refused while the run is still opening. Its new generation shows within this time.
_OPEN_WAIT_S: Final = 3.0
_REPLY_KEYS: Final = {"run", "entries", "result"}  # Every reply of a door has one of these.
_GATEWAY_STATUSES: Final = (502, 503, 504)
_ERRORS: Final = {
    kind.code: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, PiddError) and "code" in vars(kind)
    if kind.http_status != 500 or kind is errors.HookFailedError
}


class UnreachableError(UnavailableError):
    """No door answered."""

    code = "UNREACHABLE"


class ConnectionLost(UnreachableError):
    """The connection broke when the door may already have had the request."""


class Backoff:
    """Paces the tries of one call, and gives up when they have failed for too long."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._since: float | None = None
        self._pause_s = _FIRST_PAUSE_S
        self._was_lost = False

    def reset(self) -> None:
        self._since, self._pause_s = None, _FIRST_PAUSE_S

    async def pause(self, error: UnavailableError) -> None:
        transport, now = self._transport, time.monotonic()
        self._since = self._since or now
        # A connection that breaks, and then nothing listening, is a door that died before its first reply.
        transport.reached |= self._was_lost and type(error) is UnreachableError
        self._was_lost = isinstance(error, ConnectionLost)
        left_s = self._since + (transport.retry_for if transport.reached else transport.connect_for) - now
        if left_s <= 0:
            raise error
        if transport.on_retry:
            transport.on_retry(error)
        await asyncio.sleep(min(self._pause_s, left_s))
        self._pause_s = min(self._pause_s * 2, _LONGEST_PAUSE_S)


class Transport:
    def __init__(
        self,
        target: StrPath,
        token: str | None,
        token_file: StrPath | None,
        retry_for: float,
        connect_for: float,
        on_retry: Callable[[PiddError], object] | None,
    ) -> None:
        self._target = parse_target(target)
        self._token = checked_token(token, token_file)
        self.address, self.token_file = str(self._target), token_file
        self.retry_for, self.connect_for, self.on_retry = retry_for, connect_for, on_retry
        self.reached = False  # An instance has answered, so one that is missing now is likely to come back.
        self._pools: dict[tuple[str, bool], httpx.AsyncClient] = {}
        self._resources = contextlib.AsyncExitStack()

    async def aclose(self) -> None:
        self._pools = {}
        await self._resources.aclose()

    async def call(
        self, route: str, body: Json | None = None, query: Json | None = None, *, once: bool = False
    ) -> Json:
        """A GET, or with a body a POST. With `once` it is sent again only if it surely had no effect."""
        content = None if body is None else encode_value(body, "The request").encode()
        waits, backoff = bool(body and body.get("wait")), Backoff(self)
        while True:
            sent_at = time.monotonic()
            try:
                async with self.open(route, content, query, waits=waits, fresh=once) as response:
                    reply = _json_object(await response.aread())
                if reply is None or not reply.keys() & _REPLY_KEYS:
                    raise self.not_a_door(response)
                return reply
            except UnavailableError as error:
                if isinstance(error, TooManyWaitersError):
                    raise  # The caller has a way to do without waiting.
                if isinstance(error, ConnectionLost) and once:
                    raise UnknownOutcomeError(
                        f"{error.message} GET /status shows whether {route} took effect."
                    ) from None
                if isinstance(error, ConnectionLost) and waits and time.monotonic() - sent_at > _REACHED_AFTER_S:
                    self.reached = True
                    backoff.reset()
                await backoff.pause(error)

    @contextlib.asynccontextmanager
    async def open(
        self, route: str, content: bytes | None, query: Json | None, *, waits: bool = False, fresh: bool = False
    ) -> AsyncIterator[httpx.Response]:
        """One try. It gives a 2xx response, or raises: an `UnavailableError` if another try may do better."""
        address, token = await self._locate()
        headers = {} if content is None else {"Content-Type": "application/json"}
        async with self._exchange(
            address,
            "GET" if content is None else "POST",
            route,
            fresh=fresh,
            content=content,
            params={name: value for name, value in (query or {}).items() if value is not None},
            headers={**headers, "Authorization": f"Bearer {token}"} if token else headers,
            timeout=httpx.Timeout(_SILENCE_S, connect=_CONNECT_TIMEOUT_S, read=None if waits else _SILENCE_S),
        ) as response:
            if not response.is_success:
                raise await self._refusal(response)
            self.reached = True
            yield response

    def not_a_door(self, response: httpx.Response) -> PiddError:
        return UsageError(
            f"What answers at {self.address} is not a door (HTTP {response.status_code}). Check the target's URL."
        )

    @contextlib.asynccontextmanager
    async def _exchange(
        self, address: str, method: str, route: str, *, fresh: bool, **request: Any
    ) -> AsyncIterator[httpx.Response]:
        try:
            async with self._pool(address, fresh).stream(method, route, **request) as response:
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, OSError) as error:
            raise UnreachableError(
                f"Cannot reach a door at {address}: {_cause(error)}. Check the target, and that the run is served."
            ) from None
        except httpx.RequestError as error:
            raise ConnectionLost(f"The connection to {address} broke before the reply: {_cause(error)}.") from None

    async def _refusal(self, response: httpx.Response) -> PiddError:
        body = _json_object(await response.aread()) or {}
        code, message = body.get("error"), body.get("message")
        if not (isinstance(code, str) and isinstance(message, str)):
            if response.status_code not in _GATEWAY_STATUSES:
                return self.not_a_door(response)
            return ConnectionLost(f"The proxy at {self.address} has no reply from the door ({response.status_code}).")
        self.reached = self.reached or code != UnavailableError.code
        return error_of(body)

    async def _locate(self) -> tuple[str, str | None]:
        """The address and the token. A directory is read each time, since a restart may have changed them."""
        dir = self._target
        if not isinstance(dir, Path):
            return dir, self._token
        served = await asyncio.to_thread(look_up, dir)
        self.address = served.address
        self.reached |= served.alive
        if not served.alive:
            await self._wake(dir, served)
        if self._token:
            return self.address, self._token
        self.token_file = find_token_file(dir)
        return self.address, checked_token(None, self.token_file)

    async def _wake(self, dir: Path, before: Served) -> None:
        """Have the host start the run. Another run may have the address by now, and must get no input or token."""
        try:
            async with self._exchange(before.address, "GET", "/status", fresh=True, timeout=_SILENCE_S) as response:
                if response.status_code == UnavailableError.http_status:
                    raise await self._refusal(response)
        except ConnectionLost as error:
            raise UnreachableError(error.message) from None
        deadline = time.monotonic() + (0 if response.is_success else _OPEN_WAIT_S)
        while (served := await asyncio.to_thread(look_up, dir)).generation == before.generation:
            if time.monotonic() >= deadline:
                raise UnreachableError(
                    f"The run in {dir} is not served: something else answers at its last address, {before.address}. "
                    "Start it with `pidd-serve run`."
                )
            await asyncio.sleep(_FIRST_PAUSE_S)
        self.address = served.address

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


def error_of(body: Json) -> PiddError:
    """The typed error that the door turned into this reply."""
    error = _ERRORS.get(body["error"], PiddError)(body["message"], status=body.get("status"))
    error.code = body["error"]
    return error


def _json_object(data: bytes) -> Json | None:
    try:
        value = decode(data)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _cause(error: BaseException) -> str:
    """The system's own words, which httpx and anyio wrap in vaguer ones."""
    inner: BaseException | None = error
    while inner is not None:
        if isinstance(inner, OSError) and inner.errno and not isinstance(inner, ssl.SSLError):
            return os.strerror(inner.errno) if inner.errno > 0 else str(inner.strerror)
        inner = inner.exceptions[0] if isinstance(inner, ExceptionGroup) else inner.__cause__ or inner.__context__
    return "it timed out" if isinstance(error, httpx.TimeoutException) else str(error).rstrip(".") or "it was closed"
