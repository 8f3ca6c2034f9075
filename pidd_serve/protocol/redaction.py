"""Takes a text out of stored JSON, and leaves the shapes that the library reads as they are. Pure.

A *value* is the user's: any part of it may change. A *record* is ours: its field names, numbers and fixed words stay,
and an id in it becomes its alias, so that what was distinct is still distinct.
"""

from __future__ import annotations

import re
from typing import Any, Final

from pidd_serve.protocol.aliases import ALIAS_PREFIX, alias_of
from pidd_serve.protocol.codec import encode
from pidd_serve.protocol.secret_text import MARK, SecretText
from pidd_serve.protocol.wire import Json

_FIXED_WORDS: Final = frozenset(
    {"type", "role", "kind", "state", "status", "phase", "lane", "of", "whenBusy", "stopReason", "mimeType", "outcome"}
    | {"cause", "cron", "tz", "processLoss"}
)
_IDS: Final = frozenset({"id", "requestId", "toolCallId", "name", "toolName", "signal", "path"})
_VALUES: Final = frozenset({"data", "question", "choices", "answer", "arguments", "details", "result", "value"})
# Of a message and its blocks. Any other field of theirs is a value, since users may add their own.
_MESSAGE_FIELDS: Final = frozenset(
    {"role", "content", "stopReason", "outcome", "usage", "toolCallId", "toolName"}
    | {"type", "mimeType", "id", "name", "path"}
)
# The provider's own form of a message. It is signed, so it cannot be edited, and the message does without it.
_SIGNED: Final = "providerMessage"
# A shorter text is in most images' base64 by chance.
_LEAST_IMAGE_CHARS: Final = 12
_is_field_name: Final = re.compile("[A-Za-z_]{1,32}").fullmatch


class Redactor:
    def __init__(self, secret: SecretText) -> None:
        self._secret = secret
        # Such a text may be JSON itself, and have been stored as the value that it spells.
        self._spans_tokens = bool(re.search(r'[",:{}\[\]]', secret.text) and re.search(r"\w", secret.text))

    def entry(self, entry: Json) -> Json:
        if "model" in entry:
            return {**entry, "model": [self.record(message, _MESSAGE_FIELDS) for message in entry["model"]]}
        if entry["kind"].startswith("door."):
            return {**entry, "data": self.record(entry["data"])}
        return {**entry, "data": self.value(entry["data"])}

    def id(self, id: str) -> str:
        return alias_of(id) if self._secret.is_in(id) and not id.startswith(ALIAS_PREFIX) else id

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._secret.out_of(value)
        if isinstance(value, dict):
            value = {self.id(key): self.value(each) for key, each in value.items()}
        elif isinstance(value, list):
            value = list(map(self.value, value))
        elif type(value) in (int, float) and self._secret.is_in(text := encode(value)):
            return self._secret.out_of(text)
        spelled = self._spans_tokens and isinstance(value, dict | list) and self._secret.is_in(encode(value))
        return MARK if spelled else value

    def record(self, record: Any, ours: frozenset[str] | None = None) -> Any:
        """`ours` names the library's fields, where users may have added others."""
        if isinstance(record, str):
            return self._secret.out_of(record)
        if isinstance(record, list):
            return list(map(self.record, record))
        if not isinstance(record, dict):
            return record
        fields = {name: each for name, each in record.items() if name != _SIGNED}
        cleaned = {
            name if _is_field_name(name) else self.id(name): (
                self.value(each) if ours and name not in ours else self._field(name, each)
            )
            for name, each in fields.items()
        }
        untouched = cleaned == fields and not (_SIGNED in record and self._secret.is_in(encode(record[_SIGNED])))
        return record if untouched else cleaned

    def _field(self, name: str, value: Any) -> Any:
        if name in _FIXED_WORDS:
            return value
        if name in _IDS and isinstance(value, str):
            return self.id(value)
        if name == "content" and isinstance(value, list) and all(isinstance(block, dict) for block in value):
            return self._blocks(value)
        return self.value(value) if name in _VALUES else self.record(value)

    def _blocks(self, blocks: list[Json]) -> list[Json]:
        """A streamed text may have been cut into several blocks."""
        blocks = [
            self._image(block) if block.get("type") == "image" else self.record(block, _MESSAGE_FIELDS)
            for block in blocks
        ]
        for type_ in ("text", "thinking"):
            places = [place for place, block in enumerate(blocks) if isinstance(block.get(type_), str)]
            texts = self._secret.out_of_pieces([blocks[place][type_] for place in places])
            for place, text in zip(places, texts, strict=True):
                blocks[place] = {**blocks[place], type_: text}
        return blocks

    def _image(self, block: Json) -> Json:
        if len(self._secret.text) >= _LEAST_IMAGE_CHARS and self._secret.is_in(block["data"]):
            return {"type": "text", "text": MARK}
        return {**self.record({**block, "data": None}, _MESSAGE_FIELDS), "data": block["data"]}
