"""The one JSON codec. Its output is ASCII, so NUL, U+2028 and lone surrogates survive every path."""

from __future__ import annotations

import json
import math
from json.encoder import encode_basestring_ascii
from typing import Any, Final, NoReturn

from pidd_serve.errors import BadRequestError, BadValueError
from pidd_serve.limits import MAX_BODY_DEPTH, MAX_ERROR_CHARS, MAX_STORED_DEPTH, MAX_VALUE_BYTES, MIB

quote: Final = encode_basestring_ascii
encode: Final = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode
canonical: Final = json.JSONEncoder(separators=(",", ":"), allow_nan=False, sort_keys=True).encode
decode: Final = json.loads
_decode_start: Final = json.JSONDecoder().raw_decode


def decode_compact(text: str) -> Any:
    """For JSON that we wrote, with no white space around it. On short texts it takes half the time of `decode`."""
    value, end = _decode_start(text)
    if end < len(text):
        raise ValueError(f"Extra data at {end}")
    return value


def encode_value(value: object, what: str) -> str:
    """Encode a user's value for the store, or raise an error that names `what`."""
    try:
        text = encode(value)
    except (TypeError, ValueError) as error:
        raise BadValueError(f"{what} is not JSON: {error}.") from None
    except RecursionError:
        text = None
    if text is None or _nests_deeper(value, text, MAX_STORED_DEPTH):
        raise BadValueError(f"{what} contains itself, or nests deeper than {MAX_STORED_DEPTH} levels.")
    # No byte escapes to more than six, and measuring exactly takes two more copies of the value.
    if len(text) > MAX_VALUE_BYTES and (len(text) > 6 * MAX_VALUE_BYTES or _utf8_size(value) > MAX_VALUE_BYTES):
        raise too_large(what)
    return text


def too_large(what: str) -> BadValueError:
    return BadValueError(
        f"{what} is over the limit of {MAX_VALUE_BYTES // MIB} MiB. Keep large data in a file under work/."
    )


def decode_body(body: bytes) -> Any:
    """Read JSON that a client sent."""
    try:
        text = body.decode().removeprefix("\ufeff")
        value = _strict_decode(text)
        too_deep = _nests_deeper(value, text, MAX_BODY_DEPTH)
    except UnicodeDecodeError as error:
        raise BadRequestError(f"The body is not UTF-8 (at byte {error.start}). Save it as UTF-8.") from None
    except ValueError as error:
        raise BadRequestError(f"The body is not valid JSON: {error}.") from None
    except RecursionError:
        too_deep = True
    if too_deep:
        raise BadRequestError(f"The body's JSON nesting is over the limit of {MAX_BODY_DEPTH} levels.")
    return value


def error_text(error: BaseException) -> str:
    """What an exception says, cut to a length that can be stored."""
    try:
        text = str(error)
    except Exception:
        text = "(its __str__ raised)"
    return text if len(text) <= MAX_ERROR_CHARS else text[:MAX_ERROR_CHARS] + "..."


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error_text(error)}".removesuffix(": ")


def _refuse_number(text: str) -> NoReturn:
    raise ValueError(f"{text[:40]} is not a finite number")


def _finite_float(text: str) -> float:
    number = float(text)
    return number if math.isfinite(number) else _refuse_number(text)


_strict_decode: Final = json.JSONDecoder(parse_constant=_refuse_number, parse_float=_finite_float).decode


def _utf8_size(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogatepass"))


def _nests_deeper(value: object, text: str, limit: int) -> bool:
    if len(text) <= limit or isinstance(value, str) or text.count("[") + text.count("{") <= limit:
        return False
    level: list[Any] = [[value]]
    for _ in range(limit + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list, tuple))
        ]
        if not level:
            return False
    return True
