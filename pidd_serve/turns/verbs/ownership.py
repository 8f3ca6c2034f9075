"""Which objects a pass's code has to itself, so that they end with the pass.

It is decided as the garbage collector would: an object is the pass's own if every reference to it is found within the
pass. A reference that is not followed makes an object count as shared, so a doubt never makes it the pass's.
"""

from __future__ import annotations

import asyncio
import collections
import functools
import gc
import sys
from collections.abc import Iterable, Iterator
from types import BuiltinMethodType, CellType, CoroutineType, FunctionType, MethodType
from typing import Any, Final

from pidd_serve.limits import MAX_TRACED_OBJECTS
from pidd_serve.turns.verbs.arguments import PLAIN, fields_of

_FOLLOWED: Final = (
    *(dict, list, tuple, set, collections.deque),
    *(CellType, CoroutineType, MethodType, BuiltinMethodType, functools.partial),
)


def coroutines_of(tasks: Iterable[asyncio.Task[Any]]) -> Iterator[CoroutineType[Any, Any, Any]]:
    for task in tasks:
        awaited: Any = task.get_coro()
        while isinstance(awaited, CoroutineType) and awaited.cr_frame:
            yield awaited
            awaited = awaited.cr_await


def cells_of(coroutine: CoroutineType[Any, Any, Any]) -> list[CellType]:
    """Those of its own variables, without the ones that its function closes over."""
    parts = gc.get_referents(coroutine)
    for function in parts:
        if isinstance(function, FunctionType) and function.__code__ is coroutine.cr_code:
            outer = {*map(id, function.__closure__ or ())}
            return [part for part in parts if isinstance(part, CellType) and id(part) not in outer]
    return []


def owned_by(roots: list[object]) -> set[int]:
    """The ids of the roots, and of the objects that can be reached only through them."""
    objects, parts = _trace(roots)
    objects[0] = []  # Nothing else refers to this, so it shows how many references the counting itself makes.
    counts = {key: sys.getrefcount(objects[key]) for key in objects}
    found = collections.Counter(key for keys in parts.values() for key in keys)
    own, fixed = objects.keys() - {0}, {*map(id, roots)}
    shared = [key for key in own if counts[key] - counts[0] != found[key]]
    while shared:
        if (key := shared.pop()) in own and key not in fixed:
            own.remove(key)
            shared += parts.get(key, ())
    return own


def reached_from(roots: list[object]) -> set[int]:
    """The ids of the roots, and of the objects that can be reached through them."""
    return {*_trace(roots)[0]}


def _trace(roots: list[object]) -> tuple[dict[int, object], dict[int, list[int]]]:
    """The objects nearest to the roots, and for each the ids of those that it refers to."""
    objects = {id(root): root for root in roots}
    parts: dict[int, list[int]] = {}
    queue = collections.deque(objects.values())
    while queue and len(objects) < MAX_TRACED_OBJECTS:
        each = queue.popleft()
        keys = parts[id(each)] = []
        for part in _referents(each):
            keys.append(id(part))
            if id(part) not in objects:
                objects[id(part)] = part
                queue.append(part)
    return objects, parts


def _referents(value: object) -> list[object]:
    found: Iterable[object] = ()
    if type(value) is FunctionType:  # Not its globals.
        found = value.__closure__, value.__defaults__, value.__kwdefaults__
    elif issubclass(type(value), _FOLLOWED) or fields_of(value) is not None:
        found = gc.get_referents(value)
    return [part for part in found if type(part) not in PLAIN]
