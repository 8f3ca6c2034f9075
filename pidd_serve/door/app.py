"""`App`: what a user gives the door."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeAlias

from pidd_serve.door.driver import DriverSource
from pidd_serve.door.hook import DoorHook
from pidd_serve.errors import UsageError
from pidd_serve.protocol.wire import Json
from pidd_serve.run.run import Run

RunCallback: TypeAlias = Callable[[Run], Awaitable[object]]


class App:
    """A hook, and the async callbacks around it. Each is given the `Run`.

    `seed` fills a new run, once. `on_open` runs in every instance, before any turn. `on_wake` runs when a
    `set_wake` deadline is due. `schedules` maps ids to what `PUT /schedules/ID` takes. Each open makes them the run's.
    """

    def __init__(
        self,
        hook: DoorHook | DriverSource,
        seed: RunCallback | None = None,
        on_open: RunCallback | None = None,
        on_wake: RunCallback | None = None,
        schedules: Mapping[str, Mapping[str, Any]] | Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        if not isinstance(hook, DriverSource):
            _check_hook(hook)
        self.hook, self.seed, self.on_open, self.on_wake = hook, seed, on_open, on_wake
        self.schedules: dict[str, Json] = {}
        if schedules:
            from pidd_serve.protocol.schedules import declared

            self.schedules = declared(schedules)

    @property
    def harness(self) -> str:
        """For `/status` and the log: the name of the hook."""
        return str(getattr(self.hook, "harness", type(self.hook).__name__))


def _check_hook(hook: DoorHook) -> None:
    if isinstance(hook, type):
        raise UsageError(f"App needs an instance of the hook: write App(hook={hook.__name__}()).")
    for method in ("submit", "abort", "close", "busy"):
        if not callable(getattr(hook, method, None)):
            raise UsageError(
                f"The hook has no {method} method. Give it the four methods of a DoorHook, "
                "or wrap a turn function in Turns(...)."
            )
    if inspect.iscoroutinefunction(hook.busy):
        raise UsageError("The hook's busy must be a plain method. Write def busy(self), without async.")
