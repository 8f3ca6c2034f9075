"""Calls the app's `on_wake` when its `set_wake` deadline is due, and again until a call succeeds."""

from __future__ import annotations

from typing import Final

from pidd_serve.door.app import RunCallback
from pidd_serve.door.context import InstanceContext
from pidd_serve.limits import MAX_RETRY_AFTER_S
from pidd_serve.protocol.codec import describe
from pidd_serve.store.schema import APP_TIMER, RETRY_TIMER
from pidd_serve.store.tx import Tx
from pidd_serve.util import logs
from pidd_serve.util.clock import after_ms
from pidd_serve.util.tasks import caught

_FIRST_RETRY_S: Final = 1


class AppWake:
    def __init__(self, context: InstanceContext, on_wake: RunCallback | None) -> None:
        self._context, self._on_wake = context, on_wake
        self._timer: int | None = None
        self.running = False

    def start(self) -> None:
        self._context.store.subscribers.append(self._on_commit)
        self._arm()

    def _on_commit(self, tx: Tx) -> None:
        if tx.timers_changed:
            self._arm()

    def _deadlines(self) -> dict[str, int]:
        return {key: due for key, due in self._context.state.deadlines.items() if key in (APP_TIMER, RETRY_TIMER)}

    def _arm(self) -> None:
        timers = self._context.timers
        timers.cancel(self._timer)
        if not self.running and (deadlines := self._deadlines()):
            self._timer = timers.add(min(deadlines.values()), self._ring)

    def _ring(self) -> None:
        context = self._context
        if not context.stop.reason:
            self.running, now = True, context.clock.now_ms()
            context.tasks.start(self._call({key: due for key, due in self._deadlines().items() if due <= now}))

    async def _call(self, served: dict[str, int]) -> None:
        context = self._context
        error = (await caught(self._on_wake, context.run))[1] if self._on_wake else None
        if context.store.closed:
            return
        if error is not None:
            logs.error("on_wake failed", error, harness=context.harness)

        def record(tx: Tx) -> None:
            failures = (tx.timer_data(RETRY_TIMER) or 0) + 1
            for key, due in tx.timers().items():
                if served.get(key) == due:  # Or else the app has set another by now.
                    tx.set_timer(key, None)
            if error is not None:
                retry_at = after_ms(tx.at, min(_FIRST_RETRY_S * 2 ** min(failures - 1, 32), MAX_RETRY_AFTER_S))
                tx.set_timer(RETRY_TIMER, retry_at, failures)
                message = context.secrets().mask(describe(error))
                tx.append_about_run("door.wake", {"phase": "failed", "message": message, "wakeAt": retry_at})

        await caught(context.store.commit, record)
        self.running = False
        context.note_work_ended()
        self._arm()
