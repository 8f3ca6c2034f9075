"""`/files/PATH`. A host's front moves the bytes itself, so a transfer holds no process and outlasts a deploy."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import stat
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, Final, NamedTuple, TypeVar
from urllib.parse import quote

from pidd_serve.access.grants import Grant
from pidd_serve.door.files import check_quota, still_there
from pidd_serve.errors import BadRequestError, ConflictError, ForbiddenError, TooLargeError
from pidd_serve.http.call import FRONTED, Call, Headers, size_text
from pidd_serve.http.door_call import DoorCall
from pidd_serve.limits import CHUNK_BYTES, MAX_CHAT_FILE_BYTES, MAX_PAGE_FILES
from pidd_serve.protocol.attachments import UPLOADS, checked_path
from pidd_serve.protocol.wire import Json
from pidd_serve.run import incoming, work_files
from pidd_serve.run.layout import Layout
from pidd_serve.store.reads import Reads

T = TypeVar("T")

# The sync of a large file takes seconds. In the event loop's own few threads, it would hold up the front's other reads.
_THREADS: Final = ThreadPoolExecutor(16, "pidd-files")
# Whatever the file holds, a browser saves it, and runs nothing of it.
_DOWNLOAD_HEADERS: Final = [
    (b"content-type", b"application/octet-stream"),
    (b"x-content-type-options", b"nosniff"),
    (b"content-security-policy", b"default-src 'none'; sandbox"),
    (b"cache-control", b"no-store"),
]
# Control characters, and what the server puts in place of bytes that are not UTF-8.
_unfit_for_a_name: Final = re.compile("[\x00-\x1f\x7f\ufffd]").search


class RunFiles(NamedTuple):
    """A run that exists, with or without an instance."""

    id: str
    layout: Layout
    read: Callable[[Callable[[Reads], Any]], Awaitable[Any]]


async def get(call: DoorCall) -> None:
    await download(call, _files_of(call))


async def put(call: DoorCall) -> None:
    if call.scope.get(FRONTED):  # The front has received the file, and the body is its name in `incoming/`.
        return await _place(call, (await call.body()).decode(), checked_path(call.parameter))
    upload = Upload(call, call.instance.options.max_upload)
    async with upload.received(_files_of(call)) as name:
        await _place(call, name, upload.path)


async def delete(call: DoorCall) -> None:
    if not (path := checked_path(call.parameter)):
        raise BadRequestError("Name a file: DELETE /files/PATH. work/ itself cannot be deleted.")
    await call.instance.files.delete(path)
    await call.reply({"run": call.instance.context.run.id, "path": path, "result": "deleted"})


async def _place(call: DoorCall, name: str, path: str) -> None:
    size = await call.instance.files.place(name, path, _uploader(call.grant))
    await call.reply({"run": call.instance.context.run.id, "path": path, "bytes": size})


def _files_of(call: DoorCall) -> RunFiles:
    context = call.instance.context
    return RunFiles(context.run.id, context.state.layout, call.instance.view)


def _on_disk(work: Callable[..., T], *args: object) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(_THREADS, work, *args)


def _uploader(grant: Grant) -> str | None:
    return None if grant.root else grant.subject or ""


async def download(call: Call, run: RunFiles) -> None:
    path, sees_all = checked_path(call.parameter), call.grant.has("read")
    after, limit = call.query("after") or "", call.number("limit")
    if limit == 0:
        raise BadRequestError("limit must be 1 or more.")
    if not (sees_all or await run.read(lambda reads: reads.is_attached(path))):
        call.grant.require(["read"], "list files, or get one that no message attaches")

    def look() -> Json | BinaryIO:
        # What was attached is a file. A link that has taken its place must show a chat token no other.
        with work_files.found(run.layout.work, path, links=sees_all) as entry:
            if sees_all and stat.S_ISDIR(entry.status().st_mode):
                return work_files.listing(entry, after, min(limit or MAX_PAGE_FILES, MAX_PAGE_FILES))
            return open(work_files.open_regular(entry), "rb")

    found = await _on_disk(look)
    if isinstance(found, dict):
        return await call.reply({"run": run.id, "path": path, **found})
    with found:
        size = os.fstat(found.fileno()).st_size
        if size > CHUNK_BYTES:
            call.count_as_waiter()
        await call.stream(_headers(path, size), _chunks(found, size, call.grant))


def _headers(path: str, size: int) -> Headers:
    name = path.rpartition("/")[2]
    plain = re.sub(r"[^A-Za-z0-9 ._-]", "_", name)
    disposition = f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"
    return [*_DOWNLOAD_HEADERS, (b"content-length", b"%d" % size), (b"content-disposition", disposition.encode())]


async def _chunks(file: BinaryIO, left: int, grant: Grant) -> AsyncGenerator[bytes]:
    """An error here drops the connection, so the client sees that it has less than was promised."""
    while left:
        grant.require_unexpired()
        if not (chunk := await _on_disk(file.read, min(left, CHUNK_BYTES))):
            raise ConflictError("The file shrank while it was being sent.")
        left -= len(chunk)
        yield chunk


class Upload:
    """One `PUT`. Making it refuses what can be refused without a look at the run."""

    def __init__(self, call: Call, max_bytes: int) -> None:
        self._call, self._max_bytes, self._uploader = call, max_bytes, _uploader(call.grant)
        self.path = checked_path(call.parameter)
        if self._uploader is not None and not self.path.startswith(UPLOADS):
            raise ForbiddenError(f"A chat token may upload only under {UPLOADS}: PUT /files/{UPLOADS}NAME.")
        if not self.path or call.parameter.endswith("/") or _unfit_for_a_name(self.path):
            raise BadRequestError(
                f"{call.parameter[:200]!r} cannot name a file. Use UTF-8, with no control character or final slash."
            )
        if b"content-range" in call.headers:
            raise BadRequestError("A file is stored whole. Send all of it, without Content-Range.")
        is_form = call.headers.get(b"content-type", b"").lower().startswith(b"multipart/form-data")
        if is_form or call.headers.get(b"content-encoding", b"identity").lower() != b"identity":
            raise BadRequestError(
                "The body is stored as it comes, so a form or a Content-Encoding would spoil the file. "
                "Send its bytes alone, as `curl -T FILE` does."
            )
        self._check_size(call.declared_length(), {})

    @contextlib.asynccontextmanager
    async def received(self, run: RunFiles) -> AsyncIterator[str]:
        """Read the body into `incoming/`, and give its name there."""
        call, uploader, work = self._call, self._uploader, run.layout.work
        uploads: dict[str, int] = {}
        if uploader is not None:
            call.count_as_chat_upload((run.id, uploader))
            uploads = await _on_disk(still_there, work, await run.read(lambda r: r.uploads_of(uploader)))
        await _on_disk(lambda: incoming.check_target(work, self.path, replace=uploader is None))
        self._check_size(call.declared_length(), uploads)
        with work_files.refusing(self.path):
            file = await _on_disk(incoming.Incoming, run.layout, call.declared_length())
        try:
            with work_files.refusing(self.path):
                await self._receive(file, uploads)
            yield file.path.name
        finally:
            await asyncio.shield(_on_disk(file.discard))  # Freeing gigabytes takes a while.

    async def _receive(self, file: incoming.Incoming, uploads: dict[str, int]) -> None:
        size, unwritten = 0, bytearray()
        async with contextlib.aclosing(self._call.pieces()) as pieces:
            async for piece in pieces:
                self._call.grant.require_unexpired()
                size += len(piece)
                self._check_size(size, uploads)
                unwritten += piece
                if len(unwritten) >= CHUNK_BYTES:
                    await _on_disk(file.write, unwritten)
                    unwritten = bytearray()
        await _on_disk(file.write, unwritten)
        await _on_disk(file.finish)

    def _check_size(self, size: int, uploads: dict[str, int]) -> None:
        if size > self._max_bytes:
            raise TooLargeError(
                f"The file is over the limit of {size_text(self._max_bytes)}. Send less, or raise --max-upload."
            )
        if self._uploader is not None:
            if size > MAX_CHAT_FILE_BYTES:
                raise TooLargeError(f"The file is over a chat token's limit of {size_text(MAX_CHAT_FILE_BYTES)}.")
            check_quota(uploads, size)
