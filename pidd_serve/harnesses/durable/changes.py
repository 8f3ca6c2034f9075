"""What has changed in some data, as JSON from which the change can be made again in another process. Pure."""

from __future__ import annotations

import copy
import functools
import math
import sys
import types
from collections.abc import Iterator
from enum import Enum
from typing import Any, Final, NamedTuple

from pydantic import ConfigDict, TypeAdapter

from pidd_serve.protocol.wire import Json
from pidd_serve.turns.verbs.arguments import copy_of, fields_of, is_unchanged

_GONE: Final = object()
_COLLECTIONS: Final = {kind.__name__: kind for kind in (tuple, set, frozenset)}


class Change(NamedTuple):
    path: tuple[str | int, ...]  # Of fields and keys.
    old: Any
    new: Any

    def stored(self) -> Json:
        """Raises if the new value would not come back as it is."""
        if self.new is _GONE:
            return {"path": [*self.path]}
        encoded = _encode(self.new)
        if _decode(encoded) != self.new:
            raise ValueError("It does not come back from JSON as it was.")
        return {"path": [*self.path], "value": encoded}


def snapshot(root: Any) -> Any:
    """An object of a plain class may be a client, so it is opaque, unless it is the root."""
    return copy_of(types.SimpleNamespace(**vars(root)) if _is_object(root) else root)


def is_upkeep(root: Any, change: Change) -> bool:
    """Whether a root that is a client, such as a database session, has only made or renewed a part of its own."""
    is_attribute = _is_object(root) and len(change.path) == 1
    return is_attribute and all(each is _GONE or _is_object(each) for each in (change.old, change.new))


def _is_object(value: Any) -> bool:
    return hasattr(value, "__dict__") and fields_of(value) is None and not isinstance(value, dict | list | set | Enum)


def between(old: Any, new: Any, path: tuple[str | int, ...] = ()) -> Iterator[Change]:
    """`old` and `new` are snapshots. A change is as deep as it can be, so that what is beside it need not be stored."""
    before, after = parts_of(old), parts_of(new)
    if before is not None and after is not None and type(old) is type(new):
        for key in before | after:
            yield from between(before.get(key, _GONE), after.get(key, _GONE), (*path, key))
    elif not is_unchanged(old, new):
        yield Change(path, old, new)


def redo(root: Any, stored: Json) -> None:
    _put(root, tuple(stored["path"]), _decode(stored["value"]) if "value" in stored else _GONE)


def undo(root: Any, change: Change) -> None:
    _put(root, change.path, change.old)


def parts_of(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return dict(value) if all(type(key) in (str, int) for key in value) else None
    return fields_of(value)


def _put(holder: Any, path: tuple[Any, ...], value: Any) -> Any:
    """Returns what is to stand in the holder's place. That is the holder if possible, since others may refer to it."""
    if not path:
        return _refilled(holder, value)
    key, rest = path[0], path[1:]
    old = holder.get(key, _GONE) if isinstance(holder, dict) else getattr(holder, key, _GONE)
    if rest and old is _GONE:
        raise LookupError(f"There is no {key!r}.")
    if (new := _put(old, rest, value)) is old:
        return holder
    if isinstance(holder, dict):
        holder.pop(key) if new is _GONE else holder.__setitem__(key, new)
        return holder
    try:
        delattr(holder, key) if new is _GONE else setattr(holder, key, new)
    except (AttributeError, ValueError):  # It is frozen, so the tool replaced it too.
        holder = copy.copy(holder)
        object.__setattr__(holder, key, new)
    return holder


def _refilled(old: Any, new: Any) -> Any:
    if type(old) is not type(new) or not isinstance(old, list | set | dict):
        return new
    old.clear()
    old.extend(new) if isinstance(old, list) else old.update(new)
    return old


def _encode(value: Any) -> Any:
    kind: Any = type(value)
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [*map(_encode, value)]
    if kind is dict:
        return {"dict": [[_encode(key), _encode(each)] for key, each in value.items()]}
    if kind in _COLLECTIONS.values():
        return {kind.__name__: [*map(_encode, value)]}
    return {
        "class": [kind.__module__, kind.__qualname__, _adapter(kind).dump_python(value, mode="json", by_alias=True)]
    }


def _decode(encoded: Any) -> Any:
    if isinstance(encoded, list):
        return [*map(_decode, encoded)]
    if not isinstance(encoded, dict):
        return encoded
    ((tag, inner),) = encoded.items()
    if tag == "class":  # Nothing is imported on the store's word.
        module, name, value = inner
        return _adapter(functools.reduce(getattr, name.split("."), sys.modules[module])).validate_python(value)
    return (dict if tag == "dict" else _COLLECTIONS[tag])(map(_decode, inner))


@functools.lru_cache(maxsize=256)
def _adapter(kind: Any) -> TypeAdapter[Any]:
    as_base64 = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    return TypeAdapter(kind, config=as_base64 if kind is bytes else None)
