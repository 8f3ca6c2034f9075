"""What the three agents work on. A payment must never be made twice."""

payments: list[tuple[int, int]] = []


async def find(order: int) -> str:
    return f"Order {order} cost 1250 cents."


async def pay(order: int, cents: int) -> str:
    payments.append((order, cents))
    return f"Refunded {cents} cents on order {order}."
