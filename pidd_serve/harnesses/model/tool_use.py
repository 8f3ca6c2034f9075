"""The tool calls of one reply: the plan for each, which is stored with the reply, and how a plan is carried out."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable

from pidd_serve.errors import EffectInterrupted, StepFailed, TurnFailed
from pidd_serve.harnesses.model.performance import Performance, failure_text, log_failure
from pidd_serve.harnesses.model.repair import OUTCOME_UNKNOWN
from pidd_serve.harnesses.model.toolbox import Toolbox
from pidd_serve.harnesses.model.tools import NOT_ALLOWED, ToolCall, ToolError, ToolSpec, result
from pidd_serve.protocol.wire import Content, Json, as_text
from pidd_serve.turns.turn import Turn


class ToolUse:
    """A call's `key` is the number of its reply and its own number there, such as "2.1"."""

    def __init__(self, t: Turn, toolbox: Toolbox, on_append: Callable[[int], None], *, approve: bool) -> None:
        self._on_append = on_append
        self._t, self._toolbox, self._approve, self._secrets = t, toolbox, approve, toolbox.secrets(t)

    async def plan(self, key: str, block: Json, tools: dict[str, ToolSpec], fault: str | None) -> Json:
        """`fault` is why the call could not be read, if it could not."""
        call, tool = self._call(block, f"approve-{key}"), tools.get(block["name"])
        if tool is None:
            return {"fault": f"There is no tool {call.name!r}. The tools are: {', '.join(tools) or 'none'}."}
        if fault := fault or tool.fault_in(call.arguments):
            return {"fault": f"{fault} Nothing was run."}
        if tool.verb == "ask":
            return {"verb": "ask", "question": call.arguments["question"]}
        try:
            asks = tool.review is not None and await tool.review(call)
        except Exception as error:  # The arguments do not fit, or a validator of the user's is broken.
            log_failure("tool failed", call, error)
            return {"fault": self._secrets.mask(failure_text(error))}
        asks = asks or (self._approve and tool.guarded(call))
        return {"verb": tool.verb, "approval": asks} | ({"unapproved": True} if self._approve and not asks else {})

    async def carry_out(self, key: str, block: Json, plan: Json) -> int:
        """Returns the id of the result's entry."""
        t, call, fault = self._t, self._call(block, f"tool-{block['name']}-{key}"), plan.get("fault")
        denied = plan.get("approval") and not await t.ask(f"approve-{key}", call.question(), choices=[True, False])
        call.emit("start", args=call.arguments)
        if denied:
            outcome = result(call, NOT_ALLOWED, is_error=True, outcome="denied")
        elif fault:
            outcome = result(call, fault, is_error=True)
        elif plan["verb"] == "ask":
            outcome = result(call, as_text(await t.ask(f"ask-{key}", plan["question"], of="user")))
        elif plan["verb"] == "output":
            outcome = result(call, "The answer was accepted.")
        else:
            outcome = await self._perform(call._replace(unapproved="unapproved" in plan), plan["verb"])
        return await call.end(f"result-{key}", outcome)

    def _call(self, block: Json, scope: str) -> ToolCall:
        return ToolCall(
            self._t, block["id"], block["name"], block["arguments"], self._secrets, scope, on_append=self._on_append
        )

    async def _perform(self, call: ToolCall, verb: str) -> Json:
        tool = await self._toolbox.local(call.name)
        run = tool.run if tool and tool.run else self._call_server
        # A deploy may have taken the turn from a function. Then nothing but an effect keeps it from running twice.
        if verb == "turn" and tool and tool.verb == "turn":
            return await self._as_turn_code(Performance(run, call, repeatable=True), call)
        durably = self._t.step if verb == "step" else self._t.effect
        try:
            outcome: Json = await durably(call.scope, Performance(run, call, repeatable=verb == "step").function)
        except EffectInterrupted:
            return result(call, OUTCOME_UNKNOWN, is_error=True, outcome="interrupted")
        except StepFailed as failure:
            return result(call, f"The tool ran, but its result was lost. {failure.message}", is_error=True)
        return outcome

    async def _as_turn_code(self, performance: Performance, call: ToolCall) -> Json:
        """The function runs on every pass, outside any step, so that its waits survive a restart and let a run park.

        Its result is stored by an effect, because `/resume` forgets no failure from before an effect. Otherwise a
        function that the model was told had failed could get further on a replay, and pay.
        """
        outcome = await performance.attempt()
        with contextlib.suppress(EffectInterrupted):  # Only the storing was cut.
            outcome = await self._t.effect(call.scope, performance.report)
        return outcome

    async def _call_server(self, call: ToolCall) -> Content:
        """An MCP tool is looked up inside its effect, so that replaying a finished call starts no server."""
        try:
            tool = (await self._toolbox.offered(self._t)).get(call.name)
        except TurnFailed as failure:
            raise ToolError(f"Nothing was run. {failure.message}") from None
        if tool is None or tool.run is None:
            raise ToolError(f"The tool {call.name} is no longer offered. Nothing was run.")
        content = tool.run(call)
        return await content if inspect.isawaitable(content) else content
