"""Reads the type of a function's result from its annotation, and tells whether JSON alone would give that back."""

from __future__ import annotations

import collections.abc
import functools
import inspect
import types
import typing
from collections.abc import Callable
from typing import Any, Final, NamedTuple, get_args, get_origin

from pidd_serve.protocol.codec import describe

_JSON_TYPES: Final = (str, int, float, bool, type(None), list, dict)
_UNSPECIFIC: Final = (Any, object, None, typing.NoReturn, typing.Never, typing.LiteralString)
# So common that they are not worth evaluating.
_PLAIN_NAMES: Final = frozenset({"Any", "object", "None", "str", "int", "float", "bool", "list", "dict"})
_LISTS: Final = (list, collections.abc.Sequence, collections.abc.Collection, collections.abc.Iterable)
_MAPS: Final = (dict, collections.abc.Mapping, collections.abc.MutableMapping)
UNIONS: Final = (typing.Union, types.UnionType)


class Unreadable(NamedTuple):
    """An annotation that cannot be evaluated, as when its type is imported for type checkers alone."""

    why: str


def result_type(fn: Callable[..., Any]) -> Any:
    """None if the function does not say, or if its result is made of JSON's own types."""
    if isinstance(fn, type):
        return None if is_plain(hint := _awaited(fn)) else hint
    if isinstance(fn, types.MethodType):
        hint = result_type(fn.__func__)
        owner = fn.__self__ if isinstance(fn.__self__, type) else type(fn.__self__)
        return owner if hint is typing.Self else hint
    if not isinstance(fn, types.FunctionType):
        inner = getattr(fn, "__wrapped__", None) or type(fn).__call__
        return result_type(inner) if isinstance(inner, types.FunctionType | types.MethodType) else None
    try:
        hint = fn.__annotations__.get("return")
        if hint is None or (isinstance(hint, str) and hint in _PLAIN_NAMES):
            return None
        return _evaluated(fn) if "<locals>" in fn.__qualname__ else _evaluated_once(fn)
    except Exception as error:
        return Unreadable(f"Its return annotation cannot be read ({describe(error)}).")


def _evaluated(fn: types.FunctionType) -> Any:
    original = inspect.unwrap(fn)
    original = original if isinstance(original, types.FunctionType) else fn
    # A class that is local to a function can be found only where `fn` uses it.
    names: dict[str, Any] = {each.__name__: each for each in getattr(original, "__type_params__", ())}
    for name, cell in zip(original.__code__.co_freevars, original.__closure__ or (), strict=True):
        try:
            names[name] = cell.cell_contents
        except ValueError:
            continue
    only_return = types.SimpleNamespace(__annotations__={"return": fn.__annotations__["return"]})
    hint = _awaited(typing.get_type_hints(only_return, original.__globals__, names, include_extras=True)["return"])
    return None if is_plain(hint) else hint


_evaluated_once: Final = functools.lru_cache(maxsize=1024)(_evaluated)


def _awaited(hint: Any) -> Any:
    """What a sync function returns is awaited if it can be."""
    kind = get_origin(hint) or hint
    if isinstance(kind, type) and issubclass(kind, collections.abc.Awaitable):
        return get_args(hint)[-1] if get_args(hint) else Any
    return hint


def is_plain(hint: Any, within: tuple[Any, ...] = ()) -> bool:
    """Whether each value of the type comes back from JSON as it was. `within` are the types that it is a part of."""
    if hint in _JSON_TYPES or hint in _UNSPECIFIC or hint in within or isinstance(hint, typing.TypeVar):
        return True
    origin, parts = get_origin(hint), get_args(hint)
    if origin is typing.Literal:
        return all(type(part) in _JSON_TYPES for part in parts)
    if origin is typing.Annotated:
        return is_plain(parts[0], within)
    if (origin or hint) in _MAPS:
        if parts and not _is_text(parts[0]):
            return False
    elif isinstance(hint, type) and issubclass(hint, dict) and hasattr(hint, "__total__"):  # A TypedDict.
        parts = tuple(typing.get_type_hints(hint).values())
    elif isinstance(hint, typing.NewType):
        parts = (hint.__supertype__,)
    elif type(hint).__name__ == "TypeAliasType":
        parts = (hint.__value__,)
    elif (origin or hint) not in (*_LISTS, *UNIONS):
        return False
    return all(is_plain(part, (*within, hint)) for part in parts)


def _is_text(key: Any) -> bool:
    """JSON makes a string of every key."""
    if get_origin(key) is typing.Literal:
        return all(type(part) is str for part in get_args(key))
    return getattr(key, "__supertype__", key) in (str, Any, object) or isinstance(key, typing.TypeVar)


def may_be_json(hint: Any) -> bool:
    """Whether some value that JSON can hold has this type, as for a subclass of `str` or for a protocol."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin in UNIONS:
        return any(map(may_be_json, parts))
    if origin is typing.Annotated:
        return may_be_json(parts[0])
    kind = origin or hint
    if not isinstance(kind, type) or kind is Any or getattr(kind, "_is_protocol", False):
        return True
    related = issubclass(kind, (*_JSON_TYPES, tuple)) or any(issubclass(each, kind) for each in _JSON_TYPES)
    return related and all(map(may_be_json, parts))
