"""A call of a verb, from the moment that it is made until its caller has the result."""

from __future__ import annotations

import asyncio
import enum
from collections.abc import Callable
from typing import Any, ClassVar

from pidd_serve.protocol.codec import encode
from pidd_serve.store.reads import Reads
from pidd_serve.store.rows import Step, StepKind, StepState
from pidd_serve.turns.replay.scope import Scope


class Stage(enum.IntEnum):
    NEW = enum.auto()  # It has work to do, which starts once the replay has caught up.
    ACTIVE = enum.auto()  # Its function runs, or its commit is under way.
    WAITING = enum.auto()  # For a deadline or an answer, which needs no process.
    READY = enum.auto()  # Its result is on disk, and waits to be handed out.
    DOOMED = enum.auto()  # An earlier pass cancelled it, so this one is expected to.


class Verb:
    kind: ClassVar[StepKind]
    # A verb that only reads is answered ahead of all results, so it needs no place in their order.
    ordered: ClassVar[bool] = True
    # It only waits, perhaps until a deadline. It starts once a replay has caught up, so overdue ones end in order.
    timed: ClassVar[bool] = False

    scope: Scope
    task: asyncio.Task[Any] | None
    handed: asyncio.Future[None]

    stage: Stage | None = None
    inner: Scope | None = None  # That of its function, once that has started.
    step: Step | None = None  # Its row, as last stored.
    deadline: int | None = None  # While it waits.
    signal: str | None = None  # The name of the one that it waits for.
    found_at: int | None = None  # If its result was stored before it was called: the newest that the code had then.
    dropped = False  # Its caller has cancelled it.
    cancelled: tuple[int, float] | None = None  # The same, as it is stored.
    read: Callable[[Reads], Any] | None = None  # What must be read from the store before its result can go out.
    loaded: Any = None  # What that gave.

    def __init__(self, name: str) -> None:
        self.name = name

    def difference(self, stored: Step) -> tuple[str, str, str] | None:
        """How it contradicts a stored row of its kind: the reason to hold the turn, the words, and a digest of it."""
        return None

    def prepare(self) -> None:
        """It has no stored result, so it may have work to do. Its caller's code has not moved on yet."""

    def enter(self) -> Stage:
        """Where it begins, given `step`."""
        return Stage.READY if self.step and self.step.has_result else Stage.NEW

    @property
    def irreversible(self) -> bool:
        """Whether starting it would act on the world, or ask a person."""
        return False

    @property
    def halts_in_drain(self) -> bool:
        return False

    def may_start(self) -> bool:
        return True

    def start(self) -> None:
        """Do its new work. It ends by giving the pass a row with a result."""
        raise NotImplementedError

    def abandon(self) -> None:
        """Its caller has been cancelled."""

    def result(self, value: Any) -> Any:
        """What the verb returns or raises. `value` is the row's JSON, or what `read` gave."""
        raise NotImplementedError

    def row(self, state: StepState, value: object = None) -> Step:
        return Step(self.name, self.kind, state, self.scope.name, "null" if value is None else encode(value))
