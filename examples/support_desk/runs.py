"""All that the backend does with pidd-serve."""

import os
from pathlib import Path

from pidd_serve import HostClient, make_token

HOST_URL = os.environ.get("DESK_HOST_URL", "http://127.0.0.1:8700").rstrip("/")  # Browsers use it too.
ROOT_TOKEN = Path(os.environ.get("DESK_TOKEN_FILE", "data/token")).read_text().split()[0]

host = HostClient(HOST_URL, token=ROOT_TOKEN, retry_for=10)


async def chat_access(customer_id: str) -> dict:
    """Where a customer's run is, and a token that is good for chatting with it and for nothing else."""
    await host.create(customer_id)
    token = make_token(ROOT_TOKEN, run=customer_id, scope="chat", subject=customer_id, ttl=900)
    return {"url": f"{HOST_URL}/runs/{customer_id}", "token": token}


async def approvals() -> list[dict]:
    return [ask async for ask in host.iter_asks() if ask.get("of") != "user"]


async def decide(run: str, ask_id: str, answer: str, staff_name: str) -> None:
    """The answer goes with a token of its own, so that the run's journal says who gave it."""
    token = make_token(ROOT_TOKEN, run=run, scope="approve", subject=staff_name, ttl=60)
    await host.run(run, token).answer(ask_id, answer)
