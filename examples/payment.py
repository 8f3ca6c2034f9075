"""A payment that waits for approval, with the server killed at each stage. The card is never charged twice.

Run it with `.venv/bin/python examples/payment.py`.
To serve the same app: `pidd-serve run DIR --app examples/payment.py:app`.
"""

import asyncio
import os
import signal
import tempfile
from pathlib import Path

import httpx

from pidd_serve import App, EffectInterrupted, Turn, Turns, local_place


def quote(t: Turn) -> int:
    die_once(t, "quote")
    return 42


def charge(t: Turn, amount: int) -> None:
    """The bank. Its ledger is a file."""
    die_once(t, "before the charge")
    with open(t.run.work / "ledger", "a") as ledger:
        ledger.write(f"{t.request_id}\n")
    die_once(t, "after the charge")


def charges(work: Path, request_id: str) -> int:
    ledger = work / "ledger"
    return ledger.read_text().split().count(request_id) if ledger.exists() else 0


def die_once(t: Turn, stage: str) -> None:
    """In this example, a turn's input names the stage at which its server is killed."""
    mark = t.run.work / f"{t.request_id}.died"
    if t.text == stage and not mark.exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)


async def turn(t: Turn) -> str:
    amount = await t.step("quote", quote, t)
    if await t.ask("approve", f"Pay {amount}?", choices=["yes", "no"]) != "yes":
        return "Cancelled."
    die_once(t, "approved")
    try:
        await t.effect("charge", charge, t, amount)
    except EffectInterrupted:
        # Only the bank knows whether a charge that was cut went through.
        if not await t.step("ask the bank", charges, t.run.work, t.request_id):
            await t.effect("second charge", charge, t, amount)
    await t.step("receipt", die_once, t, "receipt")
    return f"Paid {amount}."


app = App(hook=Turns(turn, replay=True))

STAGES = ["quote", "asked", "approved", "before the charge", "after the charge", "receipt"]


async def main(dir: Path) -> None:
    # The place holds the socket, and starts the next instance whenever one dies.
    async with (
        local_place(dir, app=f"{__file__}:app") as place,
        httpx.AsyncClient(base_url=place.address, timeout=60, trust_env=False) as http,
    ):

        async def call(method: str, route: str, body: dict | None = None) -> dict:
            """Every request can be sent again safely, so one that dies with its server is."""
            for _ in range(10):
                try:
                    return (await http.request(method, route, json=body)).raise_for_status().json()
                except httpx.TransportError:
                    continue
            raise SystemExit(f"{route} was never answered")

        for number, stage in enumerate(STAGES):
            request = {"requestId": f"order-{number}", "content": stage}
            generation = place.status()["generation"]
            await call("POST", "/submit", request)
            while not (asks := (await call("GET", "/status"))["asks"]):
                await asyncio.sleep(0.02)
            if stage == "asked":
                os.kill(place.status()["holder"]["pid"], signal.SIGKILL)
            await call("POST", "/answer", {"id": asks[0]["id"], "answer": "yes"})
            reply = await call("POST", "/submit", {**request, "wait": True})

            charged = charges(dir / "work", request["requestId"])
            print(f"killed at {stage!r}: {reply['turn']['state']}, charged {charged} time")
            assert (reply["answer"]["text"], charged) == ("Paid 42.", 1)
            assert reply["generation"] > generation, "the server was not killed"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary, "run")))
