"""Appends an agent's messages to the journal as they come, in the forms that `ModelAgent` gives them."""

from __future__ import annotations

import functools
import json
from typing import Any

from pydantic_ai import CallToolsNode, ModelRequestNode, RunContext, ToolDefinition, ToolReturn
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import AbstractCapability, AgentNode, CapabilityOrdering, WrapToolExecuteHandler
from pydantic_ai.run import AgentRunResult

from pidd_serve.harnesses.durable.engine import as_json
from pidd_serve.harnesses.durable.history import prompt_of
from pidd_serve.harnesses.durable.units import Units
from pidd_serve.harnesses.model import convert, images
from pidd_serve.harnesses.model.agent import final_message
from pidd_serve.harnesses.model.exchange import NATIVE, Prompt, Reply
from pidd_serve.harnesses.model.loop import Answer
from pidd_serve.harnesses.model.repair import OUTCOME_UNKNOWN
from pidd_serve.harnesses.model.tools import Outcome, ToolCall, result
from pidd_serve.harnesses.model.usage import Meter
from pidd_serve.protocol.wire import Json, assistant_message, text_of

_meter_for = functools.lru_cache(maxsize=64)(Meter)


class Transcript(AbstractCapability[Any]):
    def __init__(self, units: Units) -> None:
        self._units, self._t = units, units.t
        self._reply: Json | None = None  # The model's newest.
        self._reply_waits = False  # It called no tool, so it is appended only if it turns out not to be the answer.
        self._calls: dict[str, ToolCall] = {}  # Those that have no result in the journal yet, by their ids.
        self._round = 0

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def before_node_run(self, ctx: RunContext[Any], *, node: AgentNode[Any]) -> AgentNode[Any]:
        if isinstance(node, CallToolsNode):
            await self._add_reply(node.model_response, ctx.model.model_name)
        elif isinstance(node, ModelRequestNode) and self._reply:
            await self._add_request(node.request)
            steers = [ai.UserPromptPart(await prompt_of(self._t, each.content)) for each in await self._t.steers()]
            node.request.parts = [*node.request.parts, *steers]
        return node

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ai.ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        """A result is appended at once, since an abort may come while another call of its reply waits for approval."""
        if ours := self._calls.get(call.tool_call_id):
            ours.emit("start", args=ours.arguments)
        returned = await handler(args)
        value = returned.return_value if isinstance(returned, ToolReturn) else returned
        await self._add_result(ai.ToolReturnPart(call.tool_name, value, call.tool_call_id))
        return returned

    async def answer(self, run: AgentRunResult[Any]) -> Json:
        """The turn's final message. Any output but text is its `data`."""
        last = run.all_messages()[-1]
        for part in last.parts:
            if isinstance(part, ai.ToolReturnPart):
                await self._add_result(part)
        output, reply = self._t.secrets.mask(as_json(run.output)), self._reply or assistant_message("")
        if not isinstance(run.output, str):
            return final_message(Answer(reply, {"value": output}))
        if not self._reply_waits:
            return assistant_message(output)
        if text_of(reply["content"]) == output:
            return reply
        # An output function or a validator has rewritten it.
        return {name: reply[name] for name in reply.keys() - {NATIVE}} | assistant_message(output)

    async def _add_reply(self, response: ai.ModelResponse, asked_for: str) -> None:
        t, reply, model = self._t, Reply(), response.model_name or ""
        convert.fill(reply, response, t.secrets)
        reply.native = convert.native(response, t.secrets)
        _meter_for(asked_for).measure(reply, Prompt(None, []), response)
        self._round += 1
        self._reply = reply.message(f"{response.provider_name}:{model}" if response.provider_name else model)
        blocks = [block for block in reply.content if block["type"] == "toolCall"]
        self._calls = {
            part.tool_call_id: ToolCall(t, block["id"], block["name"], block["arguments"], t.secrets)
            for part, block in zip(response.tool_calls, blocks, strict=True)
        }
        self._reply_waits = not blocks
        if blocks:
            await t.append_message(f"reply-{self._round}", self._reply)

    async def _add_request(self, request: ai.ModelRequest) -> None:
        t = self._t
        if self._reply and self._reply_waits:
            self._reply_waits = False
            await t.append_message(f"reply-{self._round}", self._reply)
        for part in request.parts:
            if isinstance(part, ai.ToolReturnPart):
                await self._add_result(part)
            elif isinstance(part, ai.UserPromptPart | ai.RetryFeedbackPart):
                said = part.content if isinstance(part, ai.UserPromptPart) else part.model_response()
                blocks = t.secrets.mask(_blocks([said] if isinstance(said, str) else [*said]))
                message = {"role": "user", "content": blocks, "internal": True}
                await t.append_message(self._units.name(f"request-{self._round}"), message)

    async def _add_result(self, part: ai.ToolReturnPart) -> None:
        if call := self._calls.pop(part.tool_call_id, None):
            blocks = _blocks([part.model_response_str(wrap_if_error=False), *part.files])
            name = self._units.name(f"result-{self._round}", call_id=part.tool_call_id)
            await call.end(name, result(call, blocks, is_error=part.outcome != "success", outcome=_outcome(part)))


def _outcome(part: ai.ToolReturnPart) -> Outcome | None:
    if part.outcome == "denied":
        return "denied"
    return "interrupted" if part.outcome == "interrupted" or part.content == OUTCOME_UNKNOWN else None


def _blocks(items: list[Any]) -> list[Json]:
    blocks = []
    for item in items:
        if isinstance(item, ai.BinaryContent) and item.is_image:
            blocks.append(images.result_block(item.data, item.media_type))
        elif isinstance(item, ai.BinaryContent):
            blocks.append({"type": "text", "text": f"[A file of {len(item.data):,} bytes, {item.media_type}.]"})
        elif item:
            blocks.append({"type": "text", "text": item if isinstance(item, str) else json.dumps(as_json(item))})
    return blocks
