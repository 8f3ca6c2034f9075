"""Forks from one host to another. The original's host makes the fork, and sends it as a tar archive."""

from __future__ import annotations

import asyncio
import contextlib
import os
import tarfile
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import Path
from typing import BinaryIO, Final

from pidd_serve.errors import ConflictError, GoneError, NotFoundError, UnavailableError
from pidd_serve.host.fleet import Fleet, forked
from pidd_serve.host.peers.link import Link
from pidd_serve.limits import CHUNK_BYTES
from pidd_serve.run import creation

_REFUSALS: Final = {kind.http_status: kind for kind in (NotFoundError, GoneError, ConflictError)}


class Forks:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._catalog, self._transit = fleet, fleet.catalog, fleet.catalog.root.transit
        with self._catalog.writing():
            if os.path.lexists(self._transit):  # A crash has left it.
                creation.remove(self._transit)

    async def pack(self, source: str) -> BinaryIO:
        """A fork of one of our runs, in a file that has no name. The caller closes it."""
        self._catalog.require(source)
        async with self._scratch() as dir:
            await self._fleet.fork(source, dir / "run")
            await asyncio.to_thread(_archive, dir / "run", dir / "tar")
            return open(dir / "tar", "rb")

    async def fetch(self, link: Link, source: str, target: Path) -> None:
        """Make the new directory `target` a fork of a peer's run, all or nothing."""
        async with self._scratch() as dir:
            async with link.open("POST", f"/peers/forks/{source}") as reply:
                if reply.status != 200:
                    message = (await link.json_of(reply)).get("message", "")
                    raise _REFUSALS.get(reply.status, UnavailableError)(message)
                with open(dir / "tar", "wb") as file:
                    async for piece in reply.pieces():
                        await asyncio.to_thread(file.write, piece)
            await asyncio.to_thread(_extract, dir / "tar", dir / "run")
            # What was extracted is an unsynced copy. A fork of it is synced, and counts as an original.
            await forked(dir / "run", target)

    @contextlib.asynccontextmanager
    async def _scratch(self) -> AsyncIterator[Path]:
        with self._catalog.writing():
            self._transit.mkdir(0o700, exist_ok=True)
            dir = Path(tempfile.mkdtemp(dir=self._transit))
            try:
                yield dir
            finally:
                await asyncio.to_thread(creation.remove, dir)


async def pieces_of(file: BinaryIO) -> AsyncGenerator[bytes]:
    while piece := await asyncio.to_thread(file.read, CHUNK_BYTES):
        yield piece


def _archive(dir: Path, to: Path) -> None:
    with tarfile.open(to, "w") as tar:
        tar.add(dir, ".")


def _extract(archive: Path, to: Path) -> None:
    with tarfile.open(archive) as tar:
        # The default of newer Pythons refuses links to absolute paths, which any virtual environment has.
        tar.extraction_filter = getattr(tarfile, "tar_filter", None)
        tar.extractall(to)
    archive.unlink()
