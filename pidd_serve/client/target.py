"""What a client is pointed at: a URL, a Unix socket, or the directory of a run or a host."""

from __future__ import annotations

import os
import re
from pathlib import Path

import httpx

from pidd_serve.access.token_files import read_token
from pidd_serve.errors import UsageError
from pidd_serve.options import StrPath
from pidd_serve.protocol.addresses import run_address
from pidd_serve.protocol.curl import reachable
from pidd_serve.run.root import Root


def parse_target(target: StrPath) -> str | Path:
    """An address (a URL or `unix:PATH`), or the directory that knows one."""
    text = os.fspath(target) if isinstance(target, os.PathLike) else str(target).strip()
    if "\0" in text:
        raise UsageError("The target holds a NUL character, which no address or path can.")
    path = Path(os.path.abspath(os.path.expanduser(text.removeprefix("unix:"))))
    if text and os.path.isdir(text if text[0] != "~" else path):
        return path
    if not text.startswith("unix:") and "://" not in text and Root.of_run(path):
        return path  # A submit will create it.
    if path.parent.name == "runs" and os.path.exists(socket := path.parent.parent) and socket.is_socket():
        return run_address(f"unix:{socket}", path.name)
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


def checked_token(token: str | None, token_file: StrPath | None) -> str | None:
    if token is None:
        return None if token_file is None else read_token(token_file)
    if not re.fullmatch("[!-~]*", token.strip()):
        raise UsageError("A token must be printable ASCII without spaces. Check that it was copied whole.")
    return token.strip() or None
