"""The changes that clients make to `work/`, and what a chat token may upload and attach."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from pathlib import Path

from pidd_serve.door.context import InstanceContext
from pidd_serve.errors import BadRequestError, ForbiddenError, QuotaError
from pidd_serve.limits import MAX_ATTACHMENTS, MAX_CHAT_UPLOADED_BYTES, MAX_CHAT_UPLOADS, MIB
from pidd_serve.protocol.attachments import UPLOADS, checked_path
from pidd_serve.run import incoming, work_files
from pidd_serve.store.reads import Reads
from pidd_serve.store.tx import Tx


class Files:
    """An `uploader` is the subject of a chat token, or empty if it has none. None stands for the root token."""

    def __init__(self, context: InstanceContext) -> None:
        self._store, self._layout = context.store, context.state.layout
        self._one_at_a_time = asyncio.Lock()

    async def place(self, name: str, path: str, uploader: str | None) -> int:
        """Move a finished upload from `incoming/` into `work/`. Returns its size."""
        source, work = self._layout.incoming / name, self._layout.work
        async with self._one_at_a_time:
            with work_files.refusing(path):
                size = source.stat().st_size
            await asyncio.to_thread(incoming.check_target, work, path, replace=uploader is None)
            gone: set[str] = set()
            if uploader is not None:
                uploads = await self._store.view(lambda reads: reads.uploads_of(uploader))
                kept = await asyncio.to_thread(still_there, work, uploads)
                check_quota(kept, size)
                gone = uploads.keys() - kept.keys()

            def note(tx: Tx) -> None:
                for each in gone:
                    tx.forget_upload(each)
                if uploader is None:
                    tx.forget_replaced_upload(path)
                else:
                    tx.note_upload(path, uploader, size)

            # The record comes first. Without its file it counts for nothing, but a file without it would block a retry.
            await self._store.commit(note)
            await asyncio.to_thread(incoming.place, source, work, path, replace=uploader is None)
        return size

    async def delete(self, path: str) -> None:
        async with self._one_at_a_time:
            await self._store.commit(lambda tx: None)  # It refuses if the run is no longer ours.
            await asyncio.to_thread(work_files.delete, self._layout.work, path)
            await self._store.commit(lambda tx: tx.forget_file(path))


def still_there(work: Path, uploads: Mapping[str, int]) -> dict[str, int]:
    """An upload that the agent has removed or changed is no longer its uploader's."""
    return {path: size for path, size in uploads.items() if work_files.size_of(work, path, links=False) == size}


def check_quota(uploads: Mapping[str, int], size: int) -> None:
    if len(uploads) >= MAX_CHAT_UPLOADS or sum(uploads.values()) + size > MAX_CHAT_UPLOADED_BYTES:
        raise QuotaError(
            f"A chat token may keep {MAX_CHAT_UPLOADS} uploads in a run, of {MAX_CHAT_UPLOADED_BYTES // MIB} MiB in "
            "all. The root token can make room, with DELETE /files/PATH."
        )


def check_attachments(reads: Reads, work: Path, paths: list[str], uploader: str | None) -> None:
    """Refuse an input for the files that it attaches."""
    if len(paths) > MAX_ATTACHMENTS:
        raise BadRequestError(f"An input may attach {MAX_ATTACHMENTS} files, and this one has {len(paths):,}.")
    uploads = {} if uploader is None else reads.uploads_of(uploader)
    for path in map(checked_path, paths):
        if uploader is None:
            if work_files.size_of(work, path) is None:
                raise BadRequestError(f"{path!r} is not a file in work/. Upload it first, with PUT /files/PATH.")
        elif path not in uploads or not still_there(work, {path: uploads[path]}):
            raise ForbiddenError(
                f"A chat token may attach only its own uploads, and {path!r} is not one. "
                f"Upload it first, with PUT /files/{UPLOADS}NAME."
            )
