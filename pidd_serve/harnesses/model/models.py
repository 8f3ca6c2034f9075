"""The models of an agent, tried in order."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pidd_serve.errors import TransientError, UsageError
from pidd_serve.harnesses.loading import Lazy
from pidd_serve.harnesses.model.budget import Budget
from pidd_serve.harnesses.model.catalog import Choice
from pidd_serve.harnesses.model.exchange import ContentRefused, Declined, Empty, Prompt, Refused, Reply, Unexplained
from pidd_serve.harnesses.model.limits import EMPTY_REPLY_TRIES
from pidd_serve.harnesses.model.repair import user_message
from pidd_serve.harnesses.per_instance import PerInstance
from pidd_serve.turns.turn import Turn
from pidd_serve.util import logs

if TYPE_CHECKING:
    import ssl

    import httpx2

    from pidd_serve.harnesses.model.provider import Provider


class Models:
    def __init__(
        self,
        choices: Sequence[Choice],
        settings: Mapping[str, Any],
        token_budget: int | None,
        max_cost: float | None,
        silence_s: float,
    ) -> None:
        self._choices, self._settings, self._silence_s = list(dict.fromkeys(choices)), settings, silence_s
        self.budget = Budget(token_budget, max_cost)
        self._tls = Lazy(_tls_context)
        self._providers = PerInstance(self._for_instance, _close_all)
        # Unused providers that `warm` has left for the next instance, and the environment that they were made in.
        self._warmed: list[tuple[dict[Choice, Lazy[Provider]], dict[str, str]]] = []

    def check(self) -> None:
        """Raise `UsageError` for a model that could not be called."""
        for choice, provider in self._unloaded().items():
            if choice.needs:
                choice.check()
            else:
                provider.get_now()

    def warm(self) -> None:
        """Do the work that the process's first call of each model would, and leave nothing open or running."""
        from pidd_serve.harnesses.model.rehearsal import rehearse

        providers = self._for_instance()
        for choice, provider in providers.items():
            provider.get_now()
            if choice.takes_our_client:
                rehearse(functools.partial(self._load, choice))
        self._warmed = [(providers, dict(os.environ))]

    async def call(self, t: Turn, prompt: Prompt) -> tuple[str, Reply]:
        """The reply of the first model that gives a whole one, and that model's name."""
        failures: list[TransientError | Refused | Empty] = []
        for choice in self._choices:
            if failures:
                logs.warning("model failed, trying the next", requestId=t.request_id, cause=failures[-1].message)
            try:
                return choice.name, await self._insist(t, choice, prompt)
            except (TransientError, Refused, Empty) as failure:
                failures.append(failure)
        raise together(failures)

    async def _insist(self, t: Turn, choice: Choice, prompt: Prompt) -> Reply:
        """Ask again after an empty reply. A model that thinks it has finished needs to be told that it has not."""
        for _ in range(EMPTY_REPLY_TRIES - 1):
            reply = Reply()
            try:
                return await self._call_once(t, choice, prompt, reply)
            except Empty:
                if reply.cut_short:  # It would spend all of its output on thinking again.
                    raise
        nudged = prompt._replace(messages=[*prompt.messages, user_message("Your reply was empty. Give your answer.")])
        return await self._call_once(t, choice, nudged, Reply())

    async def _call_once(self, t: Turn, choice: Choice, prompt: Prompt, reply: Reply) -> Reply:
        await self.budget.check_tokens(t.run)
        await self.budget.check_cost(t, choice)
        try:
            provider = await self._providers.of(t.run)[choice].get()
        except UsageError as error:
            raise Refused(error.message) from None
        advance = self.budget.advance_for(t)
        try:
            try:
                await provider.call(t, prompt, reply, advance)
            finally:
                # A call that failed is paid for too. One that we left before its reply began keeps its advance.
                if reply.tokens or not isinstance(sys.exception(), asyncio.CancelledError):
                    await self.budget.record(t, choice, reply, advance)
        except Exception:
            if reply.streamed:
                await end_half_answer(t, reply)
            raise
        return reply

    def _for_instance(self) -> dict[Choice, Lazy[Provider]]:
        with contextlib.suppress(IndexError):
            providers, environment = self._warmed.pop()
            if environment == os.environ:  # An app may set a key for each run, in `on_open`.
                return providers
        return self._unloaded()

    def _unloaded(self) -> dict[Choice, Lazy[Provider]]:
        return {choice: Lazy(functools.partial(self._load, choice)) for choice in self._choices}

    def _load(self, choice: Choice, transport: httpx2.AsyncBaseTransport | None = None) -> Provider:
        from pidd_serve.harnesses.model.provider import Provider
        from pidd_serve.harnesses.model.sdk import http_client

        return Provider(choice, self._settings, self._silence_s, http_client(self._tls.get_now(), transport))


def _tls_context() -> ssl.SSLContext:
    """It reads every certificate of the system, so all of an agent's clients share one."""
    import httpx2

    return httpx2.create_ssl_context()


async def _close_all(providers: dict[Choice, Lazy[Provider]]) -> None:
    for provider in providers.values():
        if provider.value:
            await provider.value.close()


async def end_half_answer(t: Turn, reply: Reply) -> None:
    """Or the next attempt's stream would run on from it. A step that runs again needs new names for its attempts."""
    runs = itertools.groupby(reply.streamed, lambda piece: piece[0])
    shown = [{"type": type_, type_: "".join(text for _, text in pieces)} for type_, pieces in runs]
    message = {"role": "assistant", "content": shown, "stopReason": "aborted"}
    await t.append_message(f"attempt-{os.urandom(8).hex()}", message)


def together(failures: Sequence[TransientError | Refused | Empty]) -> TransientError | Refused | Empty:
    """The most hopeful kind of failure, with every model's words. A retry comes as soon as any model may answer."""
    message = "\n".join(failure.message for failure in failures)
    waits = [failure.retry_after for failure in failures if isinstance(failure, TransientError)]
    kinds = set(map(type, failures))
    if Unexplained in kinds:
        return Unexplained(message)
    if waits:
        return TransientError(message, None if None in waits else min(wait or 0 for wait in waits))
    for kind in (Declined, ContentRefused, Empty):
        if kind in kinds:
            return kind(message)
    return Refused(message)
