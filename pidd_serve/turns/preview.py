"""Replays a run's open turns against some code, to tell whether a deploy would hold them. It writes nothing."""

from __future__ import annotations

import contextlib
from typing import Final, NamedTuple

from pidd_serve.door.app import App
from pidd_serve.door.context import InstanceContext
from pidd_serve.door.spec import RunSpec
from pidd_serve.door.stopping import Stop
from pidd_serve.options import Options, StrPath
from pidd_serve.run.children import Children
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import no_run
from pidd_serve.run.state import OpenRun
from pidd_serve.store.frozen import FrozenStore
from pidd_serve.store.outside import ChangedError
from pidd_serve.store.reads import Reads
from pidd_serve.store.rows import Request
from pidd_serve.turns.endings import Ended, Ending, Interrupted, Rested
from pidd_serve.turns.hook import Turns
from pidd_serve.turns.queue import Queue
from pidd_serve.turns.replay import differences
from pidd_serve.turns.replay.passes import Pass
from pidd_serve.turns.replay.verb import Stage, Verb
from pidd_serve.turns.steers import read_input
from pidd_serve.turns.turn import Turn
from pidd_serve.util.tasks import Changes

# Code between verbs may do I/O, and a replay sits out its time-outs, but a deploy cannot wait for ever.
_TURN_LIMIT_S: Final = 30.0
_TRIES: Final = 3  # A parked run may be woken while it is read.


class Finding(NamedTuple):
    request_id: str
    reason: str | None  # Why the turn would be held. None if the replay could not be followed to its end.
    message: str


async def preview(dir: StrPath, app: App) -> list[Finding]:
    """The open turns of the run in `dir` that `app` would hold, and those of which that cannot be told."""
    layout = Layout(dir)
    if not layout.has_run():
        raise no_run(dir)
    for _ in range(_TRIES - 1):
        with contextlib.suppress(ChangedError):
            return await _preview(layout, app)
    return await _preview(layout, app)


async def _preview(layout: Layout, app: App) -> list[Finding]:
    with FrozenStore.of(layout.store) as store:
        run, changes = store.read_now(Reads.run), Changes()
        state = OpenRun(layout, store, Children(None), run.name or layout.dir.name, run.generation + 1)
        context = InstanceContext(RunSpec(str(layout.dir), Options()), state, app.harness, Stop(changes), changes)
        try:
            turns = [turn for turn in store.read_now(Reads.open_requests) if turn.notes.get("replay")]
            findings = [await _try(context, app, turn) for turn in turns if turn.parent is None]
        finally:
            context.timers.clear()
            context.tasks.cancel()
    return [finding for finding in findings if finding]


async def _try(context: InstanceContext, app: App, turn: Request) -> Finding | None:
    hook = app.hook
    if not isinstance(hook, Turns) or not (hook.replay or turn.state == "queued"):
        return Finding(turn.request_id, "process_lost", "Only Turns(..., replay=True) can go on with a turn.")
    stored, input = context.store.read_now(lambda reads: (reads.steps(turn), read_input(reads, turn.input)))
    pass_ = _PreviewPass(context, turn, stored, hook.lanes, replayable=True, on_close=context.changes.notify)
    pass_.launch(hook.fn, Turn(pass_, input, Queue()))
    if not await context.changes.until(lambda: not pass_.is_running(), _TURN_LIMIT_S):
        pass_.close(Interrupted("drain", f"Its replay had not caught up after {_TURN_LIMIT_S:g} s."))
    await pass_.life.wind_down(pass_.scheduler.branches, pass_.scheduler.pending)
    pass_.end()
    ending = pass_.ending
    if isinstance(ending, Ended) and ending.reason in ("replay_diverged", "code_changed"):
        # The app is not opened, so an error may only mean that its code lacks what an open prepares.
        unsure = ending.traceback and (app.on_open or hasattr(hook.fn, "open"))
        return Finding(turn.request_id, None if unsure else ending.reason, ending.message or "")
    if isinstance(ending, Interrupted) and pass_.past.unmet:
        return Finding(turn.request_id, None, ending.message or "")
    return None


class _PreviewPass(Pass):
    """It goes as far as stored results take it."""

    _unstarted: str | None = None  # The first step or message that the code wants, and that is not stored.

    def start(self, verbs: list[Verb]) -> None:
        for verb in verbs:
            if verb.kind == "hold_if_cut":
                self.scheduler.move(verb, Stage.READY)
                self.scheduler.stir()
                continue
            self.scheduler.move(verb, Stage.WAITING)
            if not verb.timed:
                self._unstarted = self._unstarted or f"{verb.kind} {verb.name!r}"

    def reprieve(self, verb: Verb) -> None:
        self.start([verb])
        self.scheduler.stir()

    def settled(self) -> None:
        scheduler, unmet = self.scheduler, self.past.unmet
        if not self.is_running() or scheduler.catching_up or scheduler.branches.checking:
            return
        ending: Ending = Rested(None)
        if unmet and self._unstarted:
            ending = Interrupted("drain", f"What follows the {self._unstarted}, which has yet to run, cannot be seen.")
        elif unmet and scheduler.may_move_on():
            return
        elif unmet:
            ending = differences.of_unmet("The turn would go on", unmet.values())
        self.close(ending)
