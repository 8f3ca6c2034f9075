"""The driver for a plain `DoorHook`: admit, call, settle."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Sequence
from typing import Any, Final

from pidd_serve.door.context import InstanceContext, Overrun, caught, stopping_error
from pidd_serve.door.hook import AbortResult, DoorContext, DoorHook, DoorInput
from pidd_serve.door.plain_turns import PlainTurns
from pidd_serve.errors import (
    BusyError,
    ConflictError,
    FencedError,
    HookFailedError,
    NotFoundError,
    UnknownOutcomeError,
)
from pidd_serve.protocol.codec import describe
from pidd_serve.store.rows import Request
from pidd_serve.store.tx import Tx
from pidd_serve.util import logs
from pidd_serve.util.tasks import poll_until

_NEEDS_TURNS: Final = "This run's hook keeps its own turns, so the door cannot {}. That needs Turns."


class PlainDriver:
    def __init__(self, stage: InstanceContext, hook: DoorHook) -> None:
        self._stage, self._hook = stage, hook
        self._turns = PlainTurns(stage, self.busy)
        self._in_flight: dict[Request, DoorContext] = {}  # Admitted, and with no outcome yet.
        self._calls = 0  # Calls of `submit` that have not returned, given up on or not.
        self._opened = self._cut = False
        self._busy_failed = False

    def recover(self, tx: Tx, turns: list[Request], local_check: str) -> None:
        stage = self._stage
        loss = stage.observed_loss(local_check, replaced=True, last_output_at=tx.half_saved_at())
        stage.half.cut(tx)
        for turn in turns:
            tx.end_turn(turn, "held", reason="process_lost", processLoss={**loss, "retryEligible": False})

    async def open(self) -> None:
        self._opened = True
        if callable(open_hook := getattr(self._hook, "open", None)):
            await open_hook(self._context())

    def start(self, tx: Tx) -> None:
        """A plain hook has no stored work."""

    def busy(self) -> bool:
        try:
            return self._opened and bool(self._hook.busy())
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if not self._busy_failed:
                self._busy_failed = True
                logs.error("door busy failed", error, harness=self._stage.harness)
            return True  # Parking a hook that may be working would cut its turn.

    def current(self) -> Request | None:
        return self._turns.current()

    def inbox(self) -> Sequence[Request]:
        return ()

    def queued(self) -> int:
        return 0

    def check_room(self, reject_if_busy: bool) -> None:
        if reject_if_busy and (self._in_flight or self.busy()):
            raise busy_error()

    def take(self, tx: Tx, request: Request, input: DoorInput, content: str) -> None:
        ctx = self._in_flight[request] = self._context(request.request_id)
        self._turns.expect(request)
        tx.after.append(lambda: self._stage.tasks.start(self._dispatch(request, input, ctx)))

    async def linger(self) -> None:
        await poll_until(lambda: self._cut or not self.busy(), math.inf)

    async def abort(self, request_id: str | None) -> AbortResult:
        if request_id is not None:
            raise ConflictError(_NEEDS_TURNS.format("abort one requestId") + " Send POST /abort with no body.")
        if self._cut:
            raise stopping_error(self._stage)
        result, error = await self._abort(self._context())
        if self._stage.store.fence:
            raise stopping_error(self._stage)
        if isinstance(error, Overrun):
            raise UnknownOutcomeError(
                f"The hook's abort did not return within --abort-timeout ({self._stage.options.abort_timeout:g} s). "
                "GET /status shows whether it is still busy."
            )
        if error is not None:
            raise HookFailedError(f"The hook's abort raised {describe(error)}")
        return "aborted" if result == "aborted" else "idle"

    def answer(self, tx: Tx, id: str, answer: Any) -> None:
        raise NotFoundError(f"There is no ask with the id {id[:80]!r}. This run's hook opens none.")

    def resume(self, tx: Tx, request_id: str) -> Request:
        raise ConflictError(_NEEDS_TURNS.format("resume one") + " Submit the input under a new requestId.")

    def resting_until(self) -> float | None:
        return None

    def working(self) -> bool:
        return bool(self._calls) or self.draining()

    def draining(self) -> bool:
        return bool(self._in_flight or self._turns.current()) or self.busy()

    async def cut(self) -> None:
        stage, busy = self._stage, self.busy()
        self._cut = True
        self._turns.freeze(interrupted=busy)
        for request, ctx in self._in_flight.items():
            self._post_unknown(request, "Its instance stopped while the hook had the input.")
            ctx._give_up()
        if busy:
            await self._abort(self._context())
        if self._opened:
            await stage.call_bounded("close", self._hook.close)
        stage.post(self._turns.close)

    def _context(self, request_id: str | None = None) -> DoorContext:
        return DoorContext(self._stage, self._turns.emit, request_id)

    async def _dispatch(self, request: Request, input: DoorInput, ctx: DoorContext) -> None:
        stage = self._stage
        if self._cut or stage.store.fence:
            self._post_unknown(request, "Its instance stopped before the hook had the input.")
            return
        timer = stage.loop.call_later(stage.options.submit_timeout, self._time_out, request, ctx)
        self._calls += 1
        taken, error = await caught(self._hook.submit, input, ctx)
        self._calls -= 1
        timer.cancel()
        stage.worked_at = time.monotonic()
        status, message = "ACCEPTED" if taken else "REJECTED_BUSY", None
        if error is not None:
            status, message = "FAILED", f"The hook's submit raised {describe(error)}"
            if not isinstance(error, FencedError | asyncio.CancelledError):
                logs.error("door submit failed", error, harness=stage.harness, requestId=request.request_id)
        elif not isinstance(taken, bool):
            # Reading a forgotten `return` as "busy" would free the id of an input that was acted on.
            status, message = "FAILED", f"The hook's submit returned {type(taken).__name__}, not True or False."

        def settle(tx: Tx) -> None:
            self._in_flight.pop(request, None)
            tx.settle(request, status, message)
            self._turns.settled(tx, request)

        stage.store.post(settle)

    def _time_out(self, request: Request, ctx: DoorContext) -> None:
        if self._cut:
            return  # The stop has given up on this call, and may have closed the hook.
        seconds = self._stage.options.submit_timeout
        logs.warning("door submit timed out", harness=self._stage.harness, requestId=request.request_id)
        self._stage.tasks.start(self._abort(ctx))
        self._post_unknown(request, f"The hook's submit did not return within --submit-timeout ({seconds:g} s).")
        ctx._give_up()

    def _post_unknown(self, request: Request, message: str) -> None:
        def settle(tx: Tx) -> None:
            if self._in_flight.pop(request, None):
                tx.settle(request, "UNKNOWN", message)

        self._stage.store.post(settle)

    async def _abort(self, ctx: DoorContext) -> tuple[Any, BaseException | None]:
        self._turns.before_abort()
        result, error = await self._stage.call_bounded("abort", lambda: self._hook.abort(ctx))
        if isinstance(error, Overrun):
            ctx._give_up()
        else:
            await caught(self._stage.store.commit, lambda tx: self._turns.after_abort(tx, result == "aborted"))
        return result, error


def busy_error() -> BusyError:
    return BusyError(
        "The run is busy. Send the same requestId again later, or use whenBusy: followUp.", status="REJECTED_BUSY"
    )
