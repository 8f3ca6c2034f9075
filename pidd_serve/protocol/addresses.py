"""The address of a run under a host: `URL/runs/NAME`, or `unix:PATH:/runs/NAME` as nginx writes it."""

from __future__ import annotations

import re


def run_address(host: str, name: str) -> str:
    return f"{host}{':' if host.startswith('unix:') else ''}/runs/{name}"


def split_run(address: str) -> tuple[str, str | None]:
    """The host's address and the run's name, or the whole address and None if it does not have that form."""
    found = re.fullmatch(r"(unix:.+(?=:/runs/)|https?://.+):?/runs/([^/]+)", address)
    return (found[1], found[2]) if found else (address, None)
