"""What pruning drops and what it keeps."""

import asyncio
import contextlib
import json
import socket

import pytest

from pidd_serve import App, MismatchError, UsageError, fork_run, open_run
from pidd_serve.errors import HeldError
from pidd_serve.options import age
from pidd_serve.run.layout import Layout
from pidd_serve.run.lock import DirectoryLock
from pidd_serve.run.record import read_store
from pidd_serve.run.summary import summary
from pidd_serve.run.upkeep import opened_store, prune_parked
from pidd_serve.store.pruning import Slice, Sweep
from pidd_serve.testing import TestRun
from pidd_serve.util import clock
from tests.proof.stored.make import HERE, restore
from tests.retention.support import CALL, RESULT, app, assert_sound, command, entries, mend, said, store_bytes
from tests.support import HANG_S
from tests.support.files import sql


@pytest.fixture
async def run(runs):
    async with TestRun(app, runs.dir, replay=False) as run:
        yield run


async def prune(run, age_s=0):
    return await run._instance.prune(age_s)


async def test_a_pruned_id_stays_taken_and_entry_ids_go_on(run):
    await run.turn("hello", "r1")
    newest = run.entries()[-1]["id"]
    await run.stop()
    assert (await prune_parked(Layout(run.dir), 0)).entries == newest
    assert run.entries() == [] and b"hello" not in store_bytes(run.dir)
    await run.start()
    again = await run._instance.submit({"requestId": "r1", "content": "hello", "wait": True})
    assert (again["status"], again["turn"], again["pruned"]) == ("ACCEPTED", {"state": "done"}, True)
    assert "answer" not in again and run.entries() == []
    with pytest.raises(MismatchError):
        await run.submit("other", "r1")
    assert await run.abort("r1") == "idle"
    await run.turn("next")
    assert run.entries()[0]["id"] == newest + 1


async def test_only_what_is_old_goes_and_a_turn_goes_whole(run):
    await run.turn("old")
    await run.turn("ask", "slow")
    run.skip(100)
    await run.answer("yes")
    await run.turn("new")
    assert (await prune(run, 50))["requests"] == 1
    assert said(run.dir) == ["ask", "yes", "new", "echo new"]
    assert (await run.outcome("slow"))["text"] == "yes"


@pytest.mark.parametrize(("limit", "kept"), [("3", ["b", "echo b"]), ("", ["a", "echo a", "b", "echo b"]), ("0", [])])
async def test_a_failed_turn_keeps_the_history_that_it_read_and_no_more(run, limit, kept):
    await run.turn("a")
    await run.turn("b")
    assert (await run.turn(f"recall {limit}", "reader"))["state"] == "failed"
    await run.turn("later")
    await prune(run)
    assert said(run.dir) == [*kept, f"recall {limit}"]
    assert read_store(Layout(run.dir), summary)["state"] == "idle"
    mend(run.dir)
    assert len(json.loads((await run.resume("reader"))["text"])) == (len(kept) + 1 if kept else 0)
    await prune(run)
    assert run.entries() == []


async def test_open_turns_and_their_asks_and_steers_stay(run):
    await run.turn("steered", "first")
    await run.submit("turn left", "steer", "steer")
    await run.answer(True)
    await run.turn("ask", "asking")
    await run.submit("queued", "queued")
    before = run.entries()
    await prune(run)
    assert run.entries() == before
    await run.restart()
    mend(run.dir)
    assert (await run.answer("yes"))["text"] == "yes"
    assert (await run.resume("first"))["text"] == "turn left"


async def test_a_signal_stays_until_it_is_received_and_its_id_for_ever(run):
    await run.signal("paid", 1, id="s1")
    await run.signal("paid", 2, id="s2")
    await run.turn("receive paid")
    await prune(run)
    assert [entry["data"]["id"] for entry in run.entries()] == ["s2"]
    await run.signal("paid", 1, id="s1")
    assert (await run.turn("receive paid"))["text"] == "2"
    assert (await run.turn("receive paid"))["state"] == "waiting"


async def test_a_result_is_not_parted_from_its_call_nor_an_open_park_from_the_run(run):
    held = run._instance.context.run
    await held.append_message({"role": "user", "content": "hi"})
    await held.append("approval", {"phase": "requested", "id": 1})
    await held.append("approval", {"phase": "requested", "id": 2})
    await held.append("verdict", {"phase": "resolved", "id": 1})
    await held.append_message(CALL)
    run.skip(100)
    await held.append_message(RESULT)
    await prune(run, 50)
    assert said(run.dir) == ["(call)", "found"]
    assert [entry["data"]["id"] for entry in run.entries() if "data" in entry] == [2]
    assert await run._instance.view(lambda reads: reads.has_open_park(["approval", "verdict"]))


async def test_the_store_is_whole_after_every_slice(run):
    for text in ("a", "tools", "recall 2", "fail", "tools", "call b"):
        await run.turn(text)
    await run.turn("ask")
    await run.answer("yes")
    await run.signal("paid")
    await run.turn("receive paid")
    await run.turn("ask")
    await run.stop()
    async with opened_store(Layout(run.dir)) as store:
        sweep = Sweep(clock.now_ms(), Slice(1, 1), store.last_id)
        while not sweep.done:
            await store.commit(sweep.step)
            assert_sound(run.dir)
            assert said(run.dir).count("(call)") == said(run.dir).count("found")
    assert said(run.dir) == ["echo tools", "recall 2", "fail", "ask"]


