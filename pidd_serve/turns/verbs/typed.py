"""Results of a type that JSON lacks, through pydantic. This module is loaded only when such a type is met."""

from __future__ import annotations

import datetime
import functools
import operator
import types
import typing
from collections.abc import Hashable
from typing import Any, Final, get_args, get_origin

import typing_extensions
from pydantic import ConfigDict, TypeAdapter, ValidationError

from pidd_serve.errors import BadValueError
from pidd_serve.protocol.codec import decode, describe, encode_value
from pidd_serve.turns.verbs.annotations import UNIONS
from pidd_serve.turns.verbs.arguments import fields_of

_CONFIG: Final = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
_FAULTS_SHOWN: Final = 3


class Typed:
    """Fields are stored under their own names, since an alias may differ between reading and writing."""

    fault, hopeless = "", False

    def __init__(self, hint: Any) -> None:
        self._name = hint.__name__ if isinstance(hint, type) else str(hint)
        try:
            # In a list, because a dataclass or a model by itself takes no config.
            listed: Any = types.GenericAlias(list, _for_pydantic(hint, ()))
            self._adapter: TypeAdapter[Any] = TypeAdapter(listed, config=_CONFIG)
            self._adapter.validate_json("[]")
        except Exception as error:
            cause = describe(error).partition("\n")[0].partition(" Set `")[0]
            raise BadValueError(f"Its return type, {self._name}, cannot be stored as JSON. {cause}") from None

    def dump(self, value: object, what: str) -> str:
        adapter = self._adapter
        try:
            checked = adapter.validate_python([value], by_name=True)
            (plain,) = adapter.dump_python(checked, mode="json", by_alias=False, round_trip=True, warnings=False)
        except Exception as error:
            raise self._misfit(what, error) from None
        stored = encode_value(plain, what)
        loaded = self.load(stored, what)
        try:
            place = _first_loss(checked[0], loaded, "it")
        except Exception:  # It cannot be compared, as an array cannot.
            place = None
        if place is not None:
            raise BadValueError(
                f"{what} would not come back from JSON as the same {self._name}: {place} would differ. Look for a "
                "secret, an excluded field, a validator that changes it, or a union whose members look alike."
            )
        return stored

    def load(self, stored: str, what: str) -> Any:
        try:
            try:
                return self._adapter.validate_json(f"[{stored}]", by_alias=False, by_name=True)[0]
            except ValidationError as error:
                if error.errors()[0]["type"] != "json_invalid":  # Its parser refuses a lone surrogate.
                    raise
            return self._adapter.validate_python([decode(stored)], by_alias=False, by_name=True)[0]
        except Exception as error:
            raise self._misfit(what, error) from None

    def _misfit(self, what: str, error: Exception) -> BadValueError:
        cause = describe(error)
        if isinstance(error, ValidationError):
            faults = error.errors()[:_FAULTS_SHOWN]
            cause = "; ".join(f"{'.'.join(map(str, each['loc'][1:])) or 'it'}: {each['msg']}" for each in faults)
        return BadValueError(f"{what} does not fit its function's return type, {self._name} ({cause}).")


@functools.lru_cache(maxsize=256)
def _shared(hint: Hashable, spelling: str) -> Typed:
    """Unions are equal in any order, though the order decides which member a value becomes."""
    return Typed(hint)


def typed_results(hint: Any) -> Typed:
    try:
        hash(hint)
    except TypeError:
        return Typed(hint)
    return _shared(hint, repr(hint))


def _for_pydantic(hint: Any, within: tuple[Any, ...]) -> Any:
    """Before Python 3.12 it takes a `TypedDict` only from typing_extensions."""
    origin, parts = get_origin(hint), get_args(hint)
    if typing.is_typeddict(hint) and hint not in within:
        fields: dict[str, Any] = {}
        for name, written in typing.get_type_hints(hint, include_extras=True).items():
            mark: Any = get_origin(written)
            if mark in (typing.Required, typing.NotRequired):
                written = get_args(written)[0]
            else:
                mark = typing.Required if name in hint.__required_keys__ else typing.NotRequired
            fields[name] = mark[_for_pydantic(written, (*within, hint))]
        return typing_extensions.TypedDict(hint.__name__, fields)  # type: ignore[operator]
    changed = tuple(_for_pydantic(part, within) for part in parts) if origin in (list, dict, tuple, *UNIONS) else parts
    if changed == parts:
        return hint
    return functools.reduce(operator.or_, changed) if origin in UNIONS else origin[changed]


def _first_loss(old: Any, new: Any, place: str) -> str | None:
    """Where a value that was read back differs, beyond what its type asks for."""
    pairs: Any
    if (fields := fields_of(new)) is not None:
        if not isinstance(old, type(new) | dict):
            return place
        pairs = (
            () if isinstance(old, dict) else ((name, getattr(old, name, None), each) for name, each in fields.items())
        )
    elif isinstance(old, dict) and isinstance(new, dict):
        pairs = ((key, old[key], each) for key, each in new.items() if key in old)
    elif isinstance(old, list | tuple) and isinstance(new, list | tuple):
        pairs = ((index, *pair) for index, pair in enumerate(zip(old, new, strict=False)))
    else:
        # A time in an hour that comes twice is unequal to the same time in any other zone.
        kind = type(old)
        has_equality = any("__eq__" in vars(each) for each in kind.__mro__[:-1])
        comparable = kind is type(new) and has_equality and kind is not datetime.datetime
        return place if (comparable and old != new) or (new is None and old is not None) else None
    losses = (_first_loss(before, after, f"{place}.{key}".removeprefix("it.")) for key, before, after in pairs)
    return next((loss for loss in losses if loss is not None), None)
