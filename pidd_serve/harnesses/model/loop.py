"""One turn: the model replies, its tools run, and so on until it calls none."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from pidd_serve.errors import EffectInterrupted, StepFailed, TurnFailed
from pidd_serve.harnesses.model.conversation import Conversation
from pidd_serve.harnesses.model.exchange import NATIVE
from pidd_serve.harnesses.model.models import Models
from pidd_serve.harnesses.model.repair import OUTCOME_UNKNOWN
from pidd_serve.harnesses.model.toolbox import Toolbox
from pidd_serve.harnesses.model.tools import ToolCall, ToolError, ToolSpec, performer, result
from pidd_serve.protocol.wire import Json, as_text
from pidd_serve.turns.turn import Turn


class Setup(NamedTuple):
    models: Models
    toolbox: Toolbox
    system: str | None
    approve: bool
    max_steps: int


class Loop:
    def __init__(self, t: Turn, setup: Setup) -> None:
        self._t, self._setup, self._secrets = t, setup, t.secrets
        self._conversation = Conversation(t, setup.models, setup.system)

    async def run(self) -> Json:
        t, own = self._t, self._conversation.own
        for number in itertools.count(1):
            step = await t.step(f"model-{number}", self._call_model)
            message: Json = step["message"]
            if not step["plans"]:
                break
            own.entries.add(await t.append_message(f"reply-{number}", message))
            blocks = (block for block in message["content"] if block["type"] == "toolCall")
            for index, (block, plan) in enumerate(zip(blocks, step["plans"], strict=True), 1):
                call = ToolCall(t, block["id"], block["name"], block["arguments"], self._secrets)
                own.entries.add(await self._use_tool(f"{number}.{index}", call, plan))
            if number % self._setup.max_steps == 0:
                await self._stop_until_resumed(number)
            own.inputs += [steer.content for steer in await t.steers()]
        return message

    async def _call_model(self) -> Json:
        """The reply, and a plan for each call in it. A replay follows the plans, whatever the settings are then."""
        await self._setup.models.check_budget(self._t.run)
        tools = await self._setup.toolbox.offered(self._t, self._secrets)
        model, reply = await self._conversation.reply([*tools.values()])
        plans = [
            self._plan(tools, block, reply.unreadable.get(index))
            for index, block in enumerate(reply.content)
            if block["type"] == "toolCall"
        ]
        stop_reason = "length" if reply.cut_short else "toolUse" if plans else "stop"
        message = {"role": "assistant", "content": reply.content, "stopReason": stop_reason, "model": model}
        extras = {name: value for name, value in (("usage", reply.usage), (NATIVE, reply.native)) if value}
        return {"message": message | extras, "plans": plans}

    def _plan(self, tools: dict[str, ToolSpec], block: Json, fault: str | None) -> Json:
        tool = tools.get(block["name"])
        if tool is None:
            return {"fault": f"There is no tool {block['name']!r}. The tools are: {', '.join(tools) or 'none'}."}
        if fault := fault or tool.fault_in(block["arguments"]):
            return {"fault": f"{fault} Nothing was run."}
        if tool.verb == "ask":
            return {"verb": "ask", "question": block["arguments"]["question"]}
        call = ToolCall(self._t, block["id"], block["name"], block["arguments"], self._secrets)
        return {"verb": tool.verb, "approval": self._setup.approve and tool.guarded(call)}

    async def _use_tool(self, key: str, call: ToolCall, plan: Json) -> int:
        """Returns the id of the result's entry."""
        t, fault = self._t, plan.get("fault")
        question = {"tool": call.name, "toolCallId": call.id, "arguments": call.arguments}
        if plan.get("approval") and not await t.ask(f"approve-{key}", question, choices=[True, False]):
            fault = "The user did not allow this call, and it was not run."
        call.emit("start", args=call.arguments)
        if fault:
            outcome = result(call, fault, is_error=True)
        elif plan["verb"] == "ask":
            outcome = result(call, as_text(await t.ask(f"ask-{key}", plan["question"])))
        else:
            outcome = await self._perform(f"{call.name}-{key}", call, plan["verb"])
        call.emit("end", isError=outcome["isError"])
        message = {"role": "toolResult", "toolCallId": call.id, "toolName": call.name, **outcome}
        return await t.append_message(f"result-{key}", message)

    async def _perform(self, name: str, call: ToolCall, verb: str) -> Json:
        tool = await self._setup.toolbox.find(self._t, self._secrets, call.name)
        durably = self._t.effect if verb == "effect" else self._t.step
        try:
            outcome: Json = await durably(f"tool-{name}", performer(tool.run if tool and tool.run else _gone), call)
        except EffectInterrupted:
            return result(call, OUTCOME_UNKNOWN, is_error=True)
        except StepFailed as failure:
            return result(call, f"The tool ran, but its result was lost. {failure.message}", is_error=True)
        return outcome

    async def _stop_until_resumed(self, number: int) -> None:
        """A step's failure stands until `/resume` forgets it. So this fails every pass before that, and none after."""
        t = self._t
        key = f"model.stopped {t.request_id}"

        async def go_on() -> None:
            if (await t.run.recall(key) or 0) < number:
                raise RuntimeError("The turn has made as many model calls as it may.")

        try:
            await t.step(f"limit-{number}", go_on)
        except StepFailed:
            await t.run.remember(key, number)
            raise TurnFailed(
                "max_steps",
                f"The turn has made {number} model calls, and --max-steps is {self._setup.max_steps}. "
                "Resume it to allow as many again.",
            ) from None


async def _gone(call: ToolCall) -> str:
    raise ToolError(f"The tool {call.name} is no longer offered. Nothing was run.")
