"""A pydantic-ai agent, made durable by two lines. `check.py` runs it with no key."""

import shop
from pydantic_ai import Agent

from pidd_serve import App, Turns
from pidd_serve.pydantic_ai import durable  # The first line.

agent = Agent("openai:gpt-6.1-sol", instructions="You handle refunds.")


@agent.tool_plain
async def look_up(order: int) -> str:
    """Find out what an order cost."""
    return await shop.find(order)


@agent.tool_plain(requires_approval=True)
async def refund(order: int, cents: int) -> str:
    """Pay a customer back."""
    return await shop.pay(order, cents)


app = App(Turns(durable(agent), replay=True))  # The second.
