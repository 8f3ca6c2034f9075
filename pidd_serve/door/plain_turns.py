"""Follows a plain hook's turns from outside, by its run events and its `busy()`.

A turn is open from its `run_start`, or from its acceptance by a hook that is then busy. It ends at its
`run_end`, or when the hook is idle. That is stored, so that the next instance knows which turns were cut.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Final

from pidd_serve.door.context import InstanceContext
from pidd_serve.errors import BadValueError
from pidd_serve.protocol.states import END_STATES, TurnState
from pidd_serve.protocol.wire import REQUEST_ID, Json
from pidd_serve.store.rows import Request
from pidd_serve.store.tx import Tx
from pidd_serve.util.tasks import caught

# A hook that never emits `run_end` owes one for every turn, so only the latest are remembered.
_MAX_OWED_ENDS: Final = 256


class PlainTurns:
    def __init__(self, context: InstanceContext, busy: Callable[[], bool]) -> None:
        self._context, self._busy = context, busy
        self._unsettled: dict[str, Request] = {}
        self._open: dict[str, Request] = {}
        self._watcher: asyncio.Task[None] | None = None
        self._frozen = False
        # The run that is open on the streams: its turn, the context that started it, and the newest entry then.
        self._owner: Request | None = None
        self._started_by: str | None = None
        self._started_at = 0
        # Contexts whose run the door ended for a new start. Their own `run_end` must not end the new run.
        self._owed_ends: deque[str] = deque(maxlen=_MAX_OWED_ENDS)
        # What an abort has caught. A hook's `finally` rarely says so, and that must not make it `done`.
        self._aborted: set[Request] = set()
        self._run_aborted = False
        self._counted_done: set[Request] = set()  # Open turns that the hook began after it had looked idle.

    def current(self) -> Request | None:
        return self._owner or next(iter(self._open.values()), None)

    def expect(self, request: Request) -> None:
        self._unsettled[request.request_id] = request

    def emit(self, event: Json, caller: str | None) -> None:
        """What `ctx.emit` does. `caller` is the id of the request that the context came with."""
        type_ = event.get("type") if isinstance(event, dict) else None
        if type_ not in ("run_start", "run_end"):
            self._context.post(self._context.provisional.job_for(event), writes=False)
            return
        named, state = event.get("requestId"), event.get("state")
        if state not in (None, *END_STATES) or not (named is None or REQUEST_ID.accepts(named)):
            raise BadValueError(
                f"A {type_} event's state must be one of {', '.join(END_STATES)}, "
                f"and its requestId {REQUEST_ID.expected}."
            )
        if type_ == "run_start":
            self._context.post(lambda tx: self._on_start(tx, named, caller))
        else:
            self._context.post(lambda tx: self._on_end(tx, named, caller, state))

    def settled(self, tx: Tx, request: Request) -> None:
        del self._unsettled[request.request_id]
        if request.status != "ACCEPTED":
            began_in_call = self._context.feed.open_run and self._owner is None and self._started_at >= request.input
            if self._owner is request or (began_in_call and request.status == "FAILED"):
                self._end_run(tx, "failed")
        elif request.state is None and self._busy():
            self._mark_open(tx, request)
        elif request.state is None and self._context.partial.last_answer > request.input:
            self._mark_ended(tx, request, "done", request.input)
        elif request.state is None:
            # It shows as done, but its state stays unset: the hook may yet start a run for it.
            self._context.store.counters.turns["done"] += 1

    def before_abort(self) -> None:
        def mark(tx: Tx) -> None:
            self._aborted, self._run_aborted = set(self._open.values()), True

        if self._unsettled or self._busy():
            self._context.post(mark, writes=False)

    def after_abort(self, tx: Tx, aborted: bool) -> None:
        if not self._busy():
            self._end_all(tx)
        elif not aborted:
            self._aborted, self._run_aborted = set(), False
        elif self._run_aborted:
            self._start_watching()

    def freeze(self, *, interrupted: bool) -> None:
        """Record the open turns as the stop finds them. What the hook says of them later is due to the stop."""

        def record(tx: Tx) -> None:
            if not interrupted:
                self._end_all(tx)
            self._hold_open(tx)
            self._frozen = True

        self._context.post(record)

    def close(self, tx: Tx) -> None:
        self._hold_open(tx)  # A call that the stop gave up on may have returned True since.
        self._end_run(tx)

    def _on_start(self, tx: Tx, named: str | None, caller: str | None) -> None:
        feed = self._context.feed
        # A hook that queues inputs may run them all with its first context, so that is only a hint.
        request = self._known(named or caller)
        if feed.open_run and (request is None or request is not self._owner):
            if self._started_by not in (None, caller):
                self._owed_ends.append(self._started_by or "")
            self._end_run(tx)
            request = self._known(named or caller)
        if request is None and named is None:
            request = self.current()
        if request is None and (request_id := named or caller):
            # The hook took this input while it looked idle, and only now gets to it.
            stored = tx.request(request_id)
            unstarted = stored and stored.status == "ACCEPTED" and stored.state is None and not stored.pruned
            request = stored if unstarted else None
            if request is not None and not self._frozen:
                self._counted_done.add(request)
        feed.start_run(tx, named or (request.request_id if request else caller))
        self._started_by, self._started_at, self._run_aborted = caller, tx.last_id, False
        if caller in self._owed_ends:
            self._owed_ends.remove(caller or "")
        if request is not None and not self._frozen:
            self._owner = request
            self._aborted.discard(request)
            self._mark_open(tx, request)

    def _on_end(self, tx: Tx, named: str | None, caller: str | None, state: TurnState | None) -> None:
        feed = self._context.feed
        if caller is not None and caller in self._owed_ends:
            self._owed_ends.remove(caller)
            if named is None:
                return
        request = self._known(named) if named else None
        if named is None and not self._started_at:
            request = self.current()  # The hook emits ends alone.
        if request is not None and request is not self._owner and not self._frozen:
            self._mark_ended(tx, request, state, request.input)
        if named in (None, feed.run_id) or feed.run_id is None:
            self._end_run(tx, state)

    def _known(self, request_id: str | None) -> Request | None:
        return self._open.get(request_id or "") or self._unsettled.get(request_id or "")

    def _end_run(self, tx: Tx, state: TurnState | None = None) -> None:
        state = "held" if self._frozen else state or ("aborted" if self._run_aborted else "done")
        if self._owner is not None:
            self._mark_ended(tx, self._owner, state, self._started_at)
        self._owner, self._run_aborted = None, False
        if state == "done":
            self._context.partial.drop(tx)
        else:
            self._context.partial.cut(tx)
        self._context.feed.end_run(tx, state)

    def _end_all(self, tx: Tx) -> None:
        self._end_run(tx)
        self._end_turns(tx)

    def _end_turns(self, tx: Tx) -> None:
        """End the turns of a hook that is idle. The newest answer can only be that of the last, and its steers."""
        turns, self._owner = list(self._open.values()), None
        last = max((turn.input for turn in turns if turn.when_busy != "steer"), default=0)
        for turn in turns:
            self._mark_ended(tx, turn, None, turn.input if turn.input >= last else tx.last_id)

    def _hold_open(self, tx: Tx) -> None:
        for request in self._open.values():
            tx.end_turn(request, "held", reason="server_shutdown_interrupted")
        self._open, self._owner = {}, None

    def _mark_open(self, tx: Tx, request: Request) -> None:
        if request.state != "running":
            tx.set_state(request, "running", "hook")
            self._open[request.request_id] = request
        self._start_watching()

    def _mark_ended(self, tx: Tx, request: Request, state: TurnState | None, since: int) -> None:
        """The turn's answer is the newest assistant message, if that came after the entry `since`."""
        self._open.pop(request.request_id, None)
        tx.set_state(request, state or ("aborted" if request in self._aborted else "done"), "hook")
        self._aborted.discard(request)
        if request in self._counted_done:
            self._counted_done.remove(request)
            self._context.store.counters.turns["done"] -= request.state == "done"  # In the job that has just added it.
        if request.state == "done" and self._context.partial.last_answer > since:
            request.answer = self._context.partial.last_answer

    def _start_watching(self) -> None:
        if self._watcher is None:
            self._watcher = self._context.tasks.start(self._watch())

    async def _watch(self) -> None:
        """End the turns of a hook that goes idle without saying so."""

        def pending() -> bool:
            return bool(self._open or self._run_aborted) and not self._frozen and not self._context.store.closed

        def idle() -> bool:
            return not self._unsettled.keys() & self._open.keys() and not self._busy()

        def end(tx: Tx) -> None:
            if pending() and idle():
                # Otherwise the run stays open on the streams: its `run_end` may yet come, with a state.
                if self._run_aborted or not self._context.feed.open_run:
                    self._end_run(tx)
                self._end_turns(tx)

        while pending():
            await self._context.changes.until(lambda: not pending() or idle())
            if pending():
                await caught(self._context.store.commit, end)
        self._watcher = None
