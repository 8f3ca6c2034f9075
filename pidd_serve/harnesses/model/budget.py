"""What a run and its turns have spent on models, and the limits on that."""

from __future__ import annotations

import contextlib
import contextvars
import math
from collections.abc import Iterator
from typing import Final

from pidd_serve.errors import TurnFailed
from pidd_serve.harnesses.model.catalog import Choice
from pidd_serve.harnesses.model.exchange import Reply
from pidd_serve.run.run import Run
from pidd_serve.store.schema import COST_NOTE
from pidd_serve.turns.turn import Turn
from pidd_serve.util import logs

_MODELS_USED: Final = "models"
_TOKENS_USED: Final = "model.tokens"

# The lowest `max_cost` of the agents that the current task works for, so that a sub-agent heeds its parent's.
_max_cost_above: Final = contextvars.ContextVar("max_cost_above", default=math.inf)


class Budget:
    def __init__(self, tokens: int | None, max_cost: float | None) -> None:
        """`tokens` is for the whole run, and `max_cost` for each turn."""
        self._tokens, self._max_cost = tokens, math.inf if max_cost is None else max_cost
        self._unpriced: set[Choice] = set()

    @contextlib.contextmanager
    def covering_sub_agents(self) -> Iterator[None]:
        token = _max_cost_above.set(self._limit())
        try:
            yield
        finally:
            _max_cost_above.reset(token)

    async def check_tokens(self, run: Run) -> None:
        if self._tokens is not None and (used := await run.recall(_TOKENS_USED) or 0) >= self._tokens:
            raise TurnFailed(
                "token_budget",
                f"The run has used {used:,} tokens, and its --token-budget is {self._tokens:,}. "
                "Start it with a larger one, then resume the turn.",
            )

    async def check_cost(self, t: Turn, choice: Choice) -> None:
        """Before a call of that model."""
        if (limit := self._limit()) == math.inf:
            return
        if (spent := round(await t.run.recall(_spent_key(t)) or 0, 12)) >= limit:  # Sums of floats drift.
            raise TurnFailed(
                "max_cost",
                f"The turn has spent ${spent:.6g}, and --max-cost is ${limit:g}. "
                "Start the run with a larger one, then resume the turn.",
            )
        if choice in self._unpriced and not choice.url():  # A server of one's own may well be free.
            raise TurnFailed(
                "max_cost",
                f"The price of {choice.name} is not known, so --max-cost cannot be kept. Upgrade the package "
                "genai-prices, or use --token-budget instead, then resume the turn.",
            )

    def advance_for(self, t: Turn) -> Advance | None:
        """It costs a commit before each call, so only a run with a limit has one."""
        return None if self._tokens is None and self._limit() == math.inf else Advance(t)

    async def record(self, t: Turn, choice: Choice, reply: Reply, advance: Advance | None) -> None:
        """The cost is stored even with no limit, since the turn may be resumed under one."""
        run = t.run
        if reply.usage and reply.cost is None and self._limit() != math.inf and choice not in self._unpriced:
            self._unpriced.add(choice)
            logs.warning("the model's price is not known, so --max-cost does not count it", model=choice.name)
        await (advance or Advance(t)).count(reply.tokens, reply.cost)
        if reply.tokens and choice.name not in (used := await run.recall(_MODELS_USED) or []):
            await run.remember(_MODELS_USED, [*used, choice.name])

    def _limit(self) -> float:
        return min(self._max_cost, _max_cost_above.get())


class Advance:
    """What has been counted for one call while it runs. If the process is killed, that much stays counted."""

    def __init__(self, t: Turn) -> None:
        self._t, self._tokens, self._cost = t, 0, 0.0

    async def count(self, tokens: int, cost: float | None) -> None:
        """Bring the totals to where the call stands, which may be less than was estimated before."""
        more_tokens, more_cost = tokens - self._tokens, (cost or 0) - self._cost
        self._tokens, self._cost = tokens, cost or 0
        costs = dict.fromkeys((_spent_key(self._t), COST_NOTE), more_cost) if more_cost else {}
        if more_tokens or costs:
            await self._t.run.count({_TOKENS_USED: more_tokens, **costs})


def _spent_key(t: Turn) -> str:
    return f"model.cost {t.request_id}"
