"""What redaction removes, what it leaves working, and when it refuses."""

import asyncio
import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pidd_serve import MismatchError, open_run
from pidd_serve.protocol.secret_text import SecretText
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_judged
from pidd_serve.testing import TestRun
from pidd_serve.util.births import birth_of
from tests.proof.stored.make import restore
from tests.retention.support import app, assert_sound, command, entries, mend, said, store_bytes
from tests.support.files import sql

KEY = "sk-live-4f9QZ71"
CARD = "4111111111111111"


@pytest.fixture
async def run(runs):
    async with TestRun(app, runs.dir, replay=False) as run:
        yield run


@pytest.fixture
def redact(runs):
    async def redact(text, dir=runs.dir):
        (file := runs.root / "text").write_bytes(text if isinstance(text, bytes) else text.encode())
        return await asyncio.to_thread(command, "redact", dir, "--text-file", file)

    return redact


async def test_the_text_leaves_every_table_and_duplicates_stay_duplicates(run, redact):
    held = run._instance.context.run
    await run.turn(f"my key is {KEY}.", "r1")
    await run.turn("hello", f"order-{KEY}")
    await run.turn(f"ask {KEY}")
    await run.answer(f"yes, {KEY}")
    await run.signal("paid", {"card": KEY}, id=f"s-{KEY}")
    await held.append("approval", {"phase": "requested", "id": KEY, KEY: [{"deep": KEY}]})
    await held.remember("model.view", {"summary": f"The key is {KEY}", "upto": 3})
    await held.remember(KEY, KEY)
    await held.set_status("paused", {"why": KEY})
    await run.stop()
    assert await redact(KEY) == 0
    assert KEY.encode() not in store_bytes(run.dir)
    assert said(run.dir)[:2] == ["my key is [redacted].", "echo my key is [redacted]."]
    assert run.entries()[-1]["kind"] == "door.redacted"
    assert_sound(run.dir)
    await run.start()
    before = run.entries()
    assert (await run.turn(f"my key is {KEY}.", "r1"))["text"] == "echo my key is [redacted]."
    assert (await run.turn("hello", f"order-{KEY}"))["text"] == "echo hello"
    await run.signal("paid", {"card": KEY}, id=f"s-{KEY}")
    with pytest.raises(MismatchError):
        await run.submit("my key is [redacted].", "r1")
    assert run.entries() == before
    assert await run._instance.context.run.recall("model.view") == {"summary": "The key is [redacted]", "upto": 3}
    await run._instance.prune(0)
    assert (await run.turn("hello", f"order-{KEY}"))["text"] is None


@pytest.mark.parametrize(
    "text", ['pa"ss\\wo/rd', "пароль-😀", "line one\nline two", '{"pin":"a1b2"}', "4111111111111111"]
)
async def test_escaped_forms_go_too(runs, redact, text):
    once, plain = json.dumps(text), json.dumps(text, ensure_ascii=False)
    forms = [text, once, plain, json.dumps(once), json.dumps(plain), once.replace("/", "\\/"), repr(text)]
    async with open_run(runs.dir) as held:
        for form in forms:
            await held.append("note", f"<{form}>")
        await held.append("value", [{"pin": "a1b2"}, 4111111111111111])
    assert await redact(text) == 0
    assert {entry["data"].strip("<>\"'\\") for entry in entries(runs.dir, "note")} == {"[redacted]"}
    assert not any(form.strip("\"'").encode() in store_bytes(runs.dir) for form in forms)


@pytest.mark.parametrize(("text", "value"), [(CARD, int(CARD)), ("5551234", "5551234"), ("Zoë", "Zoë"), (KEY, KEY)])
async def test_it_goes_from_the_fields_that_users_add_to_messages_and_blocks(run, redact, text, value):
    fields = {"status": value, "order": {"type": value, "card": value}}
    content = [{"type": "text", "text": f"pay with {text}", **fields}]
    await run.turn(content, "r1")
    await run._instance.context.run.append_message({"role": "user", "content": "hi", **fields})
    await run.stop()
    assert await redact(text) == 0
    assert json.dumps(text)[1:-1].encode() not in store_bytes(run.dir)
    await run.start()
    assert (await run.turn(content, "r1"))["text"] == "echo pay with [redacted]"


