"""The agent. Each customer has a run of it, whose name is the customer's id."""

import re

import shop

from pidd_serve import App, Turn, Turns


async def turn(t: Turn) -> str:
    number = re.search(r"\b[0-9]{1,9}\b", t.text)
    order = number and await t.step("order", shop.refundable_order, t.run.id, int(number[0]))
    if not order:
        return "To get a refund, send me the number of one of your orders that has not been refunded."
    if await t.ask("approve", f"Refund {order['price']} to {order['customer']}?", choices=["yes", "no"]) != "yes":
        return "Sorry, we cannot refund that order."
    await t.effect("refund", shop.refund, order["number"])
    return f"We have refunded {order['price']}."


app = App(hook=Turns(turn, replay=True))
