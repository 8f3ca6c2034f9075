"""A support agent with Python tools. It consults a sub-agent, waits for two people across restarts, and refunds once.

Run it with `.venv/bin/python examples/model_agent.py`.
It needs the `model` extra, and no key: a stand-in plays the model.
For a real one, pass its name, such as "anthropic:claude-sonnet-5-5", to `ModelAgent`, and no `base_url`.
"""

import asyncio
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer

from pidd_serve import App, ModelAgent, Tool, Turn, Turns
from pidd_serve.testing import TestRun

payments = []


@dataclass
class Assessment:
    covered: bool
    cents: int


def pay(order: int, cents: int, card: str) -> None:
    payments.append((order, cents, card))


async def refund(t: Turn, order: int, cents: int) -> str:
    """Pay a customer back.

    Args:
        order: The order's number.
        cents: How much to pay.
    """
    card = await t.ask("card", "To which card?", choices=["visa", "amex"], of="user")
    await t.effect("pay", pay, order, cents, card)
    return f"Refunded {cents} cents on order {order}."


def build_app(base_url: str) -> App:
    assessor = ModelAgent("openai-chat:assessor", base_url=base_url, system="You apply the warranty's terms.")

    async def assess(t: Turn, complaint: str) -> Assessment:
        """Find out whether the warranty covers a complaint, and for how much."""
        return await assessor.run(t, "assessor", complaint, output=Assessment)

    agent = ModelAgent(
        "openai-chat:support",
        base_url=base_url,
        system="You handle refunds. Assess a complaint before you pay.",
        tools=[assess, Tool(refund, approve=lambda cents: cents > 1000)],
    )
    return App(Turns(agent, replay=True))


CALLS = {
    "support": [("assess", {"complaint": "It came broken."}), ("refund", {"order": 7, "cents": 1250})],
    "assessor": [("final_result", {"covered": True, "cents": 1250})],
}


class StandIn(BaseHTTPRequestHandler):
    """Makes each of a model's `CALLS`, then repeats what the last tool said."""

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        calls, messages = CALLS[request["model"]], request["messages"]
        made = sum(message["role"] == "tool" for message in messages)
        choice = {"delta": {"content": messages[-1]["content"]}, "finish_reason": "stop"}
        if made < len(calls):
            function = {"name": calls[made][0], "arguments": json.dumps(calls[made][1])}
            call = {"index": 0, "id": f"call_{made}", "function": function}
            choice = {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())

    def log_message(self, *args: object) -> None:
        pass


async def main() -> None:
    provider = HTTPServer(("127.0.0.1", 0), StandIn)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    async with TestRun(build_app(f"http://127.0.0.1:{provider.server_port}/v1")) as run:
        waiting = await run.turn("Order 7 came broken.")
        assert waiting["asks"][0]["question"]["arguments"] == {"order": 7, "cents": 1250}, waiting
        await run.restart()
        waiting = await run.answer(True)  # A manager approves the call.
        assert waiting["asks"][0]["question"] == "To which card?", waiting
        await run.crash()
        done = await run.answer("visa")  # The customer answers the function's own ask.
        assessed = run.entries("pi.tool-result")[0]["model"][0]["content"][0]["text"]
    assert json.loads(assessed) == {"covered": True, "cents": 1250}, assessed
    assert payments == [(7, 1250, "visa")], payments
    assert done["text"] == "Refunded 1250 cents on order 7.", done
    print(done["text"])


if __name__ == "__main__":
    asyncio.run(main())