async def test_it_goes_from_an_answer_that_its_caller_has_yet_to_collect(runs, redact):
    async def turn(t):
        if t.text == "call":
            return await t.call("card", "other", "ask")
        await t.ask("go", "Go?")
        return {"card": int(CARD), "status": CARD}

    async with TestRun(turn, runs.dir, replay=False) as run:
        await run.turn("call", "r1")
        callee = await run.other("other")
        await run.stop()
        await callee.answer("yes")
        await callee.stop()
        assert await redact(CARD, callee.dir) == 0
        assert CARD.encode() not in store_bytes(callee.dir)


async def test_an_id_may_begin_like_json(run, redact):
    for id in (f'"{KEY}', f'"{KEY}"'):
        await run.turn("hello", id)
        await run.signal("paid", id=id)
    await run.stop()
    assert await redact(KEY) == 0
    await run.start()
    before = run.entries()
    for id in (f'"{KEY}', f'"{KEY}"'):
        await run.turn("hello", id)
        await run.signal("paid", id=id)
    assert run.entries() == before


@pytest.mark.parametrize("text", ["15551234567", KEY])
async def test_it_goes_from_a_schedule_and_is_refused_while_it_is_in_the_id_of_one(run, redact, text, capsys):
    await run.put_schedule("daily", f"ring {text}", every=60)
    await run.put_schedule(f"ring-{text}", "hello", every=60)
    run.skip(61)
    await run.ticks(f"ring-{text}")
    await run.stop()
    assert await redact(text) == 1
    assert "Delete that schedule" in capsys.readouterr().err
    await run.start()
    await run.delete_schedule(f"ring-{text}")
    await run.stop()
    assert await redact(text) == 0
    assert text.encode() not in store_bytes(run.dir)
    await run.start()
    assert [each["content"] for each in await run.schedules()] == ["ring [redacted]"]


async def test_a_long_number_goes_even_if_it_is_also_a_time_and_is_never_left_unsaid(runs, redact):
    async with open_run(runs.dir) as held:
        seconds = str((await held.append(f"order-{CARD}", 1))["at"])[:10]
        await held.append("note", f"ring {seconds}")
    assert await redact(seconds) == 0
    assert entries(runs.dir, "note")[0]["data"] == "ring [redacted]"
    assert await redact(CARD) == 2


@pytest.mark.parametrize("name", ["prune", "redact"])
def test_upkeep_makes_no_original_of_a_copy_of_a_released_store(runs, name):
    original = Layout(restore("0.1.0/queue", runs.root / "original"))
    if not birth_of(original.store).at_ns:
        pytest.skip("this file system keeps no birth times")
    os.utime(original.store, (1, 1))
    shutil.copytree(original.dir, runs.dir)
    (runs.root / "text").write_text(KEY)
    flags = ("--before", "0") if name == "prune" else ("--text-file", runs.root / "text")
    assert command(name, runs.dir, *flags) == 0
    assert read_judged(Layout(runs.dir), lambda reads, restored: restored)


@pytest.mark.parametrize(
    "saved", [b"a\nb c\n", b"a\r\nb c\r\n", b"\xef\xbb\xbfa\nb c", "a\r\nb c\r\n".encode("utf-16"), b" a\nb c \n\n"]
)
async def test_the_file_may_be_saved_in_any_usual_way(runs, redact, saved):
    async with open_run(runs.dir) as held:
        await held.append("note", ["<a\nb c>", "<a\r\nb c>"])
    assert await redact(saved) == 0
    assert entries(runs.dir, "note")[0]["data"] == ["<[redacted]>"] * 2


