"""Python values as JSON, for what leaves a program: an answer's data, an input's or a signal's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pidd_serve.errors import BadValueError
from pidd_serve.protocol.codec import decode, describe, encode_value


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
