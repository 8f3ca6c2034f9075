"""Python values as JSON, for what leaves a program: an answer's data, an input's or a signal's."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from pidd_serve.errors import BadValueError
from pidd_serve.protocol.codec import decode, describe, encode_value
from pidd_serve.protocol.wire import Content, Json


def submit_body(content: Content, request_id: str, data: object = None, at: float | datetime | None = None) -> Json:
    """What a Python caller's arguments stand for. It is not checked yet."""
    body: Json = {"requestId": request_id, "content": content}
    if data is not None:
        body["data"] = jsonable(data, "data")
    if at is not None:
        body["at"] = round(at.timestamp() * 1000) if isinstance(at, datetime) else at
    return body


def jsonable(value: object, what: str) -> Any:
    """A copy made of JSON's own types. pydantic is loaded only for a value that needs it, such as a dataclass."""
    try:
        return decode(encode_value(value, what))
    except BadValueError:
        if isinstance(value, Iterator):  # It may never end.
            raise
    from pydantic_core import to_jsonable_python

    try:
        plain = to_jsonable_python(value)
    except Exception as error:
        raise BadValueError(f"{what}, of the type {type(value).__name__}, is not JSON. {describe(error)}") from None
    return decode(encode_value(plain, what))
