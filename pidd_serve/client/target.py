"""What a client is pointed at: a URL, a Unix socket, or a run's directory."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

import httpx

from pidd_serve.access.token_files import read_token
from pidd_serve.errors import UsageError
from pidd_serve.options import StrPath
from pidd_serve.protocol.curl import reachable


class Served(NamedTuple):
    """What a directory says of its door."""

    address: str
    generation: int
    alive: bool


def parse_target(target: StrPath) -> str | Path:
    """An address (a URL or `unix:PATH`), or the directory that knows one."""
    text = os.fspath(target) if isinstance(target, os.PathLike) else str(target).strip()
    if "\0" in text:
        raise UsageError("The target holds a NUL character, which no address or path can.")
    path = Path(os.path.abspath(os.path.expanduser(text.removeprefix("unix:"))))
    if text and os.path.isdir(text if text[0] != "~" else path):
        return path
    if (text.startswith("unix:") and text != "unix:") or (os.path.exists(path) and path.is_socket()):
        return f"unix:{path}"
    if re.fullmatch(r"([\w.-]+|\[[\w:.]+\]):\d+(/.*)?", text):
        text = f"http://{text}"
    if "://" not in text:
        raise UsageError(
            f"The target {text!r} is not a directory, a URL such as http://127.0.0.1:8700, or unix:PATH. "
            "Give the directory or the address that the run is served at."
        )
    return _checked_url(text)


def _checked_url(text: str) -> str:
    # The URL is not quoted in these messages, since it may hold a secret.
    try:
        url = httpx.URL(text)
        sound = url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) <= 65535
    except (httpx.InvalidURL, ValueError):
        sound = False
    if not sound:
        raise UsageError("The target's URL must be http:// or https://, a host, and a port up to 65535 if any.")
    if url.userinfo or url.query:
        raise UsageError("The target's URL must have no user, password or query. Give a token with --token-file.")
    return reachable(str(url.copy_with(fragment=None)).rstrip("/"))


def look_up(dir: Path) -> Served:
    from pidd_serve.run.record import no_run, read_address, read_run_status

    record = read_run_status(dir)
    if record is None:
        raise no_run(dir)
    holder = record["holder"]
    address = holder["address"] if holder else read_address(dir)
    if address is None:
        raise UsageError(
            f"The run in {dir} has no address of its own. Serve it with `pidd-serve run`, "
            "or give the URL of the app that it is mounted in."
        )
    return Served(reachable(address), record["generation"], bool(holder and holder["alive"]))


def checked_token(token: str | None, token_file: StrPath | None) -> str | None:
    if token is None:
        return None if token_file is None else read_token(token_file)
    if not re.fullmatch("[!-~]*", token.strip()):
        raise UsageError("A token must be printable ASCII without spaces. Check that it was copied whole.")
    return token.strip() or None
