"""Posts webhooks, one try at a time."""

from __future__ import annotations

import asyncio
import email.utils
import functools
import ipaddress
import ssl
from typing import Final, TypeAlias
from urllib.parse import urlsplit

import httpx

from pidd_serve.access.secrets import Secrets, url_passwords
from pidd_serve.door.outbox.signing import read_secrets, signed_headers
from pidd_serve.errors import UsageError
from pidd_serve.limits import MAX_WEBHOOK_BYTES, WEBHOOK_TIMEOUT_S
from pidd_serve.options import Options, StrPath
from pidd_serve.protocol.codec import describe
from pidd_serve.protocol.parcels import Parcel, Receipt
from pidd_serve.util.clock import now_ms
from pidd_serve.util.tasks import Tasks, finish_within, resolve
from pidd_serve.util.version import __version__

# How long a connection is kept for the next webhook. The least patient of the common servers closes it after 2 s.
_KEEP_S: Final = 1.5

_Job: TypeAlias = tuple[Parcel, "asyncio.Future[Receipt]"]


class Poster:
    """A new connection costs more than a post, so each is kept for a while by a task of its own."""

    def __init__(self, options: Options, tasks: Tasks) -> None:
        self._options, self._tasks = options, tasks
        self._idle: list[asyncio.Future[_Job]] = []

    async def post(self, parcel: Parcel) -> Receipt:
        receipt: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        if self._idle:
            self._idle.pop().set_result((parcel, receipt))
        else:
            self._tasks.start(self._serve((parcel, receipt)))
        return await receipt

    async def _serve(self, first: _Job) -> None:
        """Post until one fails, or none is left."""
        url, secret_file = self._options.webhook, self._options.webhook_secret_file
        parcel, receipt = first
        try:
            if url is None or secret_file is None:
                raise UsageError("The run has been started without --webhook.")
            async with _client(url) as client:
                while await _post(client, url, secret_file, parcel, receipt) and (job := await self._next_job()):
                    parcel, receipt = job
        except Exception as error:  # A bad proxy setting, for one, raises none of httpx's own errors.
            resolve(receipt, Receipt("failed", _cause(error, url or "")))
        finally:
            receipt.cancel()

    async def _next_job(self) -> _Job | None:
        job: asyncio.Future[_Job] = asyncio.get_running_loop().create_future()
        self._idle.append(job)
        try:
            await finish_within(_KEEP_S, [job])
        except asyncio.CancelledError:
            if job.done():
                job.result()[1].cancel()
            raise
        finally:
            if not job.done():
                self._idle.remove(job)
        return job.result() if job.done() else None


async def post(options: Options, parcel: Parcel) -> Receipt:
    """One post, on a connection that is not kept."""
    tasks = Tasks()
    try:
        return await Poster(options, tasks).post(parcel)
    finally:
        await tasks.cancel_and_wait(WEBHOOK_TIMEOUT_S)


async def _post(
    client: httpx.AsyncClient, url: str, secret_file: StrPath, parcel: Parcel, receipt: asyncio.Future[Receipt]
) -> bool:
    """Returns whether the client is fit for another. The secret is read each time, so that it can be rotated."""
    body = parcel.body.encode()
    headers = signed_headers(read_secrets(secret_file), parcel.id, now_ms() // 1000, body)
    headers |= {"content-type": "application/json", "user-agent": f"pidd-serve/{__version__}"}
    client.cookies.clear()
    async with (
        asyncio.timeout(WEBHOOK_TIMEOUT_S) as limit,
        client.stream("POST", url, content=body, headers=headers) as reply,
    ):
        resolve(receipt, _receipt_for(reply))
        if not reply.is_success:
            return False
        # The reply's body says nothing, and may never end. It is read only to free the connection.
        limit.reschedule(asyncio.get_running_loop().time() + _KEEP_S)
        async for _ in reply.aiter_raw():
            if reply.num_bytes_downloaded > MAX_WEBHOOK_BYTES:
                return False
    return True


def _cause(error: Exception, url: str) -> str:
    if isinstance(error, UsageError):
        return error.message
    if isinstance(error, TimeoutError):
        return f"The receiver did not answer within {WEBHOOK_TIMEOUT_S:g} s."
    return f"The receiver could not be reached ({Secrets(url, *url_passwords(url)).mask(describe(error))})."


def _client(url: str) -> httpx.AsyncClient:
    verify = _trust() if urlsplit(url).scheme == "https" else False  # Plain HTTP has no certificate to check.
    return httpx.AsyncClient(verify=verify, timeout=None, follow_redirects=False, trust_env=not _is_loopback(url))


@functools.cache
def _trust() -> ssl.SSLContext:
    """Loading the certificates takes longer than a post."""
    return httpx.create_ssl_context()


def _is_loopback(url: str) -> bool:
    """A proxy would take such an address for its own."""
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _receipt_for(reply: httpx.Response) -> Receipt:
    if reply.is_success:
        return Receipt("delivered")
    hint = " Redirects are not followed, so give --webhook the final URL." if reply.is_redirect else ""
    wait_s = _seconds_until(reply.headers.get("retry-after", ""))
    return Receipt("failed", f"The receiver answered {reply.status_code}.{hint}", wait_s)


def _seconds_until(retry_after: str) -> float:
    try:
        if retry_after.isdecimal():
            return float(retry_after)
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - now_ms() / 1000
    except (ValueError, OverflowError):
        return 0
