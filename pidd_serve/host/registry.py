"""Tells a host that a run was put into its directory, or taken out, by a command that is not the host."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Mapping
from typing import BinaryIO

from pidd_serve.errors import HeldError, NotFoundError, PiddError, UnavailableError
from pidd_serve.host.names import NameLog
from pidd_serve.host.peers.membership import read_membership
from pidd_serve.limits import OPENING_WAIT_S
from pidd_serve.run.root import Root, checked_name
from pidd_serve.util.tasks import poll_until


def check_can_tell(root: Root, name: str) -> None:
    """Call it before anything is changed."""
    membership = read_membership(root)
    # A live host would pass what we say on to the name's owner, and that is where the run may be by then.
    if not (membership is None or membership.peers.owns(name)) and root.announced().alive:
        raise HeldError(f"{root.dir} has a host, and the run {name!r} belongs to a peer of it. Stop that host first.")
    checked_name(name)


def tell(root: Root, gone: Mapping[str, bool]) -> None:
    """A run that has come is read at once, or at the host's next start, so that its deadlines are kept.

    One that has gone counts as deleted, so that a late retry cannot make a second run of its name.
    """
    try:
        asyncio.run(_tell(root, gone))
    except PiddError as error:
        raise UnavailableError(
            f"The files are in place, but the host of {root.dir} could not be told: {error.message} "
            "Repeat this command when it is up, or stopped."
        ) from None


async def _tell(root: Root, gone: Mapping[str, bool]) -> None:
    claim: BinaryIO | None = None

    def is_ours_or_served() -> bool:
        nonlocal claim
        with contextlib.suppress(HeldError):
            claim = root.claim()
        return claim is not None or root.announced().alive

    if not await poll_until(is_ours_or_served, OPENING_WAIT_S):
        raise HeldError("It is starting or stopping.")
    if claim is None:
        return await _ask(root, gone)
    with claim, contextlib.closing(NameLog(root.names)) as log:
        log.read(0)  # It drops a line that a crash has cut short.
        await log.add(gone)


async def _ask(root: Root, gone: Mapping[str, bool]) -> None:
    from pidd_serve.client import HostClient

    async with HostClient(root.dir, retry_for=OPENING_WAIT_S) as host:
        for name, has_gone in gone.items():
            check_can_tell(root, name)
            if not has_gone:
                await host.create(name)
            elif not root.run(name).store.exists():
                with contextlib.suppress(NotFoundError):
                    await host.delete(name)
