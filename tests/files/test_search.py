"""`GET /entries?q=`."""

import random
import sqlite3
import threading

from pidd_serve.http import search
from pidd_serve.limits import MAX_SEARCH_CHARS
from pidd_serve.protocol.codec import encode
from pidd_serve.store.schema import MESSAGE
from pidd_serve.store.search import Search, folded


def found(door, q, **cursor):
    reply = door.http.get("/entries", params={"q": q, **cursor})
    assert reply.status_code == 200, reply.text
    return reply.json()["entries"]


def asked(door, q):
    return [entry["model"][0]["content"] for entry in found(door, q) if entry["kind"] == "pi.user"]


def test_it_finds_text_in_any_case_and_script_and_never_json(place):
    cases = {
        "Hello World": ["hello", "O W"],
        "Привет, МИР": ["привет", "мир"],
        "Straße in ΟΔΟΣ": ["STRASSE", "οδος"],
        "Cafe\u0301 İstanbul": ["CAFÉ", "istanbul"],
        "漢字 😀 \U00010400": ["字", "😀", "\U00010428"],
        'a "quote"\nC:\\new 100% a_b': ['"QUOTE"\n', "\\new", "0%", "a_b", "\\", "%", "_"],
        "nul\0after \ud800": ["\0AFTER"],
    }
    for number, text in enumerate(cases):
        place.door.turn(f"r{number}", text)
    for text, queries in cases.items():
        for q in queries:
            assert asked(place.door, q) == [text], q
    for q in ("role", "content", "assistant", "stop", '":"', "u043", "{", "h%d", "h_llo", "' OR 1=1 --", "r1"):
        assert found(place.door, q) == [], q
    for q in ("", "x" * (MAX_SEARCH_CHARS + 1)):
        assert place.door.http.get("/entries", params={"q": q}).status_code == 400


def test_it_is_paged_both_ways(lone, monkeypatch):
    monkeypatch.setattr(search, "_IDS_PER_READ", 7)
    for number in range(6):
        lone.door.turn(f"r{number}", "needle" if number % 3 else "hay")
    every = found(lone.door, "needle")
    assert [entry["kind"] for entry in every] == ["pi.user", "pi.assistant"] * 4
    assert found(lone.door, "needle", limit=3) == every[-3:]
    assert found(lone.door, "needle", limit=3, before=every[-3]["id"]) == every[-6:-3]
    assert found(lone.door, "needle", limit=3, after=every[0]["id"]) == every[1:4]
    assert found(lone.door, "needle", after=every[0]["id"], before=every[2]["id"]) == every[1:2]


def test_chat_matches_only_what_it_may_see(lone):
    chat = lone.scoped("chat")
    chat.turn("r", "think")
    assert [entry["kind"] for entry in found(lone.door, "private")] == ["pi.tool-result", "pi.assistant"]
    assert found(chat, "private") == []
    assert len(shown := found(chat, "think")) == 2 and "private" not in str(shown)


def test_turns_go_on_during_a_search(lone, later, monkeypatch):
    searching, turn_ended, holds = threading.Event(), threading.Event(), Search._holds

    def slowly(self, entry):
        searching.set()
        turn_ended.wait()
        return holds(self, entry)

    monkeypatch.setattr(Search, "_holds", slowly)
    lone.door.turn("first", "needle")
    result = later(found, lone.door, "needle")
    searching.wait()
    try:
        assert lone.door.turn("second", "needle")["turn"]["state"] == "done"
    finally:
        turn_ended.set()
    assert len(result.result()) == 2


def test_a_word_of_the_json_around_the_text_has_no_message_parsed(lone, monkeypatch):
    lone.door.turn("r", "hello")
    parsed = []
    monkeypatch.setattr(Search, "_holds", lambda _, entry: parsed.append(entry))
    for q in ("role", "type", "text", "stop", "reason"):
        assert found(lone.door, q) == parsed == [], q
    assert found(lone.door, "hello") == [] and len(parsed) == 2


def test_the_candidates_miss_no_message_that_matches():
    print("seed", seed := random.randrange(2**32))
    rng, db = random.Random(seed), sqlite3.connect(":memory:")
    pieces = [
        *'sSkKfiI%_\\"\n1',
        *"\xdf\u1e9e\ufb01\u212a\u0130\u0131\u017f\xe9\xc9\u1ec7\u03a3\u03c3\u03c2\u0401\u0451",
    ]
    pieces += [
        *"\u0432\u0412\u1c80\u0439\ud55c\U00010400\U00010428",
        "e\u0301",
        "\xea\u0323",
        "\u0418\u0306",
        "\u1112\u1161\u11ab",
    ]
    texts = dict(enumerate(("".join(rng.choices(pieces, k=5)) for _ in range(200)), 1))
    db.execute("CREATE TABLE entries (id INTEGER PRIMARY KEY, family, json)")
    contents = {
        id: rng.choice([text, [{"type": "text", "text": text}], [{"path": text, "type": "file"}]])
        for id, text in texts.items()
    }
    rows = [(id, MESSAGE, encode({"model": [{"content": content}]})) for id, content in contents.items()]
    db.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)
    for text in texts.values():
        start = rng.randrange(4)
        q = rng.choice([str.upper, str.lower, folded])(text[start : start + rng.randint(1, 3)])
        expected = [id for id, each in texts.items() if folded(q) in folded(each)]
        assert list(Search(q, list).ids(db, 0, len(texts), newest_first=False)) == expected, ascii(q)
    db.close()
