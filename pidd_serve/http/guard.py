"""Who may use the door: its tokens, and the checks that keep web pages away from a local one."""

from __future__ import annotations

import ipaddress
from collections.abc import Sequence
from typing import Final
from urllib.parse import urlsplit

from pidd_serve.access.tokens import Verifier
from pidd_serve.errors import ForbiddenError, UsageError

_DEFAULT_PORTS: Final = {"http": 80, "https": 443}


class Guard:
    def __init__(self, tokens: tuple[str, ...], allow_origin: Sequence[str]) -> None:
        self.tokens = tokens
        self.verify = Verifier(tokens).verify
        self._origins = {_checked_origin(origin, tokens) for origin in allow_origin}
        self._hosts = {urlsplit(origin).hostname for origin in self._origins}
        self._passed: tuple[object, object] = (None, None)  # The last server and Host found to be in order.

    def check_site(self, server: tuple[str, int | None] | None, host: bytes | None, origin: bytes | None) -> bool:
        """Refuse another site's page. Returns whether the reply needs CORS headers."""
        if not self.tokens and (server, host) != self._passed:
            # With DNS rebinding a page reaches loopback under its own name, and is then "same origin".
            name = _hostname(host)
            if (
                host
                and server
                and server[1]
                and is_loopback(server[0])
                and not (is_loopback(name) or name in self._hosts)
            ):
                raise ForbiddenError(
                    f"This door has no token, so it answers only to a loopback Host, not {_shown(host)}. "
                    "Start it with --token-file, or name the site with --allow-origin."
                )
            self._passed = server, host
        if origin is None:
            return False
        given = _normal_origin(origin.decode("latin-1"))
        if given in self._origins or "*" in self._origins:
            return True
        # The scheme is not compared, since a proxy in front may have taken TLS off.
        if given and host and given == _normal_origin(f"{given.partition(':')[0]}://{host.decode('latin-1')}"):
            return False
        raise ForbiddenError(f"The origin {_shown(origin)} may not use this door. Allow it with --allow-origin.")


def is_loopback(host: str | None) -> bool:
    try:
        address = ipaddress.ip_address(host or "")
    except ValueError:
        return (host or "").lower().removesuffix(".").rpartition(".")[2] == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _checked_origin(origin: str, tokens: tuple[str, ...]) -> str:
    if origin == "*" and not tokens:
        raise UsageError(
            "--allow-origin '*' would let any web page drive this door. Add --token-file, or name origins."
        )
    normal = origin if origin == "*" else _normal_origin(origin.strip())
    if normal is None:
        raise UsageError(f"--allow-origin needs a scheme and a host, such as https://app.example.com, not {origin!r}.")
    return normal


def _normal_origin(origin: str) -> str | None:
    try:
        parts = urlsplit(origin.lower())
        port = parts.port
    except ValueError:
        return None
    if not parts.scheme or not parts.hostname or "@" in parts.netloc:
        return None
    netloc = parts.netloc.rpartition(":")[0] if port and port == _DEFAULT_PORTS.get(parts.scheme) else parts.netloc
    return f"{parts.scheme}://{netloc}"


def _hostname(host: bytes | None) -> str | None:
    origin = _normal_origin(f"http://{(host or b'').decode('latin-1')}")
    return origin and urlsplit(origin).hostname


def _shown(header: bytes) -> str:
    return ascii(header[:200].decode("latin-1"))
