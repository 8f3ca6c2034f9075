"""`Turns`, the hook that the package ships."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Final

from pidd_serve.door.context import InstanceContext
from pidd_serve.door.driver import Driver, DriverSource
from pidd_serve.errors import UsageError
from pidd_serve.turns.lanes import Lanes
from pidd_serve.turns.runner import Runner
from pidd_serve.turns.turn import Turn

_DEFAULT_LANES: Final = Lanes()


class Turns(DriverSource):
    """Runs `fn` for each input, one at a time, from a durable queue.

    With `replay=True` a turn that was cut is entered again from its top, and finds its finished steps. With
    `False` it is held until a person resumes it.

    `fn` may be an object with a `harness` name, and with `async def open(run)` and `async def close()`, which are
    called once per instance. If its `runs_commands` is true, the door always has a token on TCP, and on a Unix
    socket too if the commands are confined.
    """

    def __init__(
        self,
        fn: Callable[[Turn], Awaitable[object]],
        *,
        replay: bool,
        lanes: Lanes = _DEFAULT_LANES,
        harness: str | None = None,
    ) -> None:
        if not callable(fn):
            raise UsageError(f"Turns needs an async function that takes a Turn, not {type(fn).__name__}.")
        if not isinstance(replay, bool):
            raise UsageError(f"Turns: replay must be True or False, not {replay!r}.")
        if not isinstance(lanes, Lanes):
            raise UsageError(f"Turns: lanes must be a Lanes, such as Lanes(failures=5), not {lanes!r}.")
        self.fn, self.replay, self.lanes = fn, replay, lanes
        self.harness: str = harness or str(getattr(fn, "harness", "turns"))
        self.runs_commands = bool(getattr(fn, "runs_commands", False))

    def driver(self, context: InstanceContext) -> Driver:
        """For the instance: what runs its turns."""
        return Runner(context, self.fn, self.replay, self.lanes)
