"""`durable`, which makes a turn function of a pydantic-ai agent."""

from __future__ import annotations

import inspect
from typing import Any, Final

from pydantic_ai import exceptions
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import ReinjectSystemPrompt

from pidd_serve.errors import TurnFailed, UsageError
from pidd_serve.harnesses.durable import warming
from pidd_serve.harnesses.durable.deps import DepsSource
from pidd_serve.harnesses.durable.engine import Durability
from pidd_serve.harnesses.durable.history import Past, prompt_of
from pidd_serve.harnesses.durable.retrying import RetryLast
from pidd_serve.harnesses.durable.tool_effects import ToolEffects
from pidd_serve.harnesses.durable.transcript import Transcript
from pidd_serve.harnesses.durable.units import Units
from pidd_serve.protocol.wire import Json
from pidd_serve.turns.turn import Turn

# The arguments of `Agent.run` that the journal stands in for, or that a replay could not repeat.
_NOT_OPTIONS: Final = frozenset(
    {"user_prompt", "message_history", "conversation", "deferred_tool_results", "cancellation_token", "timeout"}
)


def durable(agent: AbstractAgent[Any, Any], *, deps: Any = None, **options: Any) -> DurableAgent:
    """A turn function that runs `agent` on each input, for `Turns(durable(agent), replay=True)`.

    Model calls are steps, tools are effects, approvals are asks, and the conversation is the run's journal. `deps` is
    the agent's, or a function of the `Turn` that makes them on every pass. `options` go to `agent.run`, as
    `usage_limits` does. The agent itself is not changed.
    """
    if not isinstance(agent, AbstractAgent):
        raise UsageError(f"durable needs a pydantic-ai Agent, not {type(agent).__name__}.")
    allowed = inspect.signature(agent.run).parameters.keys() - _NOT_OPTIONS - {"deps"}
    if unknown := sorted(options.keys() - allowed):
        raise UsageError(f"durable does not take {unknown[0]!r}. Its options are deps, {', '.join(sorted(allowed))}.")
    try:
        Durability(options.get("model")).for_agent(agent)
    except exceptions.UserError as error:
        raise UsageError(f"durable cannot serve this agent. {error}") from None
    return DurableAgent(agent, deps, options)


class DurableAgent:
    harness = "pydantic-ai"

    def __init__(self, agent: AbstractAgent[Any, Any], deps: Any, options: dict[str, Any]) -> None:
        self._agent, self._deps, self._options = agent, DepsSource(deps), options

    async def __call__(self, t: Turn) -> Json:
        past, prompt, deps = await Past.read(t), await prompt_of(t, t.content), await self._deps.open(t)
        units, options = Units(t, deps, past), {"infer_name": False, **self._options}
        transcript = Transcript(units)
        # The library adds the system prompt only to a conversation that is empty, and the journal does not have it.
        added = [*(options.pop("capabilities", None) or ()), transcript, RetryLast(units), ReinjectSystemPrompt()]
        if Durability.from_agent(self._agent) is None:
            added.append(Durability(options.get("model")))
        options.update(
            message_history=past.messages, deps=deps.value, capabilities=[*added, units.arguments, ToolEffects()]
        )
        try:
            with units.entered():
                run = await self._agent.run(prompt, **options)
            if run.response.finish_reason == "content_filter":  # The library takes what came before it for an answer.
                raise exceptions.ContentFilterError(f"{run.response.model_name} was stopped by a content filter.")
        except exceptions.UsageLimitExceeded as error:
            raise TurnFailed("usage_limit", t.secrets.mask(error.message)) from None
        except exceptions.ContentFilterError as error:
            await t.step("withhold", past.withhold_input)
            raise TurnFailed("content_filter", t.secrets.mask(error.message)) from None
        return await transcript.answer(run)

    def warm(self) -> None:
        """For a host's template, which forks afterwards."""
        warming.warm(self._options.get("model") or self._agent.model)
