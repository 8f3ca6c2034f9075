"""Where in a turn some code is: in the turn function itself, or in the function of a step or an effect."""

from __future__ import annotations

import asyncio
import concurrent.futures
import zlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Final, Protocol


class Observer(Protocol):
    """Is told what a pass's code asks of the event loop."""

    def callback_scheduled(self) -> None: ...

    def task_created(self, task: asyncio.Future[Any], scope: Scope) -> None: ...

    def job_submitted(
        self, job: concurrent.futures.Future[Any], awaited: asyncio.Future[Any], scope: Scope
    ) -> None: ...


class Scope:
    """Tasks, callbacks and threads inherit their scope through `current`."""

    __slots__ = (
        "_tasks",
        "abandoned",
        "counts",
        "finished",
        "in_effect",
        "name",
        "observer",
        "parent",
        "returned",
        "streamed",
        "watched",
    )

    def __init__(self, observer: Observer, parent: Scope | None = None, name: str | None = None, effect: bool = False):
        self.observer, self.parent, self.name = observer, parent, name
        self.in_effect: bool = effect or (parent is not None and parent.in_effect)
        # Whether its code must be blocked before a result goes out. A step's code matters only once it uses verbs.
        self.watched = parent is None
        self.counts: dict[str, int] = {}  # Of its calls of each verb that takes no name.
        self.streamed = False
        self.returned = False  # Its function has, and the result is being stored.
        self.finished = False  # Its call is over, with whatever outcome.
        self.abandoned = False  # It is that of a step's try which failed. The next try has a new one.
        self._tasks = zlib.crc32(name.encode(errors="surrogatepass")) if name else 0

    def next_task_number(self) -> int:
        """The same on every pass, and unlike those of other scopes."""
        self._tasks += 1
        return self._tasks

    def is_abandoned(self) -> bool:
        return any(each.abandoned for each in self.outwards())

    def is_settled(self) -> bool:
        """Whether its function will not run again. A call that failed may, for as long as a step around it may."""
        if self.returned or self.abandoned or self.parent is None:
            return self.returned
        return self.parent.is_settled() if self.parent.parent else self.finished

    def is_void(self) -> bool:
        """Whether it has ended as part of a try that failed."""
        return self.abandoned or (self.finished and self.is_abandoned())

    def outwards(self) -> Iterator[Scope]:
        """This scope, and each one around it."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent


current: Final[ContextVar[Scope | None]] = ContextVar("pidd_serve.scope", default=None)
