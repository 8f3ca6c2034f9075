"""The shapes of request bodies and messages. One table both validates a body and describes it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any, Final, Literal, NamedTuple, TypeAlias

from pidd_serve.errors import BadRequestError, BadValueError
from pidd_serve.limits import MAX_AGE_S, MAX_REQUEST_ID_CHARS, MAX_SIGNAL_NAME_CHARS
from pidd_serve.protocol.codec import decode_body, encode_value
from pidd_serve.util.clock import LATEST_MS, is_epoch_ms

Json: TypeAlias = dict[str, Any]
Content: TypeAlias = str | list[Json]
WhenBusy: TypeAlias = Literal["followUp", "steer", "reject"]

RUN_STATUSES: Final = ("running", "sleeping", "paused", "done", "failed")
WHEN_BUSY: Final = ("followUp", "steer", "reject")
MESSAGE_KINDS: Final = {"user": "pi.user", "assistant": "pi.assistant", "toolResult": "pi.tool-result"}

# The string fields that each type of block must have.
BLOCKS: Final = {
    "text": ("text",),
    "thinking": ("thinking",),
    "image": ("data", "mimeType"),
    "toolCall": ("id", "name"),
    "file": ("path",),
}


class Type(NamedTuple):
    accepts: Callable[[Any], object]
    expected: str
    schema: Json


class Shape(NamedTuple):
    fields: dict[str, Type]
    required: tuple[str, ...] = ()

    def parse(self, body: bytes) -> Json:
        """Decode and check a body. An empty one stands for `{}`."""
        return self.check(decode_body(body) if body and not body.isspace() else {})

    def check(self, value: object) -> Json:
        if not isinstance(value, dict):
            raise BadRequestError(f"The body must be a JSON object, with the fields {self._names()}.")
        for name, given in value.items():
            field = self.fields.get(name)
            if field is None:
                raise BadRequestError(f"Unknown field {name[:80]!r}. The fields are {self._names()}.")
            if not field.accepts(given):
                raise BadRequestError(f"{name} must be {field.expected}.")
        for name in self.required:
            if name not in value:
                raise BadRequestError(f"{name} is missing. It must be {self.fields[name].expected}.")
        return value

    def schema(self) -> Json:
        """The same rules as JSON Schema."""
        return {
            "type": "object",
            "properties": {name: field.schema for name, field in self.fields.items()},
            "required": list(self.required),
            "additionalProperties": False,
        }

    def _names(self) -> str:
        return ", ".join(self.fields)


def _is_block(block: object) -> bool:
    if not isinstance(block, dict) or not isinstance(block.get("type"), str) or block["type"] not in BLOCKS:
        return False
    return all(isinstance(block.get(name), str) for name in BLOCKS[block["type"]])


def _block_schema(type_: str) -> Json:
    strings = {name: {"type": "string"} for name in BLOCKS[type_]}
    return {"type": "object", "properties": {"type": {"const": type_}, **strings}, "required": ["type", *strings]}


_REQUEST_ID_PATTERN: Final = f"[!-~]{{1,{MAX_REQUEST_ID_CHARS}}}"
_match_request_id: Final = re.compile(_REQUEST_ID_PATTERN).fullmatch

REQUEST_ID: Final = Type(
    lambda value: isinstance(value, str) and _match_request_id(value),
    f"a string of 1 to {MAX_REQUEST_ID_CHARS} printable ASCII characters without spaces",
    {"type": "string", "pattern": f"^{_REQUEST_ID_PATTERN}$"},
)
CONTENT: Final = Type(
    lambda value: isinstance(value, str) or (isinstance(value, list) and all(map(_is_block, value))),
    "a string, or a list of blocks: "
    + ", ".join(f'{{type: "{type_}", {", ".join(names)}}}' for type_, names in BLOCKS.items()),
    {"oneOf": [{"type": "string"}, {"type": "array", "items": {"oneOf": [*map(_block_schema, BLOCKS)]}}]},
)
_MODE: Final = Type(WHEN_BUSY.__contains__, "one of " + ", ".join(WHEN_BUSY), {"enum": list(WHEN_BUSY)})
_FLAG: Final = Type(lambda value: isinstance(value, bool), "true or false", {"type": "boolean"})
STRING: Final = Type(lambda value: isinstance(value, str), "a string", {"type": "string"})
ANY: Final = Type(lambda value: True, "any JSON value", {})
_NAMES: Final = Type(
    lambda value: isinstance(value, list) and all(isinstance(name, str) for name in value),
    "a list of strings",
    {"type": "array", "items": {"type": "string"}},
)
_AT: Final = Type(
    is_epoch_ms,
    "a time in milliseconds since 1970, not in seconds or microseconds",
    {"type": "number", "minimum": 0, "maximum": LATEST_MS},
)
SIGNAL_NAME: Final = Type(
    lambda value: isinstance(value, str) and 0 < len(value) <= MAX_SIGNAL_NAME_CHARS,
    f"a string of 1 to {MAX_SIGNAL_NAME_CHARS} characters",
    {"type": "string", "minLength": 1, "maxLength": MAX_SIGNAL_NAME_CHARS},
)

SUBMIT: Final = Shape(
    {
        "requestId": REQUEST_ID,
        "content": CONTENT,
        "data": ANY,
        "at": _AT,
        "whenBusy": _MODE,
        "wait": _FLAG,
        "answers": _FLAG,
        "asks": _NAMES,
        "parks": _NAMES,
    },
    required=("requestId", "content"),
)
ABORT: Final = Shape({"requestId": REQUEST_ID})
ANSWER: Final = Shape({"id": STRING, "answer": ANY}, required=("id", "answer"))
RESUME: Final = Shape({"requestId": REQUEST_ID, "accept": _FLAG}, required=("requestId",))
SIGNAL: Final = Shape({"id": REQUEST_ID, "name": SIGNAL_NAME, "data": ANY}, required=("id", "name"))
_AGE: Final = Type(
    lambda value: type(value) in (int, float) and 0 <= value <= MAX_AGE_S,
    "an age in seconds, 0 or more",
    {"type": "number", "minimum": 0, "maximum": MAX_AGE_S},
)
PRUNE: Final = Shape({"before": _AGE}, required=("before",))
PUT_RUN: Final = Shape({"from": STRING})
DEPLOY: Final = Shape({"force": _FLAG})


def text_of(content: Content) -> str:
    """The text of a message or an input. Text blocks are joined by line breaks."""
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in content if block["type"] == "text")


def blocks_of(content: Content) -> list[Json]:
    """The content of a message or an input as blocks. A string is one text block."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def as_text(value: Any) -> str:
    """A text as it is, and any other JSON value as a person would write it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def base64_of(image: Json) -> str:
    """An image block's data, less the head of the `data:` URL in which browsers hand it out."""
    data: str = image["data"]
    return data.rpartition(",")[2]


def assistant_message(text: str) -> Json:
    return {"role": "assistant", "content": [{"type": "text", "text": text}], "stopReason": "stop"}


def encode_message(message: object) -> tuple[str, str]:
    """Check a user's message and fill in its defaults. Returns its entry kind and its JSON."""
    if not isinstance(message, dict) or message.get("role") not in tuple(MESSAGE_KINDS):
        raise BadValueError(f"A message must be a dict whose role is one of {', '.join(MESSAGE_KINDS)}.")
    if not CONTENT.accepts(message.get("content")):
        raise BadValueError(f"A message's content must be {CONTENT.expected}.")
    role = message["role"]
    if role == "assistant" and "stopReason" not in message:
        message = {**message, "stopReason": "stop"}
    elif role == "toolResult" and "isError" not in message:
        message = {**message, "isError": False}
    return MESSAGE_KINDS[role], encode_value(message, "The message")
