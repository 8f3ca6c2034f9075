"""The driver for a plain `DoorHook`: admit, call, settle."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Sequence
from typing import Any, Final

from pidd_serve.access.grants import Grant
from pidd_serve.door.context import InstanceContext, Overrun
from pidd_serve.door.dismissal import dismiss
from pidd_serve.door.driver import busy_error
from pidd_serve.door.hook import DoorContext, DoorHook, GiveUpSignal
from pidd_serve.door.inputs import AbortResult, DoorInput
from pidd_serve.door.plain_turns import PlainTurns
from pidd_serve.errors import (
    ConflictError,
    FencedError,
    HookFailedError,
    NotFoundError,
    UnknownOutcomeError,
)
from pidd_serve.protocol.codec import describe
from pidd_serve.protocol.records import RequestStatus
from pidd_serve.store.rows import Request, Step
from pidd_serve.store.schema import LATER_TIMER
from pidd_serve.store.tx import Tx
from pidd_serve.util import logs
from pidd_serve.util.tasks import caught, poll_until

_NEEDS_TURNS: Final = "This run's hook keeps its own turns, so the door cannot {}. That needs Turns."


class PlainDriver:
    has_queue = False

    def __init__(self, context: InstanceContext, hook: DoorHook) -> None:
        self._context, self._hook = context, hook
        self._turns = PlainTurns(context, self.busy)
        self._in_flight: dict[Request, GiveUpSignal] = {}  # Admitted, and with no outcome yet.
        self._calls = 0  # Calls of `submit` that have not returned, given up on or not.
        self._opened = self._cut = False
        self._busy_failed = self._watching = False

    def recover(self, tx: Tx, turns: list[Request], local_check: str) -> None:
        context = self._context
        loss = context.observed_loss(local_check, replaced=True, last_output_at=tx.partial_saved_at())
        context.partial.cut(tx)
        if LATER_TIMER in context.state.deadlines:  # An earlier app's, whose turns are among these.
            tx.set_timer(LATER_TIMER, None)
        for turn in turns:
            tx.end_turn(turn, "held", reason="process_lost", processLoss={**loss, "retryEligible": False})

    async def open(self) -> None:
        self._opened = True
        if callable(open_hook := getattr(self._hook, "open", None)):
            await open_hook(self._handle(GiveUpSignal()))

    def start(self, tx: Tx) -> None:
        """A plain hook has no stored work."""

    def busy(self) -> bool:
        """A hook gives no notice of going idle, so once it is seen busy it is watched until then."""
        busy = self._ask_busy()
        if busy and not self._watching:
            self._watching = True
            self._context.tasks.start(self._watch_until_idle())
        return busy

    async def _watch_until_idle(self) -> None:
        await poll_until(lambda: not self._ask_busy(), math.inf)
        self._watching = False
        self._context.note_work_ended()

    def _ask_busy(self) -> bool:
        try:
            return self._opened and bool(self._hook.busy())
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if not self._busy_failed:
                self._busy_failed = True
                logs.error("door busy failed", error, harness=self._context.harness)
            return True  # Parking a hook that may be working would cut its turn.

    def current(self) -> Request | None:
        return self._turns.current()

    def inbox(self) -> Sequence[Request]:
        return ()

    def queued(self) -> int:
        return 0

    def later(self) -> int:
        return 0

    def check_room(self, reject_if_busy: bool) -> None:
        if reject_if_busy and (self._in_flight or self.busy()):
            raise busy_error()

    def take(self, tx: Tx, request: Request, input: DoorInput, content: str) -> None:
        signal = self._in_flight[request] = GiveUpSignal()
        self._turns.expect(request)
        tx.after.append(lambda: self._context.tasks.start(self._dispatch(request, input, signal)))

    async def linger(self) -> None:
        await self._context.changes.until(lambda: self._cut or not self.busy())

    async def abort(self, request_id: str | None, grant: Grant) -> AbortResult:
        if request_id is not None:
            if await self._context.store.commit(lambda tx: dismiss(tx, request_id, grant)):
                return "aborted"
            raise ConflictError(_NEEDS_TURNS.format("abort one requestId") + " Send POST /abort with no body.")
        if self._cut:
            raise self._context.stopping_error()
        result, error = await self._abort(GiveUpSignal())
        if self._context.store.fence:
            raise self._context.stopping_error()
        if isinstance(error, Overrun):
            raise UnknownOutcomeError(
                f"The hook's abort did not return within --abort-timeout ({self._context.options.abort_timeout:g} s). "
                "GET /status shows whether it is still busy."
            )
        if error is not None:
            raise HookFailedError(f"The hook's abort raised {describe(error)}")
        return "aborted" if result == "aborted" else "idle"

    def answer(self, tx: Tx, id: str, answer: Any, by: str | None) -> None:
        raise NotFoundError(f"There is no ask with the id {id[:80]!r}. This run's hook opens none.")

    def signalled(self, tx: Tx, name: str) -> None:
        """A plain hook finds it in the journal."""

    def take_result(self, tx: Tx, step: Step) -> None:
        """A plain hook makes no calls."""

    def resume(self, tx: Tx, request_id: str, accept: bool) -> Request:
        raise ConflictError(_NEEDS_TURNS.format("resume one") + " Submit the input under a new requestId.")

    def resting_until(self) -> float | None:
        return None

    def working(self) -> bool:
        return bool(self._calls) or self.draining()

    def draining(self) -> bool:
        return bool(self._in_flight or self._turns.current()) or self.busy()

    async def cut(self) -> None:
        context, busy = self._context, self.busy()
        self._cut = True
        context.changes.notify()
        self._turns.freeze(interrupted=busy)
        for request, signal in self._in_flight.items():
            self._post_unknown(request, "Its instance stopped while the hook had the input.")
            signal.give_up()
        if busy:
            await self._abort(GiveUpSignal())
        if self._opened:
            await context.call_bounded("close", self._hook.close)
        context.post(self._turns.close)

    def _handle(self, signal: GiveUpSignal, request_id: str | None = None) -> DoorContext:
        return DoorContext(self._context, self._turns.emit, signal, request_id)

    async def _dispatch(self, request: Request, input: DoorInput, signal: GiveUpSignal) -> None:
        context = self._context
        if self._cut or context.store.fence:
            self._post_unknown(request, "Its instance stopped before the hook had the input.")
            return
        timer = context.loop.call_later(context.options.submit_timeout, self._time_out, request, signal)
        self._calls += 1
        taken, error = await caught(self._hook.submit, input, self._handle(signal, request.request_id))
        self._calls -= 1
        timer.cancel()
        context.note_work_ended()
        status: RequestStatus = "ACCEPTED" if taken else "REJECTED_BUSY"
        message = None
        if error is not None:
            status, message = "FAILED", f"The hook's submit raised {describe(error)}"
            if not isinstance(error, FencedError | asyncio.CancelledError):
                logs.error("door submit failed", error, harness=context.harness, requestId=request.request_id)
        elif not isinstance(taken, bool):
            # Reading a forgotten `return` as "busy" would free the id of an input that was acted on.
            status, message = "FAILED", f"The hook's submit returned {type(taken).__name__}, not True or False."

        def settle(tx: Tx) -> None:
            self._in_flight.pop(request, None)
            tx.settle(request, status, message)
            self._turns.settled(tx, request)
            if status == "ACCEPTED" and request.state is None:  # The hook is idle again, so that turn is done.
                tx.news.append(request)

        context.store.post(settle)

    def _time_out(self, request: Request, signal: GiveUpSignal) -> None:
        if self._cut:
            return  # The stop has given up on this call, and may have closed the hook.
        seconds = self._context.options.submit_timeout
        logs.warning("door submit timed out", harness=self._context.harness, requestId=request.request_id)
        self._context.tasks.start(self._abort(signal, request.request_id))
        self._post_unknown(request, f"The hook's submit did not return within --submit-timeout ({seconds:g} s).")
        signal.give_up()

    def _post_unknown(self, request: Request, message: str) -> None:
        def settle(tx: Tx) -> None:
            if self._in_flight.pop(request, None):
                tx.settle(request, "UNKNOWN", message)

        self._context.store.post(settle)

    async def _abort(self, signal: GiveUpSignal, request_id: str | None = None) -> tuple[Any, BaseException | None]:
        self._turns.before_abort()
        result, error = await self._context.call_bounded(
            "abort", lambda: self._hook.abort(self._handle(signal, request_id))
        )
        if isinstance(error, Overrun):
            signal.give_up()
        else:
            await caught(self._context.store.commit, lambda tx: self._turns.after_abort(tx, result == "aborted"))
        return result, error
