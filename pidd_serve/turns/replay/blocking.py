"""Tells a task that waits for the turn's other tasks from one that waits for the world, by the frames that it is in.

Where that cannot be told, the task counts as busy. The worst that can follow is a late park.
"""

from __future__ import annotations

import asyncio
import gc
from collections.abc import Collection
from types import FrameType
from typing import Any, Final

_JOINING_MODULES: Final = ("asyncio.tasks", "asyncio.taskgroups")
_SIGNALLING_MODULES: Final = ("asyncio.locks", "asyncio.queues")


def any_busy(tasks: Collection[asyncio.Task[Any]], all_tasks: Collection[asyncio.Task[Any]], *, timed: bool) -> bool:
    """Whether one of `tasks` can move on by itself. With `timed`, an `asyncio.wait` that has a time-out can."""
    signals: dict[int, asyncio.Task[Any]] = {}  # The locks, events and queues that are waited on, and by whom.
    for task in tasks:
        frames, future = _stack(task)
        library = _innermost_asyncio_frames(frames)
        names = [frame.f_code.co_name for frame in library]
        if "sleep" in names or (timed and "wait" in names and library[names.index("wait")].f_locals.get("timeout")):
            return True
        if not library:
            # anyio's task groups wait on a plain future.
            joins = bool(frames) and frames[-1].f_code.co_qualname == "TaskGroup.__aexit__"
            if not (joins or future in all_tasks or type(future).__module__ == "asyncio.tasks"):  # The last is gather.
                return True
        elif _module(library[0]) in _SIGNALLING_MODULES:
            signals[id(library[0].f_locals.get("self"))] = task
        elif _module(library[0]) not in _JOINING_MODULES:
            return True
    return bool(signals) and not _all_local(signals, all_tasks)


def _all_local(signals: dict[int, asyncio.Task[Any]], tasks: Collection[asyncio.Task[Any]]) -> bool:
    """Whether each is a variable of another of the turn's tasks. A socket's or a thread pool's event never is."""
    unseen = dict(signals)
    for task in tasks:
        for frame in _stack(task)[0]:
            if not _module(frame).startswith("asyncio."):
                for value in frame.f_locals.values():
                    if unseen.get(id(value), task) is not task:
                        del unseen[id(value)]
        if not unseen:
            return True
    return False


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


def _innermost_asyncio_frames(frames: list[FrameType]) -> list[FrameType]:
    start = len(frames)
    while start and _module(frames[start - 1]).startswith("asyncio."):
        start -= 1
    # `wait_for` says nothing of what is waited for, unless that is a task of its own.
    library = frames[start:]
    return library[1:] if len(library) > 1 and library[0].f_code.co_name == "wait_for" else library


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
