"""The set of hosts that `--peers` names, and which of them a run belongs to."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Sequence
from typing import Final, NamedTuple
from urllib.parse import urlsplit

from pidd_serve.errors import UsageError

_URL: Final = re.compile(
    r"https?://([\w-]{1,63}(\.[\w-]{1,63})*\.?|\[[0-9a-f:.]+\])(:\d{1,5})?(/[\w.~/-]*)?", re.A | re.I
)


def owner_of(name: str, size: int) -> int:
    """Rendezvous hashing: a host that is added takes its share from the others, and no other run moves.

    The runs on users' disks are placed by this, so it can never change.
    """
    return max(range(size), key=lambda index: hashlib.sha256(f"{index}/{name}".encode()).digest())


class PeerSet(NamedTuple):
    """Only the number of URLs decides who owns a name, so a host may change its address."""

    urls: tuple[str, ...]
    own: int  # Our index.

    def owner(self, name: str) -> int:
        return owner_of(name, len(self.urls))

    def owns(self, name: str) -> bool:
        return self.owner(name) == self.own


def checked_set(urls: Sequence[str] | None, index: int | None) -> PeerSet | None:
    """From a host's flags. None for a host that stands alone."""
    if urls is None and index is None:
        return None
    if urls is None or index is None:
        raise UsageError("--peers and --index go together: every host's URL, and this host's place among them, from 0.")
    if index >= len(urls):
        raise UsageError(f"--index counts from 0, so with {len(urls)} in --peers it must be 0 to {len(urls) - 1}.")
    return PeerSet(checked_urls(urls), index)


def checked_urls(given: Sequence[str]) -> tuple[str, ...]:
    urls = tuple(_checked_url(index, text) for index, text in enumerate(given))
    if twice := next((url for url in urls if urls.count(url) > 1), None):
        raise UsageError(f"--peers names {twice} twice. Give each host's own address, not a load balancer's.")
    return urls


def _checked_url(index: int, text: str) -> str:
    if text.startswith("unix:") and text != "unix:":
        return f"unix:{os.path.abspath(text.removeprefix('unix:'))}"
    url = f"http://{text}" if re.fullmatch(r"[^/]+:\d+", text) else text
    try:
        if _URL.fullmatch(url) and urlsplit(url).port != 0:
            return url.rstrip("/")
    except ValueError:
        pass
    # It is not quoted, since it may hold a password.
    raise UsageError(
        f"Host {index} of --peers must be a URL such as http://10.0.0.1:8700, with no user or query, or unix:PATH."
    )
