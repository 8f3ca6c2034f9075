"""curl commands to paste, for start-up lines and logs."""

from __future__ import annotations

from shlex import quote
from typing import Final

from pidd_serve.options import StrPath
from pidd_serve.protocol.addresses import split_run
from pidd_serve.protocol.codec import encode
from pidd_serve.protocol.wire import Json

# A file may hold several tokens. Unlike `head`, this skips blank lines, a byte order mark and carriage returns.
_FIRST_TOKEN: Final = "LC_ALL=C grep -Eom1 '[[:graph:]]+'"


def curl_command(address: str, token_file: StrPath | None, route: str, body: Json) -> str:
    """The command reads the token from its file, so that the token itself is never shown.

    curl erases this option's value from its command line. A `-H` header would stay there, for any child to read.
    """
    address, run = split_run(address)
    path = route if run is None else f"runs/{run}/{route}"
    if address.startswith("unix:"):
        socket = address.removeprefix("unix:")
        flag = "--abstract-unix-socket" if socket.startswith("@") else "--unix-socket"
        command = f"curl {flag} {quote(socket.removeprefix('@'))} {quote(f'http://localhost/{path}')}"
    else:
        command = f"curl {quote(f'{reachable(address)}/{path}')}"
    if token_file is not None:
        command += f' --oauth2-bearer "$({_FIRST_TOKEN} {quote(str(token_file))})"'
    return f"{command} -d {quote(encode(body))}"


def reachable(address: str) -> str:
    """A door that listens on every interface is reached through loopback."""
    return address.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
