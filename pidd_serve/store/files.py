"""What the store knows of files in `work/`: which were attached, and which a chat token uploaded."""

from __future__ import annotations

import contextlib
import sqlite3

from pidd_serve.errors import BadRequestError
from pidd_serve.protocol.attachments import checked_path, files_of
from pidd_serve.protocol.codec import decode, quote
from pidd_serve.protocol.wire import Content


class FileReads:
    """A part of `Reads`."""

    _db: sqlite3.Connection

    def is_attached(self, path: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM files WHERE path = ? AND attached", (quote(path),)).fetchone())

    def uploads_of(self, uploader: str) -> dict[str, int]:
        """The size of each file that the chat tokens of one subject have uploaded, by its path."""
        rows = self._db.execute("SELECT path, bytes FROM files WHERE uploader = ?", (quote(uploader),))
        return {decode(path): size for path, size in rows}


class FileWrites(FileReads):
    """A part of `Tx`."""

    writes: int

    def note_attached(self, content: Content) -> None:
        for path in files_of(content):
            with contextlib.suppress(BadRequestError):  # An app's message may name a path that no client could.
                self._change(
                    "INSERT INTO files VALUES (?, NULL, NULL, 1)"
                    " ON CONFLICT (path) DO UPDATE SET attached = 1 WHERE NOT attached",
                    checked_path(path),
                )

    def note_upload(self, path: str, uploader: str, size: int) -> None:
        self._change("REPLACE INTO files VALUES (?, ?, ?, 0)", path, quote(uploader), size)

    def forget_upload(self, path: str) -> None:
        """The file is no longer the one that was uploaded. If it was attached, its path still is."""
        self._change("DELETE FROM files WHERE path = ? AND NOT attached", path)
        self._change("UPDATE files SET uploader = NULL, bytes = NULL WHERE path = ? AND uploader IS NOT NULL", path)

    def forget_replaced_upload(self, path: str) -> None:
        """Or a chat token could attach a name of its choice, and read what the root token later puts there."""
        self._change("DELETE FROM files WHERE path = ? AND uploader IS NOT NULL", path)

    def forget_file(self, path: str) -> None:
        self._change("DELETE FROM files WHERE path = ?", path)

    def _change(self, sql: str, path: str, *values: object) -> None:
        self.writes += self._db.execute(sql, (quote(path), *values)).rowcount
