"""Gets the model's next reply in a turn. When the provider will not take the history, it finds a view that passes.

No list of error texts is complete, so after a refusal these are tried in order, and the first that is answered is kept:

1. without earlier images and thinking signatures, or without the turns that got no answer, or both;
2. with the history summarised;
3. with the newest tool results left out;
4. with only the turn's input and the names of the tools that it has called.

Before the second, a request like the fourth checks that anything can pass. If that fails too, the cause is the input
or a setting, and the history stays as it was. A message can also cause a 500, a cut stream or an empty reply, so those
get the same treatment once they have come several times in a row.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from typing import Final

from pidd_serve.errors import PiddError, TransientError
from pidd_serve.harnesses.model.attached import Attached
from pidd_serve.harnesses.model.exchange import ContentRefused, Declined, Empty, Overflow, Prompt, Reply, Unexplained
from pidd_serve.harnesses.model.history import History, Journal
from pidd_serve.harnesses.model.limits import (
    MAX_VIEW_MESSAGES,
    MIN_TRANSCRIPT_CHARS,
    STRIKES_TO_KEEP,
    STRIKES_TO_TRY,
)
from pidd_serve.harnesses.model.models import Models
from pidd_serve.harnesses.model.summariser import Failures, Summariser
from pidd_serve.harnesses.model.tools import ToolSpec
from pidd_serve.harnesses.model.view import MEMORY_NOTE, Memory, Own, View
from pidd_serve.protocol.wire import Json, text_of
from pidd_serve.turns.turn import Turn
from pidd_serve.util import logs

_NO_ROOM: Final = (
    "This input does not fit the model's context, even with all before it summarised. Send a shorter one, or use a "
    "shorter system prompt or fewer tools."
)
_REFUSALS: Final[Failures] = (ContentRefused, Overflow)
# These are mostly the provider's own trouble. If they go on, a message may be the cause: some servers answer 500 to
# an image, and 429 to a request that will always be too large.
_LAPSES: Final = (TransientError, Empty)


class Conversation:
    def __init__(self, t: Turn, models: Models, system: str | None, journal: Journal) -> None:
        self._t, self._models, self._system, self._journal = t, models, system, journal
        self.own = Own([t.content])
        self._attached = Attached(t.run.work)
        self._history = History(journal, 0, self._attached)
        self._memory = Memory()  # As it is stored.
        self._summariser = Summariser(t.request_id, self._ask, self._read)
        self._tools: Sequence[ToolSpec] = ()
        self._kept = False  # Pruning has been told of the history that this turn reads.

    async def reply(self, tools: Sequence[ToolSpec]) -> tuple[str, Reply]:
        """The name of the model that answered, and its reply."""
        self._memory, self._tools = Memory(**await self._journal.recall(MEMORY_NOTE) or {}), tools
        try:
            try:
                return await self._send_what_fits()
            except ContentRefused as refusal:
                return await self._send_less(refusal, _REFUSALS, keep=True)
        except _LAPSES as lapse:
            strikes = await self._count_strike(lapse)
            if strikes < (STRIKES_TO_TRY if isinstance(lapse, Unexplained | Empty) else STRIKES_TO_KEEP):
                raise
            # An answer to a smaller view may be luck, so nothing is given up for good until the strikes are many.
            return await self._send_less(lapse, (*_REFUSALS, *_LAPSES), keep=strikes >= STRIKES_TO_KEEP)

    # A context that is full

    async def _send_what_fits(self) -> tuple[str, Reply]:
        view = await self._read(self._memory)
        if len(view) > MAX_VIEW_MESSAGES:
            view = await self._summariser.summarised(view, (Overflow,), spare_newest=True) or view
            await self._store(view.memory)
        try:
            return await self._send(view, keep=True)
        except Overflow as overflow:
            said = overflow.message
        async for shorter in self._summariser.summaries(view, (Overflow,)):
            await self._store(shorter.memory)  # A retry of the turn need not pay for it again.
            try:
                return await self._send(shorter, keep=True)
            except Overflow as overflow:
                said = overflow.message
        # The summaries did not help, so what they replaced comes back, and the input goes instead.
        if view.weights()[0] < MIN_TRANSCRIPT_CHARS:  # Unless it is too short to be the cause.
            await self._store(view.memory)
            return await self._send_less(Overflow(f"{_NO_ROOM} {said}"), _REFUSALS, keep=True)
        await self._store(view.memory._replace(left_out=[*view.memory.left_out, *view.input_ids]))
        raise Overflow(f"{_NO_ROOM} {said}")

    async def _ask(self, prompt: Prompt) -> str:
        return text_of((await self._models.call(self._t, prompt))[1].content)

    # A failure whose cause is not known

    async def _send_less(self, failure: PiddError, passing: Failures, *, keep: bool) -> tuple[str, Reply]:
        """Try smaller and smaller views, as long as each fails as `passing` says. With `keep`, the one that is
        answered is stored for later calls."""
        whole = await self._read(self._memory)
        failed = [whole.messages()]
        async for view in self._smaller_views(whole, failure, passing, failed, keep=keep):
            if view is whole or view.messages() not in failed:
                try:
                    answer = await self._send(view, keep=keep or view is whole)
                except passing:
                    failed.append(view.messages())
                else:
                    if view is not whole:
                        logs.warning(
                            "part of the history left out", requestId=self._t.request_id, cause=failure.message
                        )
                    return answer
        if isinstance(failure, Declined):  # The input is the cause, and the filter would stop every later turn for it.
            whole = await self._read(self._memory)
            await self._store(whole.memory.withholding([*whole.input_ids, *whole.unanswered()[0]]))
        raise failure

    async def _smaller_views(
        self, whole: View, failure: PiddError, passing: Failures, failed: list[list[Json]], *, keep: bool
    ) -> AsyncIterator[View]:
        """In the order of what they lose. `failed` has the messages of each request that has failed so far."""
        memory, (others, ours) = whole.memory, whole.unanswered()
        plain = memory._replace(plain_upto=whole.newest)
        suspects = {*others, *memory.suspects} - {*whole.input_ids}
        # One image, signature or message that was never answered is the usual cause, and costs little to rule out.
        quick = [plain, memory.withholding(suspects), plain.withholding(suspects)]
        if isinstance(failure, Declined):
            quick = [memory.withholding(suspects), plain, plain.withholding([*suspects, *ours])]
        if isinstance(failure, ContentRefused):
            for each in quick:
                yield await self._read(each)
        # Before a summary is paid for: if even the least fails, the cause is the input, a setting or the provider.
        if not await self._passes((await self._read(whole.bare())).messages(), passing, failed):
            return
        if not isinstance(failure, Declined):
            yield whole  # The trouble may be over by now.
        for each in quick:
            yield await self._read(each)
        async for view in self._summariser.summaries(await self._read(plain.withholding(suspects)), passing):
            yield view
        yield await self._read(plain.withholding([*suspects, *ours]))
        if keep:
            yield await self._read(whole.bare())

    async def _passes(self, messages: list[Json], passing: Failures, failed: list[list[Json]]) -> bool:
        if messages in failed:
            return False
        try:
            await self._models.call(self._t, Prompt(self._system, messages, self._tools, shown=False))
        except passing:
            return False
        return True

    async def _count_strike(self, lapse: PiddError) -> int:
        """One that follows a failure in another turn counts double: that turn's retries did not get past it."""
        turn, kind = self._t.request_id, lapse.message.partition(": ")[0]  # Less the provider's words, which vary.
        memory = self._memory if self._memory.struck_by == kind else self._memory.cleared()
        view = await self._read(memory)
        strikes = memory.strikes + (2 if memory.struck_in not in ("", turn) else 1)
        suspects = sorted({*memory.suspects, *view.unanswered()[0]})
        await self._store(memory._replace(strikes=strikes, struck_in=turn, struck_by=kind, suspects=suspects))
        return strikes

    # The view

    async def _read(self, memory: Memory) -> View:
        if self._history.upto != memory.upto:
            self._history = History(self._journal, memory.upto, self._attached)
        self.own.inputs[:] = [await self._attached.input(content) for content in self.own.inputs]
        stored = await self._history.read()
        if self._journal is self._t.run and not self._kept:  # What comes later in the pass is the turn's own.
            self._kept = True
            self._t.keep_history(len(stored))
        return View(memory, stored, self.own)

    async def _send(self, view: View, *, keep: bool) -> tuple[str, Reply]:
        answer = await self._models.call(self._t, Prompt(self._system, view.messages(), self._tools))
        if keep:
            await self._store(view.memory.cleared())
        return answer

    async def _store(self, memory: Memory) -> None:
        if memory != self._memory:
            await self._journal.remember(MEMORY_NOTE, memory._asdict())
            self._memory = memory
