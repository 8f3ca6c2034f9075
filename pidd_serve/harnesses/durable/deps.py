"""Makes what an agent's tools change in its `deps` hold on every pass: it is stored with their results."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Iterator
from typing import Any, Final

from pidd_serve.errors import TurnFailed
from pidd_serve.harnesses.durable import changes
from pidd_serve.protocol.codec import describe, encode_value
from pidd_serve.protocol.wire import Json
from pidd_serve.turns.turn import Turn
from pidd_serve.util import logs

_NOTE: Final = "agent.deps"


class DepsSource:
    """What `durable` was given: a function that makes the deps of each pass, or one value for all of a run's turns."""

    def __init__(self, given: Any) -> None:
        self._given = given
        self._last: tuple[tuple[str, str], Deps] | None = None  # The newest pass in this process, after its turn.

    async def open(self, t: Turn) -> Deps:
        turn = (str(t.run.dir), t.request_id)
        if self._last and self._last[0] == turn:  # An object that outlives a pass must not show its replay the future.
            self._last[1].undo()
        if inspect.isroutine(self._given) or isinstance(self._given, functools.partial):
            made = self._given(t)
            deps = Deps(t, await made if inspect.isawaitable(made) else made, outlasts_turn=False)
        else:
            deps = Deps(t, self._given, outlasts_turn=True)
            await deps.catch_up()
        self._last = turn, deps
        return deps


class Deps:
    """The deps of one pass."""

    def __init__(self, t: Turn, value: Any, *, outlasts_turn: bool) -> None:
        self.value, self._run, self._outlasts_turn = value, t.run, outlasts_turn
        self._step = t.step
        self._watchers = 0
        self._seen: Any = None  # A snapshot, up to which the changes have been taken.
        self._made: list[changes.Change] = []  # In this pass.
        self._note: list[Json] = []  # All the changes of the run's turns.

    async def catch_up(self) -> None:
        """Make the changes of earlier turns again. The process that made them may have parked since."""
        if self.value is None:
            return
        earlier, self._note = await self._step("deps", self._noted), await self._noted()
        with self.watched():
            for change in earlier:
                try:
                    changes.redo(self.value, change)
                except Exception as error:  # After a deploy. To fail would be to fail every later turn.
                    logs.warning("a change to deps was dropped", path=_spelled(change["path"]), cause=describe(error))
            self._changes()

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Calls that run side by side share one snapshot, so each change is taken once, by the first to end."""
        if not self._watchers:
            self._seen = changes.snapshot(self.value)
        self._watchers += 1
        try:
            yield
        finally:
            self._watchers -= 1

    async def take(self) -> Json:
        """Within `watched`: the fields to store with a call's result."""
        stored = []
        for change in self._changes():
            try:
                stored.append(change.stored())
                encode_value(stored[-1], "It")
            except Exception as error:
                return {"lost": f"{_spelled(change.path)} to a value that cannot be stored ({describe(error)})"}
        if stored and self._outlasts_turn:
            self._note = _merged(self._note, stored)
            await self._run.remember(_NOTE, self._note)
        return {"deps": stored} if stored else {}

    def settle(self, name: str, stored: Json, *, replayed: bool) -> None:
        """Act on the fields that `take` gave, now or on an earlier pass."""
        if "lost" in stored:
            raise TurnFailed(
                "deps_changed",
                f"The call {name!r} took place, and changed {stored['lost']}. A replay would lose that change. Have it "
                "return the new value, or start the field's name with _ if a replay can do without it.",
            )
        if replayed and "deps" in stored:
            with self.watched():
                for change in stored["deps"]:
                    changes.redo(self.value, change)
                self._changes()

    def undo(self) -> None:
        while self._made:
            with contextlib.suppress(LookupError):  # A hook has removed what held it.
                changes.undo(self.value, self._made.pop())

    def _changes(self) -> list[changes.Change]:
        before, self._seen = self._seen, changes.snapshot(self.value)
        found = [each for each in changes.between(before, self._seen) if not changes.is_upkeep(self.value, each)]
        self._made += found
        return found

    async def _noted(self) -> Any:
        return await self._run.recall(_NOTE) or []


def _merged(earlier: list[Json], later: list[Json]) -> list[Json]:
    """Without what a later change overwrites, so that the note grows with the deps and not with the run's history."""
    paths = {tuple(change["path"]) for change in later}

    def stands(path: list[Any]) -> bool:
        return not any(tuple(path[:depth]) in paths for depth in range(len(path) + 1))

    return [*(change for change in earlier if stands(change["path"])), *later]


def _spelled(path: Any) -> str:
    return ".".join(map(str, ["deps", *path]))
