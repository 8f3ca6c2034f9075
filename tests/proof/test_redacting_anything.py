"""Whatever part of a store is given to `redact`, it is refused or removed, and the store stays sound."""

import asyncio
import random
import re

import pytest

from pidd_serve.errors import ConflictError, UsageError
from pidd_serve.protocol.secret_text import SecretText
from pidd_serve.run.layout import Layout
from pidd_serve.run.redaction import redact_parked
from pidd_serve.store import outside
from pidd_serve.testing import TestRun
from tests.retention.support import app, assert_sound, entries, mend, store_bytes
from tests.support.files import clone

pytestmark = [pytest.mark.proof, pytest.mark.timeout(600)]

FIRST = {"one": "hello there", "two": "tools", "three": "call far", "four": "receive paid", "five": "ask why"}


async def test_every_word_of_a_store(tmp_path, count):
    async with TestRun(app, tmp_path / "run", replay=False) as run:
        await run.signal("paid", {"cents": 250}, id="payment")
        for id, text in FIRST.items():
            await run.turn(text, id, data={"order": [17, None]})
        await run.answer({"because": True})
        await run._instance.context.run.append("approval", {"phase": "requested", "id": "pending"})
        await run.turn("fail", "six")
    dump = outside.read_raw(Layout(run.dir).store, lambda db: " ".join(db.iterdump()))
    stored = " ".join(re.findall("INSERT INTO .*?;", dump)).replace("\\n", " ")
    pick = random.Random(1)
    cuts = [stored[at : at + pick.randint(1, 12)].strip() for at in pick.sample(range(len(stored)), 60)]
    for number, text in enumerate(filter(None, [*sorted(set(re.findall("[A-Za-z_]+", stored))), *"0127", *cuts])):
        print(repr(text))
        clone(run.dir, dir := tmp_path / str(number))
        try:
            await redact_parked(Layout(dir), SecretText(text))
        except (UsageError, ConflictError):
            assert entries(dir) == entries(run.dir)
            continue
        count("texts redacted")
        assert_sound(dir)
        # A few letters or digits turn up by chance, among the bytes of pages and in the ids that we make.
        assert len(text) < 4 or re.fullmatch("[0-9a-f]+", text) or text.encode() not in store_bytes(dir)
        mend(dir)
        async with TestRun(app, dir, replay=False) as again, asyncio.timeout(60):
            inputs = len(again.entries("door.input"))
            for id, said in FIRST.items():
                assert (await again.turn(said, id, data={"order": [17, None]}))["state"] == "done"
            assert (await again.resume("six"))["state"] == "done" and len(again.entries("door.input")) == inputs
