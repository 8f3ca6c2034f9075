from pydantic_ai import Agent

from pidd_serve import Lanes, Turns
from pidd_serve.protocol.wire import text_of
from pidd_serve.pydantic_ai import durable
from tests.model.given import CHAT


def turns(agent, failures=0, **options):
    return Turns(durable(agent, **options), replay=True, lanes=Lanes(failures=failures, failure_delay=(0, 0)))


def messages(run):
    return [entry["model"][0] for entry in run.entries() if "model" in entry]


def said(run):
    return [(each["role"], text_of(each["content"])) for each in messages(run)]


async def listen(ctx, event):
    """An agent that has a listener streams by itself."""


def shop(model=CHAT, **options):
    """An agent, and the list of what its tools have done."""
    agent, done = Agent(model, **options), []

    @agent.tool_plain
    def note(words: str) -> str:
        done.append(words)
        return f"noted {words}"

    @agent.tool_plain(requires_approval=True)
    async def refund(cents: int) -> str:
        done.append(cents)
        return "paid"

    return agent, done
