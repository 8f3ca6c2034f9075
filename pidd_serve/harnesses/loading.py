"""Loading the SDKs, which takes seconds, without holding up the door or an abort."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import gc
import importlib
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Final, Generic, TypeVar

from pidd_serve.util.tasks import reject, resolve

T = TypeVar("T")

# The SDKs import one another's parts, and two threads that do so at once can meet a half-made module.
# Imports belong to the process, so this lock does too.
_one_at_a_time: Final = threading.RLock()


class Lazy(Generic[T]):
    """A value that is made once, on a thread, when first needed. Any number of event loops may share it."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self.value: T | None = None

    async def get(self) -> T:
        """A caller that is cancelled leaves at once. The thread finishes, and the next caller gets its result."""
        if self.value is not None:
            return self.value
        loop = asyncio.get_running_loop()
        made: asyncio.Future[T] = loop.create_future()

        def work() -> None:
            try:
                report = functools.partial(resolve, made, self.get_now())
            except BaseException as error:
                report = functools.partial(reject, made, error)
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(report)

        # An executor's thread would count as the turn's own code, so an abort and the process's exit would wait for it.
        threading.Thread(target=work, name="pidd-load", daemon=True).start()
        return await made

    def get_now(self) -> T:
        with _one_at_a_time:
            if self.value is None:
                with _not_collecting():
                    self.value = self._make()
            return self.value


@contextlib.contextmanager
def _not_collecting() -> Iterator[None]:
    """An SDK's import makes some 100,000 objects that all stay, and the collector would walk them again and again."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def lazy_module(name: str) -> Lazy[ModuleType]:
    """After `await lazy_module(name).get()`, an `import` of that module returns at once."""
    return Lazy(functools.partial(importlib.import_module, name))
