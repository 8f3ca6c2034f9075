"""A report that runs each morning: it asks three other runs for figures, waits for a signal, and attaches a file.

Run it with `.venv/bin/python examples/daily_report.py`, which skips the nights. To serve the same app:

    pidd-serve host data --app examples/daily_report.py:app

Then create the run with `PUT /runs/report`, and send `SCHEDULE` to `PUT /runs/report/schedules/daily`.
"""

import asyncio
import csv
from dataclasses import dataclass
from pathlib import Path

from pidd_serve import App, Turn, Turns
from pidd_serve.testing import TestRun

# Not in `App(schedules=...)`, which would give it to the regions' runs too.
SCHEDULE = {"content": "Write the report.", "cron": "0 7 * * *", "tz": "Europe/Berlin"}
ORDERS = {"north": [1200, 800], "south": [450], "west": [300, 300, 900]}  # In cents.
HOUR_S = 3600


@dataclass
class Sales:
    orders: int
    cents: int


def count_sales(region: str) -> Sales:
    return Sales(len(ORDERS[region]), sum(ORDERS[region]))


def write_table(path: Path, sales: dict[str, Sales]) -> None:
    with path.open("w", newline="") as file:
        rows = [(region, each.orders, each.cents) for region, each in sales.items()]
        csv.writer(file).writerows([("region", "orders", "cents"), *rows])


async def report(t: Turn) -> str:
    # Each region is a run of its own, which the first call creates. This one can park while they work.
    answers = await asyncio.gather(*(t.call(f"ask {region}", region, "Count your sales.") for region in ORDERS))
    sales = {region: Sales(**answer) for region, answer in zip(ORDERS, answers, strict=True)}
    try:
        closing = await t.receive("closing", "books-closed", timeout=4 * HOUR_S)
        remark = f"{closing['by']} closed the books."
    except TimeoutError:
        remark = "The books are still open."
    path = f"{t.request_id}.csv"  # An attachment is not a copy, so each report needs a file of its own.
    await t.step("write", write_table, t.run.work / path, sales)
    await t.attach("table", path)
    return f"Sales were {sum(each.cents for each in sales.values())} cents. {remark}"


async def turn(t: Turn) -> str | Sales:
    """All the runs of a host share one app, so a run's name says what it does."""
    return await t.step("count", count_sales, t.run.id) if t.run.id in ORDERS else await report(t)


app = App(Turns(turn, replay=True))


async def main() -> None:
    async with TestRun(app) as run:

        async def next_morning() -> str:
            (schedule,) = await run.schedules()
            run.skip((schedule["nextAt"] - run.now_ms()) / 1000 + 1)
            return (await run.ticks("daily"))[-1]["requestId"]

        async def check(tick: str, remark: str) -> None:
            done = await run.outcome(tick)
            print(done["text"])
            assert done["text"] == f"Sales were 3950 cents. {remark}", done
            (path,) = done["files"]
            assert (run.dir / "work" / path).read_text().split()[1:] == ["north,2,2000", "south,1,450", "west,3,1500"]

        await run.put_schedule("daily", **SCHEDULE)

        # The server dies while the report waits for its signal.
        tick = await next_morning()
        assert (await run.outcome(tick))["signals"] == ["books-closed"]
        await run.crash()
        await run.signal("books-closed", {"by": "Ada"}, id="monday")
        await check(tick, "Ada closed the books.")

        # The signal comes before the report starts, and its sender repeats it.
        for _ in range(2):
            await run.signal("books-closed", {"by": "Grace"}, id="tuesday")
        await check(await next_morning(), "Grace closed the books.")

        # No signal comes.
        tick = await next_morning()
        assert (await run.outcome(tick))["state"] == "waiting"
        run.skip(4 * HOUR_S + 1)
        await check(tick, "The books are still open.")

        for region in ORDERS:
            assert len((await run.other(region)).entries("door.input")) == 3, "a region was not asked once a day"


if __name__ == "__main__":
    asyncio.run(main())
