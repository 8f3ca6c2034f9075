"""Images, in the formats that every provider takes."""

from __future__ import annotations

import base64

from pidd_serve.harnesses.attachments import IMAGE_SIGNATURES, image_type
from pidd_serve.limits import MAX_IMAGE_BYTES
from pidd_serve.protocol.wire import Content, Json, base64_of, blocks_of


def result_block(data: bytes, type_: str) -> Json:
    """An image as part of a tool's result."""
    if len(data) > MAX_IMAGE_BYTES:
        return {"type": "text", "text": f"[An image of {len(data):,} bytes, over the limit of {MAX_IMAGE_BYTES:,}.]"}
    return {"type": "image", "data": base64.b64encode(data).decode(), "mimeType": type_}


def sizes(content: Content) -> list[int]:
    """The length of each image's base64."""
    return [len(block["data"]) for block in blocks_of(content) if block["type"] == "image"]


def replaced(content: Content, note: str) -> Content:
    """The content with a note in place of each image."""
    if not sizes(content):
        return content
    return [{"type": "text", "text": note} if block["type"] == "image" else block for block in blocks_of(content)]


def decoded(block: Json) -> tuple[bytes, str] | None:
    """A block's bytes and their real type, since providers refuse a wrong label. None if it cannot be sent."""
    try:
        data = base64.b64decode(base64_of(block) + "==")
    except ValueError:
        return None
    type_ = image_type(data) or block["mimeType"].strip().lower()
    return (data, type_) if data and type_ in IMAGE_SIGNATURES else None
