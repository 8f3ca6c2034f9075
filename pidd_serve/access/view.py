"""What a token is shown of a run. Replies, entries, events, snapshots and errors all pass through its view.

The chat view lists what may be shown. So a new field, block, entry or event stays hidden until it is added here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final, TypeAlias, cast

from pidd_serve.access.grants import Grant
from pidd_serve.errors import PiddError
from pidd_serve.protocol.codec import decode, encode
from pidd_serve.protocol.states import END_STATES, OPEN_STATES
from pidd_serve.protocol.wire import Json

_HIDDEN: Final = object()
_Rule: TypeAlias = Callable[[Any], Any]  # Gives what may be shown of a value, or _HIDDEN.


def _fields(*whole: str, **ruled: _Rule) -> _Rule:
    """An object with only the named fields, each either whole or as its rule shows it."""

    names, parts = frozenset([*whole, *ruled]), tuple(ruled.items())

    def show(value: Json) -> Json:
        shown = {**value} if names.issuperset(value) else {name: value[name] for name in value if name in names}
        for name, rule in parts:
            if name in shown:
                shown[name] = part = rule(shown[name])
                if part is _HIDDEN:
                    del shown[name]
        return shown

    return show


def _each(rule: _Rule) -> _Rule:
    return lambda values: [shown for shown in map(rule, values) if shown is not _HIDDEN]


def _by(field: str, rules: Mapping[str, _Rule]) -> _Rule:
    """An object whose `field` says which rule applies. With no such rule it is hidden."""
    return lambda value: rules[value[field]](value) if value.get(field) in rules else _HIDDEN


def _around(field: str, rule: _Rule, *whole: str) -> _Rule:
    """An object that exists to carry `field`. It is hidden if that is hidden or empty."""
    show = _fields(*whole, **{field: rule})
    return lambda value: shown if (shown := show(value)).get(field) else _HIDDEN


def _one_of(*values: str, otherwise: object = _HIDDEN) -> _Rule:
    return lambda value: value if value in values else otherwise


_BLOCKS: Final = _each(
    _by(
        "type",
        {
            "text": _fields("type", "text"),
            "image": _fields("type", "data", "mimeType"),
            "file": _fields("type", "path"),
        },
    )
)


def _content(content: str | list[Json]) -> Any:
    return content if isinstance(content, str) else _BLOCKS(content)


_USER_MESSAGE: Final = _fields("role", content=_content)
# An `internal` message has the user's role, but the app wrote it for the model.
# An assistant's message that has no text is shown empty, since it closes the one that a stream has seen start.
_MESSAGE: Final = _by(
    "role",
    {
        "user": lambda message: _HIDDEN if message.get("internal") else _USER_MESSAGE(message),
        "assistant": _fields(
            "role", content=_content, stopReason=_one_of("length", "aborted", "error", otherwise="stop")
        ),
    },
)
_STATE: Final = _one_of(*OPEN_STATES, *END_STATES)
_TURN: Final = _fields("requestId", state=_STATE)
_ASK: Final = _by(
    "of",
    {
        "user": _fields(
            "phase", "id", "requestId", "question", "choices", "of", "answer", "closed", "expiresAt", "timedOut"
        )
    },
)
_ENTRY_HEAD: Final = ("id", "kind", "at")
_ENTRY: Final = _by(
    "kind",
    {
        "pi.user": _around("model", _each(_MESSAGE), *_ENTRY_HEAD),
        "pi.assistant": _around("model", _each(_MESSAGE), *_ENTRY_HEAD),
        "door.input": _around("data", _fields("requestId", "whenBusy", "status", "at", content=_content), *_ENTRY_HEAD),
        "door.status": _around("data", _fields("requestId", "status"), *_ENTRY_HEAD),
        "door.turn": _around("data", _TURN, *_ENTRY_HEAD),
        "door.ask": _around("data", _ASK, *_ENTRY_HEAD),
    },
)


# A streamed answer is shown as one block of text, because the numbers of its real blocks count thinking too.
def _text_delta(change: Json) -> Json:
    return {"type": "text_delta", "contentIndex": 0, "delta": change["delta"]}


def _partial_message(message: Json) -> Json:
    text = "".join(block["text"] for block in message["content"] if block["type"] == "text")
    return {"role": "assistant", "content": [{"type": "text", "text": text}] if text else []}


_RUN_EVENT: Final = _fields("type", "inputs", "requestId", state=_STATE)
_EVENTS: Final = _each(
    _by(
        "type",
        {
            "run_start": _RUN_EVENT,
            "run_end": _RUN_EVENT,
            "message_start": _around("message", _MESSAGE, "type"),
            "message_update": _around("changes", _each(_by("type", {"text_delta": _text_delta})), "type"),
            "message_end": _around("entry", _ENTRY, "type"),
            "entry_appended": _around("entry", _ENTRY, "type"),
        },
    )
)
_SNAPSHOT: Final = _fields(
    "after",
    "before",
    inbox=_each(_fields("requestId", "whenBusy", "at")),
    asks=_each(_ASK),
    run=_fields("inputs"),
    generation=_fields(message=_partial_message),
)
_STATUS: Final = _fields("run", "generation", "queued", "later", busy=_fields("kind"), asks=_each(_ASK), turn=_TURN)

_WITHHELD: Final = "The run could not do that. This token is not shown the cause."
_RECORD: Final = _fields(
    "run",
    "generation",
    "requestId",
    "status",
    "error",
    "pruned",
    turn=_TURN,
    answer=_fields("entry", "text", "files"),
    message=lambda _: _WITHHELD,
)
# The errors whose messages speak only of the request itself. Any other may quote the app or name a path.
_EXPLAINED: Final = frozenset(
    {
        *("BAD_REQUEST", "UNAUTHORIZED", "FORBIDDEN", "NOT_FOUND", "METHOD_NOT_ALLOWED", "TOO_LARGE", "MISMATCH"),
        *("BUSY", "WAITING", "CONFLICT", "QUEUE_FULL", "QUOTA"),
        *("OPENING", "PARKING", "OVERLOADED", "TOO_MANY_WAITERS", "REQUEST_TIMEOUT"),
    }
)


class View:
    """Shows everything, at no cost."""

    def record(self, record: Mapping[str, Any]) -> Mapping[str, Any]:
        return record

    def status(self, status: Mapping[str, Any]) -> Mapping[str, Any]:
        return status

    def snapshot(self, fields: Json) -> Json:
        """All of a snapshot but its entries."""
        return fields

    def entries(self, encoded: list[bytes]) -> list[bytes]:
        return encoded

    def events(self, encoded: list[str]) -> list[str]:
        return encoded

    def error(self, error: PiddError) -> PiddError:
        return error


class _ChatView(View):
    def record(self, record: Mapping[str, Any]) -> Mapping[str, Any]:
        return cast("Json", _RECORD(record))

    def status(self, status: Mapping[str, Any]) -> Mapping[str, Any]:
        return dict(_STATUS(status))

    def snapshot(self, fields: Json) -> Json:
        return dict(_SNAPSHOT(fields))

    def entries(self, encoded: list[bytes]) -> list[bytes]:
        return [entry.encode() for entry in _recoded(_each(_ENTRY), encoded)]

    def events(self, encoded: list[str]) -> list[str]:
        return _recoded(_EVENTS, encoded)

    def error(self, error: PiddError) -> PiddError:
        if error.code in _EXPLAINED:
            return error
        bare = PiddError(_WITHHELD, status=error.status)
        bare.code, bare.http_status = error.code, error.http_status
        return bare


def _recoded(rule: _Rule, encoded: Iterable[str | bytes]) -> list[str]:
    return [encode(shown) for shown in rule(map(decode, encoded))]


EVERYTHING: Final = View()
CHAT: Final[View] = _ChatView()


def view_of(grant: Grant) -> View:
    return EVERYTHING if grant.has("read") else CHAT
