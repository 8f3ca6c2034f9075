"""A call's arguments: their digest, and the copy that its function gets.

Both go into data (containers, dataclasses and models) and treat anything else, such as a client, as opaque.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import dataclasses
import datetime
import dis
import enum
import functools
import numbers
import os
import sys
import types
from collections.abc import Callable, Iterable
from hashlib import blake2b
from pathlib import Path, PurePath
from typing import Any, Final, NamedTuple

from pidd_serve.limits import MAX_STORED_DEPTH

PLAIN: Final = frozenset({str, int, float, bool, bytes, type(None)})
_SEQUENCES: Final = (list, tuple, collections.deque)
_TIMES: Final = (datetime.date, datetime.time, datetime.timedelta)
_ADDRESS_MODULES: Final = ("ipaddress", "pydantic.networks")  # Their values are the usual fields of a model.


class Invocation(NamedTuple):
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Invocation:
        """What a `partial` binds counts as given."""
        while isinstance(fn, functools.partial):
            args, kwargs = (*fn.args, *args), {**fn.keywords, **kwargs}
            fn = fn.func
        return cls(fn, args, kwargs)

    def digest(self, run_dir: Path) -> bytes:
        text = _Digester(str(run_dir)).call(self, 0)
        return blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()

    def copy(self) -> Invocation:
        """The same call, with its own lists, dicts and models. It is this very one if there are none."""
        if all(type(value) in PLAIN for value in (*self.args, *self.kwargs.values())):
            return self
        copies: dict[int, Any] = {}
        return Invocation(self.fn, _copy(self.args, copies, 0), _copy(self.kwargs, copies, 0))

    def first_change(self, original: Invocation) -> str | None:
        """Names an argument of this copy that is no longer as in the original."""
        if self is original:
            return None
        named = [
            (f"argument {number}", *pair) for number, pair in enumerate(zip(original.args, self.args, strict=True), 1)
        ]
        named += [(f"argument {name!r}", value, self.kwargs[name]) for name, value in original.kwargs.items()]
        changed = (f"its {name}, a {type(old).__name__}" for name, old, new in named if not _same(old, new, set()))
        return next(changed, None)


def fields_of(value: object) -> dict[str, Any] | None:
    """The public fields of a dataclass or a model that is compared by value. None for anything else."""
    if (names := _field_names(type(value))) is None:  # type: ignore[arg-type]
        return None
    if type(value) is types.SimpleNamespace:
        names = _public(vars(value))
    elif hasattr(type(value), "model_extra"):
        names += _public(getattr(value, "model_extra", None) or ())
    return {name: getattr(value, name, None) for name in names}


@functools.lru_cache(maxsize=256)
def _field_names(kind: Any) -> tuple[str, ...] | None:
    """Those that each of its instances has."""
    if kind.__eq__ is object.__eq__:
        return None
    if dataclasses.is_dataclass(kind):
        return _public(field.name for field in dataclasses.fields(kind) if field.compare)
    if hasattr(kind, "model_fields"):  # pydantic
        return _public(kind.model_fields)
    if hasattr(kind, "__attrs_attrs__"):
        return _public(field.name for field in kind.__attrs_attrs__ if field.eq)
    if hasattr(kind, "__struct_fields__"):  # msgspec
        return _public(kind.__struct_fields__)
    return () if kind is types.SimpleNamespace else None


def _public(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for name in names if not name.startswith("_"))


def _is_frozen(value: object) -> bool:
    kind = type(value)
    return bool(
        getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
        or getattr(kind, "model_config", {}).get("frozen")
    )


# The digest


class _Digester:
    """Spells a value as text that is equal for equal values, in any process and wherever the run is kept."""

    def __init__(self, run_dir: str) -> None:
        self._run_dir = run_dir
        self._open: set[int] = set()  # The containers and functions that are being spelled.

    def call(self, call: Invocation, depth: int) -> str:
        given = self.value(call.args, depth) + self.value(call.kwargs, depth)
        fn = call.fn
        if isinstance(fn, types.MethodType):
            return given + self.value(fn.__self__, depth + 1, immutable_only=True)
        if not isinstance(fn, types.FunctionType) or not ("<" in fn.__qualname__ or fn.__name__ == "<lambda>"):
            return given
        # A lambda or a local function. What is mutable may have been changed by calls that a replay skips.
        held: dict[str, Any] = dict(fn.__kwdefaults__ or {})
        held.update((str(number), value) for number, value in enumerate(fn.__defaults__ or ()))
        assigned = assigned_by(fn.__code__)
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            if name not in assigned:
                with contextlib.suppress(ValueError):  # It has no value yet.
                    held[name] = cell.cell_contents
        spelled = {name: self.value(value, depth + 1, immutable_only=True) for name, value in held.items()}
        return given + "".join(f"{name}={text}," for name, text in sorted(spelled.items()) if text)

    def value(self, value: Any, depth: int, *, immutable_only: bool = False) -> str:
        """With `immutable_only`, anything mutable or opaque is spelled as nothing."""
        if (text := self._scalar(value)) is not None:
            return text
        if id(value) in self._open or depth > MAX_STORED_DEPTH // 2:
            return "..."
        self._open.add(id(value))
        try:
            return self._compound(value, depth + 1, immutable_only)
        finally:
            self._open.discard(id(value))

    def _scalar(self, value: Any) -> str | None:
        if type(value) in (dict, list):  # The commonest, which would go through every test below.
            return None
        if isinstance(value, enum.Enum):
            return f"{type(value).__name__}.{value.name or value.value}"  # A mix of flags may have no name.
        if isinstance(value, str | PurePath):
            text = os.fspath(value)
            in_run = text.startswith(self._run_dir) and text[len(self._run_dir) :][:1] in ("", os.sep)
            return f"run{text[len(self._run_dir) :]!r}" if in_run else str.__repr__(text)
        if value is None or isinstance(value, bool | bytes | range):
            return repr(value)
        if isinstance(value, int):
            return hex(value)  # Python refuses to write a huge one in decimal.
        if isinstance(value, _TIMES) or type(value).__module__ in _ADDRESS_MODULES:
            return f"{type(value).__name__}({value})"
        # Nobody has a UUID unless its module is loaded.
        if isinstance(value, (numbers.Number, getattr(sys.modules.get("uuid"), "UUID", ()))):
            return f"{type(value).__name__}({value})"
        return None

    def _compound(self, value: Any, depth: int, immutable_only: bool) -> str:
        def spell(each: object) -> str:
            return self.value(each, depth, immutable_only=immutable_only)

        if isinstance(value, types.FunctionType | functools.partial):
            text = self.call(Invocation.of(value, (), {}), depth)
            return "" if immutable_only and text == "[]{}" else f"function{text}"
        if immutable_only and not (isinstance(value, tuple | frozenset) or _is_frozen(value)):
            return ""
        if isinstance(value, _SEQUENCES):
            return f"[{','.join(map(spell, value))}]"
        if isinstance(value, set | frozenset):
            return f"set[{','.join(sorted(map(spell, value)))}]"
        if isinstance(value, bytearray | memoryview):
            return repr(bytes(value))
        items = value if isinstance(value, dict | types.MappingProxyType) else fields_of(value)
        if items is None:
            return f"<{type(value).__qualname__}>"
        return f"{{{','.join(sorted(f'{spell(key)}:{spell(each)}' for key, each in items.items()))}}}"


@functools.lru_cache(maxsize=256)
def assigned_by(code: types.CodeType) -> frozenset[str]:
    """The variables that a function declares `nonlocal` and assigns, such as a count of its calls."""
    return frozenset(each.argval for each in dis.get_instructions(code) if each.opname == "STORE_DEREF")


# The copy


def copy_of(value: Any) -> Any:
    """Its data is copied, and whatever is opaque is shared."""
    return _copy(value, {}, 0)


def is_unchanged(earlier_copy: Any, value: Any) -> bool:
    return _same(earlier_copy, value, set())


def _copy(value: Any, copies: dict[int, Any], depth: int) -> Any:
    if type(value) in PLAIN or depth > MAX_STORED_DEPTH:
        return value
    if id(value) in copies:
        return copies[id(value)]
    depth += 1
    if isinstance(value, tuple):
        items = [_copy(each, copies, depth) for each in value]
        unchanged = all(map(lambda old, new: old is new, value, items))
        return value if unchanged else tuple.__new__(type(value), items)
    if isinstance(value, set | bytearray):
        return copies.setdefault(id(value), copy.copy(value))
    if isinstance(value, list | collections.deque | dict):
        twin: Any = copies.setdefault(id(value), copy.copy(value))
        for key, each in list(twin.items() if isinstance(twin, dict) else enumerate(twin)):
            if type(each) not in PLAIN:
                twin[key] = _copy(each, copies, depth)
        return twin
    if (fields := fields_of(value)) is None:
        return value
    twin = copies[id(value)] = copy.copy(value)
    extras = getattr(twin, "model_extra", None) or {}
    for name, each in fields.items():
        if (copied := _copy(each, copies, depth)) is not each:
            extras.__setitem__(name, copied) if name in extras else _set_field(twin, name, copied)
    return twin


def _set_field(record: object, name: str, value: object) -> None:
    """Past a frozen record's guard, and past a model's validation."""
    if hasattr(type(record), "__struct_fields__"):
        sys.modules["msgspec.structs"].force_setattr(record, name, value)
    else:
        object.__setattr__(record, name, value)


def _same(old: Any, new: Any, compared: set[tuple[int, int]]) -> bool:
    if old is new or (id(old), id(new)) in compared:
        return True
    if type(old) is not type(new):
        return False
    if isinstance(old, (*_SEQUENCES, dict)) or fields_of(old) is not None:
        compared.add((id(old), id(new)))
        if isinstance(old, _SEQUENCES):
            return len(old) == len(new) and all(_same(*pair, compared) for pair in zip(old, new, strict=True))
        before, after = (each if isinstance(each, dict) else fields_of(each) or {} for each in (old, new))
        return before.keys() == after.keys() and all(_same(each, after[key], compared) for key, each in before.items())
    return (type(old) in PLAIN or isinstance(old, (set, frozenset, bytearray, numbers.Number, *_TIMES))) and old == new
