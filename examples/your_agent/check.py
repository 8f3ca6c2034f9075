"""Takes each agent through a refund that waits for approval across a crash, and checks that it pays once.

Run `.venv/bin/python examples/your_agent/check.py`, or name one: `... check.py with_langgraph`.
It needs no key, since the scripted provider of the tests plays the model.
With a key, serve one: `pidd-serve run DIR --app FILE:app`.
"""

import asyncio
import importlib
import os
import runpy
import sys
from pathlib import Path

import shop

from pidd_serve import App
from pidd_serve.testing import TestRun

HERE = Path(__file__).parent
Scripted = runpy.run_path(str(HERE.parents[1] / "tests/model/scripted.py"))["Scripted"]


async def check(app: App, provider: Scripted) -> str:
    shop.payments.clear()
    provider.requests.clear()
    provider.scripts = ['call look_up {"order": 7}', 'call refund {"order": 7, "cents": 1250}']
    async with TestRun(app) as run:
        waiting = await run.turn("Order 7 came broken.")
        assert waiting["asks"][0]["question"]["arguments"] == {"order": 7, "cents": 1250}, waiting
        await run.crash()
        done = await run.answer(True)
        assert done["text"] == "got: Refunded 1250 cents on order 7.", done
        await run.turn("Thanks.")
    assert shop.payments == [(7, 1250)], shop.payments
    assert len(provider.requests) == 4, "A replay has called the model."
    assert ("assistant", done["text"]) in provider.requests[-1].dialogue(), "The next turn did not see this one."
    return done["text"]


if __name__ == "__main__":
    with Scripted() as provider:
        os.environ.update(OPENAI_BASE_URL=f"{provider.url}/v1", OPENAI_API_KEY="none", no_proxy="127.0.0.1")
        os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
        for name in sys.argv[1:] or sorted(path.stem for path in HERE.glob("with_*.py")):
            print(f"{name}: {asyncio.run(check(importlib.import_module(name).app, provider))}")
