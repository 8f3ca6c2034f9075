"""Catches a step or an effect that changes one of the turn's variables through a closure, or as a method of it.

That change is lost on a replay, as one to an argument would be. But functions also hold what outlives the pass, such as
a client or a test's list of calls, what other branches are changing, and scratch space of their own. To change those is
ordinary. So a change counts only if none of the turn's code has run meanwhile, that code reads the variable and can
still come to see the change, and nothing outside the pass refers to what was changed.
"""

from __future__ import annotations

import collections
import contextlib
import dis
import enum
import functools
import operator
from collections.abc import Iterator
from types import BuiltinMethodType, CellType, CodeType, CoroutineType, FrameType, FunctionType, MethodType, NoneType
from typing import Any, Final, NamedTuple

from pidd_serve.limits import MAX_WATCHED_VALUES
from pidd_serve.turns.replay.branches import Branches
from pidd_serve.turns.replay.bytecode import assigned_at, used_after
from pidd_serve.turns.replay.passes import Pass
from pidd_serve.turns.verbs.arguments import PLAIN, assigned_by, fields_of, is_unchanged
from pidd_serve.turns.verbs.ownership import cells_of, coroutines_of, owned_by, reached_from

_COLLECTIONS: Final = (list, tuple, set, collections.deque)
_MAX_IGNORED: Final = 16


class _Part(NamedTuple):
    """A container within what a function holds, or the cell of a variable that it assigns."""

    value: object
    before: list[Any]
    field: str | None  # If what is held is a record: the field that this lies in.


class Captures:
    def __init__(self, branches: Branches, data: object) -> None:
        self._branches, self._data = branches, data
        self._scheduled = -1
        # The functions that have started since the turn's code last ran, and what they hold, by its id.
        self._functions: list[object] = []
        self._parts: dict[int, list[_Part]] = {}
        self._unwatched: dict[int, object] = {}  # Too large, or found free to change. Kept so that no id is reused.

    @classmethod
    def of(cls, pass_: Pass) -> Captures:
        if not isinstance(pass_.captures, Captures):
            pass_.captures = cls(pass_.scheduler.branches, pass_.data)
        return pass_.captures

    def watch(self, fn: object) -> None:
        """A function is about to be called, and all the turn's code is blocked."""
        if self._scheduled != self._branches.scheduled:
            self._scheduled, self._functions, self._parts = self._branches.scheduled, [], {}
        self._functions.append(fn)
        for _, held in _held_by(fn, set()):
            if id(held) not in self._unwatched and id(held) not in self._parts:
                if (parts := _parts_of(held)) is None:
                    self._ignore(held)
                else:
                    self._parts[id(held)] = parts

    def changed_by(self, fn: object) -> str | None:
        """Names a variable that a function has changed. One that it has returned is not lost, so it does not count."""
        if self._scheduled != self._branches.scheduled or not self._parts:
            return None
        for key, name in {id(held): name for name, held in _held_by(fn, set())}.items():
            if changed := {id(part.value): part.field for part in self._parts.get(key, ()) if self._differs(key, part)}:
                if found := self._lost_variable(key, name, changed):
                    return f"the turn's variable {found!r}"
                self._ignore(self._parts.pop(key)[0].value)
        return None

    def _ignore(self, held: object) -> None:
        if len(self._unwatched) >= _MAX_IGNORED:
            del self._unwatched[next(iter(self._unwatched))]
        self._unwatched[id(held)] = held

    def _differs(self, key: int, part: _Part) -> bool:
        now = _contents(part.value, part.field if id(part.value) == key else None)
        same_objects = len(now) == len(part.before) and all(map(operator.is_, now, part.before))
        return not (same_objects or _holds_a_client(part.value) or is_unchanged(part.before, now))

    def _lost_variable(self, key: int, name: str, changed: dict[int, str | None]) -> str | None:
        coroutines = [*coroutines_of(self._branches.tasks())]
        readers = ((part, _reader(each, key, name, field)) for part, field in changed.items() for each in coroutines)
        if not (read := {part: variable for part, variable in readers if variable}):
            return None
        in_sight = reached_from([self._data, *(value for each in coroutines for value in _in_use(each, key, name))])
        cells = [cell for each in coroutines for cell in cells_of(each)]
        own = owned_by([*coroutines, *cells, *self._functions, self._data, self._parts])
        return next((variable for part, variable in read.items() if part in own and part in in_sight), None)


