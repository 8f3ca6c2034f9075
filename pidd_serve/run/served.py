"""Where a directory says that it is served, and with which token. It may be a run's, a host's, or a hosted run's."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from pidd_serve.options import StrPath
from pidd_serve.protocol.addresses import run_address
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import no_run, read_address, read_run_status
from pidd_serve.run.root import Root, checked_name
from pidd_serve.run.token import find_token_file


class Served(NamedTuple):
    address: str | None  # The last one, if nothing is alive.
    token_file: Path | None
    start: int  # It changes when another instance or host takes over.
    alive: bool


def look_up(dir: StrPath) -> Served:
    if (root := Root(dir)).exists():
        return _host(root)
    if (host_root := Root.of_run(dir)) is None:
        return _lone_run(dir)
    host = _host(host_root)
    # While its host is down, somebody may serve the run by itself.
    if not host.alive and Layout(dir).store.exists() and (lone := _lone_run(dir)).alive and lone.address:
        return lone
    return host._replace(address=host.address and run_address(host.address, checked_name(Layout(dir).dir.name)))


def _host(root: Root) -> Served:
    address, start, alive = root.announced()
    return Served(address, find_token_file(root.dir), start, alive)


def _lone_run(dir: StrPath) -> Served:
    if (record := read_run_status(dir)) is None:
        raise no_run(dir)
    holder = record["holder"]
    address = holder["address"] if holder else read_address(dir)
    return Served(address, find_token_file(dir), record["generation"], bool(holder and holder["alive"]))
