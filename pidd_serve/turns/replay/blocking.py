"""Tells a task that waits for the turn's other tasks from one that waits for the world, by the frames that it is in.

Where that cannot be told, the task counts as busy. The worst that can follow is a late park or a slow replay.
"""

from __future__ import annotations

import asyncio
import dis
import functools
import gc
from collections.abc import Collection
from types import CodeType, FrameType, FunctionType
from typing import Any, Final

from pidd_serve.turns.replay.bytecode import reached_after

# asyncio's classes and anyio's, by name. Whoever holds a lock is judged in its own right.
_LOCKS: Final = frozenset({"Lock", "Semaphore", "BoundedSemaphore", "CapacityLimiter"})
_SIGNALS: Final = frozenset({"Event", "Condition", "Barrier", "Queue", "LifoQueue", "PriorityQueue"})
# These hand work between their own tasks through events and streams that they keep private. Each of those tasks is
# judged in its own right.
_FRAMEWORKS: Final = ("pydantic_ai.", "pydantic_graph.")


class StopSignal(asyncio.Event):
    """It is set only as the pass ends, so a task that waits for it is not busy."""


def any_busy(tasks: Collection[asyncio.Task[Any]], all_tasks: Collection[asyncio.Task[Any]], *, timed: bool) -> bool:
    """Whether one of `tasks` can move on by itself. With `timed`, so can one whose wait for others may time out."""
    signals: dict[int, asyncio.Task[Any]] = {}  # The events, queues and futures that are waited on, and by whom.
    for task in tasks:
        call, future = _blocking_call(task)
        if call is None:
            if _is_shield(future):
                if timed:  # A time-out around it cancels no verb, so it leaves no trace in the store.
                    return True
            elif not (future in all_tasks or type(future).__module__ == "asyncio.tasks"):  # The last is gather.
                signals[id(future)] = task
            continue
        name, owner = call.f_code.co_name, call.f_locals.get("self")
        kind = type(owner).__name__.removesuffix("Adapter")
        if (kind in _SIGNALS or kind == "MemoryObjectReceiveStream") and _is_in_framework(task):
            continue
        if kind in _SIGNALS:
            signals[id(owner)] = task
        elif not (kind in _LOCKS or kind in ("TaskGroup", "StopSignal")):
            joins = _module(call) == "asyncio.tasks" and name != "sleep"
            if not joins or (timed and name == "wait" and call.f_locals.get("timeout")):
                return True
    return bool(signals) and not _all_shared(signals, all_tasks)


def is_heartbeat(task: asyncio.Task[Any]) -> bool:
    """Whether its own function sleeps in a loop, and awaits nothing after that loop."""
    call, frames = _blocking_call(task)[0], _stack(task)[0]
    own = [frame for frame in frames if not _is_library(frame)]
    sleeps = call is not None and call.f_code.co_name == "sleep"
    return sleeps and len(own) == 1 and _is_in_last_loop(own[0].f_code, own[0].f_lasti)


@functools.lru_cache(maxsize=64)
def _is_in_last_loop(code: CodeType, offset: int) -> bool:
    instructions, reached = list(dis.get_instructions(code)), reached_after(code, offset)
    # Each `await` has a jump back of its own, which is the one that takes no interrupt.
    jumps = (each for each in instructions if each.opcode in dis.hasjrel and "NO_INTERRUPT" not in each.opname)
    # Python 3.12 puts the handlers of exceptions last, and they jump back too.
    loops = (jump for jump in jumps if jump.offset in reached)
    end = max((jump.offset for jump in loops if jump.argval <= offset < jump.offset), default=None)
    return end is not None and not any(each.opname == "SEND" and each.offset > end for each in instructions)


def _blocking_call(task: asyncio.Task[Any]) -> tuple[FrameType | None, object]:
    """The call into asyncio or anyio that a task is blocked in. If there is none, the future that it awaits."""
    frames, future = _stack(task)
    start = len(frames)
    while start and _is_library(frames[start - 1]):
        start -= 1
    for frame in frames[start:]:
        if frame.f_code.co_name == "wait_for" and _module(frame) == "asyncio.tasks":  # It only passes the wait on.
            future = frame.f_locals.get("fut")
            if asyncio.isfuture(future):
                break
        elif not frame.f_code.co_name.startswith("_run"):  # anyio wraps a task's coroutine in one of these.
            return frame, None
    return None, future


def _is_in_framework(task: asyncio.Task[Any]) -> bool:
    callers = [frame for frame in _stack(task)[0] if not _is_library(frame)]
    return bool(callers) and _module(callers[-1]).startswith(_FRAMEWORKS)


def _is_shield(future: object) -> bool:
    callbacks = (each for each in gc.get_referents(future) if isinstance(each, FunctionType))
    return any(each.__module__ == "asyncio.tasks" and each.__qualname__.startswith("shield.") for each in callbacks)


def _all_shared(signals: dict[int, asyncio.Task[Any]], tasks: Collection[asyncio.Task[Any]]) -> bool:
    """Whether another of the turn's tasks has each at hand. What a socket or a thread pool waits on, none has."""
    unseen = dict(signals)
    opened: dict[int, set[int]] = {}  # For each variable's value: the signals that it is or holds.
    for task in tasks:
        for frame in _stack(task)[0]:
            for value in () if _is_library(frame) else frame.f_locals.values():
                if id(value) not in opened:
                    opened[id(value)] = signals.keys() & map(id, _with_parts(value))
                for found in opened[id(value)]:
                    if signals[found] is not task:
                        unseen.pop(found, None)
        if not unseen:
            return True
    return False


def _with_parts(value: Any) -> list[object]:
    """A value, and its items or its public attributes. It may be a proxy, so its own hooks are not called."""
    if type(value) in (dict, list, tuple):
        return [value, *(value.values() if type(value) is dict else value)]
    try:
        attributes = dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return [value]
    return [value, *(part for name, part in attributes.items() if not str(name).startswith("_"))]


def _stack(task: asyncio.Task[Any]) -> tuple[list[FrameType], object]:
    """A blocked task's frames, outermost first, and the future that the innermost one awaits."""
    frames: list[FrameType] = []
    awaited: Any = task.get_coro()
    while awaited is not None and not asyncio.isfuture(awaited):
        for prefix, inner in (("cr", "cr_await"), ("gi", "gi_yieldfrom"), ("ag", "ag_await")):
            if frame := getattr(awaited, f"{prefix}_frame", None):
                frames.append(frame)
                awaited = getattr(awaited, inner)
                break
        else:  # The iterator of a future, or of an async generator's step. It refers to that and has no attributes.
            referents = gc.get_referents(awaited)
            awaited = next((each for each in referents if asyncio.isfuture(each) or hasattr(each, "ag_frame")), None)
    return frames, awaited


def _is_library(frame: FrameType) -> bool:
    return _module(frame).startswith(("asyncio.", "anyio."))


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
