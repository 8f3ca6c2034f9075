"""The examples, and the code in docs/turns.md."""

import asyncio
import re
import subprocess
import sys
import textwrap

import pytest

from tests.support.instances import clean_env
from tests.support.tools import ROOT
from tests.turns.support import DAY_S

pytestmark = pytest.mark.slow

APP, _, RACE, _, TEST = re.findall(r"```python\n(.*?)```", (ROOT / "docs/turns.md").read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("payment", marks=pytest.mark.real),
        "long_poll",
        "seed_and_fork",
        "daily_report",
        "chat_during_refund",
    ],
)
def test_an_example_passes_its_own_checks(name, tmp_path):
    command = [sys.executable, ROOT / "examples" / f"{name}.py"]
    result = subprocess.run(command, capture_output=True, text=True, env=clean_env(), cwd=tmp_path)
    assert (result.returncode, bool(result.stdout)) == (0, True), result.stdout + result.stderr


async def test_the_pages_test_passes_on_the_pages_app():
    paid = []
    page = {"fetch_quote": lambda text: 42, "pay": paid.append}
    exec(APP + TEST, page)
    await page["test_a_payment_survives_a_crash"]()
    assert paid == [42]


async def test_the_pages_ask_with_a_deadline_ends_either_way(serve):
    page = {"asyncio": asyncio}
    exec(f"async def turn(t):\n{textwrap.indent(RACE, '    ')}    return str(approved)", page)
    run = await serve(page["turn"])
    await run.turn("answered")
    await run.restart()
    assert (await run.answer("yes"))["text"] == "True"
    await run.turn("ignored", "r2")
    await run.restart()
    run.skip(3 * DAY_S + 1)
    assert (await run.outcome("r2"))["text"] == "False"
