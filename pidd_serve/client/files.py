"""The `/files` routes, as methods of `DoorClient`."""

from __future__ import annotations

import asyncio
import contextlib
import io
import os
import stat
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from pidd_serve.client.base import Client
from pidd_serve.client.connections import ConnectionLost
from pidd_serve.client.transport import Backoff
from pidd_serve.errors import ConflictError, UnavailableError, UnknownOutcomeError, UsageError
from pidd_serve.limits import CHUNK_BYTES
from pidd_serve.options import StrPath
from pidd_serve.protocol.attachments import checked_path
from pidd_serve.protocol.wire import Json


class FileMethods(Client):
    """A `path` is relative to the run's `work/`."""

    async def upload(self, path: str, source: bytes | StrPath) -> Json:
        """Store bytes, or a local file.

        A file is read a piece at a time.
        """
        route, backoff, was_lost = _route(path), Backoff(self._transport), False
        with _opened(source) as file:
            size = file.seek(0, os.SEEK_END)
            while True:
                try:
                    async with self._transport.open(
                        route, _pieces(file, size), None, method="PUT", waits=True, length=size
                    ) as response:
                        return await self._transport.reply_of(response)
                except ConflictError as error:
                    if was_lost:
                        raise UnknownOutcomeError(
                            f"{error.message} A try whose reply was lost may have made it."
                        ) from None
                    raise
                except UnavailableError as error:
                    was_lost |= isinstance(error, ConnectionLost)
                    await backoff.pause(error)

    async def download(self, path: str, to: StrPath) -> None:
        """Save a file to the local path `to`.

        It comes a piece at a time, and `to` is replaced only once all of it has come.
        """
        draft = Path(to).with_name(f".download-{os.urandom(6).hex()}")
        try:
            with draft.open("xb") as file:
                await self._fetch(path, file)
            draft.replace(to)
        finally:
            draft.unlink(missing_ok=True)

    async def read_file(self, path: str) -> bytes:
        """A file's bytes."""
        await self._fetch(path, memory := io.BytesIO())
        return memory.getvalue()

    async def list_files(self, path: str = "") -> list[Json]:
        """A whole directory.

        It is sorted by name. Each item has `name`, `type`, `bytes` and `modifiedAt`.
        """
        files: list[Json] = []
        after = None
        while True:
            page = await self._listing(path, after)
            files += page["files"]
            if (after := page["next"]) is None:
                return files

    async def delete_file(self, path: str) -> Json:
        """Remove a file, a link or an empty directory."""
        # Sent twice, it could remove a file that was made in between.
        return await self._transport.call(_route(path), method="DELETE", once=True)

    async def _listing(self, path: str, after: str | None) -> Json:
        backoff = Backoff(self._transport)
        while True:
            try:
                async with self._transport.open(_route(path), None, {"after": after}) as response:
                    if "content-disposition" in response.headers:
                        raise UsageError(f"{path!r} is a file. Use read_file or download.")
                    return await self._transport.reply_of(response)
            except UnavailableError as error:
                await backoff.pause(error)

    async def _fetch(self, path: str, file: BinaryIO) -> None:
        backoff = Backoff(self._transport)
        while True:
            try:
                async with self._transport.open(_route(path), None, None) as response:
                    if "content-disposition" not in response.headers:
                        await self._transport.reply_of(response)
                        raise UsageError(f"{path!r} is a directory. Use list_files.")
                    async for piece in response.aiter_bytes(CHUNK_BYTES):
                        await asyncio.to_thread(file.write, piece)
                    return
            except UnavailableError as error:
                file.seek(0)
                file.truncate()
                await backoff.pause(error)


def _route(path: str) -> str:
    # The door checks it too, but httpx would first fold "a/../../status" into another route.
    return f"/files/{quote(checked_path(path))}"


@contextlib.contextmanager
def _opened(source: bytes | StrPath) -> Iterator[BinaryIO]:
    if isinstance(source, bytes | bytearray):
        yield io.BytesIO(source)
        return
    with contextlib.ExitStack() as opened:
        try:
            if not stat.S_ISREG(os.stat(source).st_mode):
                raise UsageError(f"{source} is not a regular file. Save what it holds in one, such as a tar.")
            file = opened.enter_context(open(source, "rb"))
        except OSError as error:
            raise UsageError(f"Cannot read the file {os.fspath(source)[:200]!r}: {error.strerror}.") from None
        yield file


async def _pieces(file: BinaryIO, left: int) -> AsyncIterator[bytes]:
    file.seek(0)
    while left:
        if not (piece := await asyncio.to_thread(file.read, min(left, CHUNK_BYTES))):
            raise UsageError("The file shrank while it was being sent. Send it again when it is complete.")
        left -= len(piece)
        yield piece
