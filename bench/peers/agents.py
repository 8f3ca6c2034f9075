"""One tool-calling agent, built in three ways, for side-by-side measurement.

Usage: python -m bench.peers.agents ours|bare|dbos MODEL DIR

For each number on its standard input it runs one turn, in a new conversation that already has about that many
messages, and then prints a line. All three stream their replies, and the two durable ones store in SQLite in DIR.
"""

import asyncio
import itertools
import sys
from pathlib import Path

import httpx
import uvloop

PROMPT, ANSWER = "Add these two numbers for me, please. " * 4, "The sum of those two numbers is three. " * 8


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def ours(model, root):
    from pidd_serve import App, ModelAgent, Turns, create_asgi_app

    agent, numbers = ModelAgent(model, tools=[add]), itertools.count()

    async def turn(messages):
        async def seed(run):
            for id in (f"old_{number}" for number in range(messages // 4)):
                call = {"type": "toolCall", "id": id, "name": "add", "arguments": {"a": 1, "b": 2}}
                await run.append_message({"role": "user", "content": PROMPT})
                await run.append_message({"role": "assistant", "content": [call], "stopReason": "toolUse"})
                await run.append_message({"role": "toolResult", "toolCallId": id, "toolName": "add", "content": "3"})
                await run.append_message({"role": "assistant", "content": ANSWER})

        door = create_asgi_app(root / str(next(numbers)), App(Turns(agent, replay=True), seed=seed))
        async with door, httpx.AsyncClient(transport=httpx.ASGITransport(door), base_url="http://localhost") as http:
            reply = await http.post("/submit", json={"requestId": "r", "content": PROMPT, "wait": True})
        if reply.json()["turn"]["state"] != "done":
            raise RuntimeError(reply.text)

    return turn


def history(messages):
    from pydantic_ai import messages as ai

    return [
        message
        for id in (f"old_{number}" for number in range(messages // 4))
        for message in (
            ai.ModelRequest([ai.UserPromptPart(PROMPT)]),
            ai.ModelResponse([ai.ToolCallPart("add", {"a": 1, "b": 2}, id)]),
            ai.ModelRequest([ai.ToolReturnPart("add", "3", id)]),
            ai.ModelResponse([ai.TextPart(ANSWER)]),
        )
    ]


async def read_events(context, events):
    async for _ in events:
        pass


def bare(model, root):
    from pydantic_ai import Agent

    agent = Agent(model, tools=[add])
    return lambda messages: agent.run(PROMPT, message_history=history(messages), event_stream_handler=read_events)


def dbos(model, root):
    from dbos import DBOS
    from pydantic_ai import Agent
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{root}/dbos.sqlite", "log_level": "ERROR"})
    durable = DBOSDurability(event_stream_handler=read_events)
    agent = Agent(model, name="bench", tools=[DBOS.step()(add)], capabilities=[durable])

    @DBOS.workflow()
    async def turn(messages):
        return (await agent.run(PROMPT, message_history=history(messages))).output

    DBOS.launch()
    return turn


async def main(kind, model, root):
    turn = {"ours": ours, "bare": bare, "dbos": dbos}[kind](model, Path(root))
    while line := await asyncio.to_thread(sys.stdin.readline):
        await turn(int(line))
        print(flush=True)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
