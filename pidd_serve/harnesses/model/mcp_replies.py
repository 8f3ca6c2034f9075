"""Makes what an MCP server sends fit for the SDK, which drops or refuses a whole message for one fault in it. Pure."""

from __future__ import annotations

import base64
import json
import re
from typing import Any, Final

from mcp import types
from pydantic import ValidationError

from pidd_serve.access.secrets import Secrets
from pidd_serve.harnesses.attachments import image_type
from pidd_serve.harnesses.model import images
from pidd_serve.harnesses.surrogates import well_formed
from pidd_serve.protocol.codec import describe
from pidd_serve.protocol.wire import Json, as_text

# Enough to tell what a reply that breaks the protocol was meant to say.
_QUOTED_CHARS: Final = 2000
_REPLY_START: Final = re.compile(r'\{\s*("jsonrpc":\s*"2.0",\s*)?("id":\s*(?P<id>\d{1,15}),\s*)?"(result|error)"')


def message_in(data: bytes, secrets: Secrets) -> Json | None:
    """A valid JSON-RPC message. None for what is no message, such as a banner or a line of a log.

    A reply that breaks the protocol becomes an error for its request, which would otherwise wait until its time limit.
    """
    before, brace, rest = data.decode("utf-8-sig", "replace").partition("{")
    text, whole_line = brace + rest, not before.strip()
    try:
        # Python's servers write NaN, and those in JavaScript cut strings in the middle of a surrogate pair.
        value = well_formed(json.loads(text, strict=False, parse_constant=lambda _: None))
    except (ValueError, RecursionError):
        if not (whole_line and '"jsonrpc"' in text and (found := _REPLY_START.match(text))):
            return None
        said = f"Its reply is not valid JSON: {quoted(text, secrets)}"
        return error_reply(int(found["id"]) if found["id"] else None, said)
    # Text before a message is either a print with no line break, or a log that quotes one of our own messages.
    if not whole_line and not (isinstance(value.get("result"), dict) and "content" in value["result"]):
        return None
    if "jsonrpc" not in value and not {"id"} < set(value) <= {"id", "result", "error"}:
        return None
    if "method" in value and not value.keys() & {"result", "error"}:
        return value if _is_valid(value) else None
    id = value.get("id")
    id = id if type(id) in (int, str) else None
    if (error := value.get("error")) is not None:
        reply = {"jsonrpc": "2.0", "id": id, "error": error}
        return reply if _is_valid(reply) else error_reply(id, quoted(as_text(error), secrets))
    if id is not None and isinstance(value.get("result"), dict):
        return {"jsonrpc": "2.0", "id": id, "result": value["result"]}
    return error_reply(id, f"Its reply breaks the protocol: {quoted(text, secrets)}")


def error_reply(id: int | str | None, message: str) -> Json:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": types.INTERNAL_ERROR, "message": message}}


def quoted(text: str, secrets: Secrets) -> str:
    """Masked before it is cut, or the cut could leave most of a key."""
    return str(secrets.mask(text.strip()))[:_QUOTED_CHARS]


def cause_of(error: BaseException) -> str:
    """pydantic quotes its input cut short, which could leave part of a key unmasked."""
    if isinstance(error, ValidationError):
        return " ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}." for fault in error.errors()[:3])
    return describe(error)


def call_result(result: Json, secrets: Secrets) -> Json:
    """A tool's result as text and images alone, with a note in place of each block that cannot be shown."""
    if result.get("resultType", "complete") != "complete":
        return result
    given = result.get("content") or []
    content = [_block(block, secrets) for block in (given if isinstance(given, list) else [given])]
    rest = {key: each for key, each in result.items() if key not in ("content", "isError", "resultType", "_meta")}
    if not content and rest:
        content = [_text(as_text(secrets.mask(rest.get("structuredContent", rest))))]
    return {"resultType": "complete", "content": content, "isError": result.get("isError") in (True, "true")}


def _is_valid(message: Json) -> bool:
    try:
        types.jsonrpc_message_adapter.validate_python(message, by_name=False)
    except ValueError:
        return False
    return True


def _block(block: Any, secrets: Secrets) -> Json:
    match block:
        case str(text) | {"type": "text", "text": str(text)} | {"type": "resource", "resource": {"text": str(text)}}:
            return _text(text)
        case {"type": "image", "data": str(data)}:
            return _image(data) or _text("[An image that is damaged, or is no PNG, JPEG, GIF or WebP.]")
        case {"type": "resource", "resource": {"blob": str(data), "uri": uri}}:
            return _image(data) or _text(f"[The binary resource {uri}]")
        case {"type": "resource_link", "uri": uri}:
            return _text(f"[A link to the resource {block.get('name', '')}: {uri}]")
        case {"type": "audio"}:
            return _text("[Content of the type audio, which cannot be shown.]")
    return _text(as_text(secrets.mask(block)))


def _image(data: str) -> Json | None:
    try:
        image = base64.b64decode(data.rpartition(",")[2] + "==")  # It may be a data URL, or lack its padding.
    except ValueError:
        return None
    type_ = image_type(image)
    return images.result_block(image, type_) if type_ else None


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
