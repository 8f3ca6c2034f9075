"""Paths in `work/` as clients spell them, and the content block that attaches one to a message."""

from __future__ import annotations

from typing import Final

from pidd_serve.errors import BadRequestError
from pidd_serve.limits import MAX_PATH_BYTES, MAX_PATH_DEPTH
from pidd_serve.protocol.wire import Content, Json

UPLOADS: Final = "uploads/"  # Where a chat token may put files.


def checked_path(given: str) -> str:
    """The one spelling of a path: no `.`, and no slash at either end. `work/` itself is the empty path."""
    parts = [part for part in given.split("/") if part not in ("", ".")]
    if given.startswith("/") or ".." in parts:
        raise BadRequestError(f"{given[:200]!r} must be a path relative to work/, without '..'.")
    try:
        size = len(given.encode())
    except UnicodeEncodeError:
        size = None
    if size is None or "\0" in given:
        raise BadRequestError(f"{given[:200]!r} cannot be a file's name. Use UTF-8, without NUL.")
    if size > MAX_PATH_BYTES or len(parts) > MAX_PATH_DEPTH:
        raise BadRequestError(f"The path is over the limit of {MAX_PATH_BYTES:,} bytes, or of {MAX_PATH_DEPTH} levels.")
    return "/".join(parts)


def file_block(path: str) -> Json:
    return {"type": "file", "path": path}


def files_of(content: Content) -> list[str]:
    """The paths that a message or an input attaches."""
    return [] if isinstance(content, str) else [block["path"] for block in content if block["type"] == "file"]