def _held_by(fn: object, seen: set[int]) -> Iterator[tuple[str, object]]:
    """The data of a method or a local function, with that of the functions that it holds, and the cells it assigns."""
    held: list[tuple[str, object]] = []
    if type(fn) in (MethodType, BuiltinMethodType):
        held.append(("", fn.__self__))  # type: ignore[attr-defined]
    elif type(fn) is FunctionType and "<locals>" in fn.__qualname__ and id(fn) not in seen:
        seen.add(id(fn))
        held += (("", value) for value in (*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values()))
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            if name in assigned_by(fn.__code__):
                yield name, cell
            held += ((name, value) for value in _contents(cell))
    for name, value in held:
        if type(value) not in PLAIN:
            yield from [(name, value)] if _is_data(value) else _held_by(value, seen)


def _is_data(value: object) -> bool:
    return issubclass(type(value), (dict, *_COLLECTIONS)) or fields_of(value) is not None


def _holds_a_client(part: object) -> bool:
    """Whether it is a variable whose value is equal only to itself. No step could return that instead."""
    kinds: list[Any] = [*map(type, _contents(part))] if type(part) is CellType else []
    return any(kind.__eq__ is object.__eq__ and not issubclass(kind, (enum.Enum, NoneType)) for kind in kinds)


def _contents(value: Any, field: str | None = None) -> list[Any]:
    if type(value) is CellType:
        with contextlib.suppress(ValueError):  # It has no value yet.
            return [value.cell_contents]
        return []
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, _COLLECTIONS):
        return [*value]
    return [getattr(value, field, None)] if field else [*(fields_of(value) or {}).values()]


def _parts_of(held: Any) -> list[_Part] | None:
    """None if it is too large to be looked at for every step."""
    if type(held) is CellType:
        return [_Part(held, _contents(held), None)]
    is_record = not isinstance(held, (dict, *_COLLECTIONS))
    queue: list[tuple[Any, str | None]] = [(held, field) for field in (fields_of(held) or () if is_record else [None])]
    parts, seen, room = [], {id(held)}, MAX_WATCHED_VALUES
    for value, field in queue:
        if (room := room - (len(value) if isinstance(value, (dict, *_COLLECTIONS)) else 1)) < 0:
            return None
        parts.append(part := _Part(value, _contents(value, field if value is held else None), field))
        for each in part.before:
            if type(each) not in PLAIN and id(each) not in seen and _is_data(each):
                seen.add(id(each))
                queue.append((each, field))
    return parts


def _reader(coroutine: CoroutineType[Any, Any, Any], key: int, name: str, field: str | None) -> str | None:
    """The variable through which a coroutine's code reads what is held. `name` is that of the cell, if it is one."""
    frame, code = _users_frame(coroutine), coroutine.cr_code
    if frame is None or (field is not None and field not in code.co_names):
        return None
    read = _read_by(code) - assigned_at(code, frame.f_lasti)
    if key in map(id, cells_of(coroutine)):
        return name if name in read else None
    return next((each for each, value in frame.f_locals.items() if id(value) == key and each in read), None)


def _in_use(coroutine: CoroutineType[Any, Any, Any], key: int, name: str) -> Iterator[object]:
    """The values of the variables that its code has yet to use, and the cell that is held, if that is one of them."""
    if frame := _users_frame(coroutine):
        used = used_after(coroutine.cr_code, frame.f_lasti)
        yield from (value for each, value in frame.f_locals.items() if each in used)
        yield from (cell for cell in cells_of(coroutine) if id(cell) == key and name in used)


def _users_frame(coroutine: CoroutineType[Any, Any, Any]) -> FrameType | None:
    frame = coroutine.cr_frame
    return None if not frame or str(frame.f_globals.get("__name__")).startswith(("pidd_serve.", "asyncio.")) else frame


@functools.lru_cache(maxsize=256)
def _read_by(code: CodeType) -> frozenset[str]:
    """The variables that it reads, itself or in a comprehension. To hand one to a local function is no read."""
    names: set[str] = set()
    for each in dis.get_instructions(code):
        if each.opname == "LOAD_DEREF":
            names.add(each.argval)
        elif "LOAD_FAST" in each.opname:  # It may have two.
            loaded = each.argval if isinstance(each.argval, tuple) else (each.argval,)
            names.update(name for name in loaded if name not in (*code.co_cellvars, *code.co_freevars))
        elif isinstance(each.argval, CodeType) and each.argval.co_name.endswith(("comp>", "<genexpr>")):
            names |= _read_by(each.argval)
    return frozenset(names)
