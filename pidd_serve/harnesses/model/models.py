"""The models of an agent, tried in order, and the run's account of what they have used."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final

from pidd_serve.errors import TransientError, TurnFailed, UsageError
from pidd_serve.harnesses.loading import Lazy
from pidd_serve.harnesses.model.catalog import Choice
from pidd_serve.harnesses.model.exchange import Overflow, Prompt, Refused, Reply, tokens_used
from pidd_serve.harnesses.per_instance import PerInstance
from pidd_serve.run.run import Run
from pidd_serve.turns.turn import Turn
from pidd_serve.util import logs

if TYPE_CHECKING:
    from pidd_serve.harnesses.model.provider import Provider

_MODELS_USED: Final = "models"
_TOKENS_USED: Final = "model.tokens"


class Models:
    def __init__(self, choices: Sequence[Choice], settings: Mapping[str, Any], token_budget: int | None) -> None:
        self._choices, self._settings = list(dict.fromkeys(choices)), settings
        self._providers = PerInstance(self._unloaded, _close_all)
        self._token_budget = token_budget

    def check(self) -> None:
        """Raise `UsageError` for a model that could not be called."""
        for choice, provider in self._unloaded().items():
            if choice.needs:
                choice.check()
            else:
                provider.get_now()

    def open(self, run: Run) -> None:
        self._providers.open(run)

    async def close(self) -> None:
        await self._providers.close()

    def _unloaded(self) -> dict[Choice, Lazy[Provider]]:
        return {choice: Lazy(functools.partial(_load, choice, self._settings)) for choice in self._choices}

    async def check_budget(self, run: Run) -> None:
        if self._token_budget is not None and (used := await run.recall(_TOKENS_USED) or 0) >= self._token_budget:
            raise TurnFailed(
                "token_budget",
                f"The run has used {used:,} tokens, and its --token-budget is {self._token_budget:,}. "
                "Start it with a larger one, then resume the turn.",
            )

    async def call(self, t: Turn, prompt: Prompt) -> tuple[str, Reply]:
        """The reply of the first model that gives one, and that model's name."""
        failures: list[TransientError | Refused] = []
        for number, choice in enumerate(self._choices, 1):
            await self.check_budget(t.run)
            reply = Reply()
            try:
                await self._call_one(t, choice, prompt, reply)
            except (TransientError, Refused, Overflow) as failure:
                last = number == len(self._choices)
                if reply.streamed and not (last and isinstance(failure, TransientError)):
                    await _end_half_answer(t, reply)
                if isinstance(failure, Overflow):
                    raise
                failures.append(failure)
                if not last:
                    logs.warning("model failed, trying the next", requestId=t.request_id, cause=failure.message)
            else:
                return choice.name, reply
        raise _together(failures)

    async def _call_one(self, t: Turn, choice: Choice, prompt: Prompt, reply: Reply) -> None:
        try:
            provider = await self._providers.of(t.run)[choice].get()
        except UsageError as error:
            raise Refused(error.message) from None
        try:
            await provider.call(t, prompt, reply)
        finally:
            # A call that failed or was aborted is paid for too.
            if tokens := tokens_used(prompt, reply):
                await _account(t.run, choice.name, tokens)


def _load(choice: Choice, settings: Mapping[str, Any]) -> Provider:
    from pidd_serve.harnesses.model.provider import Provider

    return Provider(choice, settings)


async def _close_all(providers: dict[Choice, Lazy[Provider]]) -> None:
    for provider in providers.values():
        if provider.value:
            await provider.value.close()


async def _account(run: Run, model: str, tokens: int) -> None:
    await run.remember(_TOKENS_USED, (await run.recall(_TOKENS_USED) or 0) + tokens)
    if model not in (used := await run.recall(_MODELS_USED) or []):
        await run.remember(_MODELS_USED, [*used, model])


async def _end_half_answer(t: Turn, reply: Reply) -> None:
    """Or the next attempt's stream would run on from it. A step that runs again needs new names for its attempts."""
    runs = itertools.groupby(reply.streamed, lambda piece: piece[0])
    shown = [{"type": type_, type_: "".join(text for _, text in pieces)} for type_, pieces in runs]
    message = {"role": "assistant", "content": shown, "stopReason": "aborted"}
    await t.append_message(f"attempt-{os.urandom(8).hex()}", message)


def _together(failures: Sequence[TransientError | Refused]) -> TransientError | Refused:
    """The turn is tried again if any model may yet answer, as soon as one may."""
    message = "\n".join(failure.message for failure in failures)
    waits = [failure.retry_after for failure in failures if isinstance(failure, TransientError)]
    if waits:
        return TransientError(message, None if None in waits else min(wait or 0 for wait in waits))
    return Refused(message, for_content=any(isinstance(each, Refused) and each.for_content for each in failures))