@pytest.mark.parametrize("text", ["id", '"', "done", "user", "requestId", "\n", b"\xff\xfa"])
async def test_a_text_that_cannot_be_removed_changes_nothing(run, redact, text):
    await run.turn('an id, a " and done')
    await run.stop()
    before = run.entries()
    assert await redact(text) == 2
    assert run.entries() == before


async def test_pieces_of_a_streamed_text_and_free_pages_are_covered(runs, redact):
    halves = [{"type": "text", "text": f"a {KEY[:7]}"}, {"type": "text", "text": f"{KEY[7:]} b"}]
    async with open_run(runs.dir) as held:
        await held.append_message({"role": "assistant", "content": halves, "providerMessage": {"signed": "x"}})
        await held.remember("gone", KEY * 2000)
        await held.remember("gone", None)
    rows = ", ".join(f"""(1, '[[0,"text","{piece}"]]')""" for piece in (KEY[:7], KEY[7:]))
    sql(runs.dir, f"INSERT INTO half (at, pieces) VALUES {rows}")
    (pages := runs.dir / "store/.run.sqlite-litestream").mkdir()
    (pages / "1.ltx").write_text(KEY)
    assert await redact(KEY) == 0
    assert KEY[:7].encode() not in store_bytes(runs.dir) and KEY[7:].encode() not in store_bytes(runs.dir)
    (message,) = entries(runs.dir, "pi.assistant")[0]["model"]
    assert [block["text"] for block in message["content"]] == ["a [redacted]", " b"]
    assert "providerMessage" not in message


@pytest.mark.parametrize("texts", [[f"ask {KEY}"], [f"fail {KEY}"], [KEY, "recall 3"], ["ask", KEY]])
async def test_it_is_refused_while_a_turn_that_can_go_on_holds_the_text(run, redact, texts, capsys):
    for number, text in enumerate(texts):
        await run.turn(text, f"r{number}")
    await run.stop()
    before = run.entries()
    assert await redact(KEY) == 1
    complaint = capsys.readouterr().err
    assert f"r{len(texts) - 1} (" in complaint and KEY not in complaint
    assert run.entries() == before
    await run.start()
    mend(run.dir)
    await (run.abort() if texts[0].startswith("ask") else run.resume(f"r{len(texts) - 1}"))
    await run.stop()
    assert await redact(KEY) == 0
    assert KEY.encode() not in store_bytes(run.dir)


async def test_a_turn_that_does_not_hold_the_text_goes_on(run, redact):
    await run.turn(KEY)
    await run.turn("ask")
    assert await redact(KEY) == 76
    await run.stop()
    assert await redact(KEY) == 0
    await run.start()
    assert (await run.answer("yes"))["text"] == "yes"


async def test_it_is_refused_while_another_program_has_the_store_open(runs, redact, monkeypatch, capsys):
    monkeypatch.setattr("pidd_serve.run.redaction.READERS_WAIT_S", 0)
    async with open_run(runs.dir) as held:
        await held.append("note", KEY)
    with closing(sqlite3.connect(Layout(runs.dir).store)) as other:
        other.execute("SELECT * FROM run").fetchall()
        assert await redact(KEY) == 76
    assert "Another program" in capsys.readouterr().err
    assert entries(runs.dir)[0]["data"] == KEY


@settings(max_examples=100, deadline=None)
@given(st.text('red[]"\\\n*é', min_size=1, max_size=4), st.lists(st.text('red[]"\\\n*é', max_size=6), max_size=4))
def test_no_mark_spells_the_text_again(text, pieces):
    pieces = [*pieces[:2], text[:1], text[1:], *pieces[2:]]
    cleaned = SecretText(text).out_of_pieces(pieces)
    assert len(cleaned) == len(pieces) and text not in "".join(cleaned)


@pytest.mark.parametrize("line_end", ["\r\n", "\r", "   \n", "\t \r\n"])
def test_a_text_is_found_however_its_lines_were_ended_when_it_was_saved(line_end):
    assert SecretText(f"BEGIN{line_end}a key").out_of("see BEGIN\\na key.") == "see [redacted]."
