"""One try at posting a webhook."""

from __future__ import annotations

import asyncio
import email.utils
import functools
import ipaddress
import ssl
from urllib.parse import urlsplit

import httpx

from pidd_serve.access.secrets import Secrets, url_passwords
from pidd_serve.door.outbox.signing import read_secrets, signed_headers
from pidd_serve.errors import UsageError
from pidd_serve.limits import WEBHOOK_TIMEOUT_S
from pidd_serve.options import Options
from pidd_serve.protocol.codec import describe
from pidd_serve.protocol.parcels import Parcel, Receipt
from pidd_serve.util.clock import now_ms
from pidd_serve.util.version import __version__


async def post(options: Options, parcel: Parcel) -> Receipt:
    """The secret is read each time, so that it can be rotated with no restart."""
    url, body = options.webhook, parcel.body.encode()
    if url is None or options.webhook_secret_file is None:
        return Receipt("failed", "The run has been started without --webhook.")
    try:
        headers = signed_headers(read_secrets(options.webhook_secret_file), parcel.id, now_ms() // 1000, body)
        headers |= {"content-type": "application/json", "user-agent": f"pidd-serve/{__version__}"}
        async with asyncio.timeout(WEBHOOK_TIMEOUT_S), _client(url) as client:  # noqa: SIM117
            # The reply's body is not read: it says nothing, and may never end.
            async with client.stream("POST", url, content=body, headers=headers) as reply:
                return _receipt_for(reply)
    except UsageError as error:
        return Receipt("failed", error.message)
    except TimeoutError:
        return Receipt("failed", f"The receiver did not answer within {WEBHOOK_TIMEOUT_S:g} s.")
    except Exception as error:  # A bad proxy setting, for one, raises none of httpx's own errors.
        said = Secrets(url, *url_passwords(url)).mask(describe(error))
        return Receipt("failed", f"The receiver could not be reached ({said}).")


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
