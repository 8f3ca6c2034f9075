"""What an AG-UI frontend sends. The protocol lets it add fields, so only those that we use are checked."""

from __future__ import annotations

from hashlib import blake2b
from typing import Any, Final, NamedTuple

from pidd_serve.errors import BadRequestError
from pidd_serve.protocol import wire
from pidd_serve.protocol.codec import decode_body, encode
from pidd_serve.protocol.records import Submit
from pidd_serve.protocol.wire import Content, Json, Shape, Type

_STRING: Final = Type(lambda value: isinstance(value, str), "a string", {"type": "string"})
_RESUME_STATUSES: Final = ("resolved", "cancelled")
_STATUS: Final = Type(_RESUME_STATUSES.__contains__, " or ".join(_RESUME_STATUSES), {"enum": list(_RESUME_STATUSES)})
_TITLE_PROMPT: Final = "You generate short, specific conversation titles."
_LEFT_OUT: Final = "[An attachment was left out here. Only text and inline images reach this agent.]"


def _list_of(**fields: Type) -> Type:
    def accepts(item: object) -> bool:
        return isinstance(item, dict) and all(field.accepts(item.get(name)) for name, field in fields.items())

    return Type(
        lambda value: isinstance(value, list) and all(map(accepts, value)),
        "a list of objects, each with " + " and ".join(f"{name} ({field.expected})" for name, field in fields.items()),
        {"type": "array", "items": {**Shape(fields, tuple(fields)).schema(), "additionalProperties": True}},
    )


_RUN_INPUT: Final = Shape(
    {
        "threadId": _STRING,
        "runId": _STRING,
        "messages": _list_of(id=_STRING, role=_STRING),
        "resume": _list_of(interruptId=_STRING, status=_STATUS),
    },
    required=("threadId", "runId", "messages"),
)


class RunInput(NamedTuple):
    names: Json  # threadId and runId.
    messages: list[Json]
    resume: list[Json]
    submit: Submit | None  # The newest user message, as the body of a submit.
    background: bool  # The frontend asks this for itself, and no user said it.


def run_input_schema() -> Json:
    example = {"threadId": "t1", "runId": "r1", "messages": [{"id": "m1", "role": "user", "content": "hello"}]}
    schema = {**_RUN_INPUT.schema(), "additionalProperties": True, "examples": [example]}
    schema["properties"]["resume"] = {**schema["properties"]["resume"], "type": ["array", "null"]}
    return schema


def parse(body: bytes) -> RunInput:
    value = decode_body(body)
    tools = None
    if isinstance(value, dict):
        tools = value.get("tools")
        # Clients that are written in Python send null for a field that they leave out.
        value = {name: value[name] for name in _RUN_INPUT.fields if value.get(name) is not None}
    given = _RUN_INPUT.check(value)
    newest = next((message for message in reversed(given["messages"]) if message["role"] == "user"), None)
    if newest is None and not given.get("resume"):
        raise BadRequestError("There is nothing to run. Send a user message in messages, or an answer in resume.")
    submit = Submit(requestId=_request_id(newest["id"]), content=_content(newest.get("content"))) if newest else None
    names = {"threadId": given["threadId"], "runId": given["runId"]}
    background = _is_background(tools, given["messages"])
    return RunInput(names, given["messages"], given.get("resume", []), submit, background)


def _is_background(tools: object, messages: list[Json]) -> bool:
    """Whether this is one of CopilotKit's hidden prompts: for suggested replies, or for a thread's title.

    It sends them as user messages on a throwaway thread. A new `threadId` does not tell them apart, since a page
    that is loaded again has one too.
    """
    match tools, messages:
        case [{"name": "copilotkitSuggest"}], _:
            return True
        case _, [{"role": "system", "content": str(prompt)}, {"role": "user"}]:
            return prompt.startswith(_TITLE_PROMPT)
    return False


def _request_id(message_id: str) -> str:
    if not message_id:
        raise BadRequestError("The newest user message needs an id. It is what keeps a retry from running twice.")
    if wire.REQUEST_ID.accepts(message_id):
        return message_id
    return blake2b(encode(message_id).encode(), digest_size=16).hexdigest()


def _content(content: Any) -> Content:
    converted: Content = [*map(_block, content)] if isinstance(content, list) else content
    if not wire.CONTENT.accepts(converted):
        raise BadRequestError(
            'A user message\'s content must be a string, or a list of parts such as {"type": "text", "text": "hello"}.'
        )
    return converted


def _block(part: Any) -> Json:
    match part:
        case {"type": "text"}:
            return {"type": "text", "text": part.get("text")}
        case {"type": "image", "source": {"type": "data", "value": data, "mimeType": mime_type}}:
            return {"type": "image", "data": data, "mimeType": mime_type}
        case {"type": str()}:
            # The protocol forbids failing a run over a part. Left out in silence, it would get a wrong answer.
            return {"type": "text", "text": _LEFT_OUT}
    return {}
