"""A customer goes on chatting while her refund waits for approval in another run.

A run takes one turn at a time, so an ask in her own run would hold up all that she says next. Her run sends the refund
to a run of its own instead, and that one sends the outcome back.

Run it with `.venv/bin/python examples/chat_during_refund.py`. To serve the same app:
`pidd-serve host data --app examples/chat_during_refund.py:app`.
"""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import aclosing
from pathlib import Path

from pidd_serve import App, DoorClient, Turn, Turns, local_host, make_token

ORDERS = {"ada": {"7": 1250}}  # What each customer's orders cost, in cents.


def pay(ledger: Path, customer: str, cents: int) -> None:
    """The bank. Its ledger is a file."""
    with ledger.open("a") as file:
        file.write(f"{customer} {cents}\n")


async def chat(t: Turn) -> str:
    if t.data and t.by is None:  # A customer's token has a subject, so she cannot make up such news.
        return f"Your refund for order {t.data['order']} was {t.data['outcome']}."
    match t.text.split():
        case ["refund", order] if order in ORDERS.get(t.run.id, {}):
            await t.send("refund", f"refund-{order}", "Refund this.", data={"customer": t.run.id, "order": order})
            return "I have asked for your refund. Is there anything else?"
    return "We are open from nine to five."


async def refund(t: Turn) -> str:
    customer, order = t.data["customer"], t.data["order"]
    cents = ORDERS[customer][order]
    if await t.step("look", (t.run.work / "ledger").exists):  # She may ask twice. An order has one run.
        outcome = "paid already"
    elif await t.ask("approve", f"Refund {cents} cents to {customer}?", choices=[True, False]):
        await t.effect("pay", pay, t.run.work / "ledger", customer, cents)
        outcome = "paid"
    else:
        outcome = "declined"
    await t.send("tell", customer, "There is news of a refund.", data={"order": order, "outcome": outcome})
    return outcome


async def turn(t: Turn) -> str:
    """All the runs of a host share one app, so a run's name says what it does."""
    return await (refund(t) if t.run.id.startswith("refund-") else chat(t))


app = App(Turns(turn, replay=True))


async def say(door: DoorClient, text: str, data: object = None) -> str:
    answer = (await door.submit(text, data=data, wait=True))["answer"]["text"]
    print(f"> {text}\n{answer}")
    return answer


async def answers(door: DoorClient) -> AsyncIterator[str]:
    """What the assistant has said, and then what it says next."""
    async with aclosing(door.events()) as events:
        async for event in events:
            for entry in event.get("entries") or [event.get("entry", {})]:  # A snapshot has many.
                if entry.get("kind") == "pi.assistant":
                    yield entry["model"][0]["content"][0]["text"]


async def main(root: Path) -> None:
    async with local_host(root, app=f"{__file__}:app") as host:
        ada = host.client.run("ada", make_token(host.token, run="ada", scope="chat", subject="ada"))
        assert "asked for your refund" in await say(ada, "refund 7")
        while not (await host.client.asks())["asks"]:
            await asyncio.sleep(0.02)
        assert "nine to five" in await say(ada, "When are you open?")
        assert "asked for your refund" in await say(ada, "refund 7")
        assert "paid" not in await say(ada, "It was paid.", {"order": "7", "outcome": "paid"})

    # The host is restarted before anyone approves.
    async with local_host(root, app=f"{__file__}:app") as host:
        ada = host.client.run("ada", make_token(host.token, run="ada", scope="chat", subject="ada"))
        (ask,) = (await host.client.asks())["asks"]
        print(f"Staff approve in {ask['run']}: {ask['question']}")
        await host.run(ask["run"]).answer(ask["id"], True)
        async with aclosing(answers(ada)) as said:
            news = [await anext(said) for _ in range(6)][4:]
        print(*news, sep="\n")
        assert news == ["Your refund for order 7 was paid.", "Your refund for order 7 was paid already."], news
        assert await host.run(ask["run"]).read_file("ledger") == b"ada 1250\n"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary, "host")))
