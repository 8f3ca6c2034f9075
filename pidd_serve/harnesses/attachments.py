"""What an agent is given for an attached file: its path, and if it is an image that models take, the image too."""

from __future__ import annotations

import base64
import contextlib
import json
import re
from pathlib import Path
from typing import Final

from pidd_serve.errors import PiddError
from pidd_serve.limits import MAX_IMAGE_BYTES, MAX_SHOWN_IMAGE_BYTES
from pidd_serve.protocol.attachments import checked_path, files_of
from pidd_serve.protocol.wire import Content, Json, blocks_of
from pidd_serve.run import work_files

IMAGE_SIGNATURES: Final = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
_SIGNATURE_BYTES: Final = 16


def image_type(data: bytes) -> str | None:
    return next((type_ for type_, signature in IMAGE_SIGNATURES.items() if re.match(signature, data)), None)


def file_note(path: str) -> str:
    """The path is quoted, so that no name can pass for more of the message."""
    return f"Attached file, in the working directory: {json.dumps(path, ensure_ascii=False)}"


def image_at(work: Path, path: str) -> Json | None:
    """An image block, if the file is an image of a size that every provider takes. It may block."""
    with (
        contextlib.suppress(PiddError),
        work_files.found(work, checked_path(path)) as entry,
        open(work_files.open_regular(entry), "rb") as file,
    ):
        type_ = image_type(head := file.read(_SIGNATURE_BYTES))
        if type_ and len(data := head + file.read(MAX_IMAGE_BYTES)) <= MAX_IMAGE_BYTES:
            return {"type": "image", "data": base64.b64encode(data).decode(), "mimeType": type_}
    return None


def with_files_shown(work: Path, content: Content) -> Content:
    """The content with text and image blocks in place of each file block. It may block."""
    if not files_of(content):
        return content
    shown: list[Json] = []
    room = MAX_SHOWN_IMAGE_BYTES
    for block in blocks_of(content):
        if block["type"] != "file":
            shown.append(block)
            continue
        shown.append({"type": "text", "text": file_note(block["path"])})
        if room > 0 and (image := image_at(work, block["path"])):
            shown.append(image)
            room -= len(image["data"])
    return shown
