"""Gets one request to a door or a host, and its reply back, through parks and restarts."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Final

import httpx

from pidd_serve import errors
from pidd_serve.client.connections import ConnectionLost, Connections, UnreachableError
from pidd_serve.client.target import checked_token, parse_target
from pidd_serve.errors import PiddError, TooManyWaitersError, UnavailableError, UnknownOutcomeError, UsageError
from pidd_serve.limits import PING_INTERVAL_S
from pidd_serve.options import StrPath
from pidd_serve.protocol.addresses import run_address
from pidd_serve.protocol.codec import decode, encode_value
from pidd_serve.protocol.curl import reachable
from pidd_serve.protocol.wire import Json
from pidd_serve.run.root import Root
from pidd_serve.run.served import Served, look_up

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
_REPLY_KEYS: Final = {
    "run",
    "entries",
    "result",
    "runs",
    "asks",
    "held",
    "live",
    "openapi",
    "peers",
}  # Each of our replies has one,
_HEALTHY: Final = {"status": "ok"}  # or is this.
_GATEWAY_STATUSES: Final = (502, 503, 504)
_ERRORS: Final = {
    kind.code: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, PiddError) and "code" in vars(kind)
    if kind.http_status != 500 or kind is errors.HookFailedError
}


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
        connections = transport.connections
        connections.reached |= self._was_lost and type(error) is UnreachableError
        self._was_lost = isinstance(error, ConnectionLost)
        left_s = self._since + (transport.retry_for if connections.reached else transport.connect_for) - now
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
        self.token = checked_token(token, token_file)
        self.address, self.token_file = str(self._target), token_file
        self.retry_for, self.connect_for, self.on_retry = retry_for, connect_for, on_retry
        self.connections = Connections()
        self.run: str | None = None  # If the target is a host, and this transport is for one of its runs.

    def for_run(self, name: str, token: str | None) -> Transport:
        """A transport for a run under this host, on the same connections."""
        transport = copy.copy(self)
        transport.run, transport.address = name, run_address(self.address, name)
        if token is not None:
            # An empty token must not fall back on the host's, which may do more.
            transport.token, transport.token_file = checked_token(token, None) or "", None
        return transport

    async def aclose(self) -> None:
        if self.run is None:
            await self.connections.aclose()

    async def call(
        self,
        route: str,
        body: Json | None = None,
        query: Json | None = None,
        *,
        method: str | None = None,
        once: bool = False,
        waits: bool = False,
        retry: bool = True,
    ) -> Json:
        """A GET, or with a body a POST. With `once` it is sent again only if it surely had no effect.

        With `waits`, the reply may take any time.
        """
        content = None if body is None else encode_value(body, "The request").encode()
        backoff = Backoff(self)
        while True:
            sent_at = time.monotonic()
            try:
                async with self.open(route, content, query, method=method, waits=waits, fresh=once) as response:
                    return await self.reply_of(response)
            except UnavailableError as error:
                if not retry or isinstance(error, TooManyWaitersError):  # A caller has a way to do without waiting.
                    raise
                if isinstance(error, ConnectionLost) and once:
                    witness = "The host's log" if route == "/deploy" else "GET /status"
                    raise UnknownOutcomeError(f"{error.message} {witness} shows whether {route} took effect.") from None
                if isinstance(error, ConnectionLost) and waits and time.monotonic() - sent_at > _REACHED_AFTER_S:
                    self.connections.reached = True
                    backoff.reset()
                await backoff.pause(error)

    async def reply_of(self, response: httpx.Response) -> Json:
        reply = _json_object(await response.aread())
        if reply is None or not (reply.keys() & _REPLY_KEYS or reply == _HEALTHY):
            raise self.not_a_door(response)
        return reply

    async def text(self, route: str) -> str:
        """A GET whose reply is not JSON."""
        backoff = Backoff(self)
        while True:
            try:
                async with self.open(route, None, None) as response:
                    return (await response.aread()).decode()
            except UnavailableError as error:
                await backoff.pause(error)

    @contextlib.asynccontextmanager
    async def open(
        self,
        route: str,
        content: bytes | AsyncIterator[bytes] | None,
        query: Json | None,
        *,
        method: str | None = None,
        waits: bool = False,
        fresh: bool = False,
        length: int | None = None,
    ) -> AsyncIterator[httpx.Response]:
        """One try. It gives a 2xx response, or raises: an `UnavailableError` if another try may do better.

        The content is JSON, or else a file's pieces, which have this `length` together.
        """
        address, token = await self._locate()
        headers = {} if content is None else {"Content-Type": "application/json"}
        if length is not None:
            headers = {"Content-Type": "application/octet-stream", "Content-Length": str(length)}
        async with self.connections.exchange(
            address,
            method or ("GET" if content is None else "POST"),
            route,
            fresh=fresh,
            content=content,
            params={name: value for name, value in (query or {}).items() if value is not None},
            headers={**headers, "Authorization": f"Bearer {token}"} if token else headers,
            timeout=httpx.Timeout(_SILENCE_S, connect=_CONNECT_TIMEOUT_S, read=None if waits else _SILENCE_S),
        ) as response:
            if not response.is_success:
                raise await self._refusal(response)
            self.connections.reached = True
            yield response

    def not_a_door(self, response: httpx.Response) -> PiddError:
        return UsageError(
            f"What answers at {self.address} is not a door (HTTP {response.status_code}). Check the target's URL."
        )

    async def _refusal(self, response: httpx.Response) -> PiddError:
        body = _json_object(await response.aread()) or {}
        code, message = body.get("error"), body.get("message")
        if not (isinstance(code, str) and isinstance(message, str)):
            if response.status_code not in _GATEWAY_STATUSES:
                return self.not_a_door(response)
            return ConnectionLost(f"The proxy at {self.address} has no reply from the door ({response.status_code}).")
        self.connections.reached |= code != UnavailableError.code
        return error_of(body)

    async def _locate(self) -> tuple[str, str | None]:
        """The address and the token. A directory is read each time, since a restart may have changed them."""
        dir = self._target
        if not isinstance(dir, Path):
            return self.address, self.token
        served = await asyncio.to_thread(look_up, dir)
        self.address = self._address_of(dir, served)
        self.connections.reached |= served.alive
        if not served.alive:
            served = await self._wake(dir, served)
            self.address = self._address_of(dir, served)
        if self.token is not None:
            return self.address, self.token
        self.token_file = served.token_file
        return self.address, checked_token(None, self.token_file)

    def _address_of(self, dir: Path, served: Served) -> str:
        if served.address is None and _is_hosted(dir):
            raise UnreachableError(f"No host has served {dir} yet. Start one with `pidd-serve host`.")
        if served.address is None:
            raise UsageError(
                f"The run in {dir} has no address of its own. Serve it with `pidd-serve run`, "
                "or give the URL of the app that it is mounted in."
            )
        return reachable(served.address if self.run is None else run_address(served.address, self.run))

    async def _wake(self, dir: Path, before: Served) -> Served:
        """Have the socket's holder start our server. Another may have the address by now, and must get no token."""
        probe = self.connections.exchange(self.address, "GET", "/status", fresh=True, timeout=_SILENCE_S)
        try:
            async with probe as response:
                if response.status_code == UnavailableError.http_status:
                    raise await self._refusal(response)
        except ConnectionLost as error:
            raise UnreachableError(error.message) from None
        deadline = time.monotonic() + (0 if response.is_success else _OPEN_WAIT_S)
        while (served := await asyncio.to_thread(look_up, dir)).start == before.start and not served.alive:
            if time.monotonic() >= deadline:
                raise UnreachableError(
                    f"The run in {dir} is not served: something else answers at its last address, {self.address}. "
                    f"Start it with `pidd-serve {'host' if _is_hosted(dir) else 'run'}`."
                )
            await asyncio.sleep(_FIRST_PAUSE_S)
        return served


def _is_hosted(dir: Path) -> bool:
    return Root(dir).exists() or Root.of_run(dir) is not None


def error_of(body: Json) -> PiddError:
    """The typed error that the door turned into this reply."""
    error = _ERRORS.get(body["error"], PiddError)(body["message"], status=body.get("status"))
    error.code = body["error"]
    if isinstance(error, errors.DeployFailedError):
        error.held = body.get("held", [])
    return error


def _json_object(data: bytes) -> Json | None:
    try:
        value = decode(data)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
