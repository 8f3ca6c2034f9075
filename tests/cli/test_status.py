"""`pidd-serve status`: a run's state, its asks, its held turns and its size."""

import asyncio
import json
import re

import pytest

from pidd_serve import App, EffectInterrupted, Turns
from pidd_serve.cli.main import main
from pidd_serve.limits import MAX_HELD_SHOWN
from pidd_serve.testing import TestRun

# A run's name, its inputs, and its state: the first that applies. Those named `wake` have a deadline too.
RUNS = [
    ("new", [], "idle"),
    ("done", ["hello"], "idle"),
    ("mended", ["fail", "hello"], "idle"),
    ("failed", ["hello", "fail"], "failed"),
    ("wake-after-a-failure", ["fail"], "sleeping"),
    ("asleep", ["fail", "sleep", "hello"], "sleeping"),
    ("wake-while-working", ["work"], "working"),
    ("asking", ["fail", "ask", "hello"], "asking"),
    ("asking-with-a-deadline", ["ask and sleep"], "asking"),
    ("held", ["hold", "hello"], "held"),
    ("held-and-asking", ["hold", "ask"], "held"),
]


async def turn(t):
    if t.text == "fail":
        raise ValueError
    if t.text == "hold":
        raise EffectInterrupted("pay")
    waits = {
        "ask": lambda: t.ask("go", "Go \x1b[2J\non?"),
        "sleep": lambda: t.sleep("nap", 3600),
        "work": lambda: t.step("work", asyncio.Event().wait),
    }
    await asyncio.gather(*(wait() for word, wait in waits.items() if word in t.text))


async def make(dir, inputs):
    seed = (lambda run: run.set_wake(4_102_444_800_000)) if dir.name.startswith("wake") else None
    async with TestRun(App(Turns(turn, replay=True), seed=seed), dir, replay=False) as run:
        for number, text in enumerate(inputs):
            await (run.submit if text == "work" else run.turn)(text, f"r{number}")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    async def make_all():
        await asyncio.gather(*(make(root / name, inputs) for name, inputs, _ in [*RUNS, ("broken", [], "")]))

    root = tmp_path_factory.mktemp("runs")
    asyncio.run(make_all())
    (root / "broken/store/run.sqlite").write_text("not a store")
    return root


@pytest.fixture
def status(root, capsys):
    def status(*flags, names=tuple(name for name, _, _ in RUNS), code=0):
        assert main(["status", *(str(root / name) for name in names), *flags]) == code
        lines = capsys.readouterr().out.splitlines()
        if "--json" in flags:
            return {record["run"]: record for record in map(json.loads, lines)}
        headings, *rows = [re.split(r"  +", line) for line in lines] or [[]]
        return {row[0]: dict(zip(headings, row, strict=False)) for row in rows}

    return status


def test_a_runs_state_is_the_first_that_applies(status):
    states = {name: state for name, _, state in RUNS}
    assert {name: record["state"] for name, record in status("--json").items()} == states
    assert {name: row["STATE"] for name, row in status().items()} == states


def test_a_run_that_cannot_open_is_broken_and_hides_no_other(status):
    shown = status("--json", names=["broken", "nowhere", "done"], code=65)
    assert {name: record["state"] for name, record in shown.items()} == {"broken": "broken", "done": "idle"}
    assert list(status("--state", "broken", names=["broken", "done"], code=65)) == ["broken"]


def test_asks_held_turns_and_the_queue_are_shown(status):
    records, rows = status("--json"), status()
    both = records["held-and-asking"]
    assert [(ask["requestId"], ask["question"]) for ask in both["asks"]] == [("r1", "Go \x1b[2J\non?")]
    assert [(held["requestId"], held["reason"]) for held in both["held"]] == [("r0", "effect_interrupted")]
    assert (records["asking"]["queued"], records["done"]["queued"]) == (1, 0)
    assert [rows["held-and-asking"][name] for name in ("ASKS", "HELD", "DETAIL")] == [
        "1",
        "1",
        "r0: effect_interrupted",
    ]
    assert rows["asking"]["DETAIL"].endswith("on?") and "\x1b" not in rows["asking"]["DETAIL"]


def test_the_table_counts_more_held_turns_than_a_record_lists(status, root):
    asyncio.run(make(root / "many", ["hold"] * (MAX_HELD_SHOWN + 1)))
    assert len(status("--json", names=["many"])["many"]["held"]) == MAX_HELD_SHOWN
    assert status(names=["many"])["many"]["HELD"] == str(MAX_HELD_SHOWN + 1)


def test_the_size_is_of_the_runs_own_files(status, root):
    before = status("--json")["new"]["bytes"]
    (root / "outside").write_bytes(bytes(5 * 2**20))
    (root / "new/work/inside").write_bytes(bytes(3 * 2**20))
    (root / "new/work/link").symlink_to("../../outside")
    assert status("--json")["new"]["bytes"] == before + 3 * 2**20 + len("../../outside")
    assert status()["new"]["SIZE"] == "3 MiB"


@pytest.mark.parametrize(
    "flags", [["--state", "held,failed"], ["--state", " Held, FAILED,"], ["--state", "held", "--state=failed"]]
)
def test_the_filter_takes_states_as_people_write_them(status, flags):
    assert list(status(*flags)) == list(status(*flags, "--json")) == ["failed", "held", "held-and-asking"]


def test_a_filter_that_matches_nothing_prints_nothing_and_a_wrong_one_is_refused(status, root, capsys):
    assert status("--state", "broken") == {}
    for wrong in ("hled", ""):
        assert main(["status", str(root / "held"), "--state", wrong]) == 2
        assert "--state must be some of broken, held" in capsys.readouterr().err
