"""Decides what happens next in a pass, each time that all of its code is blocked.

In this order: the next result is handed out; or the pass waits for the code to reach the result that is next in
line; or, with no result left, new work starts. So the code sees one result at a time, in the stored order, and
nothing irreversible starts before the replay has caught up with all that is stored.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Final, Protocol

from pidd_serve.door.context import InstanceContext
from pidd_serve.errors import PiddError
from pidd_serve.limits import CATCH_UP_S
from pidd_serve.store.rows import Request, Step
from pidd_serve.turns.endings import Ending, Interrupted
from pidd_serve.turns.replay import differences
from pidd_serve.turns.replay.branches import Branches
from pidd_serve.turns.replay.line import Line
from pidd_serve.turns.replay.past import Past
from pidd_serve.turns.replay.pending import Pending
from pidd_serve.turns.replay.verb import Stage, Verb
from pidd_serve.util.tasks import caught, resolve

# A long replay that never blocks would keep the door from answering.
_RESULTS_WITHOUT_A_PAUSE: Final = 2000
# A time-out that cancelled a verb is given a little more than it took before.
_TIME_OUT_MARGIN_S: Final = 1.0


class Owner(Protocol):
    """The pass, as its scheduler sees it."""

    replayable: bool
    turn: Request

    def is_running(self) -> bool: ...

    def close(self, ending: Ending | None) -> None: ...

    def before_result(self, position: int) -> bool:
        """Whether the result at this position may go out."""

    def start(self, verbs: list[Verb]) -> None: ...

    def reprieve(self, verb: Verb) -> None:
        """The code no longer cancels a verb that it once did."""

    def settled(self) -> None:
        """Nothing more happens until a verb ends or some code wakes."""


class Scheduler:
    def __init__(self, context: InstanceContext, owner: Owner, past: Past) -> None:
        self._context, self._owner, self._past = context, owner, past
        self.branches = Branches(context.loop, self._decide)
        self.pending, self.line = Pending(), Line()
        self.handed = 0  # The position of the newest result that the code has been given.
        self.only_waits = False  # As of the last decision, and until a verb is called, ends or is cancelled.
        self.catching_up = False  # It waits for the code to reach something that is stored.
        self._reacting = True  # The code that runs was set going by the turn's start or by a result.
        self._calm_at = -1  # `branches.scheduled` just after the last result went out.
        self._without_a_pause = 0
        self._pauses = 0
        self._waited_for: tuple[str, float] = "", 0  # A name, and since when.
        self._out_of_patience = False
        self._timer: asyncio.TimerHandle | None = None

    def stir(self) -> None:
        """A verb has been called, has ended or has been cancelled."""
        self.only_waits, self.branches.interested = False, True
        self.branches.check()

    def decide_now(self) -> None:
        """As `stir`, for a caller that is no part of the turn's code. If that is blocked, it need not wait."""
        self.only_waits = False
        if not self.branches.checking:
            self._decide()

    def move(self, verb: Verb, stage: Stage) -> None:
        self.pending.move(verb, stage)
        if stage is Stage.READY:
            self.line.add_ready(verb, verb.step.position if verb.step and verb.ordered else 0)

    def pause_until(self, work: Awaitable[object]) -> None:
        """Hand nothing out meanwhile, because the result that is next needs the store."""

        async def wait() -> None:
            await caught(lambda: work)
            self._pauses -= 1
            self.stir()

        self._pauses += 1
        self._context.tasks.start(wait(), self.branches.own_context)

    def take_at_once(self, verb: Verb, step: Step) -> bool:
        """Whether a stored result can go out with no wait: it is next, and no other code is ready to run."""
        if self.branches.scheduled != self._calm_at or self._pauses or not self.line.is_next(step):
            return False
        self._without_a_pause += 1
        if self._without_a_pause > _RESULTS_WITHOUT_A_PAUSE or (verb.task and verb.task.cancelling()):
            return False
        if verb.read and not (self._context.store.between_syncs and self._load(verb)):
            return False
        return self._give(verb, step.position)

    def doubt_calm(self) -> None:
        """A step's function has run unwatched, and may have started tasks. They must run before a result goes out."""
        self._calm_at = -1

    def note_move(self, verb: Verb) -> None:
        """The code calls or cancels a verb. If no result has led to that, a branch outside a verb has."""
        turn = self._owner.turn
        if not (self._reacting or verb.scope.parent or turn.notes.get("unprompted")):
            turn.notes["unprompted"] = True
            self._context.store.defer(lambda tx: tx.save(turn) if turn.state in ("running", "waiting") else None)

    def stop(self) -> None:
        self.branches.interested = False
        if self._timer:
            self._timer.cancel()

    def _decide(self) -> None:
        if not self._owner.is_running():
            self._context.changes.notify()
            return
        if self._pauses:
            return
        self.catching_up = self._reacting = False
        if self._timer:
            self._timer.cancel()
        following = self.line.next()
        if isinstance(following, str):
            self._start(lambda verb: not verb.irreversible and not verb.timed)
            following = self._catch_up(following)
        if isinstance(following, Verb):
            return self._hand_out(following)
        if following is None:
            may_act = self._may_act()
            self._start(lambda verb: may_act or not verb.irreversible)
        pending = self.pending
        # An active verb that is not working has one function running. Any other is left over from a cancelled verb.
        self.only_waits = bool(pending.waiting) and not (
            self.catching_up or pending.any_working() or len(self.branches.work) > len(pending.active)
        )
        self._owner.settled()

    # Handing out

    def _hand_out(self, verb: Verb) -> None:
        if verb.read and not self._context.store.between_syncs:
            return self.pause_until(self._context.store.view(lambda _: self._load(verb)))
        if (verb.read is None or self._load(verb)) and self._give(verb, verb.step.position if verb.step else 0):
            self.pending.move(verb, None)
            resolve(verb.handed, None)
            self._calm_at, self._without_a_pause, self._reacting = self.branches.scheduled, 0, True
            self.stir()

    def _load(self, verb: Verb) -> bool:
        try:
            verb.loaded = self._context.store.read_now(verb.read) if verb.read else verb.loaded
        except PiddError:  # The store has closed, and the stop will end the pass.
            return False
        verb.read = None
        return True

    def _give(self, verb: Verb, position: int) -> bool:
        if verb.ordered and position:
            if not self._owner.before_result(position):
                return False
            self.handed = max(self.handed, position)
            self.line.strike(verb.name)
        return True

    # Waiting for the code to reach what is stored

    def _catch_up(self, name: str) -> Verb | str | None:
        """Wait for the name that is next in line, or pass over those that the code will not come to."""
        may_arrive = self.pending.any_working() or self.may_move_on()
        following: Verb | str | None = name
        while isinstance(following, str):
            verb = self.pending.by_name.get(following)
            doomed = verb.step.cancelled if verb and verb.step and verb.stage is Stage.DOOMED else None
            if self._wait_for(following, may_arrive, doomed[1] + _TIME_OUT_MARGIN_S if doomed else 0):
                break
            self.line.strike(following)
            if verb and doomed:
                self._owner.reprieve(verb)
                may_arrive = True
            following = self.line.next()
        return following

    def _wait_for(self, name: str, may_arrive: bool, at_least_s: float = 0) -> bool:
        """Whether there is time left to wait. If so, there will be another decision when it is up."""
        now = time.monotonic()
        if self._waited_for[0] != name:
            self._waited_for = name, now
        # A branch that stays busy for ever, such as a reader of a socket, is waited for only once.
        limit_s = max(at_least_s, CATCH_UP_S if may_arrive and not self._out_of_patience else 0)
        left_s = self._waited_for[1] + min(limit_s, self._context.options.stall_timeout or math.inf) - now
        if left_s <= 0:
            self._out_of_patience = self._out_of_patience or may_arrive
            return False
        self.catching_up = True
        self._timer = self._context.loop.call_later(left_s, self.stir, context=self.branches.own_context)
        return True

    def may_move_on(self) -> bool:
        """Whether a branch that is busy outside a verb may lead the code to something that is stored.

        A loop that sleeps may be a poll that the turn waits for. It is not, if only results have ever moved the turn.
        """
        return self.branches.busy(self.pending.tasks(), timed=True, heartbeats="unprompted" in self._owner.turn.notes)

    # Starting new work

    def _may_act(self) -> bool:
        """Whether new effects and asks may start. If they never may, this holds the turn."""
        pending, unmet = self.pending, self._past.unmet
        held_back = [verb for verb in pending.new if verb.irreversible] if unmet else []
        if not held_back:
            return True
        # A step that runs, or will run again, may lead to what is unmet.
        steps_left = any(verb.kind == "step" or not verb.irreversible for verb in pending.new) or any(
            verb.kind == "step" for verb in pending.waiting
        )
        if not (steps_left or pending.any_working() or self._wait_for(next(iter(unmet)), self.may_move_on())):
            first = min(held_back, key=lambda verb: verb.kind != "effect")
            self._owner.close(differences.of_new_verb(first, unmet.values()))
        return False

    def _start(self, allowed: Callable[[Verb], bool]) -> None:
        if not self.pending.new or not self._owner.is_running():
            return
        draining = self._owner.replayable and self._context.stop.reason in ("drain", "park")
        # An effect that is part of a started one goes ahead, or that one would be cut.
        halted = {verb for verb in self.pending.new if draining and verb.halts_in_drain and not verb.scope.in_effect}
        verbs = [verb for verb in self.pending.new if allowed(verb) and verb not in halted]
        self._owner.start([verb for verb in verbs if verb.may_start()])
        if halted and not self.pending.any_working():
            self._owner.close(Interrupted("drain"))
