"""curl commands to paste, for start-up lines and logs."""

from __future__ import annotations

from shlex import quote
from typing import Final

from pidd_serve.options import StrPath
from pidd_serve.protocol.addresses import split_run
from pidd_serve.protocol.codec import encode
from pidd_serve.protocol.wire import Json

# A file may hold several tokens, blank lines, a byte order mark and any kind of line end.
_HEADER_FROM: Final = "LC_ALL=C grep -Eo '[[:graph:]]+' {} | sed 's/^/Authorization: Bearer /;q'"


def curl_command(address: str, token_file: StrPath | None, route: str, body: Json) -> str:
    """The token goes from its file to curl through a pipe, since any child can read a process's command line."""
    address, run = split_run(address)
    path = route if run is None else f"runs/{run}/{route}"
    if address.startswith("unix:"):
        socket = address.removeprefix("unix:")
        flag = "--abstract-unix-socket" if socket.startswith("@") else "--unix-socket"
        command = f"curl {flag} {quote(socket.removeprefix('@'))} {quote(f'http://localhost/{path}')}"
    else:
        command = f"curl {quote(f'{reachable(address)}/{path}')}"
    if token_file is not None:
        command = f"{_HEADER_FROM.format(quote(str(token_file)))} | {command} -H @-"
    return f"{command} -d {quote(encode(body))}"


def reachable(address: str) -> str:
    """A door that listens on every interface is reached through loopback."""
    return address.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
