"""An agent of the OpenAI Agents SDK, in a turn. It needs `openai-agents`, and `check.py` runs it with no key.

Each pass runs the agent from its start. Its model is wrapped in steps and its tools in effects, so a replay repeats
neither. Wrap each agent that it hands off to in the same way.
"""

import copy
import functools
import json
from typing import Any

import shop
from agents import (
    Agent,
    FunctionTool,
    Model,
    ModelResponse,
    OpenAIChatCompletionsModel,
    RunConfig,
    Runner,
    Usage,
    function_tool,
)
from common import REFUSED, approved, conversation, model_step, tool_effect
from openai import AsyncOpenAI

from pidd_serve import App, TransientError, Turn, Turns


@function_tool
async def look_up(order: int) -> str:
    """Find out what an order cost."""
    return await shop.find(order)


@function_tool(needs_approval=True)
async def refund(order: int, cents: int) -> str:
    """Pay a customer back."""
    return await shop.pay(order, cents)


model = OpenAIChatCompletionsModel("gpt-4.1", AsyncOpenAI(max_retries=0))
agent = Agent(name="support", instructions="You handle refunds.", model=model, tools=[look_up, refund])


class Steps(Model):
    """Streams each reply to clients, and stores it."""

    def __init__(self, t: Turn, wrapped: Model) -> None:
        self.t, self.wrapped, self.calls = t, wrapped, 0

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        async def call() -> list[Any]:
            output = None
            async for event in self.wrapped.stream_response(*args, **kwargs):
                if event.type == "response.output_text.delta":
                    self.t.stream(event.delta)
                elif event.type == "response.completed":
                    output = [item.model_dump(mode="json", exclude_unset=True) for item in event.response.output]
            if output is None:
                raise TransientError("The model's stream ended before its reply did.")
            return output

        self.calls += 1
        return ModelResponse(await model_step(self.t, f"model-{self.calls}", call), Usage(), response_id=None)

    def stream_response(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("Use Runner.run. Clients get the stream from the turn.")


def as_effect(steps: Steps, tool: FunctionTool) -> FunctionTool:
    async def invoke(context: Any, arguments: str) -> str:
        async def call() -> str:
            return str(await tool.on_invoke_tool(context, arguments))

        return await tool_effect(steps.t, f"tool-{steps.calls}.{context.tool_call_id}", call)

    wrapped = copy.copy(tool)
    wrapped.on_invoke_tool = invoke
    return wrapped


async def turn(t: Turn) -> str:
    steps = Steps(t, model)
    ours = agent.clone(model=steps, tools=[as_effect(steps, tool) for tool in agent.tools])
    run = functools.partial(Runner.run, ours, run_config=RunConfig(tracing_disabled=True))
    result = await run(await conversation(t))
    while result.interruptions:
        state = result.to_state()
        for call in result.interruptions:
            name = f"approve-{steps.calls}.{call.call_id}"
            if await approved(t, name, call.name, call.call_id, json.loads(call.arguments)):
                state.approve(call)
            else:
                state.reject(call, rejection_message=REFUSED)
        result = await run(state)
    return result.final_output


app = App(Turns(turn, replay=True))
