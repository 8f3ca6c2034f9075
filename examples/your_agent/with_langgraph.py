"""A LangGraph agent, in a turn. It needs `langgraph` and `langchain-openai`, and `check.py` runs it with no key.

The graph has no checkpointer. Each pass runs it from its start, and the turn's verbs give a replay the stored results.
"""

from typing import Any

import shop
from common import REFUSED, approved, conversation, model_step, tool_effect
from langchain_core.messages import AIMessageChunk, ToolMessage, message_chunk_to_message, message_to_dict
from langchain_core.messages.utils import messages_from_dict
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.runtime import Runtime

from pidd_serve import App, Turn, Turns


@tool
async def look_up(order: int) -> str:
    """Find out what an order cost."""
    return await shop.find(order)


@tool
async def refund(order: int, cents: int) -> str:
    """Pay a customer back."""
    return await shop.pay(order, cents)


NEEDS_APPROVAL = {"refund"}
model = ChatOpenAI(model="gpt-4.1", max_retries=0).bind_tools([look_up, refund])


async def call_model(state: MessagesState, runtime: Runtime[Any]) -> MessagesState:
    t, messages = runtime.context, state["messages"]

    async def call() -> Any:
        reply = AIMessageChunk("")
        async for chunk in model.astream([("system", "You handle refunds."), *messages]):
            t.stream(str(chunk.text))
            reply += chunk
        return message_to_dict(message_chunk_to_message(reply))

    return {"messages": messages_from_dict([await model_step(t, f"model-{len(messages)}", call)])}


async def call_tool(request: Any, execute: Any) -> ToolMessage:
    t, call = request.runtime.context, request.tool_call
    key = f"{len(request.state['messages'])}.{call['id']}"

    async def run() -> str:
        return (await execute(request)).content

    if call["name"] in NEEDS_APPROVAL and not await approved(
        t, f"approve-{key}", call["name"], call["id"], call["args"]
    ):
        return ToolMessage(REFUSED, tool_call_id=call["id"], status="error")
    return ToolMessage(await tool_effect(t, f"tool-{key}", run), tool_call_id=call["id"])


builder = StateGraph(MessagesState)
builder.add_node("model", call_model)
builder.add_node("tools", ToolNode([look_up, refund], awrap_tool_call=call_tool))
builder.add_edge(START, "model")
builder.add_conditional_edges("model", tools_condition)
builder.add_edge("tools", "model")
graph = builder.compile()


async def turn(t: Turn) -> str:
    state = await graph.ainvoke({"messages": await conversation(t)}, context=t)
    return str(state["messages"][-1].text)


app = App(Turns(turn, replay=True))
