"""Sends what is in a run's outbox: each channel's first message, until it is delivered or given up."""

from __future__ import annotations

import asyncio
import functools
import random
from typing import TYPE_CHECKING, Final

from pidd_serve.door.context import InstanceContext
from pidd_serve.limits import MAX_LETTER_RETRY_S, MAX_WEBHOOK_RETRY_S, WEBHOOK_GIVE_UP_S, WEBHOOK_GIVE_UP_TRIES
from pidd_serve.protocol.parcels import WEBHOOKS, Parcel, Receipt
from pidd_serve.store import outbox
from pidd_serve.store.outbox import Message, Progress
from pidd_serve.store.schema import OUTBOX_TIMERS
from pidd_serve.store.tx import Tx
from pidd_serve.util import logs
from pidd_serve.util.clock import after_ms

if TYPE_CHECKING:
    from pidd_serve.door.outbox.posting import Poster

_FIRST_RETRY_S: Final = 1.0
# A run that parks while its host delivers comes back for the receipt after this long. The host may have died.
# Each time that there is none yet the wait doubles, or a receiver that hangs would keep all of a host's runs waking.
_AWAY_S: Final = 5.0
# A receipt is usually quick, and to park without it costs a wake. So a run keeps its place this long after any news.
_LINGER_S: Final = 0.25
# What a stop spares for a post that is under way. Whatever is left goes out with the next instance.
_LAST_POSTS_S: Final = 1.0


class Sender:
    def __init__(self, context: InstanceContext) -> None:
        self._context, self._carrier = context, context.carrier
        self._under_way: dict[str, tuple[Message, Parcel]] = {}  # By channel. Only jobs change it.
        self._timer: int | None = None
        self._lingering: asyncio.TimerHandle | None = None
        self._look_posted = self._looked = self._closed = False

    def entrusted(self) -> set[str]:
        """The timers that need no process, because the host is seeing to their messages."""
        return {OUTBOX_TIMERS + channel for channel in self._under_way} if self._carrier else set()

    @property
    def expects_receipt(self) -> bool:
        return bool(self._lingering and self._under_way)

    def look(self) -> None:
        """Start whatever is due."""
        if not self._look_posted:
            self._look_posted = True
            self._context.store.post(self._start_due, writes=False)

    async def close(self) -> None:
        context = self._context
        if self._carrier is None:
            limit_s = min(_LAST_POSTS_S, context.options.drain_timeout)
            await context.changes.until(lambda: context.stop.hurried or not self._is_posting(), limit_s)
        elif context.stop.reason == "park":
            context.store.defer(self._leave_with_host)
        self._closed = True

    @functools.cached_property
    def _poster(self) -> Poster:
        from pidd_serve.door.outbox.posting import Poster

        return Poster(self._context.options, self._context.tasks)

    def _linger(self) -> None:
        def give_up() -> None:
            self._lingering = None
            self._context.changes.notify()

        if self._lingering:
            self._lingering.cancel()
        self._lingering = self._context.loop.call_later(_LINGER_S, give_up)

    def _is_posting(self) -> bool:
        due = self._context.state.deadlines.get(OUTBOX_TIMERS + WEBHOOKS)
        return due is not None and due <= self._context.clock.now_ms()

    def _start_due(self, tx: Tx) -> None:
        self._look_posted, timers = False, self._context.timers
        if self._closed:
            return
        later = []
        for channel, due in outbox.deadlines(tx).items():
            if channel in self._under_way:
                continue
            if due <= tx.at or (not self._looked and outbox.progress_of(tx, channel).left_at):
                self._start(tx, channel)
            else:
                later.append(due)
        self._looked = True
        timers.cancel(self._timer)
        self._timer = timers.add(min(later), self.look) if later else None

    def _start(self, tx: Tx, channel: str) -> None:
        message = outbox.first(tx, channel)
        assert message is not None, "a channel has a timer only while it has messages"
        parcel = Parcel(channel, message.id, message.body, outbox.progress_of(tx, channel).failures)
        self._under_way[channel] = message, parcel
        tx.after.append(functools.partial(self._hand_over, message, parcel))

    def _hand_over(self, message: Message, parcel: Parcel) -> None:
        context = self._context

        def on_receipt(receipt: Receipt) -> None:
            self._linger()
            context.store.post(lambda tx: self._record(tx, message, parcel.failures, receipt))

        async def post_it() -> None:
            on_receipt(await self._poster.post(parcel))

        if self._carrier:
            self._linger()
            self._carrier.carry(parcel, on_receipt)
        elif parcel.channel == WEBHOOKS:
            context.tasks.start(post_it())
        else:
            on_receipt(Receipt("failed", "Only a host can reach another run, and this run has none."))

    def _record(self, tx: Tx, message: Message, failures: int, receipt: Receipt) -> None:
        channel = message.channel
        del self._under_way[channel]
        if receipt.outcome == "delivered":
            return outbox.remove(tx, message, Progress())
        about = {"channel": channel, "id": message.id}
        is_old = tx.at >= after_ms(message.at, WEBHOOK_GIVE_UP_S)
        expired = channel == WEBHOOKS and is_old and failures + 1 >= WEBHOOK_GIVE_UP_TRIES
        if expired or receipt.outcome == "refused":
            # The receiver is no more likely to be up for the next webhook, so the back-off goes on.
            outbox.remove(tx, message, Progress(failures + 1 if expired else 0))
            outbox.note_abandoned(tx, message, receipt.cause)
            return logs.warning("delivery abandoned", run=self._context.run.id, **about, cause=receipt.cause)
        delay_s = _delay_s(channel, failures, receipt.retry_after_s)
        outbox.schedule(tx, channel, after_ms(tx.at, delay_s), Progress(failures + 1))
        logs.warning(
            "delivery failed", run=self._context.run.id, **about, cause=receipt.cause, retryInSeconds=round(delay_s, 1)
        )

    def _leave_with_host(self, tx: Tx) -> None:
        assert self._carrier is not None
        for channel, (message, parcel) in self._under_way.items():
            left_at = outbox.progress_of(tx, channel).left_at or tx.at
            away_s = min(_AWAY_S + max(tx.at - left_at, 0) / 1000, _longest_wait_s(channel))
            outbox.schedule(tx, channel, after_ms(tx.at, away_s), Progress(parcel.failures, left_at))
            # The host keeps a receipt only for a while.
            if away_s > 2 * _AWAY_S or outbox.has_messages(tx, channel, after=message.seq):
                self._carrier.expedite(parcel)


def _longest_wait_s(channel: str) -> float:
    return MAX_WEBHOOK_RETRY_S if channel == WEBHOOKS else MAX_LETTER_RETRY_S


def _delay_s(channel: str, failures: int, asked_s: float) -> float:
    """The first retry is always soon, whatever the receiver asks for. Jitter spreads the runs of one host."""
    longest_s = _longest_wait_s(channel)
    doubled_s = min(_FIRST_RETRY_S * 2.0 ** min(failures, 32), longest_s) * random.uniform(0.8, 1)
    return max(doubled_s, min(asked_s, longest_s) if failures else 0)
