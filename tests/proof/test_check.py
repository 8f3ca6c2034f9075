"""`pidd-serve check` passes a sound store, and names each kind of damage."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from pidd_serve.run.layout import Layout
from pidd_serve.store.audit import MAX_VIOLATIONS_KEPT, audit
from tests.support import Runs, cli

APP = """
    async def turn(t):
        if t.text == "flaky" and not await t.run.recall("tried"):
            await t.run.remember("tried", True)
            raise TransientError("later", retry_after=0)
        await t.effect("pay", lambda: 1)
        if t.text == "ask":
            await t.ask("first", "Go on?")
            await t.steers()
            await t.ask("second", "Sure?")
        return "ok"

    app = App(Turns(turn, replay=True))
"""


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """A released run. `paid` and `flaky` are done, `ask` waits and has read `steer`, `q1` and `q2` are queued."""
    runs = Runs(tmp_path_factory.mktemp("sound")).app(APP)
    door = runs.start()
    door.turn("paid")
    door.turn("flaky", "flaky")
    door.submit("ask", "ask")
    first = door.until_ask()["id"]
    door.submit("steer", whenBusy="steer")
    door.post("/answer", id=first, answer=True)
    door.until_ask()
    door.submit("q1")
    door.submit("q2")
    live = cli("check", runs.dir)
    assert door.stop() == 0
    runs.close()
    return runs.dir, live


class Damage:
    """A copy of the sound store, to spoil."""

    def __init__(self, source, dir):
        shutil.copytree(source, dir)
        self.dir, self.store = dir, Layout(dir).store

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.store)) as db, db:
            return db.execute(statement, values).fetchall()

    def append(self, request_id, kind, **data):
        [(id,)] = self.sql("SELECT max(id) + 1 FROM entries")
        [(seq,)] = self.sql("SELECT seq FROM requests WHERE request_id = ?", request_id) or [(id,)]
        entry = {"id": id, "kind": kind, "at": 1, "data": {"requestId": request_id, **data}}
        self.sql("INSERT INTO entries VALUES (?, 0, ?, ?, ?)", id, json.dumps(kind), seq, json.dumps(entry))

    def turn(self, request_id, state, **fields):
        self.append(request_id, "door.turn", state=state, **fields)

    def ask(self, state):
        return json.loads(self.sql("SELECT id FROM asks WHERE state = ?", state)[0][0])

    def set(self, request_id, change):
        self.sql(f"UPDATE requests SET {change} WHERE request_id = ?", request_id)

    def found(self):
        return [str(violation) for violation in audit(self.store).violations]


@pytest.fixture
def damage(sound, tmp_path):
    return Damage(sound[0], tmp_path / "damaged")


def retry(damage, lane="server_restart", reason="process_lost", restarts=1, failures=0):
    damage.turn("ask", "waiting", lane=lane, reason=reason, wakeAt=1, serverRestarts=restarts, failureRetries=failures)


def resume_with_accept(damage, reason):
    damage.turn("ask", "held", reason=reason)
    damage.turn("ask", "queued", accepted=["pay"])


def go_on_after_a_restore(damage):
    [(id,)] = damage.sql("SELECT max(id) + 1 FROM entries")
    entry = {"id": id, "kind": "door.restored", "at": 1, "data": {"cause": "copied", "turns": 3}}
    damage.sql("""INSERT INTO entries VALUES (?, 0, '"door.restored"', NULL, ?)""", id, json.dumps(entry))
    damage.turn("ask", "running")


def unindex(damage):
    with closing(sqlite3.connect(damage.store)) as db:
        db.executescript(
            "PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = replace(sql, '(position)', '(seq + 1)')"
        )


# What is done to the store, the rule that it breaks, and words from the finding.
FAULTS = [
    (unindex, "integrity", "open_requests"),
    (go_on_after_a_restore, "effect-once", "is not held"),
    (lambda d: d.sql("DELETE FROM entries WHERE id = 5"), "never-erased", "from 5 to 5"),
    (lambda d: d.sql("DELETE FROM requests WHERE request_id = 'paid'"), "never-erased", "taken again"),
    (lambda d: d.sql("DELETE FROM entries WHERE request = (SELECT max(seq) FROM requests)"), "never-erased", "knows"),
    (lambda d: d.sql("UPDATE entries SET json = '{' WHERE id = 2"), "malformed", "entry 2"),
    (lambda d: d.sql("UPDATE entries SET json = '[]' WHERE id = 2"), "malformed", "entry 2"),
    (lambda d: d.sql("UPDATE entries SET family = 2 WHERE family = 1"), "malformed", "filed under"),
    (lambda d: d.sql("""UPDATE entries SET json = replace(json, '"at":', '"x":0,"at":')"""), "malformed", "fields"),
    (lambda d: d.sql("UPDATE entries SET json = replace(json, 'q2', 'q3')"), "malformed", "about 'q3'"),
    (lambda d: d.sql("UPDATE steps SET value = '{'"), "malformed", "cannot be read"),
    (lambda d: d.append("new", "door.status", status="ACCEPTED"), "admitted-first", "before any door.input"),
    (
        lambda d: (d.append("q2", "door.input", whenBusy="reject"), d.turn("q2", "queued")),
        "admitted-first",
        "status is ADMITTED",
    ),
    (lambda d: d.append("paid", "door.input", whenBusy="followUp"), "taken-once", "admitted again"),
    (lambda d: d.append("paid", "door.status", status="UNKNOWN"), "one-outcome", "ACCEPTED to UNKNOWN"),
    (lambda d: d.turn("paid", "queued"), "turn-states", "done to queued"),
    (lambda d: d.turn("q1", "done"), "turn-states", "queued to done"),
    (lambda d: d.turn("q1", "running"), "one-at-a-time", "while 'ask'"),
    (lambda d: d.turn("q2", "running"), "one-at-a-time", "ahead of 'q1'"),
    (lambda d: (d.turn("ask", "running"), d.turn("ask", "running")), "one-continuation", "while it runs"),
    (lambda d: (retry(d), retry(d, restarts=2)), "one-continuation", "second retry"),
    (lambda d: retry(d, failures=1), "separate-budgets", "(1, 1), not (1, 0)"),
    (lambda d: retry(d, "transient_failure", "server_shutdown_interrupted", 0, 1), "separate-budgets", "a drain"),
    (lambda d: d.append("ask", "door.effect", name="pay", phase="started"), "effect-once", "started again"),
    (lambda d: d.append("ask", "door.effect", name="pay", phase="done"), "effect-once", "does not run"),
    (lambda d: d.append("paid", "door.effect", name="late", phase="started"), "effect-once", "that is done"),
    (lambda d: d.sql("DELETE FROM steps WHERE kind = 'effect'"), "effect-once", "no stored step"),
    (lambda d: d.append("ask", "door.ask", phase="requested", id=d.ask("open")), "ask-once", "asked again"),
    (lambda d: d.append("paid", "door.ask", phase="requested", id="late"), "ask-once", "that is done"),
    (lambda d: d.append("ask", "door.ask", phase="resolved", id=d.ask("answered"), answer=0), "ask-once", "answered"),
    (lambda d: d.turn("ask", "done"), "ask-once", "ends with"),
    (lambda d: d.append("q1", "door.ask", phase="requested", id=d.ask("open")), "ask-once", "another request"),
    (lambda d: d.sql("UPDATE steps SET digest = NULL"), "same-replay", "no digest"),
    (lambda d: d.sql("UPDATE steps SET kind = 'effect' WHERE kind = 'steers'"), "same-replay", "never started"),
    (lambda d: d.sql("UPDATE entries SET json = replace(json, 'done\"}', 'raised\"}')"), "same-replay", "is raised"),
    (lambda d: d.sql("UPDATE steps SET value = replace(value, 'true', 'false')"), "same-replay", "another outcome"),
    (lambda d: d.sql("DELETE FROM steps WHERE kind = 'ask' AND state = 'done'"), "same-replay", "ask it again"),
    (lambda d: d.sql("UPDATE steps SET value = 'null' WHERE state = 'started'"), "same-replay", "is open and has no"),
    (lambda d: resume_with_accept(d, "effect_interrupted"), "same-replay", "not held for one"),
    (lambda d: d.append("ask", "door.ask", phase="resolved", id=d.ask("open")), "nothing-strands", "no deadline"),
    (lambda d: d.set("q1", "status = 'ADMITTED'"), "nothing-strands", "no outcome"),
    (lambda d: d.set("steer", "parent = 1"), "nothing-strands", "steer"),
    (lambda d: d.set("paid", "status = 'REJECTED_BUSY'"), "summary", "its status"),
    (lambda d: d.set("paid", "input = 2"), "summary", "its input"),
    (lambda d: d.set("paid", "answer = 1"), "summary", "its answer"),
    (lambda d: d.set("paid", "state = 'held'"), "summary", "its turn"),
    (lambda d: d.set("flaky", "turn = NULL"), "summary", "its turn"),
    (lambda d: d.set("q1", "open = 0"), "summary", "its open flag"),
    (lambda d: d.sql("""INSERT INTO running_effects VALUES (1, '"pay"')"""), "summary", "running effects"),
    (lambda d: d.sql("UPDATE asks SET answer = 'false'"), "summary", "its ask-"),
    (lambda d: d.sql("""INSERT INTO asks VALUES ('"x"', 1, '"x"', 'open', '{}', NULL)"""), "summary", "has 3 asks"),
    (lambda d: d.sql("UPDATE parks SET resolved = 0"), "summary", "was resolved"),
    (lambda d: d.sql("UPDATE parks SET resolved = 1000"), "summary", "entry 1000"),
]


@pytest.mark.parametrize(("spoil", "rule", "words"), FAULTS, ids=[f"{rule}: {words}" for _, rule, words in FAULTS])
def test_each_kind_of_violation_is_named(damage, spoil, rule, words):
    spoil(damage)
    assert [line for line in damage.found() if line.startswith(rule) and words in line], damage.found()


@pytest.mark.parametrize("reason", ["replay_diverged", "code_changed"])
def test_a_difference_that_held_a_turn_may_be_accepted(damage, reason):
    resume_with_accept(damage, reason)
    assert not [line for line in damage.found() if line.startswith("same-replay")]


def test_a_sound_run_passes_live_and_released_and_is_left_as_it_was(sound):
    dir, live = sound
    before = {path: path.read_bytes() for path in Layout(dir).store.parent.iterdir()}
    released = cli("check", dir)
    assert (live.returncode, released.returncode, live.stderr) == (0, 0, "")
    assert live.stdout == released.stdout
    assert live.stdout.endswith("requests=6 effects=3 asks=2 violations=0\n")
    assert {path: path.read_bytes() for path in Layout(dir).store.parent.iterdir()} == before


def test_a_broken_run_exits_65_with_safe_text_and_hides_no_other(sound, damage, tmp_path):
    damage.append("ask", "door.ask", phase="resolved", id="\x1b[2J\nall ok")
    result = cli("check", damage.dir, tmp_path / "nowhere", sound[0])
    assert result.returncode == 65
    assert "ask-once" in result.stdout and "\x1b" not in result.stdout and "\nall ok" not in result.stdout
    assert result.stdout.endswith("violations=0\n")
    assert "breaks its rules" in result.stderr and "no run in" in result.stderr and "Traceback" not in result.stderr


def test_a_wrecked_store_is_counted_whole_and_told_in_part(damage):
    damage.sql(
        "WITH n(i) AS (SELECT 1000 UNION ALL SELECT i + 1 FROM n WHERE i < 1499) "
        "INSERT INTO entries SELECT i, 2, 'x', NULL, 'junk' FROM n"
    )
    report = audit(damage.store)
    assert (report.violation_count, len(report.violations)) == (501, MAX_VIOLATIONS_KEPT)