async def test_an_answer_stays_until_its_caller_has_it(runs):
    async with TestRun(app, runs.dir, replay=False) as run:
        await run.turn("call ask")
        callee = await run.other("other")
        await run.stop()
        await callee.answer("yes")
        await prune(callee)
        assert said(callee.dir) == ["ask", "yes"]
        await run.start()
        callee.skip(3600)
        assert (await run.outcome(run.entries()[0]["data"]["requestId"]))["text"] == "yes"


async def test_a_webhook_that_was_not_sent_outlives_its_turn(runs):
    (secret := runs.root / "secret").write_text("whsec_" + "A" * 32)
    secret.chmod(0o600)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        options = {"webhook": f"http://127.0.0.1:{deaf.getsockname()[1]}/", "webhook_secret_file": secret}
        async with TestRun(app, runs.dir, replay=False, **options) as run:
            await run._instance.submit({"requestId": "r1", "content": "hello", "wait": True})
    assert (await prune_parked(Layout(runs.dir), 0)).requests == 1
    async with TestRun(app, runs.dir, webhooks=True) as run:
        run.skip(3600)
        assert [(each["type"], each["data"]["requestId"]) for each in await run.webhooks()] == [("turn.done", "r1")]


async def test_a_plain_hooks_failure_keeps_its_status(runs):
    class Hook:
        async def submit(self, input, ctx):
            raise ValueError("no")

        def busy(self):
            return False

        async def abort(self):
            return False

        async def close(self):
            pass

    async with TestRun(App(hook=Hook()), runs.dir) as run:
        for _ in range(2):
            with pytest.raises(Exception, match=r"no|pruned") as refusal:
                await run.submit("hello", "r1")
            assert refusal.value.status == "FAILED"
            await prune(run)
            assert run.entries() == []


async def test_retain_drops_old_turns_and_shrinks_the_store_as_the_run_goes(runs):
    async with TestRun(app, runs.dir, replay=False, retain="1h") as run, asyncio.timeout(HANG_S):
        for _ in range(4):
            await run.turn("x" * 200_000)
        assert len(store_bytes(run.dir)) > 2_000_000
        run.skip(1800)
        await run.turn("young")
        run.skip(1801)
        while sum(path.stat().st_size for path in (run.dir / "store").iterdir()) > 300_000:
            await run._instance.changes.wait(0.05)
        assert said(run.dir) == ["young", "echo young"]


async def test_an_entry_dated_in_the_future_holds_up_no_other(run):
    run.skip(10**6)
    await run.turn("future")
    run.skip(-(10**6))
    await run.turn("past")
    await prune(run)
    assert said(run.dir) == ["future", "echo future"]


async def test_a_fork_of_a_pruned_run_knows_its_ids(run, runs):
    await run.turn("hello", "r1")
    await run.turn("fail")
    await prune(run)
    await run.stop()
    fork_run(run.dir, runs.root / "fork")
    async with TestRun(app, runs.root / "fork") as fork:
        assert (await fork.turn("hello", "r1"))["text"] is None


@pytest.mark.parametrize("name", sorted(path.stem for path in (HERE / "0.1.0").glob("*.sql")))
def test_a_store_of_the_first_release_is_pruned(runs, name):
    restore(f"0.1.0/{name}", runs.dir)
    unfinished = read_store(Layout(runs.dir), lambda reads: [*map(reads.entries_of, reads.open_requests())])
    assert command("prune", runs.dir, "--before", "0") == 0
    assert all(entry in entries(runs.dir) for turn in unfinished for entry in turn)
    assert_sound(runs.dir)


async def test_a_live_store_of_the_first_release_shrinks_too(runs):
    restore("0.1.0/model-conversation", runs.dir)
    async with TestRun(app, runs.dir, replay=False) as run:
        await run.turn("x" * 1_000_000)
        await prune(run)
        assert len(store_bytes(run.dir)) < 300_000


async def test_the_checker_still_misses_an_entry_past_the_pruned_part(runs):
    async with open_run(runs.dir) as held:
        await held.append("old", 1)
    await prune_parked(Layout(runs.dir), 0)
    async with open_run(runs.dir) as held:
        for number in range(2):
            await held.append("new", number)
    runs.tampered = True
    sql(runs.dir, "DELETE FROM entries WHERE id = 2")
    assert command("check", runs.dir) == 65


def test_ages(tmp_path, capsys):
    assert [*map(age, ["90", "1.5h", "30d", " 2 m ", "0s"])] == [90, 5400, 30 * 86400, 120, 0]
    for bad in ("", "-1", "1w", "6M", "nan", "1e3", "h"):
        assert command("prune", tmp_path, f"--before={bad}") == 2
        assert "--before must be seconds" in capsys.readouterr().err
        with pytest.raises(UsageError, match="--retain must be"):
            TestRun(app, retain=bad)
    assert command("prune", tmp_path / "nothing", "--before", "1d") == 2
    assert not (tmp_path / "nothing").exists()


async def test_a_parked_run_with_nothing_old_is_not_claimed(run):
    await run.turn("hello")
    await run.stop()
    layout = Layout(run.dir)
    with contextlib.ExitStack() as stack:
        stack.callback(DirectoryLock(layout).release)
        assert (await prune_parked(layout, 3600)).entries == 0
        with pytest.raises(HeldError):
            await prune_parked(layout, 0)
